"""A dense Jacobian from finite differences, on the host."""

import numpy as np

from .system import Function


def difference_jacobian(
    fun: Function, t: float, y: np.ndarray, slope: np.ndarray, shifts: np.ndarray
) -> np.ndarray:
    """Each component moves away from zero by its shift: a concentration may not turn negative."""
    changes = np.empty((len(y), len(y)), y.dtype)
    shifts = np.copysign(shifts, y.real)
    for column, probe in enumerate(y + np.diag(shifts)):
        changes[:, column] = fun(t, probe)
    return (changes - slope[:, None]) / shifts
