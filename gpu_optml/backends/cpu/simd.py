"""A Numba type for one 64-byte vector of floats, with its arithmetic.

LLVM's own vectoriser gives up on loops over many ring buffers, or guards each short row with
alias checks. With explicit vectors every row runs at full width. LLVM splits them on
processors with narrower registers.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

VECTOR_BYTES = 64
_I32 = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, real: types.Float) -> None:
        self.real = real
        self.lanes = 8 * VECTOR_BYTES // real.bitwidth
        self.llvm = ir.VectorType(
            ir.DoubleType() if real.bitwidth == 64 else ir.FloatType(), self.lanes
        )
        self.suffix = f"v{self.lanes}f{real.bitwidth}"
        super().__init__(self.suffix)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


def vector_among(*arguments: types.Type) -> Vector | None:
    return next((argument for argument in arguments if isinstance(argument, Vector)), None)


def _from_lanes(builder: Any, vector: Vector, values: list[Any]) -> Any:
    result = vector.llvm(ir.Undefined)
    for lane, value in enumerate(values):
        result = builder.insert_element(result, value, _I32(lane))
    return result


def _widen(context: Any, builder: Any, value: Any, kind: types.Type, vector: Vector) -> Any:
    """`value` as a vector: a scalar is rounded to the lanes' type, and fills them all."""
    if kind == vector:
        return value
    first = _from_lanes(builder, vector, [context.cast(builder, value, kind, vector.real)])
    return builder.shuffle_vector(first, first, ir.VectorType(_I32, vector.lanes)(None))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _lanewise(emit: Callable[..., Any], arity: int) -> Any:
    """An intrinsic on vectors and scalars; `emit(builder, vector, *vectors)` writes its code."""

    def define(*kinds: types.Type) -> Any:
        vector = vector_among(*kinds)
        if vector is None:
            return None

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pairs = zip(values, signature.args, strict=True)
            return emit(builder, vector, *(_widen(context, builder, *p, vector) for p in pairs))

        return vector(*kinds), generate

    definitions = (
        lambda typing, a: define(a),
        lambda typing, a, b: define(a, b),
        lambda typing, a, b, c: define(a, b, c),
    )
    return intrinsic(definitions[arity - 1])


def _operator(function: Callable[..., Any], instruction: str) -> None:
    # "contract" allows fused multiply-adds, and nothing that reorders sums or ignores NaN.
    apply = _lanewise(lambda b, _, x, y: getattr(b, instruction)(x, y, flags=["contract"]), 2)
    overload(function, jit_options={"forceinline": True})(
        lambda a, b: (lambda a, b: apply(a, b)) if vector_among(a, b) else None
    )


_operator(operator.add, "fadd")
_operator(operator.sub, "fsub")
_operator(operator.mul, "fmul")
_operator(operator.truediv, "fdiv")


def llvm_function(name: str) -> Any:
    return _lanewise(lambda b, v, x: _call(b, f"llvm.{name}.{v.suffix}", v.llvm, x), 1)


def libm_function(name: str, arity: int) -> Any:
    """Calls the C library's function once for each lane."""

    def emit(builder: Any, vector: Vector, *arguments: Any) -> Any:
        symbol = name if vector.real.bitwidth == 64 else f"{name}f"
        lanes = (
            [builder.extract_element(a, _I32(i)) for a in arguments] for i in range(vector.lanes)
        )
        values = [_call(builder, symbol, vector.llvm.element, *lane) for lane in lanes]
        return _from_lanes(builder, vector, values)

    return _lanewise(emit, arity)


def _power_of_two(builder: Any, vector: Vector, exponent: Any) -> Any:
    bits = vector.real.bitwidth
    mantissa, bias = (52, 1023) if bits == 64 else (23, 127)
    integers = ir.VectorType(ir.IntType(bits), vector.lanes)
    # Adding 2^mantissa leaves the whole number in the lowest bits.
    shifted = builder.fadd(exponent, vector.llvm([math.ldexp(1, mantissa) + bias] * vector.lanes))
    raised = builder.shl(builder.bitcast(shifted, integers), integers([mantissa] * vector.lanes))
    return builder.bitcast(raised, vector.llvm)


#: 2^n, for whole n among the normal exponents.
power_of_two = _lanewise(_power_of_two, 1)
select = _lanewise(lambda b, v, c, x, y: b.select(b.fcmp_ordered(">", c, v.llvm(None)), x, y), 3)
# Both give their second argument if either is NaN.
maximum = _lanewise(lambda b, _, x, y: b.select(b.fcmp_ordered(">", x, y), x, y), 2)
minimum = _lanewise(lambda b, _, x, y: b.select(b.fcmp_ordered("<", x, y), x, y), 2)
#: splat(like, x) is the vector or scalar x, as a vector of like's type.
splat = _lanewise(lambda b, _, like, x: x, 2)


def _address(builder: Any, vector: Vector, pointer: Any, index: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [index]), vector.llvm.as_pointer())


@intrinsic
def load(typing: Any, pointer: Any, index: Any) -> Any:
    vector = Vector(pointer.dtype)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(builder, vector, *values), align=4)

    return vector(pointer, types.intp), generate


@intrinsic
def load_around(typing: Any, pointer: Any, row: Any, column: Any, columns: Any) -> Any:
    """Load from `column` of the row that starts at `row`, going on from its start at its end."""
    vector = Vector(pointer.dtype)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer, row, column, columns = values
        lanes = []
        for _ in range(vector.lanes):
            lanes.append(builder.load(builder.gep(pointer, [builder.add(row, column)])))
            column = builder.add(column, column.type(1))
            column = builder.select(builder.icmp_signed("<", column, columns), column, row.type(0))
        return _from_lanes(builder, vector, lanes)

    return vector(pointer, types.intp, types.intp, types.intp), generate


@intrinsic
def store(typing: Any, pointer: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(builder, value, *values[:2]), align=4)

    return types.void(pointer, types.intp, value), generate


@intrinsic
def stream(typing: Any, pointer: Any, index: Any, value: Any) -> Any:
    """Store to an aligned address, past the caches. Others see it after `end_streams`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        stored = builder.store(values[2], _address(builder, value, *values[:2]), align=VECTOR_BYTES)
        stored.set_metadata("nontemporal", builder.module.add_metadata([_I32(1)]))

    return types.void(pointer, types.intp, value), generate


@intrinsic
def end_streams(typing: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), generate


@intrinsic
def blend(typing: Any, bits: Any, chosen: Any, other: Any) -> Any:
    """`chosen` in the lanes whose bit is set, `other` in the rest."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        narrow = builder.trunc(values[0], ir.IntType(other.lanes))
        mask = builder.bitcast(narrow, ir.VectorType(ir.IntType(1), other.lanes))
        return builder.select(mask, values[1], values[2])

    return other(types.int64, chosen, other), generate


@intrinsic
def lane_sum(typing: Any, vector: Any) -> Any:
    """The sum of the lanes in float64, in a fixed order."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = (builder.extract_element(values[0], _I32(i)) for i in range(vector.lanes))
        terms = [context.cast(builder, lane, vector.real, types.float64) for lane in lanes]
        while len(terms) > 1:
            half = len(terms) // 2
            terms = list(map(builder.fadd, terms[:half], terms[half:]))
        return terms[0]

    return types.float64(vector), generate


@intrinsic
def as_doubles(typing: Any, pointer: Any, index: Any) -> Any:
    """The memory from pointer[index] on, as float64."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(builder.gep(values[0], [values[1]]), ir.DoubleType().as_pointer())

    return types.CPointer(types.float64)(pointer, types.intp), generate


@intrinsic(prefer_literal=True)
def slide(typing: Any, left: Any, right: Any, lanes: Any) -> Any:
    """The vector that starts a constant number of `lanes` into `left`, and goes on in `right`."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    order = [lanes.literal_value + i for i in range(left.lanes)]

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.shuffle_vector(*values[:2], ir.VectorType(_I32, left.lanes)(order))

    return left(left, right, lanes), generate


@intrinsic
def prefetch(typing: Any, pointer: Any, index: Any) -> Any:
    """Call a line into the second-level cache. Any address is safe."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        line = builder.bitcast(builder.gep(values[0], [values[1]]), ir.IntType(8).as_pointer())
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), line, _I32(0), _I32(2), _I32(1))

    return types.void(pointer, types.intp), generate
