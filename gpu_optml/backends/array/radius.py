"""Estimates the spectral radius of a right-hand side that offers no bound."""

import cmath
import math

import numpy as np

from ...core.arrays import Array, Namespace, all_finite, namespace_of, product_for
from ...core.differences import difference_jacobian
from ...core.system import Function, Goal, Radius

_MOST_ITERATIONS = 12
_SETTLED = 0.003  # relative change between two iterations
_ROUGHLY_SETTLED = 0.03  # off the real axis, where the radius only guides the choice of a pair
_SMALL = 2**12  # values, up to which time counts for more than one more array
_TINY = 8  # values, up to which the whole Jacobian costs less than iterating
_FLAT = 1e-6  # sin² of an angle that finite differences cannot resolve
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
        if _is_tiny(error):
            return
        with np.errstate(all="ignore"):
            if not 0 < (length := _length(error)) < math.inf:
                return
            # An error of accuracy alone holds no stiff mode.
            known = _rough_vector(error) if self._mode is None else self._mode
            mode = error / length
            mode += known / math.copysign(_length(known), _dot(mode, known))
        self._mode, self._radius = mode, math.nan

    def estimate(self, t: float, y: Array, slope: Array) -> Radius:
        """Goes on from the mode that the last call found."""
        if _is_tiny(y):
            return self._from_eigenvalues(t, y, slope)
        if self._mode is None:
            self._mode, self._radius = _rough_vector(y), math.nan
        before, eigenvalue = None, complex(math.nan)
        with np.errstate(all="ignore"):
            length = _length(self._mode)
            sizes = self._natural_sizes(y) if 0 < y.shape[0] <= _SMALL else None
            for _ in range(_MOST_ITERATIONS):
                if not 0 < length < math.inf:
                    break
                direction, self._mode = self._mode / length, None
                self._mode = self._jacobian_times(t, y, slope, direction, sizes)
                previous, self._radius = self._radius, (length := _length(self._mode))
                along = _dot(direction, self._mode)
                if -along > _ALIGNED * length:
                    eigenvalue = complex(-length)
                    if abs(length - previous) < _SETTLED * length:
                        break
                elif before is not None:
                    plane = _dot(before, direction), _dot(before, self._mode), along, previous
                    earlier, eigenvalue = eigenvalue, _ritz_value(*plane)
                    if abs(eigenvalue - earlier) < _ROUGHLY_SETTLED * abs(eigenvalue):
                        break
                before = direction
        if not (0 < length < math.inf and 0 < abs(eigenvalue) < math.inf):
            self._mode, eigenvalue = None, complex(math.nan)
        return _radius(eigenvalue)

    def _from_eigenvalues(self, t: float, y: np.ndarray, slope: np.ndarray) -> Radius:
        """These hold where iteration is misled by units, as of a position and a velocity."""
        with np.errstate(all="ignore"):
            shifts = np.finfo(y.dtype).eps ** (1 / 3) * self._natural_sizes(y)
            jacobian = difference_jacobian(self._fun, t, y, slope, shifts)
        if not all_finite(jacobian):
            return _radius(math.nan)
        return _radius(max(np.linalg.eigvals(jacobian).tolist(), key=abs))

    def _natural_sizes(self, y: Array) -> Array:
        xp = namespace_of(y)
        size = xp.abs(y)
        atol = xp.asarray(self._goal.atol, dtype=size.dtype, device=y.device)
        # A component's natural size is atol / rtol, unless one of the two is extreme.
        largest = max(float(xp.max(size)), 1e3 * float(xp.min(atol)))
        size += xp.minimum(atol / self._goal.rtol, xp.full_like(atol, largest))
        size += 1e-6 * _length(size) / math.sqrt(y.shape[0])
        return size

    def _jacobian_times(
        self, t: float, y: Array, slope: Array, direction: Array, sizes: Array | None
    ) -> Array:
        xp = namespace_of(y)
        relative = _length(direction / (self._natural_sizes(y) if sizes is None else sizes))
        relative /= math.sqrt(y.shape[0])
        if not 0 < relative < math.inf:
            return direction * math.nan
        step = float(xp.finfo(y.dtype).eps) ** (1 / 3) / relative
        probe = y + step * direction
        if _is_complex(xp, y) or not xp.count_nonzero(crosses := (probe < 0) != (y < 0)):
            return (self._fun(t, probe) - slope) / step
        # A concentration may not turn negative: move each component away from zero, in one
        # probe or the other.
        outer = xp.asarray(self._fun(t, xp.where(crosses, y, probe)), copy=True)
        probe = xp.where(crosses, y - step * direction, y)
        return (outer - self._fun(t, probe)) / step


def _is_tiny(y: Array) -> bool:
    return isinstance(y, np.ndarray) and 0 < len(y) <= _TINY


def _radius(eigenvalue: complex) -> Radius:
    if not abs(eigenvalue) > 0:
        return Radius(math.nan, is_bound=False)
    return Radius(abs(eigenvalue), False, -eigenvalue.real / abs(eigenvalue))


def _rough_vector(like: Array) -> Array:
    """A chirp, which holds a share of every mode. A smooth or resting state would show none."""
    xp = namespace_of(like)
    chirp = xp.arange(1, like.shape[0] + 1, dtype=xp.float64, device=like.device)
    chirp *= chirp
    chirp = xp.sin(chirp)
    return xp.astype(chirp, like.dtype)


def _ritz_value(overlap: float, back: float, along: float, stretch: float) -> complex:
    """The larger eigenvalue in the plane of the unit vectors u and v = Ju / stretch.

    `overlap` is u·v, `back` is u·Jv, and `along` is v·Jv. Rotating modes show only in a plane.
    """
    area = 1 - overlap * overlap
    if area < _FLAT:
        return complex(along)
    trace = (along - overlap * back) / area
    root = cmath.sqrt(trace * trace + 4 * stretch * (back - overlap * along) / area)
    return max((trace + root) / 2, (trace - root) / 2, key=abs)


def _dot(a: Array, b: Array) -> float:
    xp, product = namespace_of(a), product_for(a)
    if _is_complex(xp, a):
        return float(xp.real(product(xp.conj(a), b)))
    return float(product(a, b))


def _is_complex(xp: Namespace, array: Array) -> bool:
    """`isdtype` costs more than a product of short vectors."""
    return array.dtype not in (xp.float64, xp.float32)


def _length(vector: Array) -> float:
    square = _dot(vector, vector)
    if 1e-30 < square < math.inf or not vector.shape[0]:
        return math.sqrt(square)
    largest = float(namespace_of(vector).max(abs(vector)))  # the squares left the dtype's range
    if not 0 < largest < math.inf:
        return largest
    scaled = vector / largest
    return largest * math.sqrt(_dot(scaled, scaled))
