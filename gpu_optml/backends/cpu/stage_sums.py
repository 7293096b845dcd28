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
from .frame import Frame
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
        count = 1 + PEAKS * len(frame.program.fields) if form.renews else 0
        self._measures = [frame.variable(frame.lanes.type) for _ in range(count)]
        for measure in self._measures:
            frame.early(0.0).store(measure)

    def add(
        self, values: dict[Symbol, Vector], address: Callable[[int, int], Any], first: int, x: Any
    ) -> None:
        """For a vector of cells. `address` takes an operand and a field; terms come `first`."""
        form, load, w = self._form, self._lanes.load, self._weights
        following, stores = first + form.terms, []
        for field, parts in enumerate(self._slope_parts(values)):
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
        """Add this plane's measures to the thread's, which are float64."""
        frame, lanes, b = self._frame, self._lanes, self._frame.builder
        doubles = Lanes(b, np.dtype(float))
        for i, measure in enumerate(self._measures):
            place = frame.moved(frame.level("measures", POINTER), i * VECTOR_BYTES)
            total, mine = doubles.load(place), lanes.load(measure).value
            for start in range(0, lanes.count, doubles.count):
                raw = lanes.shuffle(mine, mine, range(start, start + doubles.count))
                part = Vector(doubles, raw if lanes.bits == 64 else b.fpext(raw, doubles.type))
                total = total + part if i == SQUARES else maximum(doubles, part, total)
            total.store(place)

    def _slope_parts(self, values: dict[Symbol, Vector]) -> list[list[tuple[Vector, Vector]]]:
        """Each field's slope as a sum of products of a constant and a vector.

        Unless the slope itself is needed, the constants can merge with the stage's weight.
        """

        def products(rate: Expr) -> list[tuple[Expr, Expr]]:
            if self._form.keeps_slope or self._form.renews:
                return [(S.One, rate)]
            varying = rate.free_symbols - self._frame.program.constants.keys()
            return [term.as_independent(*varying, as_Add=False) for term in Add.make_args(rate)]

        sums = list(map(products, self._frame.nest.passes[-1].results.values()))
        factors = [factor for parts in sums for part in parts for factor in part]
        flat = iter(evaluate(self._lanes, factors, values))
        return [[(next(flat), next(flat)) for _ in parts] for parts in sums]

    def _measure(
        self, field: int, x: Any, y: Vector, y_new: Vector, parts: dict[int, Vector]
    ) -> None:
        frame, lanes, b = self._frame, self._lanes, self._frame.builder
        numbers, own = frame.geometry("constants", POINTER), len(frame.program.constants)
        size = maximum(lanes, abs(y), abs(y_new))
        unit = 1.0 / (frame.splat(numbers, own + ATOL) + frame.splat(numbers, own + RTOL) * size)
        offsets = ir.VectorType(I64, lanes.count)(list(range(0, VECTOR_BYTES, lanes.bits // 8)))
        inside = b.icmp_signed("<", offsets, lanes.spread(b.sub(frame.level("x_to"), x)))
        # 0 * size turns an infinite result, which would pass any test, into NaN.
        parts = parts | {ERROR: parts[ERROR] + 0.0 * size, SIZE: size}
        scaled = {peak: lanes.choose(inside, abs(part) * unit, 0.0) for peak, part in parts.items()}
        squares = self._measures[SQUARES]
        (lanes.load(squares) + scaled[ERROR] * scaled[ERROR]).store(squares)
        for peak, value in scaled.items():
            measure = self._measures[field * PEAKS + peak]
            maximum(lanes, value, lanes.load(measure)).store(measure)
