"""Estimates the spectral radius of a right-hand side that offers no bound."""

import math
from collections.abc import Callable

import numpy as np

from ...core.arrays import Array
from ...core.engine import Task
from .calls import namespace_of

_MOST_ITERATIONS = 12
_SETTLED = 0.003  # relative change between two iterations
_STILL_GROWING = 1.08
_ALIGNED = 0.9  # the least cosine between v and -Jv that counts as a real, negative eigenvalue


class RadiusEstimator:
    """Power iteration on finite differences.

    It starts from the last attempt's error. Where stability limits the step, or a cycle has
    turned unstable, that is nearly the stiffest mode already, so two or three probes do.
    """

    def __init__(self, fun: Callable[[float, Array], Array], task: Task) -> None:
        self._fun, self._task = fun, task
        self._mode: Array | None = None
        self._radius = math.nan

    def estimate(self, t: float, y: Array, slope: Array, error: Array | None) -> float:
        """The radius; negated if the dominant eigenvalue is off the negative real axis.

        Starts afresh from `error`, or else follows the mode that the last call found.
        """
        if error is not None or self._mode is None:
            self._mode, self._radius = slope if error is None else error, math.nan
        del error
        with np.errstate(all="ignore"):
            for _ in range(_MOST_ITERATIONS):
                length = _length(self._mode)
                if not 0 < length < math.inf:
                    return math.nan
                direction, self._mode = self._mode / length, None
                self._mode = self._jacobian_times(t, y, slope, direction)
                previous, self._radius = self._radius, _length(self._mode)
                if not -_dot(direction, self._mode) > _ALIGNED * self._radius:
                    if self._radius < _STILL_GROWING * previous:
                        return -math.sqrt(previous * self._radius)  # exact for a rotation
                elif abs(self._radius - previous) < _SETTLED * self._radius:
                    break
        return self._radius

    def _jacobian_times(self, t: float, y: Array, slope: Array, direction: Array) -> Array:
        xp = namespace_of(y)
        size = xp.abs(y)
        atol = xp.asarray(self._task.atol, dtype=size.dtype, device=y.device)
        # A component's natural size is atol / rtol, unless one of the two is extreme.
        largest = max(float(xp.max(size)), 1e3 * float(xp.min(atol)))
        size += xp.clip(atol / self._task.rtol, None, largest)
        size += 1e-6 * _length(size) / math.sqrt(y.shape[0])
        relative = _length(direction / size) / math.sqrt(y.shape[0])
        del size
        if not 0 < relative < math.inf:
            return direction * math.nan
        step = float(xp.finfo(y.dtype).eps) ** (1 / 3) / relative
        probe = y + step * direction
        if xp.isdtype(y.dtype, "complex floating") or not xp.any((probe < 0) != (y < 0)):
            return (self._fun(t, probe) - slope) / step
        # A concentration may not turn negative: move each component away from zero, in one
        # probe or the other.
        crosses = (probe < 0) != (y < 0)
        outer = xp.asarray(self._fun(t, xp.where(crosses, y, probe)), copy=True)
        probe = xp.where(crosses, y - step * direction, y)
        return (outer - self._fun(t, probe)) / step


def _dot(a: Array, b: Array) -> float:
    xp = namespace_of(a)
    if xp.isdtype(a.dtype, "complex floating"):
        return float(xp.real(xp.conj(a) @ b))
    return float(a @ b)


def _length(vector: Array) -> float:
    square = _dot(vector, vector)
    if 1e-30 < square < math.inf:
        return math.sqrt(square)
    largest = float(namespace_of(vector).max(abs(vector)))  # the squares left the dtype's range
    if not 0 < largest < math.inf:
        return largest
    scaled = vector / largest
    return largest * math.sqrt(_dot(scaled, scaled))
