"""Sums and norms of states, on NumPy, CuPy or torch arrays.

A step of a small system costs what its array calls cost, so there are few, each in the cheapest
spelling that its library has.
"""

import math

import numpy as np

from .arrays import Array, copier_for, namespace_of, product_for, reshaped, to_floats

_SHORT = 16  # values


class Space:
    """Of flat states like y0. With several `fields`, they lie along y0's first axis."""

    def __init__(self, y0: Array, rtol: float | Array, atol: float | Array, fields: int) -> None:
        self.xp = xp = namespace_of(y0)
        self.shape, self.length, self.fields = y0.shape, math.prod(y0.shape), fields
        self.dot = product_for(y0)
        self.copy = copier_for(y0)
        self._like = {"dtype": y0.dtype, "device": y0.device}
        limits = xp.finfo(y0.dtype)
        self.is_complex = y0.dtype in (xp.complex128, xp.complex64)
        real = abs(xp.zeros(1, **self._like)).dtype if self.is_complex else y0.dtype
        #: Whether arithmetic on a state costs next to nothing beside the call that does it.
        self.is_short = isinstance(y0, np.ndarray) and self.length <= _SHORT
        self.epsilon = float(limits.eps)
        self.rtol = xp.asarray(rtol, dtype=real, device=y0.device)
        # With atol = 0, a component that stays at zero would have the error 0/0.
        self.atol = xp.asarray(atol + float(limits.smallest_normal), dtype=real, device=y0.device)

    def zeros(self, *rows: int) -> Array:
        """A flat state, or several."""
        return self.xp.zeros((*rows, self.length), **self._like)

    def weights(self, values: Array) -> Array:
        """Host numbers, as an array that can multiply states."""
        return self.xp.asarray(values, copy=True, **self._like)

    def tolerance(self, size: Array) -> Array:
        tolerance = size * self.rtol
        tolerance += self.atol
        return tolerance

    def scaled(self, vector: Array, tolerance: Array) -> Array:
        return (abs(vector) if self.is_complex else vector) / tolerance

    def mean(self, vector: Array, tolerance: Array) -> float:
        """The root mean square, in units of the tolerance."""
        scaled = self.scaled(vector, tolerance)
        return math.sqrt(float(self.dot(scaled, scaled)) / (self.length or 1))

    def peaks(self, vectors: list[Array], tolerance: Array) -> list[float]:
        """Field by field, each vector's largest entry in units of the tolerance."""
        if isinstance(tolerance, np.ndarray) and self.fields == 1:
            return [float((abs(v) / tolerance).max()) for v in vectors]
        xp, by_field = self.xp, (self.fields, self.length // self.fields)
        largest = [xp.max(reshaped(abs(v) / tolerance, by_field), axis=1) for v in vectors]
        return to_floats(reshaped(xp.stack(largest, axis=1), (-1,)))
