"""A specialist's solver: fourth-order exponential time differencing, in Krogstad's form.

The constant linear part is integrated exactly, and the rest is explicit. Steps are equal.
"""

import math
from time import perf_counter

import numpy as np
from numba import vectorize

from gpu_optml.equations.file import Problem

from . import Outcome, Solve
from .spectral import spectral

_LONG_RUN = 10.0  # longer ones get more steps in proportion, so that tolerances stay in range


def prepare(problem: Problem, tolerance: float, device: str) -> Solve:
    """The number of steps is set so that the error is proportional to `tolerance`."""
    # In one dimension, SciPy's real FFT is the fastest transform.
    system, t_end = spectral(problem, len(problem.description.axes) == 1), problem.description.t_end
    steps = math.ceil(max(1, t_end / _LONG_RUN) * tolerance**-0.25)
    h, slope = t_end / steps, system.remainder
    z = h * system.eigenvalues
    (half1, half2, _), (phi1, phi2, phi3) = _phi(z / 2), _phi(z)
    decay, half_decay = np.exp(z), np.exp(z / 2)
    a21, a32, a41, a43 = h / 2 * half1, h * half2, h * phi1, 2 * h * phi2
    b23, b4 = h * (2 * phi2 - 4 * phi3), h * (4 * phi3 - phi2)

    def solve(steps: int = steps) -> Outcome:
        start = perf_counter()
        v = system.start
        for t in h * np.arange(steps):
            n1 = slope(t, v)
            midpoint = _combine(half_decay, v, a21, n1)
            n2 = slope(t + h / 2, midpoint)
            n3 = slope(t + h / 2, _correct(midpoint, a32, n2, n1))
            euler = _combine(decay, v, a41, n1)
            n4 = slope(t + h, _correct(euler, a43, n3, n1))
            v = _finish(euler, b23, b4, n1, n2, n3, n4)
        state = system.state(v).copy()
        return Outcome(state, perf_counter() - start, 4 * steps, f"{steps} steps, {system.label}")

    solve(1)  # compiles
    return solve


@vectorize
def _combine(a: float, v: complex, b: float, w: complex) -> complex:
    return a * v + b * w


@vectorize
def _correct(v: complex, weight: float, new: complex, old: complex) -> complex:
    return v + weight * (new - old)


@vectorize
def _finish(
    v: complex, middle: float, last: float, n1: complex, n2: complex, n3: complex, n4: complex
) -> complex:
    return v + middle * (n2 + n3 - 2 * n1) + last * (n4 - n1)


def _phi(z: np.ndarray) -> list[np.ndarray]:
    """φ₁, φ₂ and φ₃; by their series where the recurrence would cancel."""
    small = abs(z) < 1
    near, far = np.where(small, z, 0), np.where(small, 1, z)
    phi, values = np.exp(z), []
    for k in (1, 2, 3):
        series = np.polyval([1 / math.factorial(k + n) for n in range(18, -1, -1)], near)
        phi = np.where(small, series, (phi - 1 / math.factorial(k - 1)) / far)
        values.append(phi)
    return values
