"""The end of a stage's row kernel: its sum and, if it closes the attempt, the error's measures."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from sympy import Add, Expr, S, Symbol

from ...core import scheme
from ...core.error_test import CHANGE, ERROR, PEAKS, SIZE, SPEED, SQUARES
from ...core.scheme import CARRY, HISTORY, OLDER_HISTORY, SLOPE, STATE
from ..subset.to_llvm import I64, POINTER
from .frame import Frame, Place
from .pipeline import Form
from .records import VECTOR_BYTES
from .vector_math import evaluate, maximum
from .vectors import Lanes, Vector

#: After the program's own, `Geometry.constants` holds these.
RTOL, ATOL = range(2)


class StageSums:
    def __init__(self, frame: Frame, form: Form) -> None:
        self._frame, self._form, self._lanes = frame, form, frame.lanes
        weights = frame.level("weights", POINTER)
        self._weights = [frame.splat(weights, i) for i in range(scheme.TERMS + form.terms)]
        #: A plane's measures so far, by their place among the thread's.
        self._measures: dict[int, Any] = {}

    def add(
        self,
        rates: list[tuple[Place, Expr]],
        values: dict[Symbol, Vector],
        address: Callable[[int, Place], Any],
        first: int,
        x: Any,
    ) -> None:
        """For a vector of cells. `address` takes an operand and a field; terms come `first`."""
        form, load, w = self._form, self._lanes.load, self._weights
        following, stores = first + form.terms, []
        for (field, _), parts in zip(rates, self._slope_parts(rates, values), strict=True):
            given = load(address(1, field))
            total = w[scheme.INPUT] * given
            for i in range(form.terms):
                total = total + w[scheme.TERMS + i] * load(address(first + i, field))
            for factor, slope in parts:
                total = total + (w[scheme.FRESH] * factor) * slope
            results, target = [total, *[slope] * form.keeps_slope], following
            if form.renews:
                y, change = (
                    load(address(0, field)),
                    w[scheme.SCALE] * given if form.scaled else given,
                )
                new = {STATE: y + change, SLOPE: slope, HISTORY: change}
                if OLDER_HISTORY in form.renews:  # the history is the first term
                    new[OLDER_HISTORY] = load(address(first, field))
                if CARRY in form.renews:
                    owed, target = change + load(address(following, field)), following + 1
                    new[STATE] = y + owed
                    new[CARRY] = owed - (new[STATE] - y)
                self._measure(field, x, y, new[STATE], {ERROR: total, CHANGE: change, SPEED: slope})
                results = [new[array] for array in form.renews]
            stores += [(result, address(target + i, field)) for i, result in enumerate(results)]
        # All loads come before any store, so that the compiler may merge equal ones.
        for result, place in stores:
            result.store(place)

    def hand_in(self) -> None:
        frame = self._frame
        for i, measure in self._measures.items():
            place = frame.in_vectors(frame.level("measures", POINTER), i)
            self._combine(place, self._lanes.load(measure), is_sum=i == SQUARES)

    def _combine(self, place: Any, vector: Vector, is_sum: bool) -> None:
        """Into one of the thread's measures, which are float64."""
        lanes, b = self._lanes, self._frame.builder
        doubles = Lanes(b, np.dtype(float))
        total = doubles.load(place)
        for start in range(0, lanes.count, doubles.count):
            raw = lanes.shuffle(vector.value, vector.value, range(start, start + doubles.count))
            part = Vector(doubles, raw if lanes.bits == 64 else b.fpext(raw, doubles.type))
            total = total + part if is_sum else maximum(doubles, part, total)
        # Or else LLVM would make a masked store of it, which AMD's processors take slowly.
        doubles.intrinsic("arithmetic.fence", total).store(place)

    def _running(self, measure: int) -> Any:
        if measure not in self._measures:
            self._measures[measure] = self._frame.variable(self._lanes.type)
            self._frame.early(0.0).store(self._measures[measure])
        return self._measures[measure]

    def _slope_parts(
        self, rates: list[tuple[Place, Expr]], values: dict[Symbol, Vector]
    ) -> list[list[tuple[Vector, Vector]]]:
        """Each field's slope as a sum of products of a constant and a vector.

        Unless the slope itself is needed, the constants can merge with the stage's weight.
        """

        def products(rate: Expr) -> list[tuple[Expr, Expr]]:
            if self._form.keeps_slope or self._form.renews:
                return [(S.One, rate)]
            varying = rate.free_symbols - self._frame.program.constants.keys()
            if not varying:
                return [(rate, S.One)]
            return [term.as_independent(*varying, as_Add=False) for term in Add.make_args(rate)]

        sums = [products(rate) for _, rate in rates]
        factors = [factor for parts in sums for part in parts for factor in part]
        flat = iter(evaluate(self._lanes, factors, values))
        return [[(next(flat), next(flat)) for _ in parts] for parts in sums]

    def _measure(
        self, field: Place, x: Any, y: Vector, y_new: Vector, parts: dict[int, Vector]
    ) -> None:
        frame, lanes = self._frame, self._lanes
        numbers, own = frame.geometry("constants", POINTER), len(frame.program.constants)
        size = maximum(lanes, abs(y), abs(y_new))
        unit = 1.0 / (frame.splat(numbers, own + ATOL) + frame.splat(numbers, own + RTOL) * size)
        # 0 * size turns an infinite result, which would pass any test, into NaN.
        error, unit = self._without_padding(x, parts[ERROR] + 0.0 * size, unit)
        parts = parts | {ERROR: error, SIZE: size}
        scaled = {peak: abs(part) * unit for peak, part in parts.items()}  # a peak ignores NaN
        squares = self._running(SQUARES)
        (lanes.load(squares) + scaled[ERROR] * scaled[ERROR]).store(squares)
        for peak, value in scaled.items():
            if isinstance(field, int):
                measure = self._running(field * PEAKS + peak)
                maximum(lanes, value, lanes.load(measure)).store(measure)
            else:  # a family has too many for the registers
                first = frame.in_vectors(frame.level("measures", POINTER), field, PEAKS)
                self._combine(frame.in_vectors(first, peak), value, is_sum=False)

    def _without_padding(self, x: Any, *vectors: Vector) -> list[Vector]:
        """With zeros past the row's end. One test keeps all other vectors out of this."""
        frame, lanes, b = self._frame, self._lanes, self._frame.builder
        held, left = [frame.variable(lanes.type) for _ in vectors], b.sub(frame.level("x_to"), x)
        for vector, variable in zip(vectors, held, strict=True):
            vector.store(variable)
        with b.if_then(b.icmp_signed("<", left, I64(VECTOR_BYTES)), likely=False):
            offsets = ir.VectorType(I64, lanes.count)(list(range(0, VECTOR_BYTES, lanes.bits // 8)))
            inside = b.icmp_signed("<", offsets, lanes.spread(left))
            for vector, variable in zip(vectors, held, strict=True):
                lanes.choose(inside, vector, 0.0).store(variable)
        return list(map(lanes.load, held))
