"""Compiles pointwise formulas, each into one trip through its arrays, on vectors and threads."""

from collections.abc import Callable
from functools import cache, reduce
from typing import Any

import numpy as np
from llvmlite import ir

from ...core.spectral import Formula
from ..subset.to_llvm import DOUBLE, I64, POINTER, word_at
from . import vector_math
from .cache import compiled
from .records import LINE_BYTES, VECTOR_BYTES, WORD_BYTES
from .vectors import Lanes, Vector
from .workers import Workers

_LANES, _LINE = VECTOR_BYTES // WORD_BYTES, LINE_BYTES // WORD_BYTES
_MOST_TOTALS = 8
# A kernel's record: its arrays' length in cache lines, and where the rest is.
_LINES, _NUMBERS, _TOTALS, _ARRAYS = range(4)
_VANISHING = 80.0  # a decay by e to this leaves nothing that any tolerance could ask for


class PointwiseKernel:
    """A formula, for this many numbers, inputs and outputs."""

    def __init__(
        self, formula: Formula, numbers: int, inputs: int, outputs: int, workers: Workers
    ) -> None:
        self._task, self._squares, self._peaks = _kernel(formula, numbers, inputs)
        self._numbers, self._totals = np.zeros(numbers), np.zeros((workers.shares, _MOST_TOTALS))
        self._record = np.zeros(_ARRAYS + inputs + outputs, np.int64)
        self._record[[_NUMBERS, _TOTALS]] = self._numbers.ctypes.data, self._totals.ctypes.data
        self._workers, self._address = workers, self._record.ctypes.data

    def __call__(self, numbers: Any, addresses: list[int], lines: int) -> list[float]:
        """Returns the sums of the squares, and then the peaks."""
        self._numbers[:], self._record[_LINES], self._record[_ARRAYS:] = numbers, lines, addresses
        self._workers.run(self._task, self._address)
        totals = self._totals.T[: self._squares + self._peaks].tolist()
        return [*map(sum, totals[: self._squares]), *map(max, totals[self._squares :])]


class _VectorMaths:
    def __init__(self, lanes: Lanes) -> None:
        self._lanes = lanes

    def exp(self, x: Vector) -> Vector:
        def value() -> list[Vector]:
            return [vector_math.exp(self._lanes, self.maximum(-_VANISHING, x))]

        return self.where_below(0.0 - x, _VANISHING, value, [self._lanes(0.0)])[0]

    def maximum(self, a: Any, b: Any) -> Vector:
        return vector_math.maximum(self._lanes, a, b)

    def where_below(
        self, x: Vector, limit: float, rare: Callable[[], list[Vector]], usual: list[Vector]
    ) -> list[Vector]:
        lanes, b, bits = self._lanes, self._lanes.builder, ir.IntType(_LANES)
        mask, skipped = lanes.above(limit, x), b.block
        with b.if_then(b.icmp_unsigned("!=", b.bitcast(mask, bits), bits(0))):
            chosen = [lanes.choose(mask, *pair) for pair in zip(rare(), usual, strict=True)]
            taken = b.block
        merged = [b.phi(lanes.type) for _ in usual]
        for phi, one, other in zip(merged, chosen, usual, strict=True):
            phi.add_incoming(one.value, taken)
            phi.add_incoming(other.value, skipped)
        return [Vector(lanes, phi) for phi in merged]


@cache
def _kernel(formula: Formula, numbers: int, inputs: int) -> tuple[int, int, int]:
    """The address of a task for `Workers`, and its counts of squares and of peaks."""
    module = ir.Module()
    kind = ir.FunctionType(ir.VoidType(), [POINTER, I64, I64, I64])
    function = ir.Function(module, kind, "pointwise")
    record, share, shares, _ = function.args
    entry, body, end = (function.append_basic_block() for _ in range(3))
    b = ir.IRBuilder(entry)
    lanes, lines = Lanes(b, np.dtype(float)), b.load(word_at(b, record, _LINES), typ=I64)
    given, totals = (b.load(word_at(b, record, i), typ=POINTER) for i in (_NUMBERS, _TOTALS))
    start, stop = (
        b.mul(b.sdiv(b.mul(lines, b.add(share, I64(i))), shares), I64(_LINE)) for i in (0, 1)
    )
    running = [b.alloca(lanes.type) for _ in range(_MOST_TOTALS)]
    for total in running:
        lanes(0.0).store(total)
    b.cbranch(b.icmp_signed("<", start, stop), body, end)

    b.position_at_end(body)
    index = b.phi(I64)

    def place(array: int) -> Any:
        return word_at(b, b.load(word_at(b, record, _ARRAYS + array), typ=POINTER), index)

    # Numbers are loaded where they are used, since there are far more than registers.
    known = [lanes.splat(b.load(word_at(b, given, i), typ=DOUBLE)) for i in range(numbers)]
    maths = _VectorMaths(lanes)
    outcome = formula(maths, known, [lanes.load(place(i)) for i in range(inputs)])
    for i, result in enumerate(outcome.results, inputs):
        result.store(place(i))
    for total, value in zip(running, outcome.squares, strict=False):
        (lanes.load(total) + value * value).store(total)
    for total, value in zip(running[len(outcome.squares) :], outcome.peaks, strict=False):
        maths.maximum(value, lanes.load(total)).store(total)
    following = b.add(index, I64(_LANES))
    index.add_incoming(start, entry)
    index.add_incoming(following, b.block)
    b.cbranch(b.icmp_signed("<", following, stop), body, end)

    b.position_at_end(end)
    for i, total in enumerate(running):
        values = [
            lanes.splat(b.extract_element(lanes.load(total).value, I64(n))) for n in range(_LANES)
        ]
        combined = reduce(Vector.__add__ if i < len(outcome.squares) else maths.maximum, values)
        slot = b.add(b.mul(share, I64(_MOST_TOTALS)), I64(i))
        b.store(b.extract_element(combined.value, I64(0)), word_at(b, totals, slot))
    b.ret_void()
    address = compiled((formula.__qualname__, numbers, inputs), lambda: module)("pointwise")
    return address, len(outcome.squares), len(outcome.peaks)
