"""CVODE's BDF with matrix-free GMRES and no preconditioner, through scikit-sundae."""

from time import perf_counter

import numpy as np
from sksundae.cvode import CVODE

from gpu_optml.equations.file import Problem

from . import Outcome, Solve
from .system import discretise, flattened, host_rhs

KRYLOV_VECTORS = 20  # the default, 5, needs half as many evaluations again


def prepare(problem: Problem, tolerance: float, device: str) -> Solve:
    grid, y0 = discretise(problem)
    label, rhs = host_rhs(grid)
    flat = flattened(rhs, grid.shape)

    def solve(t_end: float = problem.description.t_end) -> Outcome:
        calls = 0

        def fill(t: float, y: np.ndarray, slope: np.ndarray) -> None:
            nonlocal calls
            calls += 1
            slope[:] = flat(t, y)

        start = perf_counter()
        solver = CVODE(
            fill,
            rtol=tolerance,
            atol=tolerance,
            linsolver="gmres",
            krylov_dim=KRYLOV_VECTORS,
            max_num_steps=10**9,
        )
        solver.init_step(0.0, y0.flatten())
        result = solver.step(t_end, tstop=t_end)
        if not result.success:
            raise RuntimeError(result.message)
        seconds = perf_counter() - start
        settings = f"BDF, GMRES({KRYLOV_VECTORS}), {label}"
        return Outcome(result.y.reshape(grid.shape), seconds, calls, settings)

    solve(1e-9 * problem.description.t_end)  # the first call imports more
    return solve
