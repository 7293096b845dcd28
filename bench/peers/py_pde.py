"""py-pde's solvers, given the compiled right-hand side of the other peers.

That serves for masks and families too, which its own operators lack. The state is one flat field,
on which py-pde's stage arithmetic is fastest. Its Runge-Kutta solver is adaptive. Its Euler
solver takes equal steps, up to the longest stable one, which a user would find by trial.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from time import perf_counter
from typing import Any

import numpy as np
import pde

import gpu_optml
from gpu_optml.equations.file import Problem

from . import LOOSEST, Outcome, Solve
from .system import Function, discretise, fastest

_POWERS = 100  # iterations, which come within about 1% of the radius from below
_EULER_REACH = 1.94  # the stability limit is 2


class _Equation(pde.PDEBase):
    def __init__(self, rhs: Function) -> None:
        super().__init__()
        self._rhs = rhs

    def evolution_rate(self, state: pde.ScalarField, t: float = 0) -> pde.ScalarField:
        return pde.ScalarField(state.grid, self._rhs(t, state.data))

    def make_evolution_rate(self, state: pde.ScalarField, backend: Any) -> Callable:
        rhs = self._rhs
        return lambda y, t: rhs(t, y)


def prepare(problem: Problem, tolerance: float, device: str, backend: str, method: str) -> Solve:
    y0, t_end = discretise(problem)[1], problem.description.t_end
    state = pde.ScalarField(pde.UnitGrid([y0.size]), y0.ravel())
    label, rhs = _rhs(problem, backend)
    if method == "Euler":
        steps = math.ceil(t_end * _radius(problem) / _EULER_REACH * LOOSEST / tolerance)
        solver = pde.solvers.EulerSolver(_Equation(rhs), backend=backend, adaptive=False)
        first_step, label = t_end / steps, f"{steps} Euler steps, {label}"
    else:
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
def _radius(problem: Problem) -> float:
    """The Jacobian's greatest spectral radius along the solution, by power iteration."""
    rhs, radii = _rhs(problem, "numba")[1], []
    run = gpu_optml.solve(problem, backend="numpy", snapshots=4, rtol=1e-4, atol=1e-4)
    for t, state in zip(run.times, run.snapshots, strict=True):
        y = np.nan_to_num(state).ravel()
        slope, change = rhs(t, y), np.random.default_rng(0).standard_normal(y.size)
        for _ in range(_POWERS):
            change = (rhs(t, y + 1e-6 * change / np.linalg.norm(change)) - slope) / 1e-6
        radii.append(np.linalg.norm(change))
    return max(radii)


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
