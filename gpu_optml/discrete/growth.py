"""Finds instabilities that are too faint for the error test to follow.

Ahead of an invading front, or beside larger motion in the same field, they decide the result.
"""

import math
from collections.abc import Callable

import numpy as np

from ..core.arrays import Array, to_host
from .bounds import derivative
from .on_arrays import ArrayProgram, Arrays, Formula

_FAIR_PART = 0.02  # of the cells: more than the zero crossings of a field ever take


class HiddenGrowth:
    """|λ| of the fastest growing mode of the local Jacobian, where fields are faint.

    A value is faint if the tolerance is more than √rtol of it.

    `total` takes a host array of sums over this slab to those over the whole grid.
    """

    def __init__(
        self,
        code: ArrayProgram,
        total: Callable[[np.ndarray], np.ndarray] = lambda local: local,
    ) -> None:
        self._code, self._total = code, total
        grid, program = code.grid, code.grid.program
        self._faint = grid.description.atol / math.sqrt(
            max(grid.description.rtol, grid.description.atol)
        )
        self._own = (grid.slab.own if grid.slab.halo else slice(None), ...)
        self._least = _FAIR_PART * math.prod(grid.description.shape[1:])
        # With each neighbour equal to the cell itself, only what acts on a level state is left.
        level = {n.symbol: n.array for n in program.neighbours}
        for each in program.passes:
            level |= {name: expr.xreplace(level) for name, expr in each.results.items()}
            level |= {n.symbol: level.get(n.array, n.array) for n in program.neighbours}
        rates = [level[rate] for rate in program.passes[-1].results]
        entries = {
            (i, j): derivative(rate, u)
            for i, rate in enumerate(rates)
            for j, u in enumerate(program.fields)
            if rate.has(u)
        }
        #: Fields that could grow, by themselves or through another.
        self._suspects = sorted(
            {i for (i, j), e in entries.items() if i != j or not e.is_nonpositive}
        )
        self._entries = entries
        self._formulas: dict[tuple[int, int], Formula] = {}

    def __call__(self, t: float, y: Array) -> float:
        xp = self._code.xp
        hidden = {i: xp.abs(y[i, ...]) < self._faint for i in self._suspects}
        counts = self._sums(list(hidden.values()))
        hidden = {
            i: hidden[i] for i, count in zip(hidden, counts, strict=True) if count >= self._least
        }
        arrays = {u: y[i, ...] for i, u in enumerate(self._code.grid.program.fields)}
        with np.errstate(all="ignore"):
            return max((self._rate(i, hidden, t, arrays) for i in hidden), default=0.0)

    def _rate(self, field: int, hidden: dict[int, Array], t: float, arrays: Arrays) -> float:
        """From the mean Jacobian of the hidden fields, over the cells where this one is driven."""
        xp = self._code.xp
        driven = xp.zeros_like(hidden[field])
        for j in hidden:
            if (field, j) in self._entries:
                entry = self._entry(field, j, t, arrays)
                driven |= hidden[j] & xp.isfinite(entry) & (entry > 0)
        driven &= hidden[field]
        (cells,) = self._sums([driven])
        if cells < self._least:
            return 0.0
        places = {i: k for k, i in enumerate(hidden)}
        jacobian = np.zeros((len(places), len(places)))
        for i, j in self._entries:
            if i in places and j in places:
                entry = self._entry(i, j, t, arrays)
                counted = driven & hidden[i] & hidden[j] & xp.isfinite(entry)
                summed = self._sums([xp.where(counted, entry, xp.zeros_like(entry))])
                jacobian[places[i], places[j]] = summed[0] / cells
        if not np.isfinite(jacobian).all():
            return 0.0
        rates = np.linalg.eigvals(jacobian)
        return float(abs(rates[rates.real > 1e-9 * abs(rates)]).max(initial=0.0))

    def _entry(self, i: int, j: int, t: float, arrays: Arrays) -> Array:
        if (i, j) not in self._formulas:
            self._formulas[i, j] = self._code.formula(self._entries[i, j])
        return self._formulas[i, j](t, arrays)

    def _sums(self, arrays: list[Array]) -> np.ndarray:
        xp = self._code.xp
        if not arrays:
            return np.zeros(0)
        sums = [xp.sum(array[self._own], dtype=xp.float64) for array in arrays]
        return self._total(to_host(xp.stack(sums)))
