"""Finds instabilities that are too faint for the error test to follow.

Ahead of an invading front, or beside larger motion in the same field, they decide the result.
"""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
from sympy import Dummy, Expr, Float, S

from ..core.arrays import Array, to_host
from ..equations.description import Description
from ..equations.operators import OPERATORS, derivative, divergence, member_sum
from . import bounds
from .grid import Grid
from .lowering import lower
from .on_arrays import ArrayProgram, Arrays, Formula

_FAIR_PART = 0.02  # of the cells: more than the zero crossings of a field ever take
_NO_SLOPE = Float(1e-30)  # not 0, at which a gradient would have no direction


def local_jacobian(description: Description) -> dict[tuple[int, int], Expr]:
    """Between the equations, on a level state. No one member moves a sum over its family."""

    def level(expr: Expr) -> Expr:
        if expr.func in (derivative, divergence):
            return _NO_SLOPE if expr.func is derivative else S.Zero
        if expr.func is member_sum or not expr.has(*OPERATORS):
            return expr
        return level(expr.args[0]) if expr.func in OPERATORS else expr.func(*map(level, expr.args))

    entries = {}
    for i, equation in enumerate(description.equations):
        sums = {each: Dummy() for each in equation.rate.atoms(member_sum)}
        rate = level(equation.rate).xreplace(sums)
        for j, other in enumerate(description.equations):
            if rate.has(other.symbol):
                entry = bounds.derivative(rate, other.symbol)
                entries[i, j] = entry.xreplace({held: each for each, held in sums.items()})
    return {
        key: e for key, e in entries.items() if not e.has(S.NaN, S.ComplexInfinity, S.ImaginaryUnit)
    }


class HiddenGrowth:
    """|λ| of the fastest growing mode of the local Jacobian, where fields are faint.

    A value is faint if the tolerance is more than √rtol of it. `total` takes a host array of
    sums over this slab to those over the whole grid.
    """

    def __init__(
        self, code: ArrayProgram, total: Callable[[np.ndarray], np.ndarray] = lambda local: local
    ) -> None:
        self._state_code, self._total, self._grid = code, total, code.grid
        description, inside = code.grid.description, code.grid.inside
        self._faint = description.atol / math.sqrt(max(description.rtol, description.atol))
        self._inside = None if inside is None else code.on_device(inside)
        cells = (
            math.prod(description.shape[1:]) if inside is None else self._sums([self._inside])[0]
        )
        self._least = _FAIR_PART * cells
        self._entries = local_jacobian(description)
        #: Fields that could grow, by themselves or through another.
        self._suspects = sorted(
            {i for (i, j), entry in self._entries.items() if i != j or not entry.is_nonpositive}
        )
        self._formulas: dict[tuple[int, int], Formula] = {}

    def __call__(self, t: float, y: Array) -> float:
        xp, fields = self._state_code.xp, list(self._state_code.fields(y).values())
        hidden = {i: xp.abs(fields[i]) < self._faint for i in self._suspects}
        if self._inside is not None:
            hidden = {i: cells & self._inside for i, cells in hidden.items()}
        counts = zip(hidden, self._sums(list(hidden.values())), strict=True)
        hidden = {i: hidden[i] for i, count in counts if count >= self._least}
        if not hidden:
            return 0.0
        with np.errstate(all="ignore"):
            arrays = self._code.arrays(t, y)
            return max(self._rate(i, hidden, t, arrays) for i in hidden)

    @cached_property
    def _code(self) -> ArrayProgram:
        """Its last pass gives the entries."""
        description = self._grid.description
        program = lower(description, list(self._entries.values()))
        return self._state_code.for_grid(Grid(description, self._grid.slab, program))

    def _rate(self, field: int, hidden: dict[int, Array], t: float, arrays: Arrays) -> float:
        """From the mean Jacobian of the hidden fields, over the cells where this one is driven."""
        xp, equations = self._code.xp, self._grid.description.equations
        alike = (None, equations[field].family)
        hidden = {i: cells for i, cells in hidden.items() if equations[i].family in alike}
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
            last = self._code.grid.program.passes[-1]
            entry = dict(zip(self._entries, last.results.values(), strict=True))[i, j]
            self._formulas[i, j] = self._code.formula(entry)
        return self._formulas[i, j](t, arrays)

    def _sums(self, arrays: list[Array]) -> np.ndarray:
        """Over the cells, and for a family as the mean of its members."""
        xp, dimensions = self._state_code.xp, self._grid.program.dimensions
        if not arrays:
            return np.zeros(0)
        own = (..., self._grid.slab.own, *[slice(None)] * (dimensions - 1))
        sums = [xp.sum(a[own], dtype=xp.float64) / math.prod(a.shape[:-dimensions]) for a in arrays]
        return self._total(to_host(xp.stack(sums)))
