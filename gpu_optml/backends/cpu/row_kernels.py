"""Prints a program as LLVM: for each form, a kernel that takes one level through one plane."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from llvmlite import ir
from sympy import Symbol

from ...core import scheme
from ...discrete.program import HIGH, LOW
from ...equations.description import TIME
from ..subset.to_llvm import I64, POINTER, word_at
from .frame import Frame
from .loop_nest import LoopNest
from .pipeline import Form
from .records import VECTOR_BYTES
from .stage_sums import StageSums
from .vector_math import evaluate
from .vectors import Lanes, Vector

_FAR = 2**62
Values = dict[Symbol, Vector]


def kernel_module(nest: LoopNest, dtype: np.dtype, forms: Iterable[Form]) -> Any:
    """Holds `prepare`, and `row0`, `row1` and so on for the forms."""
    module = ir.Module()
    _prepare(Frame(module, "prepare", nest, dtype))
    for i, form in enumerate(forms):
        _RowKernel(Frame(module, f"row{i}", nest, dtype, POINTER, I64), form).print()
    return module


def _prepare(frame: Frame) -> None:
    """Work out what depends on time alone, in float64, and then the columns."""
    b, program, columns = frame.builder, frame.program, frame.nest.columns
    doubles, numbers = Lanes(b, np.dtype(float)), frame.geometry("constants", POINTER)
    places = [(c, numbers, i) for i, c in enumerate(program.constants)]
    places.append((TIME, frame.level("weights", POINTER), scheme.TIME))
    known = {s: doubles.splat(frame.word(at, i, doubles.scalar)) for s, at, i in places}
    values, clocks = frame.constants(), evaluate(doubles, list(program.clocks.values()), known)
    for i, (symbol, clock) in enumerate(zip(program.clocks, clocks, strict=True)):
        scalar = b.extract_element(clock.value, I64(0))
        b.store(scalar, word_at(b, frame.level("clocks", POINTER), i))
        values[symbol] = frame.lanes.splat(scalar)
    if columns:
        tables = frame.table_rows({})
        with frame.vectors() as x:
            values |= {w: frame.lanes.load(frame.moved(row, x)) for w, row in tables.items()}
            for i, value in enumerate(evaluate(frame.lanes, list(columns.values()), values)):
                value.store(frame.column(i, x))
    b.ret_void()


class _RowKernel:
    """A function of (level, geometry, ring slots, p)."""

    def __init__(self, frame: Frame, form: Form) -> None:
        self._frame, self._form, self._b, self._lanes = frame, form, frame.builder, frame.lanes
        self._pass, self._fields = frame.nest.passes[form.number], frame.program.fields
        self._place = {"p": frame.function.args[3], "m": I64(0)}
        self._weights = frame.level("weights", POINTER)
        # Each array of an earlier pass has an operand, and a position among the fields there.
        self._homes: dict[Symbol, tuple[int, int]] = {}
        self._first_pointwise = 2
        for each, count in zip(frame.nest.passes[: form.number], frame.nest.groups, strict=False):
            for i, result in enumerate(each.results):
                group, position = divmod(i, len(self._fields))
                self._homes[result] = self._first_pointwise + group, position
            self._first_pointwise += count
        is_last = form.number == len(frame.nest.passes) - 1
        self._sums = StageSums(frame, form) if is_last else None

    def print(self) -> None:
        frame = self._frame
        if frame.program.dimensions == 3:
            with frame.loop("m", 1) as self._place["m"]:
                self._row()
        else:
            self._row()
        if self._sums:
            self._sums.hand_in()
        self._b.ret_void()

    def _row(self) -> None:
        frame, lanes, each = self._frame, self._lanes, self._pass
        values, tables = self._row_values()
        walls = self._walls()
        # A load one cell aside would straddle two cache lines, so vectors slide along the row.
        sliding = {n.array: (frame.variable(lanes.type), frame.variable(lanes.type))
                   for n in each.neighbours if n.axis == 0}  # fmt: skip
        for array, held in sliding.items():
            for name, variable in zip(("x_before", "x_from"), held, strict=True):
                self._read(array, frame.level(name)).store(variable)

        with frame.vectors() as x:
            values |= {w: lanes.load(frame.moved(row, x)) for w, row in tables.items()}
            values |= {c: lanes.load(frame.column(i, x)) for i, c in enumerate(frame.nest.columns)}
            values |= {array: self._read(array, x) for array in (*self._fields, *self._homes)}
            beside = self._slide(sliding, x, values)
            for n in each.neighbours:
                if n.axis == 0:
                    values[n.symbol] = beside[n.array][n.end]
                else:
                    shift = {frame.roles[n.axis]: 2 * n.end - 1}
                    values[n.symbol] = self._read(n.array, x, **shift)
            if walls:
                self._apply_walls(walls, x, values)

            def address(operand: int, field: int) -> Any:
                return self._address(operand, field, x)

            if self._sums:
                self._sums.add(values, address, self._first_pointwise, x)
            else:
                results = evaluate(lanes, list(each.results.values()), values)
                for i, result in enumerate(results):
                    group, position = divmod(i, len(self._fields))
                    result.store(address(self._first_pointwise + group, position))

    def _row_values(self) -> tuple[Values, dict[Symbol, Any]]:
        """All that does not change along the row, and the addresses of the tables that do."""
        frame, lanes, program = self._frame, self._lanes, self._frame.program
        values, clocks = frame.constants(), frame.level("clocks", POINTER)
        values |= {clock: frame.splat(clocks, i) for i, clock in enumerate(program.clocks)}
        tables = frame.table_rows(self._place)
        for symbol, table in program.tables.items():
            if 0 not in table.axes:
                values[symbol] = lanes.splat(self._b.load(tables.pop(symbol), typ=lanes.scalar))
        rows = frame.nest.rows
        values |= dict(zip(rows, evaluate(lanes, list(rows.values()), values), strict=True))
        return values, tables

    def _slide(self, sliding: dict, x: Any, values: Values) -> dict[Symbol, tuple[Vector, Vector]]:
        """Move on by one vector. Returns each array's neighbours towards both ends."""
        frame, b, lanes = self._frame, self._b, self._lanes
        ahead = b.add(x, I64(VECTOR_BYTES))
        if frame.program.wraps(0):
            ahead = b.select(
                b.icmp_signed("<", ahead, frame.level("x_to")), ahead, frame.level("x_after")
            )
        beside = {}
        for array, held in sliding.items():
            (before, here), after = map(lanes.load, held), self._read(array, ahead)
            here.store(held[0])
            after.store(held[1])
            values[array] = here
            beside[array] = lanes.slide(before, here, lanes.count - 1), lanes.slide(here, after, 1)
        return beside

    def _read(self, array: Symbol, x: Any, **shift: int) -> Vector:
        if array in self._homes:
            return self._lanes.load(self._address(*self._homes[array], x, **shift))
        field = self._fields.index(array)
        y, change = (self._lanes.load(self._address(i, field, x, **shift)) for i in (0, 1))
        if self._form.scaled:
            change = self._frame.splat(self._weights, scheme.SCALE) * change
        return y + change

    def _address(self, operand: int, field: int, x: Any, p: int = 0, m: int = 0) -> Any:
        frame, b = self._frame, self._b
        slot = frame.word(frame.level("operands", POINTER), operand)
        offset = frame.word(word_at(frame.early.builder, frame.function.args[2], slot), p)
        row = b.mul(b.add(self._place["m"], I64(m)), frame.geometry("row_bytes"))
        start = frame.moved(frame.level("rings", POINTER), offset, row)
        return frame.moved(
            frame.moved(start, b.mul(x, I64(len(self._fields)))), field * VECTOR_BYTES
        )

    def _walls(self) -> dict[tuple[int, int], Any]:
        """For each axis and end that has ghosts: whether this row lies on it; None along x."""
        walls = dict.fromkeys(sorted({(n.axis, n.end) for n in self._pass.ghosts}))
        for axis, end in walls:
            if axis:
                walls[axis, end] = self._on_wall(axis, end, self._place[self._frame.roles[axis]])
        return walls

    def _wall_index(self, axis: int, end: int) -> Any:
        frame, b, role = self._frame, self._b, self._frame.roles[axis]
        low = frame.geometry(f"{role}.low")
        return low if end == LOW else b.add(low, b.sub(frame.geometry(f"{role}.cells"), I64(1)))

    def _on_wall(self, axis: int, end: int, index: Any) -> Any:
        """For an index, or a vector of them. Where the axis wraps, so do its walls."""
        frame, b = self._frame, self._b

        def alike(scalar: Any) -> Any:
            return scalar if index.type == I64 else self._lanes.spread(scalar)

        distance = b.sub(index, alike(self._wall_index(axis, end)))
        if frame.program.wraps(axis):
            distance = b.srem(distance, alike(frame.geometry(f"{frame.roles[axis]}.cells")))
        return b.icmp_signed("==", distance, distance.type(None))

    def _apply_walls(self, walls: dict[tuple[int, int], Any], x: Any, values: Values) -> None:
        """Put ghosts in place of neighbours. One test keeps the inner vectors out of this."""
        frame, b, lanes, ghosts = self._frame, self._b, self._lanes, self._pass.ghosts
        item = I64(lanes.bits // 8)
        inner, outer = I64(-_FAR), I64(_FAR)
        if any(axis == 0 for axis, _ in walls):
            inner = b.mul(self._wall_index(0, LOW), item)
            outer = b.sub(b.mul(self._wall_index(0, HIGH), item), I64(VECTOR_BYTES - 1))
        for on_wall in filter(None, walls.values()):
            inner = b.select(on_wall, I64(_FAR), inner)
        held = {n: frame.variable(lanes.type) for n in ghosts}
        for n, variable in held.items():
            values[n.symbol].store(variable)
        at_edge = b.or_(b.icmp_signed("<=", x, inner), b.icmp_signed(">=", x, outer))
        with b.if_then(at_edge, likely=False):
            for (axis, end), on_wall in walls.items():
                mask = touches = on_wall
                if axis == 0:
                    counter = ir.VectorType(I64, lanes.count)(list(range(lanes.count)))
                    mask = self._on_wall(0, end, b.add(lanes.spread(b.sdiv(x, item)), counter))
                    bits = ir.IntType(lanes.count)
                    touches = b.icmp_unsigned("!=", b.bitcast(mask, bits), bits(0))
                here = [n for n in ghosts if (n.axis, n.end) == (axis, end)]
                with b.if_then(touches):
                    results = evaluate(lanes, [ghosts[n] for n in here], values)
                    for n, ghost in zip(here, results, strict=True):
                        lanes.choose(mask, ghost, values[n.symbol]).store(held[n])
        values |= {n.symbol: lanes.load(variable) for n, variable in held.items()}
