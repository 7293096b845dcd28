"""SciPy's RK45, its BDF with an exact sparse Jacobian, and extensisq's RKC."""

from collections import defaultdict
from itertools import count
from time import perf_counter
from typing import Any

import numpy as np
from scipy import integrate, sparse
from sympy import Expr, Symbol

from gpu_optml.discrete.bounds import RadiusBound, derivative
from gpu_optml.discrete.grid import Grid
from gpu_optml.discrete.on_arrays import ArrayProgram, Formula
from gpu_optml.discrete.program import Pass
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
        options["jac"] = _jacobian(grid, y0)
        label += ", exact sparse Jacobian"

    def solve() -> Outcome:
        start = perf_counter()
        solver = stepper(
            flattened(rhs, grid.shape), 0.0, y0.flatten(), problem.description.t_end, **options
        )
        while solver.status == "running":
            solver.step()
        # As if it had blown up, which earns it a try at a tighter tolerance.
        y = solver.y * (np.nan if solver.status == "failed" else 1.0)
        return Outcome(y.reshape(grid.shape), perf_counter() - start, solver.nfev, label)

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


def _jacobian(grid: Grid, y0: np.ndarray) -> Function:
    """By the chain rule, through the program's passes."""
    program, code = grid.program, ArrayProgram(grid, y0)
    if program.families:
        raise ValueError("the sparse Jacobian is not written for families")
    cells = np.arange(y0[0].size).reshape(grid.shape[1:])

    def link(result: Symbol, source: Symbol, weight: Formula, columns: np.ndarray = cells) -> None:
        links.append((result, source, weight, columns.ravel()))

    def change(expr: Expr, by: Symbol, each: Pass, where: Any = 1.0) -> Formula:
        formula = code.formula(derivative(expr, by), each.neighbours)
        return lambda t, arrays: where * formula(t, arrays)

    links: list[tuple[Symbol, Symbol, Formula, np.ndarray]] = []
    varying = set(program.fields)
    for each in program.passes:
        for n in (n for n in each.neighbours if n.symbol not in varying):
            axis, step = -1 - n.axis, 2 * n.end - 1
            beside = np.roll(cells, -step, axis)
            at_wall = (step * (beside - cells) <= 0) & (n.ghost is not None)
            link(n.symbol, n.array, lambda t, arrays, inside=~at_wall: 1.0 * inside, beside)
            for array in varying & n.ghost.free_symbols if n.ghost is not None else ():
                link(n.symbol, array, change(n.ghost, array, each, at_wall))
            varying.add(n.symbol)
        for result, expr in each.results.items():
            for source in varying & expr.free_symbols:
                link(result, source, change(expr, source, each))
        varying |= each.results.keys()

    def jacobian(t: float, y: np.ndarray) -> sparse.sparray:
        arrays, rows = code.arrays(t, y.reshape(grid.shape)), cells.ravel()
        changes = defaultdict(lambda: sparse.csr_array((cells.size, y.size)))
        for i, u in enumerate(program.fields):
            changes[u] = sparse.eye_array(cells.size, y.size, k=i * cells.size, format="csr")
        for result, source, weight, columns in links:
            weights = np.broadcast_to(weight(t, arrays), cells.shape).ravel()
            matrix = sparse.csr_array((weights, (rows, columns)), shape=(cells.size,) * 2)
            changes[result] = changes[result] + matrix @ changes[source]
        return sparse.vstack([changes[rate] for rate in program.passes[-1].results], format="csc")

    return jacobian
