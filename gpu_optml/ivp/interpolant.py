"""The solution inside a step, derived from the tableau.

With θ running from 0 to 1 across a step, and r₀, r₁, … fixed sums of its slopes,

    y(θ) = y₀ + θ r₀ + θ(1−θ) r₁ + θ²(1−θ) r₂ + θ²(1−θ)² (r₃ + θ r₄ + …).

The first three terms are the cubic through both ends' values and slopes. The others vanish
there with their slopes, and raise the order.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.polynomial import polynomial

from ..backends.array.calls import all_finite, namespace_of, product_for
from ..backends.array.engine import ArrayEngine, closed_rows
from ..core.arrays import Array
from ..methods.tableau import Tableau, Tree, density, rooted_trees, stage_weights

# How many tolerances of stiff noise an interpolated value may carry.
_NOISE_LIMIT = 2.0


def basis(theta: float | np.ndarray, terms: int) -> list:
    """The factors of r₀, r₁, … at θ."""
    arch = theta * (1 - theta)
    factors = [theta, arch, theta * arch]
    for power in range(terms - 3):
        factors.append(arch * arch * theta**power)
    return factors


@cache
def dense_weights(tableau: Tableau) -> np.ndarray:
    """W such that r = h W k, for the highest order that the slopes k allow.

    One order below the pair's is enough, since an interpolant's errors do not add up.
    """
    rows = closed_rows(tableau)
    first, last = np.eye(len(rows))[[0, -1]]
    b = np.array([*rows[-1], 0], dtype=float)
    cubic = np.array([b, first - b, 2 * b - first - last])
    for order in range(tableau.order - 1, 3, -1):
        phi, wanted = _conditions(tableau, range(1, order + 1), order - 3)
        extra = np.linalg.lstsq(phi, wanted, rcond=1e-10)[0]
        if np.allclose(phi @ extra, wanted, rtol=0, atol=1e-10):
            # Spend the remaining freedom on the next order's conditions.
            free = np.linalg.svd(phi)[2][np.linalg.matrix_rank(phi, rtol=1e-10) :].T
            phi, wanted = _conditions(tableau, range(order + 1, order + 2), order - 3)
            extra += free @ np.linalg.lstsq(phi @ free, wanted - phi @ extra, rcond=1e-10)[0]
            return np.vstack([cubic, extra.T])
    return cubic


def _conditions(tableau: Tableau, orders: range, terms: int) -> tuple[np.ndarray, np.ndarray]:
    """The order conditions Φ Wᵀ = wanted on the terms past the cubic.

    A tree of n nodes must give θⁿ/γ, and the cubic gives all of that but the multiple of
    θ²(1−θ)². Where that needs more terms than there are, the fit is best at mid-step.
    """
    phi, wanted = [], []
    for n in orders:
        quotient = polynomial.polydiv([0] * n + [1], [0, 0, 1, -2, 1])[0]
        fit = polynomial.polydiv(quotient, polynomial.polypow([-0.5, 1], terms))[1]
        for tree in rooted_trees(n):
            phi.append(stage_weights(closed_rows(tableau), tree))
            wanted.append(np.pad(fit, (0, terms - len(fit))) / density(tree))
    return np.array(phi, dtype=float), np.array(wanted)


def amplification(tableau: Tableau, z: float) -> float:
    """How much larger the mode hλ = -z is inside a step than in its error estimate."""
    responses = _responses(tableau)
    sizes = abs(responses @ (-z) ** np.arange(responses.shape[1]))
    return float(sizes[1:].max() / sizes[0])


@cache
def _responses(tableau: Tableau) -> np.ndarray:
    """Polynomials in hλ, lowest power first: the error estimate, then y(θ) at several θ."""
    rows, weights = closed_rows(tableau), dense_weights(tableau)
    chains: list[Tree] = [()]
    while len(chains) < len(rows):
        chains.append((chains[-1],))
    phi = np.array([stage_weights(rows, chain) for chain in chains], dtype=float)
    inside = np.transpose(basis(np.linspace(0.1, 0.9, 9), len(weights))) @ weights @ phi.T
    responses = np.zeros((1 + len(inside), 1 + len(rows)))
    responses[0, : len(tableau.error_polynomial)] = tableau.error_polynomial[::-1]
    responses[1:, 0], responses[1:, 1:] = 1, inside
    return responses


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

    def __call__(self, t: float) -> Array:
        return self._combine(self._factors(t))

    def at_each(self, times: list[float] | np.ndarray) -> Array:
        """A row for each time."""
        if len(times) < 8:  # where Python's arithmetic beats NumPy's
            return self._combine([self._factors(float(t)) for t in times])
        return self._combine(np.transpose(self._factors(np.asarray(times))))

    def _factors(self, t: float | np.ndarray) -> list:
        return basis((t - self.start) / (self.end - self.start), self.terms.shape[0])

    def _combine(self, factors: list | np.ndarray) -> Array:
        y = self.y
        weights = namespace_of(y).asarray(factors, dtype=y.dtype, device=y.device)
        return product_for(y)(weights, self.terms) + y


class Interpolator:
    """Makes the `Piece` for the step that an engine has just accepted."""

    def __init__(self, engine: ArrayEngine) -> None:
        self._engine = engine
        self._weights: dict[Tableau, Array] = {}
        #: Evaluations spent here. The controller never sees them, so they change no step.
        self.evaluations = 0

    def piece(self, start: float, end: float, y: Array, y_end: Array) -> Piece:
        engine, h = self._engine, end - start
        tableau, cursor = engine.tableau, engine.cursor
        z = h * cursor.radius if cursor.rungs else 0.0
        leap = z > 0 and z > tableau.stability_limit
        if leap and cursor.error * amplification(tableau, z) > _NOISE_LIMIT:
            return Piece(start, end, y, self._across_leap(start, h, y, y_end))
        weights = self._weights.get(tableau)
        if weights is None:
            weights = engine.xp.asarray(dense_weights(tableau), dtype=y.dtype, device=y.device)
            self._weights[tableau] = weights
        return Piece(start, end, y, product_for(y)(weights * h, engine.slopes))

    def _across_leap(self, start: float, h: float, y: Array, y_end: Array) -> Array:
        """The quartic through both ends and the middle, with slopes at the first two.

        A leap may leave stiff noise as large as the tolerance, and h times the slope there is
        z times larger. A step of half the length ends far cleaner.
        """
        engine = self._engine
        y_middle, slope_middle = engine.side_step(start + h / 2)
        self.evaluations += engine.tableau.cost
        terms = engine.xp.empty((4, y.shape[0]), dtype=y.dtype, device=y.device)
        terms[0, :] = y_end - y
        terms[1, :] = h * engine.slopes[0, :] - terms[0, :]
        if not all_finite(slope_middle):  # it left the domain of `fun`: make do with the cubic
            terms[2, :] = terms[0, :] - terms[1, :] - h * engine.slopes[-1, :]
            return terms[:3, :]
        terms[2, :] = 4 * (h * slope_middle - terms[0, :])
        terms[3, :] = 16 * (y_middle - y) - 8 * terms[0, :] - 4 * terms[1, :] - 2 * terms[2, :]
        return terms
