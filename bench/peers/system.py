"""A problem as the system of ODEs that a peer sees, with the fastest right-hand side at hand."""

from collections.abc import Callable
from functools import cache, partial
from timeit import repeat
from typing import Any

import numpy as np

from gpu_optml.discrete.grid import Grid
from gpu_optml.discrete.initial import initial_state
from gpu_optml.discrete.on_arrays import ArrayProgram
from gpu_optml.equations.file import Problem

Function = Callable[[Any, Any], Any]


@cache
def discretise(problem: Problem) -> tuple[Grid, np.ndarray]:
    grid = Grid(problem.description)
    return grid, initial_state(grid)


def fastest(candidates: dict[Any, Callable[[], object]]) -> Any:
    """The key of the call that takes least time once it is warm."""
    return min(candidates, key=lambda key: np.median(repeat(candidates[key], number=3, repeat=7)))


@cache
def host_rhs(grid: Grid) -> tuple[str, Function]:
    """The fastest of a Numba loop, the same on threads, and NumPy: its name and f(t, y)."""
    from .numba_rhs import numba_rhs

    y = np.full(grid.shape, 0.5)
    candidates = {
        "Numba": numba_rhs(grid, parallel=False),
        "threaded Numba": numba_rhs(grid, parallel=True),
        "NumPy": ArrayProgram(grid, y).rhs(),
    }

    # Solvers call BLAS between evaluations, and its threads compete with Numba's.
    def stage(rhs: Function) -> float:
        slope = rhs(0.0, y + 0.0).ravel()
        return slope @ slope

    name = fastest({name: partial(stage, rhs) for name, rhs in candidates.items()})
    return f"{name} right-hand side", candidates[name]


def flattened(rhs: Function, shape: tuple[int, ...]) -> Function:
    return lambda t, y: rhs(float(t), y.reshape(shape)).reshape(-1)
