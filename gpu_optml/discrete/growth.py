"""Finds instabilities that are too faint for the error test to follow.

Ahead of an invading front, or beside larger motion in the same field, they decide the result.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from sympy import Expr, Symbol

from ..core.arrays import Array, to_host
from ..core.system import Growth
from .grid import Grid
from .linearised import Linearised
from .lowering import lower
from .on_arrays import ArrayProgram, Arrays

_FAIR_PART = 0.02  # of the cells: more than the zero crossings of a field ever take
_SAMPLES = 4000  # values, or more. On all of a large grid, this would cost as much as the steps
_WAVES = 100  # that are tried, from the longest to the shortest


def _sample_cells(grid: Grid) -> tuple[Any, ...]:
    """The slab's share of a lattice, which has a cell in every fair part of each axis."""
    shape = grid.description.shape[1:]
    stride = (math.prod(grid.description.shape) / _SAMPLES) ** (1 / len(shape))
    slowest, *others = (max(int(min(stride, _FAIR_PART * n)), 1) for n in shape)
    rows = slice(grid.slab.own.start + -grid.slab.start % slowest, grid.slab.own.stop, slowest)
    return ..., rows, *(slice(None, None, stride) for stride in others)


class _Moment(NamedTuple):
    t: float
    arrays: Arrays
    #: An expression's values at the sample cells, worked out once.
    sampled: Callable[[Expr], Array]


class HiddenGrowth:
    """The fastest growing mode of the local Jacobian, where fields are hidden.

    A distance is *faint* if the tolerance is more than √rtol of it. A field is hidden where it
    lies that near to 0, or to any other equilibrium of its reaction.

    `total` takes a host array of sums over this slab to those over the whole grid.
    """

    def __init__(
        self, code: ArrayProgram, total: Callable[[np.ndarray], np.ndarray] = lambda local: local
    ) -> None:
        self._code, self._total, self._grid = code, total, code.grid
        description, inside = code.grid.description, code.grid.inside
        self._cells = _sample_cells(code.grid)
        #: For each axis, the indices of the samples' neighbours on either side.
        self._beside = [
            [code.on_device(np.roll(np.arange(count), shift)[cells]) for shift in (-1, 1)]
            for count, cells in zip(code.grid.shape[:0:-1], self._cells[:0:-1], strict=True)
        ]
        everywhere = np.broadcast_to(True if inside is None else inside, code.grid.shape[1:])
        self._inside = code.on_device(everywhere[self._cells])
        self._least = _FAIR_PART * self._sums([self._inside])[0]
        self._local = local = Linearised(description)
        self._symbols: list[Symbol] = [equation.symbol for equation in description.equations]
        x = description.axes[0]
        modes = np.array([0.0, *np.geomspace(1, x.cells, _WAVES)])
        self._squared_wavenumbers = (np.pi * modes / (x.high - x.low)) ** 2
        if local.suspects:
            wanted = list(dict.fromkeys([*local.entries.values(), *local.rates, *local.diffusion]))
            program = lower(replace(description, mask=None), wanted)  # `_hidden` heeds that
            self._code = code.for_grid(Grid(description, code.grid.slab, program))
            lowered = dict(zip(wanted, program.passes[-1].results.values(), strict=True))
            self._formula = cache(lambda expr: self._code.formula(lowered[expr], cells=self._cells))

    def __call__(self, t: float, y: Array) -> Growth:
        if not self._local.suspects:
            return Growth()
        with np.errstate(all="ignore"):
            arrays = self._code.arrays(t, y)
            now = _Moment(t, arrays, cache(lambda expr: self._formula(expr)(t, arrays)))
            hidden = self._hidden(now)
            rate = max((self._rate(i, hidden, now) for i in hidden), default=0.0)
        return Growth(rate, self._local.growth_may_set_in)

    def _hidden(self, now: _Moment) -> dict[int, Array]:
        """The cells of each suspect that has any."""
        arrays = now.arrays
        local, fields = self._local, [arrays[symbol][self._cells] for symbol in self._symbols]
        faint, resting, hidden = [*map(self._faint, fields)], {}, {}
        for i in local.suspects:
            row = ((j, entry) for (k, j), entry in local.entries.items() if k == i)
            drift = sum(abs(now.sampled(entry)) * faint[j] for j, entry in row)
            resting[i] = abs(now.sampled(local.rates[i])) < drift
        for i, at_rest in resting.items():
            for j in resting:
                if (i, j) in local.entries and (j, i) in local.entries:
                    at_rest = at_rest & resting[j]  # or else it only crosses a nullcline
            cells = at_rest | (abs(fields[i]) < faint[i])
            # A field that passes through an equilibrium is near it there too, but steep.
            hidden[i] = cells & self._inside & self._flat(arrays[self._symbols[i]], 0.0)
        counts = zip(hidden, self._sums(list(hidden.values())), strict=True)
        return {i: hidden[i] for i, count in counts if count}

    def _rate(self, field: int, hidden: dict[int, Array], now: _Moment) -> float:
        """From the mean Jacobian of the hidden fields, over the cells where this one is driven."""
        xp, equations = self._code.xp, self._grid.description.equations
        alike = (None, equations[field].family)
        hidden = {i: cells for i, cells in hidden.items() if equations[i].family in alike}
        driven, cells = self._driven(field, hidden, now)
        if not cells:
            return 0.0

        def mean(expr: Expr | None, i: int, j: int) -> float:
            if expr is None:
                return 0.0
            values = now.sampled(expr)
            counted = driven & hidden[i] & hidden[j] & xp.isfinite(values)
            return self._sums([xp.where(counted, values, xp.zeros_like(values))])[0] / cells

        entry = self._local.entries.get
        jacobian = np.array([[mean(entry((i, j)), i, j) for j in hidden] for i in hidden])
        if len(hidden) > 1:  # Turing's instability shows only in waves
            diffusion = np.diag([max(mean(self._local.diffusion[i], i, i), 0.0) for i in hidden])
            jacobian = jacobian - self._squared_wavenumbers[:, None, None] * diffusion
        if not np.isfinite(jacobian).all():
            return 0.0
        rates = np.linalg.eigvals(jacobian)
        return float(abs(rates[rates.real > 1e-9 * abs(rates)]).max(initial=0.0))

    def _driven(self, field: int, hidden: dict[int, Array], now: _Moment) -> tuple[Array, float]:
        """The hidden cells in which a hidden field raises this one's rate, and their number."""
        xp, entries, symbol = self._code.xp, self._local.entries, self._symbols[field]
        u, driven = now.arrays[symbol], xp.zeros_like(hidden[field])
        for j in hidden:
            if (field, j) in entries:
                entry = now.sampled(entries[field, j])
                driven |= hidden[j] & xp.isfinite(entry) & (entry > 0)
        driven &= hidden[field]
        if (field, field) in entries:
            # A root's derivative has no limit at 0, and what it drives does not stay faint.
            emptied = now.arrays | {symbol: xp.broadcast_to(xp.zeros_like(u[..., :1]), u.shape)}
            at_zero = self._formula(entries[field, field])(now.t, emptied)
            driven &= xp.isfinite(at_zero) | (abs(u[self._cells]) > self._faint(u[self._cells]))
        if 0 < (cells := self._sums([driven])[0]) < self._least:
            driven &= self._flat(u, _FAIR_PART)
            cells = self._sums([driven])[0]
        return driven, cells

    def _faint(self, u: Array) -> Array:
        rtol, atol = self._grid.description.rtol, self._grid.description.atol
        return (atol + rtol * abs(u)) / math.sqrt(max(rtol, atol))

    def _flat(self, u: Array, share: float) -> Array:
        """Where, at its slope, a field stays faint for this share of each axis, or one cell."""
        xp, here = self._code.xp, u[self._cells]
        faint, flat = self._faint(here), xp.ones_like(here, dtype=xp.bool)
        for i, axis in enumerate(self._grid.description.axes):
            reach = max(share * axis.cells, 1.0)
            across = list(self._cells)
            across[-1 - i] = slice(None)
            for indices in self._beside[i]:
                beside = xp.take(u[tuple(across)], indices, axis=u.ndim - 1 - i)
                flat &= abs(beside - here) * reach < faint
        return flat

    def _sums(self, arrays: list[Array]) -> np.ndarray:
        """Over the cells, and for a family as the mean of its members."""
        xp, dimensions = self._code.xp, self._grid.program.dimensions
        if not arrays:
            return np.zeros(0)
        sums = [xp.sum(a, dtype=xp.float64) / math.prod(a.shape[:-dimensions]) for a in arrays]
        return self._total(to_host(xp.stack(sums)))
