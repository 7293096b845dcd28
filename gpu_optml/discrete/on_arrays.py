"""A program's expressions as functions of NumPy, CuPy or torch arrays."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from array_api_compat import array_namespace, device
from sympy import Add, Expr, Symbol

from ..core.arrays import Array, Namespace
from ..core.system import Function
from ..equations.array_code import array_function
from ..equations.description import TIME
from ..equations.functions import select
from ..equations.hoist import Hoister
from ..equations.operators import member_sum
from .grid import Grid
from .program import LOW, Neighbour, Pass

#: The fields and the passes' results so far, each in the shape of a field.
Arrays = dict[Symbol, Array]
Formula = Callable[[float, Arrays], Array]


class ArrayProgram:
    """For states of the same library, dtype and device as `like`."""

    def __init__(self, grid: Grid, like: Array, xp: Namespace = None) -> None:
        self.grid, self.xp = grid, xp or array_namespace(like)
        self._dtype, self._device = like.dtype, device(like)
        self.is_on_host = isinstance(like, np.ndarray)
        self._kind = self.xp, self._dtype, self._device
        self._passes = [self._terms(each) for each in grid.program.passes[:-1]]

    def rhs(self) -> Function:
        """Gives the last pass's results, side by side."""
        program = self.grid.program
        rates = self._terms(program.passes[-1])

        def rhs(t: float, y: Array) -> Array:
            result = self._empty(program.width(rates), *y.shape[1:])
            with np.errstate(all="ignore"):  # a NaN is rejected, and reported if it stays
                arrays = self.arrays(t, y)
                for symbol, view in self._views(result, rates).items():
                    _add_up(rates[symbol], t, arrays, view)
            return result

        return rhs

    def fields(self, y: Array) -> Arrays:
        """Views of a state. A family's has a leading axis for its members."""
        return self._views(y, self.grid.program.fields)

    def arrays(self, t: float, y: Array) -> Arrays:
        """All that the last pass may read."""
        arrays, program = self.fields(y), self.grid.program
        for results in self._passes:
            arrays |= self._views(self._empty(program.width(results), *y.shape[1:]), results)
            for symbol, terms in results.items():
                _add_up(terms, t, arrays, arrays[symbol])
        return arrays

    def for_grid(self, grid: Grid) -> "ArrayProgram":
        """Another program, on the same kind of arrays."""
        return ArrayProgram(grid, self._empty(0), self.xp)

    def on_device(self, array: np.ndarray) -> Array:
        return self.xp.asarray(array.copy(), device=self._device)

    def _empty(self, *shape: int) -> Array:
        return self.xp.empty(shape, dtype=self._dtype, device=self._device)

    def _views(self, stack: Array, symbols: Iterable[Symbol]) -> Arrays:
        program = self.grid.program
        return {
            s: stack[slice(i, i + program.width([s])) if s in program.families else i, ...]
            for s, i in program.places(symbols).items()
        }

    def formula(
        self, expr: Expr, neighbours: Sequence[Neighbour] = (), cells: tuple[Any, ...] = (...,)
    ) -> Formula:
        """`expr` on some `cells`, as an array that broadcasts to them."""
        if expr.func is member_sum:
            term = self.formula(expr.args[0], neighbours, cells)
            return lambda t, arrays: self.xp.sum(term(t, arrays), axis=0)
        grid, program, used = self.grid, self.grid.program, expr.free_symbols
        across = (-1, *[1] * program.dimensions)
        clocks = {symbol: part for symbol, part in program.clocks.items() if symbol in used}
        clock = array_function([TIME, *program.constants], list(clocks.values()))
        known = {
            symbol: self.xp.asarray(value, dtype=self._dtype, device=self._device)
            for symbol, value in (
                *zip(program.constants, map(float, grid.constants), strict=True),
                *zip(program.tables, (_cut(table, cells) for table in grid.tables), strict=True),
                *(
                    (f.index, np.arange(1.0, f.count + 1).reshape(across))
                    for f in program.families.values()
                ),
            )
            if symbol in used
        }
        # A bound's weights under a mask are choices between tables, which never change.
        fixed = Hoister("k", known, lambda part: part.has(select) and part.has(*program.tables))
        expr = fixed(expr)
        if parts := fixed.parts:
            compute = array_function(list(known), list(parts.values()), *self._kind)
            known |= dict(zip(parts, compute(*known.values()), strict=True))
        shifts = {n.symbol: self._shifter(n) for n in neighbours if n.symbol in used}
        centres = sorted(used - {*clocks, *known, *shifts}, key=str)
        arguments = [*clocks, *centres, *shifts, *known]
        function = array_function(arguments, [expr], *self._kind)

        def formula(t: float, arrays: Arrays) -> Array:
            times = map(float, clock(np.float64(t), *grid.constants)) if clocks else ()
            shifted = (shift(t, arrays) for shift in shifts.values())
            return function(
                *times, *(arrays[a][cells] for a in centres), *shifted, *known.values()
            )[0]

        return formula

    def _terms(self, each: Pass) -> dict[Symbol, list[Formula]]:
        """Each result as a sum, so that few shifted copies of an array exist at a time."""
        beside = {n.symbol for n in each.neighbours}
        sums = {}
        for symbol, expr in each.results.items():
            groups: dict[frozenset[Symbol], list[Expr]] = {}
            for term in Add.make_args(expr):
                groups.setdefault(frozenset(term.free_symbols & beside), []).append(term)
            sums[symbol] = [self.formula(Add(*terms), each.neighbours) for terms in groups.values()]
        return sums

    def _shifter(self, neighbour: Neighbour) -> Formula:
        """Gives every cell's `neighbour`."""
        grid, dimensions = self.grid, self.grid.program.dimensions
        position = dimensions - 1 - neighbour.axis
        last = 0 if neighbour.end == LOW else grid.description.axes[neighbour.axis].cells - 1
        ghosts = []
        if neighbour.ghost is not None:
            for i in np.flatnonzero(grid.indices[neighbour.axis] == last).tolist():
                face = tuple(
                    slice(i, i + 1) if j == position else slice(None) for j in range(dimensions)
                )
                ghosts.append(((..., *face), self.formula(neighbour.ghost, cells=(..., *face))))

        def shift(t: float, arrays: Arrays) -> Array:
            shifted = self.xp.roll(
                arrays[neighbour.array], 1 - 2 * neighbour.end, axis=-1 - neighbour.axis
            )
            for face, ghost in ghosts:
                shifted[face] = ghost(t, arrays)
            return shifted

        return shift


def _add_up(terms: list[Formula], t: float, arrays: Arrays, total: Array) -> None:
    total[...] = terms[0](t, arrays)
    for term in terms[1:]:
        total += term(t, arrays)


def _cut(table: np.ndarray, cells: tuple[Any, ...]) -> np.ndarray:
    """The part of a table that lies on `cells`, leaving alone the axes it broadcasts along."""
    return table[
        tuple(c if n > 1 else slice(None) for c, n in zip(cells[1:], table.shape, strict=False))
    ]
