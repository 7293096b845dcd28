"""A pair's interpolant, derived from its table, as the terms of a `Piece`."""

from functools import cache

import numpy as np
from numpy.polynomial import polynomial

from ..core.piece import cubic_terms
from .butcher import ButcherTable, density, rooted_trees, stage_weights


@cache
def dense_weights(table: ButcherTable) -> np.ndarray:
    """W such that r = h W k, for the highest order that the slopes k allow.

    One order below the pair's is enough, since an interpolant's errors do not add up.
    """
    rows = table.closed_rows
    first, last = np.eye(len(rows))[[0, -1]]
    b = np.array([*rows[-1], 0], dtype=float)
    cubic = cubic_terms(b, first, last)
    for order in range(table.order - 1, 3, -1):
        phi, wanted = _conditions(table, range(1, order + 1), order - 3)
        extra = np.linalg.lstsq(phi, wanted, rcond=1e-10)[0]
        if np.allclose(phi @ extra, wanted, rtol=0, atol=1e-10):
            # Spend the remaining freedom on the next order's conditions.
            free = np.linalg.svd(phi)[2][np.linalg.matrix_rank(phi, rtol=1e-10) :].T
            phi, wanted = _conditions(table, range(order + 1, order + 2), order - 3)
            extra += free @ np.linalg.lstsq(phi @ free, wanted - phi @ extra, rcond=1e-10)[0]
            return np.vstack([cubic, extra.T])
    return cubic


def _conditions(table: ButcherTable, orders: range, terms: int) -> tuple[np.ndarray, np.ndarray]:
    """The order conditions Φ Wᵀ = wanted on the terms past the cubic.

    A tree of n nodes must give θⁿ/γ, and the cubic gives all of that but the multiple of
    θ²(1−θ)². Where that needs more terms than there are, the fit is best at mid-step.
    """
    phi, wanted = [], []
    for n in orders:
        quotient = polynomial.polydiv([0] * n + [1], [0, 0, 1, -2, 1])[0]
        fit = polynomial.polydiv(quotient, polynomial.polypow([-0.5, 1], terms))[1]
        for tree in rooted_trees(n):
            phi.append(stage_weights(table.closed_rows, tree))
            wanted.append(np.pad(fit, (0, terms - len(fit))) / density(tree))
    return np.array(phi, dtype=float), np.array(wanted)
