"""Numba intrinsics for threads that meet once per attempt: atomics, yielding and raw calls."""

import sys
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

yield_core = types.ExternalFunction(
    "SwitchToThread" if sys.platform == "win32" else "sched_yield", types.int32()
)


def _element(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    return builder.gep(array.data, [values[1]])


@intrinsic
def atomic_read(typing: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(_element(context, builder, signature, values), "acquire", 8)

    return types.int64(array, types.intp), generate


@intrinsic
def atomic_write(typing: Any, array: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store_atomic(values[2], _element(context, builder, signature, values), "release", 8)

    return types.void(array, types.intp, types.int64), generate


@intrinsic
def atomic_advance(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """Raise the element from value - 1 to value. Returns whether this thread did so."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        element = _element(context, builder, signature, values)
        before = builder.sub(values[2], values[2].type(1))
        return builder.extract_value(
            builder.cmpxchg(element, before, values[2], "acq_rel", "acquire"), 1
        )

    return types.boolean(array, types.intp, types.int64), generate


@intrinsic
def call_address(typing: Any, address: Any, arguments: Any) -> Any:
    """Call the C function at `address`, which takes pointers and returns a double."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = ir.IntType(8).as_pointer()
        kind = ir.FunctionType(ir.DoubleType(), [pointer] * len(arguments))
        pointers = [
            builder.inttoptr(builder.extract_value(values[1], i), pointer)
            for i in range(len(arguments))
        ]
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), pointers)

    return types.float64(types.int64, arguments), generate
