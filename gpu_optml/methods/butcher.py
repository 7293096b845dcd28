"""The table of an explicit Runge-Kutta pair, and the theory that derives from it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, cached_property

import numpy as np

from ..core.errors import InputError

Coefficient = Fraction | float | str
Row = tuple[Fraction, ...]
Tree = tuple["Tree", ...]

# Tables that are published in decimals meet their order conditions only this closely.
_DECIMAL_SLACK = Fraction(1, 10**12)
_HIGHEST_ORDER = 9
_SCAN_POINTS = 100  # to each unit of stages², in the search for the stability limit


@cache
def rooted_trees(nodes: int) -> tuple[Tree, ...]:
    """Every rooted tree of this many nodes, as the sorted tuple of its subtrees."""
    if nodes == 1:
        return ((),)
    return tuple(sorted({grown for tree in rooted_trees(nodes - 1) for grown in _grow(tree)}))


def _grow(tree: Tree) -> Iterator[Tree]:
    yield tuple(sorted((*tree, ())))
    for i, branch in enumerate(tree):
        for grown in _grow(branch):
            yield tuple(sorted((*tree[:i], grown, *tree[i + 1 :])))


def _nodes(tree: Tree) -> int:
    return 1 + sum(map(_nodes, tree))


def density(tree: Tree) -> int:
    """Butcher's γ: the tree's order condition is b · Φ = 1/γ."""
    return _nodes(tree) * math.prod(map(density, tree))


@cache
def stage_weights(a: tuple[Row, ...], tree: Tree) -> Row:
    """Butcher's Φ: the tree's elementary weight at each stage of the table `a`."""
    branches = [stage_weights(a, branch) for branch in tree]
    return tuple(math.prod((_dot(row, phi) for phi in branches), start=Fraction(1)) for row in a)


def _dot(row: Row, values: Row) -> Fraction:
    return sum((x * y for x, y in zip(row, values, strict=False)), Fraction(0))


@dataclass(frozen=True, init=False)
class ButcherTable:
    """An explicit pair: stage i uses y + h Σ a[i][j] k[j], the step is y + h Σ b[j] k[j].

    `a` has one row per stage, the first empty; rows may be padded with zeros. `embedded`
    holds the weights of the lower-order result. Entries are numbers or strings like "3/8".
    """

    name: str
    a: tuple[Row, ...]
    b: Row
    embedded: Row

    def __init__(
        self,
        name: str,
        a: Sequence[Sequence[Coefficient]],
        b: Sequence[Coefficient],
        embedded: Sequence[Coefficient],
    ) -> None:
        try:
            *rows, high, low = (tuple(Fraction(x) for x in row) for row in (*a, b, embedded))
        except (TypeError, ValueError, ArithmeticError) as error:
            raise InputError(f"tableau {name!r} must hold finite numbers: {error}") from error
        if not len(rows) == len(high) == len(low):
            raise InputError(f"tableau {name!r}: a, b and embedded need one entry per stage")
        if any(len(row) < i or any(row[i:]) for i, row in enumerate(rows)):
            raise InputError(
                f"tableau {name!r} must be explicit: row i of a has i entries, the first none"
            )
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "a", tuple(row[:i] for i, row in enumerate(rows)))
        object.__setattr__(self, "b", high)
        object.__setattr__(self, "embedded", low)
        if high == low or any(abs(sum(row, Fraction(-1))) > _DECIMAL_SLACK for row in (high, low)):
            raise InputError(f"tableau {name!r}: b and embedded must differ, and each sum to 1")

    def __hash__(self) -> int:
        # Hashing the fractions would cost more than a step of a small system.
        return hash(self.name)

    @property
    def stages(self) -> int:
        return len(self.b)

    @cached_property
    def c(self) -> Row:
        """Stage times as fractions of the step; exactly 1 for a stage at the step's end."""
        sums = (sum(row, Fraction(0)) for row in self.a)
        return tuple(Fraction(1) if abs(c - 1) < _DECIMAL_SLACK else c for c in sums)

    @cached_property
    def e(self) -> Row:
        """Weights of the error estimate."""
        return tuple(high - low for high, low in zip(self.b, self.embedded, strict=True))

    @cached_property
    def fsal(self) -> bool:
        """Whether the last stage is the derivative at the new state, and so the next first."""
        return (*self.a[-1], 0) == self.b

    @cached_property
    def closed_rows(self) -> tuple[Row, ...]:
        """The rows of `a`, ending with a stage that is the new state, as an FSAL pair's do."""
        return self.a if self.fsal else (*self.a, self.b)

    @property
    def cost(self) -> int:
        """Evaluations per step."""
        return self.stages - self.fsal

    @cached_property
    def order(self) -> int:
        return self._order_of(self.b)

    @cached_property
    def error_order(self) -> int:
        """The power q of h at which the error estimate falls."""
        return min(self.order, self._order_of(self.embedded)) + 1

    @cached_property
    def stability_polynomial(self) -> np.ndarray:
        """R(z), highest power first: a step multiplies the mode y' = λy by R(hλ)."""
        return self._polynomial(self.b, constant=1)

    @cached_property
    def error_polynomial(self) -> np.ndarray:
        """E(z), highest power first: the error estimate for the mode y' = λy is E(hλ) y."""
        return self._polynomial(self.e, constant=0)

    @cached_property
    def error_constant(self) -> float:
        z = 0.1  # not the limit at 0, which some pairs make vanish
        return abs(float(np.polyval(self.error_polynomial, z))) / z**self.error_order

    @cached_property
    def stability_limit(self) -> float:
        """β: steps are stable for real hλ in [-β, 0]."""
        return self.stable_reach(1.0)

    def stable_reach(self, cosine: float, slack: float = 0.0) -> float:
        """The |hλ| up to which |R| ≤ 1 + slack, at this angle with the negative real axis."""
        direction = complex(-cosine, math.sqrt(1 - cosine**2))
        low, high = 0.0, 2.0 * self.stages**2 + 1  # no polynomial of this degree reaches further
        for points in (_SCAN_POINTS * self.stages**2, _SCAN_POINTS * 10):
            z = np.linspace(low, high, points)
            first = int(np.argmin(abs(self._growth(z[1:] * direction)) <= 1 + slack))
            low, high = z[first], z[first + 1]
        return float(low)

    def _growth(self, z: np.ndarray) -> np.ndarray:
        """R(z), stage by stage: at many stages, its monomials cancel to no digits at all."""
        stages = np.ones((self.stages + 1, len(z)), z.dtype)
        with np.errstate(over="ignore", invalid="ignore"):
            for i, row in enumerate((*self.a[1:], self.b), 1):
                stages[i] += z * (np.array(row, float) @ stages[:i])
        return stages[-1]

    def _order_of(self, weights: Row) -> int:
        for order in range(_HIGHEST_ORDER):
            for tree in rooted_trees(order + 1):
                defect = _dot(weights, stage_weights(self.a, tree)) - Fraction(1, density(tree))
                if abs(defect) > _DECIMAL_SLACK:
                    return order
        return _HIGHEST_ORDER

    def _polynomial(self, weights: Row, constant: int) -> np.ndarray:
        coefficients = [Fraction(constant)]
        chain: Tree = ()
        for _ in range(self.stages):
            coefficients.append(_dot(weights, stage_weights(self.a, chain)))
            chain = (chain,)
        return np.trim_zeros(np.array(coefficients[::-1], dtype=float), "f")
