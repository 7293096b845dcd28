"""What the drivers need beyond the subset: raw memory, atomics, and calls by address."""

import sys
from typing import Any

from llvmlite import ir

from ..subset.to_llvm import DOUBLE, I64, POINTER, call_named, word_at
from ..subset.tree import BOOL, FLOAT, INT, VOID, Intrinsic
from .records import VECTOR_BYTES

_I32 = ir.IntType(32)
_VECTOR = ir.VectorType(I64, VECTOR_BYTES // 8)


def _copier(kind: Any, streaming: bool = False) -> Intrinsic:
    def emit(b: Any, target: Any, source: Any) -> None:
        value = b.load(b.inttoptr(source, POINTER), typ=kind, align=4)
        stored = b.store(value, b.inttoptr(target, POINTER), align=VECTOR_BYTES if streaming else 4)
        if streaming:
            stored.set_metadata("nontemporal", b.module.add_metadata([_I32(1)]))

    return Intrinsic(VOID, emit)


def _call(b: Any, address: Any, *arguments: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    b.call(b.inttoptr(address, kind.as_pointer()), arguments)


def _advance(b: Any, array: Any, index: Any, value: Any) -> Any:
    swap = b.cmpxchg(_typed(b, array, index), b.sub(value, I64(1)), value, "acq_rel", "acquire")
    return b.extract_value(swap, 1)


def _typed(b: Any, array: Any, index: Any) -> Any:
    """llvmlite's atomics want to know what a pointer points to."""
    return b.inttoptr(b.ptrtoint(word_at(b, array, index), I64), I64.as_pointer())


#: Each takes the address to write to, and the one to read from.
copy_vector, copy_four_bytes = _copier(_VECTOR), _copier(_I32)
#: Stores to an aligned address, past the caches. Others see it after `fence`.
stream_vector = _copier(_VECTOR, streaming=True)
fence = Intrinsic(VOID, lambda b: b.fence("seq_cst"))
clear_vector = Intrinsic(
    VOID, lambda b, at: b.store(_VECTOR(None), b.inttoptr(at, POINTER), align=8)
)
word = Intrinsic(INT, lambda b, at: b.load(b.inttoptr(at, POINTER), typ=I64))
float_at = Intrinsic(FLOAT, lambda b, at: b.load(b.inttoptr(at, POINTER), typ=DOUBLE))
#: call(address, *arguments), of a function that returns nothing.
call = Intrinsic(VOID, _call)

atomic_read = Intrinsic(INT, lambda b, array, i: b.load_atomic(_typed(b, array, i), "acquire", 8))
atomic_write = Intrinsic(
    VOID, lambda b, array, i, n: b.store_atomic(n, _typed(b, array, i), "release", 8)
)
#: atomic_advance(array, i, n) raises an element from n - 1 to n, and says if this thread did so.
atomic_advance = Intrinsic(BOOL, _advance)
_YIELD = "SwitchToThread" if sys.platform == "win32" else "sched_yield"
yield_core = Intrinsic(VOID, lambda b: call_named(b, _YIELD, _I32))
