"""rkstiff's ETD35: adaptive exponential time differencing of fifth order."""

from time import perf_counter

import numpy as np
from rkstiff.etd35 import ETD35
from rkstiff.solveras import SolverConfig

from gpu_optml.equations.file import Problem

from . import Outcome, Solve
from .spectral import spectral

# The default cutoff hides all but the largest modes from its error test. For an error of 2e-5 on
# Cahn-Hilliard, it then takes twice the evaluations. Each new step size costs new coefficients.
SETTINGS = {"adapt_cutoff": 1e-12, "incr_f": 2.0}
_FIRST_STEP = 1e-4  # of the run


def prepare(problem: Problem, tolerance: float, device: str) -> Solve:
    system, t_end = spectral(problem, is_complex=True, uses_blas=True), problem.description.t_end
    if not system.is_autonomous:
        raise ValueError("rkstiff takes no equation that depends on t")

    def solve(t_end: float = t_end) -> Outcome:
        calls = 0

        def remainder(v: np.ndarray) -> np.ndarray:
            nonlocal calls
            calls += 1
            return system.remainder(0.0, v)

        start = perf_counter()
        solver = ETD35(system.eigenvalues, remainder, SolverConfig(tolerance, **SETTINGS))
        with np.errstate(all="ignore"):  # it rejects a step that overflows
            v = solver.evolve(system.start, 0.0, t_end, _FIRST_STEP * t_end, store_data=False)
        return Outcome(system.state(v).copy(), perf_counter() - start, calls, system.label)

    solve(1e-9 * t_end)  # compiles
    return solve
