"""Arithmetic on vectors, which writes LLVM as it goes.

LLVM's own vectoriser gives up on loops over many ring buffers, or guards each short row with
alias checks. With explicit vectors every row runs at full width.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from ..subset.to_llvm import DOUBLE, call_named
from .records import VECTOR_BYTES

_I32 = ir.IntType(32)


class Lanes:
    """Makes vectors of one dtype, with one builder."""

    def __init__(self, builder: Any, dtype: np.dtype) -> None:
        self.builder, self.bits = builder, 8 * dtype.itemsize
        self.count = VECTOR_BYTES // dtype.itemsize
        self.scalar = DOUBLE if self.bits == 64 else ir.FloatType()
        self.type = ir.VectorType(self.scalar, self.count)

    def __call__(self, value: "Vector | float") -> "Vector":
        if isinstance(value, Vector):
            return value
        with np.errstate(over="ignore"):
            rounded = float(np.float32(value)) if self.bits == 32 else float(value)
        return Vector(self, self.type([rounded] * self.count))

    def spread(self, scalar: Any) -> Any:
        """An LLVM number of any type, in every lane."""
        b = self.builder
        first = b.insert_element(
            ir.VectorType(scalar.type, self.count)(ir.Undefined), scalar, _I32(0)
        )
        return b.shuffle_vector(first, first, ir.VectorType(_I32, self.count)(None))

    def splat(self, scalar: Any) -> "Vector":
        """An LLVM float of either width, rounded to the lanes' own."""
        if scalar.type != self.scalar:
            scalar = self.builder.fptrunc(scalar, self.scalar)
        return Vector(self, self.spread(scalar))

    def load(self, address: Any) -> "Vector":
        return Vector(self, self.builder.load(address, typ=self.type, align=self.bits // 8))

    def choose(self, mask: Any, chosen: "Vector | float", other: "Vector | float") -> "Vector":
        return Vector(self, self.builder.select(mask, self(chosen).value, self(other).value))

    def above(self, a: "Vector | float", b: "Vector | float") -> Any:
        """A mask, which is false where either is NaN."""
        return self.builder.fcmp_ordered(">", self(a).value, self(b).value)

    def shuffle(self, left: Any, right: Any, order: Sequence[int]) -> Any:
        return self.builder.shuffle_vector(
            left, right, ir.VectorType(_I32, len(order))(list(order))
        )

    def slide(self, left: "Vector", right: "Vector", lanes: int) -> "Vector":
        """The vector that starts some `lanes` into `left`, and goes on in `right`."""
        return Vector(self, self.shuffle(left.value, right.value, range(lanes, lanes + self.count)))

    def intrinsic(self, name: str, *arguments: "Vector | float") -> "Vector":
        name, values = f"llvm.{name}.v{self.count}f{self.bits}", (self(a).value for a in arguments)
        return Vector(self, call_named(self.builder, name, self.type, *values))

    def library(self, name: str, *arguments: "Vector | float") -> "Vector":
        """Calls the C library's function once for each lane."""
        b, symbol = self.builder, name if self.bits == 64 else f"{name}f"
        result = self.type(ir.Undefined)
        for lane in map(_I32, range(self.count)):
            scalars = (b.extract_element(self(a).value, lane) for a in arguments)
            value = call_named(b, symbol, self.scalar, *scalars, pure=True)
            result = b.insert_element(result, value, lane)
        return Vector(self, result)

    def power_of_two(self, exponent: "Vector") -> "Vector":
        """2^n, for whole n among the normal exponents."""
        mantissa, bias = (52, 1023) if self.bits == 64 else (23, 127)
        b, integers = self.builder, ir.VectorType(ir.IntType(self.bits), self.count)
        # Adding 2^mantissa leaves the whole number in the lowest bits.
        shifted = b.fadd(exponent.value, self(math.ldexp(1, mantissa) + bias).value)
        raised = b.shl(b.bitcast(shifted, integers), integers([mantissa] * self.count))
        return Vector(self, b.bitcast(raised, self.type))


def _operator(instruction: str, reflected: bool = False) -> Callable[["Vector", Any], "Vector"]:
    def apply(self: "Vector", other: "Vector | float") -> "Vector":
        operands = self.value, self.lanes(other).value
        emit = getattr(self.lanes.builder, instruction)
        # "contract" allows fused multiply-adds, and nothing that reorders sums or ignores NaN.
        return Vector(self.lanes, emit(*operands[:: -1 if reflected else 1], flags=["contract"]))

    return apply


class Vector:
    def __init__(self, lanes: Lanes, value: Any, factors: "tuple[Vector, ...]" = ()) -> None:
        self.lanes, self.value, self._factors = lanes, value, factors

    __sub__, __rsub__ = _operator("fsub"), _operator("fsub", reflected=True)
    __truediv__, __rtruediv__ = _operator("fdiv"), _operator("fdiv", reflected=True)

    def __mul__(self, other: "Vector | float") -> "Vector":
        product = _operator("fmul")(self, other)
        return Vector(self.lanes, product.value, (self, self.lanes(other)))

    def __add__(self, other: "Vector | float") -> "Vector":
        """LLVM by itself would not fuse a product that several sums share."""
        other = self.lanes(other)
        for product, addend in ((other, self), (self, other)):
            if product._factors:
                return self.lanes.intrinsic("fmuladd", *product._factors, addend)
        return _operator("fadd")(self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __abs__(self) -> "Vector":
        return self.lanes.intrinsic("fabs", self)

    def store(self, address: Any) -> None:
        self.lanes.builder.store(self.value, address, align=self.lanes.bits // 8)
