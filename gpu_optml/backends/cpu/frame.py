"""What every kernel of an equation starts from: its level, its geometry, and loops over them."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from sympy import Symbol

from ..subset.to_llvm import DOUBLE, I64, POINTER, word_at
from ..subset.tree import record_of
from .loop_nest import LoopNest
from .records import AXIS_ROLES, VECTOR_BYTES, Axis, Geometry, Level
from .vectors import Lanes, Vector

_GEOMETRY, _LEVEL, _AXIS = map(record_of, (Geometry, Level, Axis))
_BYTE = ir.IntType(8)
#: Among the fields: a number, or an LLVM value inside a loop over a family.
Place = Any


class Frame:
    """A function of (level, geometry, *more), as it is being written.

    What it reads from its records is read once, at its start.
    """

    def __init__(self, module: Any, name: str, nest: LoopNest, dtype: np.dtype, *more: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [POINTER, POINTER, *more])
        self.function = ir.Function(module, kind, name)
        start, body = self.function.append_basic_block(), self.function.append_basic_block()
        self._start, self.builder = ir.IRBuilder(start), ir.IRBuilder(body)
        self._start.position_before(self._start.branch(body))
        self.nest, self.program = nest, nest.program
        self.lanes, self.early = Lanes(self.builder, dtype), Lanes(self._start, dtype)
        self.fields = nest.program.width(nest.program.fields)
        self.roles = AXIS_ROLES[nest.program.dimensions]

    def level(self, name: str, kind: Any = I64) -> Any:
        return self.word(self.function.args[0], _LEVEL.offset(name), kind)

    def geometry(self, name: str, kind: Any = I64) -> Any:
        """A member, or an axis's, as in "x.low"."""
        outer, _, inner = name.partition(".")
        offset = _GEOMETRY.offset(outer) + (_AXIS.offset(inner) if inner else 0)
        return self.word(self.function.args[1], offset, kind)

    def word(self, address: Any, index: Any, kind: Any = I64) -> Any:
        """Read at the start, from an address that is known there."""
        return self._start.load(word_at(self._start, address, index), typ=kind)

    def splat(self, address: Any, index: int) -> Vector:
        """Likewise for a float64, which fills a vector."""
        return Vector(self.lanes, self.early.splat(self.word(address, index, DOUBLE)).value)

    def variable(self, kind: Any) -> Any:
        return self._start.alloca(kind)

    def moved(self, address: Any, *offsets: Any) -> Any:
        """An address, some bytes further on."""
        b = self.builder
        total = reduce(b.add, (I64(o) if isinstance(o, int) else o for o in offsets))
        return b.gep(address, [total], source_etype=_BYTE)

    def in_vectors(self, address: Any, index: Place, stride: int = 1) -> Any:
        """An address, `index` times `stride` vectors further on."""
        count = I64(index) if isinstance(index, int) else index
        return self.moved(address, self.builder.mul(count, I64(stride * VECTOR_BYTES)))

    @contextmanager
    def counting(self, start: Any, stop: Any, stride: int) -> Iterator[Any]:
        """A loop that runs at least once."""
        b, counter = self.builder, self.variable(I64)
        b.store(start, counter)
        head, end = b.append_basic_block(), b.append_basic_block()
        b.branch(head)
        b.position_at_end(head)
        # Hidden from LLVM, which would step a pointer for each array and run out of registers.
        yield (index := b.asm(ir.FunctionType(I64, [I64]), "", "=r,0", [b.load(counter)], False))
        b.store(following := b.add(index, I64(stride)), counter)
        b.cbranch(b.icmp_signed("<", following, stop), head, end)
        b.position_at_end(end)

    def loop(self, role: str, stride: int) -> Any:
        """Over the level's cells along m or x."""
        return self.counting(self.level(f"{role}_from"), self.level(f"{role}_to"), stride)

    def constants(self) -> dict[Symbol, Vector]:
        address = self.geometry("constants", POINTER)
        return {c: self.splat(address, i) for i, c in enumerate(self.program.constants)}

    def table_rows(self, place: dict[str, Any]) -> dict[Symbol, Any]:
        """The address of x = 0 in each table that varies only along x and the axes in `place`."""
        b, listed, rows = self.builder, self.geometry("tables", POINTER), {}
        for i, (symbol, table) in enumerate(self.program.tables.items()):
            roles = [self.roles[axis] for axis in table.axes if axis]
            if all(role in place for role in roles):
                offsets = (
                    b.mul(place[r], self.word(listed, 3 * i + 1 + "pm".index(r))) for r in roles
                )
                rows[symbol] = self.moved(self.word(listed, 3 * i, POINTER), 0, *offsets)
        return rows

    def column(self, index: int, x: Any) -> Any:
        """The address of one of the nest's columns."""
        b = self.builder
        width = b.udiv(self.geometry("row_bytes"), I64(self.fields))
        return self.moved(self.level("columns", POINTER), b.mul(width, I64(index)), x)

    def vectors(self) -> Any:
        return self.loop("x", VECTOR_BYTES)
