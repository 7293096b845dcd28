"""The solution inside a step.

With θ running from 0 to 1 across it, and r₀, r₁, … sums that the method makes,

    y(θ) = y₀ + θ r₀ + θ(1−θ) r₁ + θ²(1−θ) r₂ + θ²(1−θ)² (r₃ + θ r₄ + …).

The first three terms are the cubic through both ends' values and slopes. The others vanish
there with their slopes, and raise the order.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from .arrays import Array, namespace_of, product_for


class Interpolant(Protocol):
    """The solution from `start` to `end`, on flat states."""

    start: float
    end: float

    @property
    def states(self) -> int:
        """The memory that it holds, in copies of the state."""

    def __call__(self, t: float) -> Array: ...

    def at_each(self, times: list[float] | np.ndarray) -> Array:
        """A row for each time."""


def basis(theta: float | np.ndarray, terms: int) -> list:
    """The factors of r₀, r₁, … at θ."""
    arch = theta * (1 - theta)
    factors = [theta, arch, theta * arch]
    for power in range(terms - 3):
        factors.append(arch * arch * theta**power)
    return factors


def cubic_terms(change: np.ndarray, first: np.ndarray, last: np.ndarray) -> np.ndarray:
    """The weights of r₀, r₁ and r₂, from those of the change, and of h f at each end."""
    return np.array([change, first - change, 2 * change - first - last])


@dataclass(slots=True)
class Piece:
    """y(θ) on the step from `start` to `end`, on flat states."""

    start: float
    end: float
    y: Array
    terms: Array

    @classmethod
    def constant(cls, t: float, y: Array) -> "Piece":
        """For a run that took no step."""
        terms = namespace_of(y).zeros((3, y.shape[0]), dtype=y.dtype, device=y.device)
        return cls(t, t + 1 + abs(t), y, terms)

    @property
    def states(self) -> int:
        return self.terms.shape[0]

    def __call__(self, t: float) -> Array:
        return self._combine(self._factors(t))

    def at_each(self, times: list[float] | np.ndarray) -> Array:
        if len(times) < 8:  # where Python's arithmetic beats NumPy's
            return self._combine([self._factors(float(t)) for t in times])
        return self._combine(np.transpose(self._factors(np.asarray(times))))

    def _factors(self, t: float | np.ndarray) -> list:
        return basis((t - self.start) / (self.end - self.start), self.terms.shape[0])

    def _combine(self, factors: list | np.ndarray) -> Array:
        y = self.y
        weights = namespace_of(y).asarray(factors, dtype=y.dtype, device=y.device)
        return product_for(y)(weights, self.terms) + y
