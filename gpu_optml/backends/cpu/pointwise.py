"""Compiles pointwise formulas, each into one trip through its arrays, on vectors and threads."""

import ctypes
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from llvmlite import ir

from ...core.spectral import Formula
from ..subset.to_llvm import DOUBLE, I64, POINTER, word_at
from . import vector_math
from .cache import compiled
from .memory import aligned_zeros
from .records import LINE_BYTES, VECTOR_BYTES, WORD_BYTES
from .vectors import Lanes, Vector

_LANES, _LINE = VECTOR_BYTES // WORD_BYTES, LINE_BYTES // WORD_BYTES
_MOST_TOTALS = 8
_SKEW = 5  # cache lines between the starts of arrays, within a page
_VALUES_PER_THREAD = 30_000  # with fewer, waking a thread takes longer than the work
_VANISHING = 80.0  # a decay by e to this leaves nothing that any tolerance could ask for


class CompiledWorkspace:
    """An array is a view of a flat buffer, whose rows are padded with zeros.

    The padding is an odd number of cache lines, which keeps a transform along a slow axis from
    fighting over a few cache sets. A complex array is worked on as its real and imaginary parts.
    """

    xp = np

    def __init__(self, threads: int, setting_up: Callable[[], AbstractContextManager]) -> None:
        self._threads, self._pool = threads, ThreadPoolExecutor(max(threads - 1, 1))
        self._setting_up, self._made = setting_up, 0
        self._addresses: dict[int, int] = {}  # of its arrays, by identity: NumPy is slow to tell

    def zeros(self, shape: tuple[int, ...], is_complex: bool = False) -> np.ndarray:
        row = shape[-1] * (1 + is_complex)
        pitch = (-(-row // _LINE) | 1) * _LINE
        self._made += 1
        buffer = aligned_zeros(math.prod(shape[:-1]) * pitch, np.dtype(float), _SKEW * self._made)
        padded = buffer.view(complex if is_complex else float).reshape(*shape[:-1], -1)
        array = padded[..., : shape[-1]]
        self._addresses[id(array)] = buffer.ctypes.data
        return array

    def factors(self, values: np.ndarray, for_complex: bool) -> np.ndarray:
        """Real host numbers, in a form that can multiply its arrays."""
        array = self.zeros(values.shape, for_complex)
        array[...] = values * (1 + 1j) if for_complex else values
        return array

    def apply(
        self,
        formula: Formula,
        numbers: Sequence[float],
        inputs: Sequence[Any],
        outputs: Sequence[Any],
    ) -> list[float]:
        with self._setting_up():
            kernel, squares, peaks = _kernel(formula, len(numbers), len(inputs))
        first = inputs[0]
        row = first.strides[-2] if first.ndim > 1 else -(-first.nbytes // LINE_BYTES) * LINE_BYTES
        lines = math.prod(first.shape[:-1]) * row // LINE_BYTES
        shares = max(1, min(self._threads, lines * _LINE // _VALUES_PER_THREAD))
        addresses = np.array([self._addresses[id(a)] for a in (*inputs, *outputs)], np.int64)
        given, totals = np.array(numbers, float), np.zeros((shares, _MOST_TOTALS, _LANES))
        bounds = pairwise(lines * share // shares * _LINE for share in range(shares + 1))
        own, *others = (
            (addresses.ctypes.data, given.ctypes.data, total.ctypes.data, *each)
            for total, each in zip(totals, bounds, strict=True)
        )
        helpers = [self._pool.submit(kernel, *arguments) for arguments in others]
        try:
            kernel(*own)
        finally:  # they write to memory that this frame holds
            for helper in helpers:
                helper.result()
        largest = totals[:, squares : squares + peaks].max(axis=(0, 2))
        return [*totals[:, :squares].sum(axis=(0, 2)).tolist(), *largest.tolist()]

    def close(self) -> None:
        self._pool.shutdown(wait=False)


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
def _kernel(formula: Formula, numbers: int, inputs: int) -> tuple[Any, int, int]:
    """A function of (arrays, numbers, totals, start, stop), and its counts of totals."""
    module = ir.Module()
    kind = ir.FunctionType(ir.VoidType(), [POINTER, POINTER, POINTER, I64, I64])
    function = ir.Function(module, kind, "pointwise")
    arrays, given, totals, start, stop = function.args
    entry, body, end = (function.append_basic_block() for _ in range(3))
    b = ir.IRBuilder(entry)
    lanes = Lanes(b, np.dtype(float))
    running = [b.alloca(lanes.type) for _ in range(_MOST_TOTALS)]
    for total in running:
        lanes(0.0).store(total)
    b.branch(body)

    b.position_at_end(body)
    index = b.phi(I64)

    def place(array: int) -> Any:
        return word_at(b, b.load(word_at(b, arrays, array), typ=POINTER), index)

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
        lanes.load(total).store(word_at(b, totals, i * _LANES))
    b.ret_void()
    address = compiled((formula.__qualname__, numbers, inputs), lambda: module)("pointwise")
    native = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(function.args))(address)
    return native, len(outcome.squares), len(outcome.peaks)
