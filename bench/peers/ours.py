"""gpu_optml itself, through its public interface."""

from typing import Any

import numpy as np

import gpu_optml
from gpu_optml.core.arrays import to_host
from gpu_optml.equations.file import Problem

from . import Outcome, Solve


def prepare(problem: Problem, tolerance: float, device: str, **options: Any) -> Solve:
    """The run compiles as it goes, and leaves that time out of `solve_seconds`."""
    backend = "numpy" if device == "cpu" else "cupy"

    def solve() -> Outcome:
        run = gpu_optml.solve(problem, rtol=tolerance, atol=tolerance, backend=backend, **options)
        state = np.nan_to_num(to_host(run.state)).reshape(problem.description.shape)  # a mask's NaN
        settings = f"{run.engine}, {run.controller}, {run.method}"
        return Outcome(state, run.solve_seconds, run.rhs_evals, settings)

    return solve
