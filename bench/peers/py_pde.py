"""py-pde's adaptive Runge-Kutta solver, given the compiled right-hand side of the other peers.

The state is one flat field, on which py-pde's stage arithmetic is fastest.
"""

from collections.abc import Callable
from functools import cache, partial
from time import perf_counter
from typing import Any

import pde

from gpu_optml.equations.file import Problem

from . import Outcome, Solve
from .system import Function, discretise, fastest


class _Equation(pde.PDEBase):
    def __init__(self, rhs: Function) -> None:
        super().__init__()
        self._rhs = rhs

    def evolution_rate(self, state: pde.ScalarField, t: float = 0) -> pde.ScalarField:
        return pde.ScalarField(state.grid, self._rhs(t, state.data))

    def make_evolution_rate(self, state: pde.ScalarField, backend: Any) -> Callable:
        rhs = self._rhs
        return lambda y, t: rhs(t, y)


def prepare(problem: Problem, tolerance: float, device: str, backend: str) -> Solve:
    y0, t_end = discretise(problem)[1], problem.description.t_end
    state = pde.ScalarField(pde.UnitGrid([y0.size]), y0.ravel())
    label, rhs = _rhs(problem, backend)
    solver = pde.solvers.RungeKuttaSolver(
        _Equation(rhs), backend=backend, adaptive=True, tolerance=tolerance
    )
    first_step = 1e-6 * t_end
    stepper = solver.make_stepper(state, first_step)
    stepper(state, 0.0, first_step)  # compiles

    def solve() -> Outcome:
        state.data, solver.info["dt"] = y0.ravel(), first_step
        start = perf_counter()
        stepper(state, 0.0, t_end)
        seconds = perf_counter() - start
        return Outcome(state.data.reshape(y0.shape).copy(), seconds, None, label)

    return solve


@cache
def _rhs(problem: Problem, backend: str) -> tuple[str, Function]:
    grid, y0 = discretise(problem)
    if backend == "jax":
        from .jax_rhs import jax_rhs

        pde.config["backend.jax.dtype_downcasting"] = False
        rhs = jax_rhs(grid)
        return "JAX backend", lambda t, y: rhs(t, y.reshape(grid.shape)).ravel()
    from .numba_rhs import numba_rhs

    loops = {threaded: numba_rhs(grid, threaded) for threaded in (False, True)}
    threaded = fastest({key: partial(rhs, 0.0, y0) for key, rhs in loops.items()})
    return f"Numba backend, {'threaded' if threaded else 'serial'} right-hand side", loops[threaded]
