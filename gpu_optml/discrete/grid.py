"""A description on its grid, or on one slab of it: the numbers that go with the program."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from sympy import Expr, Symbol

from ..equations.array_code import evaluate
from ..equations.description import COORDINATES, Description, Slab
from ..equations.entry import Entry
from .data import open_array, require_finite
from .lowering import lower
from .program import Program, Sample
from .stencils import CELLS_AFTER
from .walls import ENDS, SPACINGS


class Grid:
    """States have the shape (fields, z, y, x), with the slab's halo along the slowest axis.

    They are 0 outside the mask, and so are their rates.
    """

    def __init__(
        self, description: Description, slab: Slab | None = None, program: Program | None = None
    ) -> None:
        self.description = description
        self.program = program = program or lower(description)
        axes = description.axes
        self.slab = slab or Slab(0, axes[-1].cells)
        #: For x, y, z: the index in the whole grid of each stored cell.
        self.indices = [np.arange(axis.cells) for axis in axes[:-1]]
        self.indices.append(self.slab.indices(axes[-1].cells))
        self.shape = (len(description.fields), *map(len, reversed(self.indices)))

        #: The parameters and the grid's measures.
        self.numbers: dict[Symbol, Any] = dict(description.parameter_values)
        for i, axis in enumerate(axes):
            self.numbers[SPACINGS[i]] = axis.spacing
            self.numbers.update(zip(ENDS[i], (axis.low, axis.high), strict=True))
        self._entries = {
            d.symbol: Entry(d.source, description.source, d.place) for d in description.data
        }
        self._data = {s: open_array(entry, description) for s, entry in self._entries.items()}
        #: Whether each stored cell lies inside the mask; None if there is no mask.
        self.inside: np.ndarray | None = None
        if description.mask is not None:
            (mask,) = self._evaluate([description.mask], self.indices)
            if (mask < 0).any():
                raise Entry(None, description.source, ("grid", "mask")).error(
                    "it has negative values, so either side could be inside: compare it with 0, "
                    'as in "x^2 + y^2 - 1 < 0"'
                )
            self.inside = np.broadcast_to(mask > 0, self.shape[1:])
        self._check_data()

        #: The values of the program's constants and tables, in its order, in float64.
        self.constants = np.array(evaluate(list(program.constants.values()), self.numbers))
        self.tables = [
            self._table(table.expression, table.axes) for table in program.tables.values()
        ]

    def values_at(self, used: set[Symbol], indices: Sequence[np.ndarray]) -> dict[Symbol, Any]:
        """Of these symbols, at the cells with these indices along x, y, z, as arrays that
        broadcast. Past the grid's end, coordinates and data go on."""
        axes, values = self.description.axes, dict(self.numbers)
        cells = np.ix_(*reversed(indices))[::-1]
        for i, (axis, index) in enumerate(zip(axes, cells, strict=True)):
            values |= {COORDINATES[i]: axis.centres(index), CELLS_AFTER[i]: axis.cells - 1 - index}
        values |= {s: _extended(array, cells[::-1]) for s, array in self._data.items() if s in used}
        return {symbol: value for symbol, value in values.items() if symbol in used}

    def _evaluate(self, expressions: list[Expr], indices: Sequence[np.ndarray]) -> list[np.ndarray]:
        used = set().union(*(expr.free_symbols for expr in expressions))
        samples = {s: self._sample(each) for s, each in self.program.samples.items() if s in used}
        return evaluate(expressions, self.values_at(used, indices) | samples)

    def _sample(self, sample: Sample) -> np.ndarray:
        indices, cells = list(self.indices), self.description.axes[sample.axis].cells
        moved = indices[sample.axis] + 2 * sample.end - 1
        beyond = {"wrap": moved % cells, "repeat": np.clip(moved, 0, cells - 1), "extend": moved}
        indices[sample.axis] = beyond[sample.beyond]
        return self._evaluate([sample.expression], indices)[0]

    def _table(self, expression: Expr, axes: tuple[int, ...]) -> np.ndarray:
        shape = [len(index) if i in axes else 1 for i, index in enumerate(self.indices)]
        return np.broadcast_to(self._evaluate([expression], self.indices)[0], shape[::-1]).copy()

    def _check_data(self) -> None:
        """The mask's own arrays may hold NaN, which lies outside."""
        mask = self.description.mask
        for symbol, entry in self._entries.items():
            if mask is None or not mask.has(symbol):
                values = self.values_at({symbol}, self.indices)[symbol]
                values = values if self.inside is None else np.where(self.inside, values, 0)
                require_finite(values, self.indices[-1], entry, self.description)


def _extended(array: np.ndarray, cells: Sequence[np.ndarray]) -> np.ndarray:
    """At these indices, which may lie one past an end. There it goes on as a parabola. The
    slope is limited so that a jump does not go on, and the sign stays, as a coefficient's must."""

    def clipped(indices: Iterable[np.ndarray]) -> tuple[np.ndarray, ...]:
        return tuple(np.clip(i, 0, n - 1) for i, n in zip(indices, array.shape, strict=True))

    within = clipped(cells)
    inward = [near - far for near, far in zip(within, cells, strict=True)]
    if not any(map(np.any, inward)):
        return array[within]
    last, second, third = (
        array[clipped(i + n * step for i, step in zip(within, inward, strict=True))].astype(float)
        for n in range(3)
    )
    with np.errstate(all="ignore"):  # outside a mask, there may be any values
        near, far = last - second, second - third
        steepest = 2 * np.median([near, far, np.zeros_like(last)], axis=0)
        change = np.median([2 * near - far, steepest, np.zeros_like(last)], axis=0)
        beyond = last + np.where(np.isfinite(change), change, 0)
    return np.where(last < 0, np.minimum(beyond, last / 2), np.maximum(beyond, last / 2))
