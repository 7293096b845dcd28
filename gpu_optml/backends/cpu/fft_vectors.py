"""The arithmetic of `fft_lines`, on *bundles*: a vector of real parts and one of imaginary parts.

Each lane is a line of its own, so only the transposition moves values between lanes.
"""

import cmath
import math
from collections.abc import Callable
from functools import cache, reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from ..subset.to_llvm import DOUBLE, I64, POINTER, call_named
from ..subset.tree import VOID, Intrinsic
from .cache import compiled
from .records import VECTOR_BYTES, WORD_BYTES
from .vectors import Lanes, Vector

LANES = VECTOR_BYTES // WORD_BYTES
BUNDLE_BYTES = 2 * VECTOR_BYTES
COMPLEX_BYTES = 2 * WORD_BYTES


class _Bundle(NamedTuple):
    real: Vector
    imag: Vector

    def plus(self, other: "_Bundle") -> "_Bundle":
        return _Bundle(self.real + other.real, self.imag + other.imag)

    def minus(self, other: "_Bundle") -> "_Bundle":
        return _Bundle(self.real - other.real, self.imag - other.imag)

    def times(self, real: Any, imag: Any) -> "_Bundle":
        return _Bundle(self.real * real - self.imag * imag, self.real * imag + self.imag * real)

    def spread_by(self, other: "_Bundle") -> tuple["_Bundle", "_Bundle"]:
        """Itself, less and plus i times the other."""
        return (
            _Bundle(self.real + other.imag, self.imag - other.real),
            _Bundle(self.real - other.imag, self.imag + other.real),
        )


class _Memory:
    """Addresses are integers, as in the subset."""

    def __init__(self, builder: Any) -> None:
        self.b, self.lanes = builder, Lanes(builder, np.dtype(float))

    def at(self, address: Any, offset: Any = 0) -> Any:
        offset = I64(offset) if isinstance(offset, int) else offset
        return self.b.inttoptr(self.b.add(address, offset), POINTER)

    def load(self, address: Any, gap: Any = VECTOR_BYTES) -> _Bundle:
        return _Bundle(self.lanes.load(self.at(address)), self.lanes.load(self.at(address, gap)))

    def store(self, bundle: _Bundle, address: Any, gap: Any = VECTOR_BYTES) -> None:
        bundle.real.store(self.at(address))
        bundle.imag.store(self.at(address, gap))

    def number(self, address: Any, index: int = 0) -> list[Vector]:
        """The parts of a complex number, each in all lanes."""
        offsets = (index * COMPLEX_BYTES + part * WORD_BYTES for part in range(2))
        return [self.lanes.splat(self.b.load(self.at(address, o), typ=DOUBLE)) for o in offsets]


def _combine(b: Any, target: Any, target_gap: Any, weights: Any, gap: Any, *sources: Any) -> None:
    memory = _Memory(b)
    terms = (memory.load(at, gap).times(*memory.number(weights, i)) for i, at in enumerate(sources))
    memory.store(reduce(_Bundle.plus, terms), target, target_gap)


def _transpose(b: Any, *places: Any) -> None:
    memory = _Memory(b)

    def rows(address: Any, pitch: Any, last: Any) -> list[Any]:
        indices = (call_named(b, "llvm.smin.i64", I64, I64(i), last) for i in range(LANES))
        return [memory.at(address, b.mul(index, pitch)) for index in indices]

    vectors = [memory.lanes.load(place).value for place in rows(*places[3:])]
    for bit in (1 << power for power in range(LANES.bit_length() - 1)):
        low = [LANES + lane - bit if lane & bit else lane for lane in range(LANES)]
        orders = low, [index + bit for index in low]
        vectors = [
            memory.lanes.shuffle(vectors[i & ~bit], vectors[i | bit], orders[bool(i & bit)])
            for i in range(LANES)
        ]
    for vector, place in zip(vectors, rows(*places[:3]), strict=True):
        Vector(memory.lanes, vector).store(place)


#: combine(target, its gap, weights, the sources' gap, *sources) stores a weighted sum of bundles.
#: A gap is the distance from a real part to the imaginary one.
combine = Intrinsic(VOID, _combine)
#: transpose(target, pitch, last, source, pitch, last), of a square of rows. Rows beyond the
#: `last` stand for that one.
transpose = Intrinsic(VOID, _transpose)


def _fourier(values: list[_Bundle]) -> list[_Bundle]:
    """Σ_j values_j · e^(-2πi jk/n), for a power of two or an odd n."""
    n, half = len(values), len(values) // 2
    if n == 1:
        return values
    results = dict[int, _Bundle]()
    if n % 2 == 0:
        for k, (even, odd) in enumerate(
            zip(*(_fourier(values[i::2]) for i in (0, 1)), strict=True)
        ):
            if 4 * k == n:
                results[k], results[k + half] = even.spread_by(odd)
                continue
            turn = cmath.exp(-2j * math.pi * k / n)
            turned = odd.times(turn.real, turn.imag) if k else odd
            results[k], results[k + half] = even.plus(turned), even.minus(turned)
        return [results[k] for k in range(n)]

    def weighted(terms: list[_Bundle], wave: Callable[[float], float], k: int) -> _Bundle:
        weights = [wave(2 * math.pi * j * k / n) for j in range(1, half + 1)]
        parts = zip(*terms, strict=True)
        return _Bundle(*(reduce(add, map(Vector.__mul__, part, weights)) for part in parts))

    sums = [values[j].plus(values[n - j]) for j in range(1, half + 1)]
    differences = [values[j].minus(values[n - j]) for j in range(1, half + 1)]
    results[0] = reduce(_Bundle.plus, sums, values[0])
    for k in range(1, half + 1):
        even = values[0].plus(weighted(sums, math.cos, k))
        results[k], results[n - k] = even.spread_by(weighted(differences, math.sin, k))
    return [results[k] for k in range(n)]


@cache
def butterflies(radix: int, is_last: bool) -> int:
    """The address of a function of (start, stop, stride, twiddles), all in bytes.

    It takes one stage of a transform by decimation in frequency, in place. The inputs of a
    butterfly lie `stride` apart, and it has a row of radix - 1 twiddles. The last stage has none.
    """

    def build() -> Any:
        module = ir.Module()
        function = ir.Function(module, ir.FunctionType(ir.VoidType(), [I64] * 4), "stage")
        start, stop, stride, twiddles = function.args
        entry, body, end = (function.append_basic_block() for _ in range(3))
        b, stride = ir.IRBuilder(entry), I64(BUNDLE_BYTES) if is_last else stride
        b.branch(body)
        b.position_at_end(body)
        memory, (block, offset, row) = _Memory(b), (b.phi(I64) for _ in range(3))
        places = [b.add(b.add(block, offset), b.mul(stride, I64(i))) for i in range(radix)]
        for k, result in enumerate(_fourier(list(map(memory.load, places)))):
            is_turned = k > 0 and not is_last
            memory.store(
                result.times(*memory.number(row, k - 1)) if is_turned else result, places[k]
            )
        following = b.add(offset, I64(BUNDLE_BYTES))
        is_inside = b.icmp_signed("<", following, stride)
        next_block = b.select(is_inside, block, b.add(block, b.mul(stride, I64(radix))))
        next_row = b.select(is_inside, b.add(row, I64((radix - 1) * COMPLEX_BYTES)), twiddles)
        for counter, first, then in (
            (block, start, next_block),
            (offset, I64(0), b.select(is_inside, following, I64(0))),
            (row, twiddles, next_row),
        ):
            counter.add_incoming(first, entry)
            counter.add_incoming(then, body)
        b.cbranch(b.icmp_signed("<", next_block, stop), body, end)
        ir.IRBuilder(end).ret_void()
        return module

    return compiled(("butterflies", radix, is_last), build)("stage")
