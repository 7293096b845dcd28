"""SciPy's RK45, its BDF with an exact sparse Jacobian, and extensisq's RKC."""

from functools import reduce
from itertools import count
from time import perf_counter
from typing import Any

import numpy as np
from scipy import integrate, sparse

from gpu_optml.discrete.bounds import RadiusBound
from gpu_optml.discrete.grid import Grid
from gpu_optml.discrete.on_arrays import ArrayProgram
from gpu_optml.equations.array_code import array_function
from gpu_optml.equations.description import TIME, Axis, Wall
from gpu_optml.equations.file import Problem

from . import Outcome, Solve
from .system import Function, discretise, flattened, host_rhs


def prepare(problem: Problem, tolerance: float, device: str, method: str) -> Solve:
    grid, y0 = discretise(problem)
    label, rhs = host_rhs(grid)
    options: dict[str, Any] = {"rtol": tolerance, "atol": tolerance}
    if method == "RKC":
        from extensisq import SSV2stab as stepper

        options["rho_jac"] = _radius(grid, y0)
        label += ", spectral radius given"
    else:
        stepper = getattr(integrate, method)
    if method == "BDF":
        options["jac"] = _jacobian(grid)
        label += ", exact sparse Jacobian"

    def solve() -> Outcome:
        start = perf_counter()
        solver = stepper(
            flattened(rhs, grid.shape), 0.0, y0.flatten(), problem.description.t_end, **options
        )
        while solver.status == "running":
            message = solver.step()
        if solver.status == "failed":
            raise RuntimeError(message)
        return Outcome(solver.y.reshape(grid.shape), perf_counter() - start, solver.nfev, label)

    return solve


def _radius(grid: Grid, y0: np.ndarray) -> Function:
    """RKC asks at every step, and the bound costs several evaluations, so it is reused."""
    bound, calls = RadiusBound(ArrayProgram(grid, y0)), count()
    last = bound(0.0, y0).value

    def radius(t: float, y: np.ndarray) -> float:
        nonlocal last
        if t == 0 or next(calls) % 25 == 0:
            last = bound(t, y.reshape(grid.shape)).value
        return last

    return radius


def _second_difference(axis: Axis, walls: tuple[Wall, Wall] | None) -> sparse.sparray:
    cells = np.arange(axis.cells)
    neighbours = np.stack([cells - 1, cells + 1]) % axis.cells
    weights = np.ones(neighbours.shape)
    for wall, end in zip(walls or (), (0, -1), strict=False):
        neighbours[end, end], weights[end, end] = cells[end], -1 if wall.kind == "value" else 1
    sums = sparse.coo_array((weights.ravel(), (np.tile(cells, 2), neighbours.ravel())))
    return (sums - 2 * sparse.eye_array(axis.cells)) / axis.spacing**2


def _jacobian(grid: Grid) -> Function:
    description, fields = grid.description, grid.program.fields
    diffusion = sparse.block_diag(
        [
            float(field.diffusion.subs(description.parameter_values))
            * reduce(sparse.kronsum, map(_second_difference, description.axes, field.walls))
            for field in description.fields
        ],
        format="csc",
    )
    entries = [field.reaction.diff(u) for field in description.fields for u in fields]
    derivatives = array_function([TIME, *fields, *grid.values], entries)

    def jacobian(t: float, y: np.ndarray) -> sparse.sparray:
        blocks = iter(
            sparse.diags_array(np.broadcast_to(values, grid.shape[1:]).ravel())
            for values in derivatives(t, *y.reshape(grid.shape), *grid.values.values())
        )
        reaction = sparse.block_array([[next(blocks) for _ in fields] for _ in fields])
        return (diffusion + reaction).tocsc()

    return jacobian
