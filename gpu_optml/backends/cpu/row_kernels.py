"""Prints a program as LLVM: for each form, a kernel that takes one level through one plane."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from sympy import Expr, Symbol

from ...core import scheme
from ...discrete.program import HIGH, LOW, Block, Neighbour
from ...equations.description import TIME
from ..subset.to_llvm import DOUBLE, I64, POINTER, word_at
from .frame import Frame, Place
from .loop_nest import LoopNest
from .pipeline import Form
from .records import VECTOR_BYTES
from .stage_sums import StageSums
from .vector_math import evaluate
from .vectors import Lanes, Vector

_FAR = 2**62
Values = dict[Symbol, Vector]
#: Each array's neighbours along x, towards both ends.
Beside = dict[Symbol, tuple[Vector, Vector]]
#: For each axis and end that has ghosts: whether a row lies on it; None along x.
Walls = dict[tuple[int, int], Any]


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
        self._pass, program = frame.nest.passes[form.number], frame.program
        self._place = {"p": frame.function.args[3], "m": I64(0)}
        self._weights = frame.level("weights", POINTER)
        self._fields, self._families = program.places(program.fields), program.families
        # Each pass's results have an operand, and a position among the fields there.
        self._homes: dict[Symbol, tuple[int, int]] = {}
        operand = self._first_pointwise = 2
        for number, homes in enumerate(frame.nest.homes[: form.number + 1]):
            self._homes |= {a: (operand + ring, place) for a, (ring, place) in homes.items()}
            operand += frame.nest.groups[number]
            self._first_pointwise = operand if number < form.number else self._first_pointwise
        is_last = form.number == len(frame.nest.passes) - 1
        self._sums = StageSums(frame, form) if is_last else None
        self._member = I64(0)  # of the family whose loop is being written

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
        frame, lanes = self._frame, self._lanes
        values, tables = self._row_values()
        walls = self._walls()
        arrays = [a for a in (*self._fields, *self._homes) if a not in self._pass.results]
        shared = [n for n in self._pass.neighbours if n.array not in self._families]
        # A load one cell aside would straddle two cache lines, so vectors slide along the row.
        sliding = {n.array: (frame.variable(lanes.type), frame.variable(lanes.type))
                   for n in shared if n.axis == 0}  # fmt: skip
        for array, held in sliding.items():
            for name, variable in zip(("x_before", "x_from"), held, strict=True):
                self._read(array, frame.level(name)).store(variable)

        with frame.vectors() as x:
            values |= {w: lanes.load(frame.moved(row, x)) for w, row in tables.items()}
            values |= {c: lanes.load(frame.column(i, x)) for i, c in enumerate(frame.nest.columns)}
            values |= {a: self._read(a, x) for a in arrays if a not in self._families}
            self._look_around(shared, self._slide(sliding, x, values), walls, x, values)
            for block in frame.program.blocks(self._pass):
                if block.family:
                    self._each_member(block, arrays, walls, x, dict(values))
                else:
                    self._write(block.results, x, values)

    def _each_member(
        self, block: Block, arrays: list[Symbol], walls: Walls, x: Any, values: Values
    ) -> None:
        frame, b, lanes, family = self._frame, self._b, self._lanes, block.family
        assert family is not None
        own = {r: expr for r, expr in block.results.items() if r in self._families}
        terms = {r: expr for r, expr in block.results.items() if r not in own}
        totals = [frame.variable(lanes.type) for _ in terms]
        for total in totals:
            lanes(0.0).store(total)
        neighbours = [n for n in self._pass.neighbours if self._families.get(n.array) == family]
        is_first = b.icmp_signed("==", x, frame.level("x_from"))
        behind = b.select(is_first, frame.level("x_before"), b.sub(x, I64(VECTOR_BYTES)))
        with frame.counting(I64(0), I64(family.count), 1) as self._member:
            values[family.index] = lanes.splat(b.sitofp(b.add(self._member, I64(1)), DOUBLE))
            values |= {a: self._read(a, x) for a in arrays if self._families.get(a) == family}
            beside = {
                a: self._beside(self._read(a, behind), values[a], self._read(a, self._ahead(x)))
                for a in dict.fromkeys(n.array for n in neighbours if n.axis == 0)
            }
            self._look_around(neighbours, beside, walls, x, values)
            for total, term in zip(totals, evaluate(lanes, [*terms.values()], values), strict=True):
                (lanes.load(total) + term).store(total)
            self._write(own, x, values)
        for result, total in zip(terms, totals, strict=True):
            lanes.load(total).store(self._home(result, x))

    def _write(self, results: dict[Symbol, Expr], x: Any, values: Values) -> None:
        if self._sums is None:
            vectors = evaluate(self._lanes, list(results.values()), values)
            for result, vector in zip(results, vectors, strict=True):
                vector.store(self._home(result, x))
            return
        places = self._frame.program.places(self._pass.results)
        rates = [(self._among_members(r, places[r]), expr) for r, expr in results.items()]
        self._sums.add(rates, values, partial(self._address, x=x), self._first_pointwise, x)

    def _look_around(
        self, neighbours: list[Neighbour], along_x: Beside, walls: Walls, x: Any, values: Values
    ) -> None:
        for n in neighbours:
            if n.axis == 0:
                values[n.symbol] = along_x[n.array][n.end]
            else:
                shift = {self._frame.roles[n.axis]: 2 * n.end - 1}
                values[n.symbol] = self._read(n.array, x, **shift)
        if ghosts := {n: n.ghost for n in neighbours if n.ghost is not None}:
            self._apply_walls(ghosts, walls, x, values)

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

    def _slide(self, sliding: dict, x: Any, values: Values) -> Beside:
        """Move on by one vector."""
        beside = {}
        for array, held in sliding.items():
            (before, here), after = map(self._lanes.load, held), self._read(array, self._ahead(x))
            here.store(held[0])
            after.store(held[1])
            values[array], beside[array] = here, self._beside(before, here, after)
        return beside

    def _beside(self, before: Vector, here: Vector, after: Vector) -> tuple[Vector, Vector]:
        lanes = self._lanes
        return lanes.slide(before, here, lanes.count - 1), lanes.slide(here, after, 1)

    def _ahead(self, x: Any) -> Any:
        frame, b = self._frame, self._b
        ahead = b.add(x, I64(VECTOR_BYTES))
        if not frame.program.wraps(0):
            return ahead
        return b.select(
            b.icmp_signed("<", ahead, frame.level("x_to")), ahead, frame.level("x_after")
        )

    def _read(self, array: Symbol, x: Any, **shift: int) -> Vector:
        if array in self._homes:
            return self._lanes.load(self._home(array, x, **shift))
        field = self._among_members(array, self._fields[array])
        y, change = (self._lanes.load(self._address(i, field, x, **shift)) for i in (0, 1))
        if self._form.scaled:
            change = self._frame.splat(self._weights, scheme.SCALE) * change
        return y + change

    def _home(self, array: Symbol, x: Any, **shift: int) -> Any:
        operand, place = self._homes[array]
        return self._address(operand, self._among_members(array, place), x, **shift)

    def _among_members(self, array: Symbol, start: int) -> Place:
        return self._b.add(self._member, I64(start)) if array in self._families else start

    def _address(self, operand: int, field: Place, x: Any, p: int = 0, m: int = 0) -> Any:
        frame, b = self._frame, self._b
        slot = frame.word(frame.level("operands", POINTER), operand)
        offset = frame.word(word_at(frame.early.builder, frame.function.args[2], slot), p)
        row = b.mul(b.add(self._place["m"], I64(m)), frame.geometry("row_bytes"))
        start = frame.moved(frame.level("rings", POINTER), offset, row)
        return frame.in_vectors(frame.moved(start, b.mul(x, I64(frame.fields))), field)

    def _walls(self) -> Walls:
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

    def _apply_walls(
        self, ghosts: dict[Neighbour, Expr], walls: Walls, x: Any, values: Values
    ) -> None:
        """Put ghosts in place of neighbours. One test keeps the inner vectors out of this."""
        frame, b, lanes = self._frame, self._b, self._lanes
        walls = {side: walls[side] for side in sorted({(n.axis, n.end) for n in ghosts})}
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
