"""Estimates the spectral radius of a right-hand side that offers no bound."""

import math

import numpy as np

from ...core.arrays import Array, namespace_of
from ...core.system import Function, Goal, Radius

_MOST_ITERATIONS = 12
_SETTLED = 0.003  # relative change between two iterations
_STILL_GROWING = 1.08
_ALIGNED = 0.99  # the least cosine between v and -Jv that counts as a real, negative eigenvalue


class RadiusEstimator:
    """Power iteration on finite differences.

    Where stability limits the step, or a step has turned unstable, the error estimate is nearly
    the stiffest mode already. From there, two or three probes do.
    """

    def __init__(self, fun: Function, goal: Goal) -> None:
        self._fun, self._goal = fun, goal
        self._mode: Array | None = None
        self._radius = math.nan

    def stir(self, error: Array) -> None:
        """Start the next estimate from an attempt's error too."""
        with np.errstate(all="ignore"):
            if not 0 < (length := _length(error)) < math.inf:
                return
            mode = error / length
            if self._mode is not None:  # an error of accuracy alone holds no stiff mode
                mode += self._mode / math.copysign(self._radius, _dot(mode, self._mode))
        self._mode, self._radius = mode, math.nan

    def estimate(self, t: float, y: Array, slope: Array) -> Radius:
        """Goes on from the mode that the last call found."""
        if self._mode is None:
            self._mode, self._radius = slope, math.nan
        cosine = 1.0
        with np.errstate(all="ignore"):
            length = _length(self._mode)
            for _ in range(_MOST_ITERATIONS):
                if not 0 < length < math.inf:
                    break
                direction, self._mode = self._mode / length, None
                self._mode = self._jacobian_times(t, y, slope, direction)
                previous, self._radius = self._radius, (length := _length(self._mode))
                before, cosine = cosine, -_dot(direction, self._mode) / (length or 1)
                if cosine > _ALIGNED:
                    if abs(length - previous) < _SETTLED * length:
                        break
                elif length < _STILL_GROWING * previous and length > 0:
                    # Two iterations take a rotation of unlike components back to its scale.
                    return Radius(math.sqrt(previous * length), False, min(before, cosine))
        if not 0 < length < math.inf:
            self._mode = None
            return Radius(math.nan, is_bound=False)
        return Radius(length, False, 1.0 if cosine > _ALIGNED else cosine)

    def _jacobian_times(self, t: float, y: Array, slope: Array, direction: Array) -> Array:
        xp = namespace_of(y)
        size = xp.abs(y)
        atol = xp.asarray(self._goal.atol, dtype=size.dtype, device=y.device)
        # A component's natural size is atol / rtol, unless one of the two is extreme.
        largest = max(float(xp.max(size)), 1e3 * float(xp.min(atol)))
        size += xp.clip(atol / self._goal.rtol, None, largest)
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
