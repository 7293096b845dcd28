"""The array engine: any right-hand side, on NumPy, CuPy or torch arrays.

A step of a small system costs what its array calls cost, so there are few: the table is
scaled by h once per attempt, and a stage is one product with the slopes and one sum.
"""

import math
import operator
from collections.abc import Callable, Container
from contextvars import copy_context
from functools import cache, partial
from typing import Any

import numpy as np
from array_api_compat import is_cupy_array, is_torch_array

from ...core.arrays import Array
from ...core.engine import Task, hairer_step
from ...core.errors import IntegrationError
from ...methods.tableau import Row, Tableau
from ..host_loop import HostLoopEngine
from .calls import all_finite, namespace_of, product_for, reshaped
from .radius import RadiusEstimator

Function = Callable[[float, Array], Array]

# Giving up takes this many non-finite attempts in a row that barely move the state.
_PATIENCE = 200


@cache
def closed_rows(tableau: Tableau) -> tuple[Row, ...]:
    """The rows of `a`, ending with a stage that is the new state, as an FSAL pair's do."""
    return tableau.a if tableau.fsal else (*tableau.a, tableau.b)


@cache
def _numbers(tableau: Tableau) -> tuple[list[float], np.ndarray]:
    """The closed stages' times, and their rows followed by the error weights."""
    rows = closed_rows(tableau)
    table = np.zeros((len(rows) + 1, len(rows)))
    for i, row in enumerate((*rows, tableau.e)):
        table[i, : len(row)] = row
    return [*map(float, tableau.c), 1.0][: len(rows)], table


class ArrayEngine(HostLoopEngine):
    """Steps y' = fun(t, y). `radius(t, y)` bounds the spectral radius; else it is estimated.

    Every attempt ends with the slope at its result, which the next one starts from. That
    costs no more per step, and no state is accepted at which `fun` is not finite.
    `fun` may change its argument and reuse its result's memory.
    """

    name = "array"
    #: The pair in use.
    tableau: Tableau

    def __init__(
        self,
        fun: Function,
        y0: Array,
        task: Task,
        radius: Callable[[float, Array], float] | None = None,
        growth: Callable[[float, Array], float] = lambda t, y: 0.0,
    ) -> None:
        super().__init__(task)
        self._growth = growth
        self.xp = xp = namespace_of(y0)
        self._fun, self._radius, self.shape = fun, radius, y0.shape
        self.radius_is_bound = radius is not None
        #: Called with (t, t_next, y, y_next) after each accepted step, while `slopes` are that
        #: step's. The states are flat, and the engine never writes to them.
        self.on_step: Callable[[float, float, Array, Array], None] | None = None
        #: Stops at which `fun` may jump. Each step sees it from that step's own side.
        self.jumps: Container[float] = ()
        if is_torch_array(y0):
            self.torch_device = self.device_name = str(y0.device)
        elif is_cupy_array(y0):
            self.torch_device = self.device_name = f"cuda:{y0.device.id}"

        self._y = self._y_new = reshaped(xp.asarray(y0, copy=True), (math.prod(y0.shape),))
        self.size = self._y.shape[0] or 1
        self._like = {"dtype": y0.dtype, "device": y0.device}
        self._dot = product_for(y0)
        self._call: Callable[..., Any] = operator.call
        self._estimator: RadiusEstimator | None = None
        #: A row for each of `closed_rows(tableau)`; the first is the slope at the state.
        self.slopes = xp.empty((1, self._y.shape[0]), **self._like)
        self._slope_known = False
        self._stages: list[tuple[float, Array, Array, Array]] = []
        self._t = task.t_start
        self._error: Array | None = None
        self._stuck = 0

        magnitude = abs(self._y)
        self._complex = magnitude.dtype != y0.dtype
        self._limits = xp.finfo(magnitude.dtype)
        real = {"dtype": magnitude.dtype, "device": y0.device}
        self._rtol = xp.asarray(task.rtol, **real)
        # With atol = 0, a component that stays at zero would have the error 0/0.
        self._atol = xp.asarray(task.atol + float(self._limits.smallest_normal), **real)

    @property
    def state(self) -> Array:
        return reshaped(self._y, self.shape)

    @property
    def flat_state(self) -> Array:
        return self._y

    def use(self, tableau: Tableau) -> None:
        if self._stages and tableau is self.tableau:
            return
        xp, (times, table) = self.xp, _numbers(tableau)
        slope = xp.asarray(self._slope(), copy=True)
        # Let go of the old slopes first, so that both sets never exist at once.
        self._stages, self._first, self._last, self.slopes = [], slope, slope, slope
        self.slopes = k = xp.empty((len(times), slope.shape[0]), **self._like)
        self._first, self._last = k[0, :], k[-1, :]
        self._first[...] = slope
        self._table = xp.asarray(table, **self._like)
        self._weights = weights = xp.asarray(self._table, copy=True)
        self._error_weights = weights[-1, :]
        shaped = reshaped(k, (len(times), *self.shape))
        self._stages = [
            (times[s], weights[s, :s], k[:s, :], shaped[s, ...]) for s in range(1, len(times))
        ]
        self.tableau = tableau

    def run(self) -> None:
        # An attempt that overflows is rejected, and needs no warning. `fun` keeps the caller's
        # error settings, except in leaps, whose stages are wild by design.
        self._call = copy_context().run
        with np.errstate(all="ignore"):
            super().run()

    def attempt(self, t: float, h: float, t_next: float) -> float:
        dot, self._error, self._y_new = self._dot, None, self._y  # frees the last attempt's
        self._t, self._y_new = t, self._advance(t, h, t_next)
        self.cursor.evaluations += len(self._stages)
        tolerance = self.xp.maximum(abs(self._y), abs(self._y_new)) * self._rtol + self._atol
        self._error = error = dot(self._error_weights, self.slopes)
        scaled = (abs(error) if self._complex else error) / tolerance
        # The second term turns an infinite state, which would pass any test, into NaN.
        total = float(dot(scaled, scaled) + 0.0 * dot(scaled, tolerance))
        if math.isnan(total):
            self._check_progress(t, h)
        return math.sqrt(total / self.size)

    def commit(self) -> None:
        if self.on_step is not None:
            self.on_step(self._t, self.cursor.t, self._y, self._y_new)
        self._y = self._y_new
        self._first[...] = self._last
        if self.cursor.t in self.jumps and self.cursor.t < self.t_end:
            y = self.xp.asarray(self._y, copy=True)
            self._first[...] = self._evaluate(self._slope_time(), y, self._call)

    def side_step(self, t_next: float) -> tuple[Array, Array]:
        """For `on_step`: the state and slope that a shorter step would have ended with.

        It overwrites the inner `slopes`, and leaves the run and its counts as they were.
        """
        last = self.xp.asarray(self._last, copy=True)
        y = self._advance(self._t, t_next - self._t, t_next)
        slope = self.xp.asarray(self._last, copy=True)
        self._last[...] = last
        return y, slope

    def first_step(self, error_order: int) -> float:
        slope = self._slope()
        with np.errstate(all="ignore"):
            return hairer_step(
                self._evaluate, self._norm(), self.cursor, self.t_end, self._y, slope, error_order
            )

    def spectral_radius(self, afresh: bool = True) -> float:
        if self._radius is not None:
            return self._radius(self.cursor.t, self.state)
        self._y_new = self._y  # frees a rejected attempt's
        self._estimator = self._estimator or RadiusEstimator(
            partial(self._evaluate, call=self._call_far_out), self.task
        )
        return self._estimator.estimate(
            self._slope_time(), self._y, self._slope(), self._take_error(afresh)
        )

    def hidden_growth(self) -> float:
        return self._growth(self.cursor.t, self.state)

    def close(self) -> None:
        # Both refer back to the engine, which would keep its arrays until the next collection.
        self.on_step = self._estimator = None

    def _call_far_out(self, fun: Function, t: float, y: Array) -> Array:
        """For leaps and probes, which may leave the domain of `fun`. That counts as NaN.

        An exception that the state is not to blame for goes through. So does one on the
        solution's own path, since rejections shorten the step until it is no leap.
        """
        try:
            return fun(t, y)
        except Exception:
            if self._raises(t, self.xp.asarray(self.state, copy=True)) or not self._raises(t, y):
                raise
        return self.state * math.nan

    def _raises(self, t: float, y: Array) -> bool:
        try:
            self._evaluate(t, y)
        except Exception:
            return True
        return False

    def _take_error(self, wanted: bool) -> Array | None:
        """Hand over the last attempt's error, so that its new owner can free it."""
        error, self._error = self._error, None
        return error if wanted else None

    def _advance(self, t: float, h: float, t_next: float) -> Array:
        """One step: fills `slopes`, and returns the new state."""
        xp, y, dot, call, fun = self.xp, self._y, self._dot, self._call, self._fun
        shape = None if len(self.shape) == 1 else self.shape
        last, radius = self._stages[-1][1], self.cursor.radius
        # Cycles leave the stiff modes so small that the feedback rule may leap after them too.
        if radius and (self.cursor.rungs or h * radius > self.tableau.stability_limit):
            call = self._call_far_out
        self._weights[...] = self._table * h
        if t_next in self.jumps:
            t_next = math.nextafter(t_next, t)
        for c, weights, earlier, slope in self._stages:
            # y comes last, so that a stage is rounded once at its scale. Leaps amplify that.
            stage = dot(weights, earlier) + y
            if weights is last:
                y_new = xp.asarray(stage, copy=True)
            if shape is not None:
                stage = reshaped(stage, shape)
            slope[...] = call(fun, t_next if c == 1.0 else t + c * h, stage)
        return y_new

    def _slope(self) -> Array:
        if not self._slope_known:
            xp, t = self.xp, self.cursor.t
            self.slopes[0, :] = self._evaluate(self._slope_time(), xp.asarray(self._y, copy=True))
            if not all_finite(self.slopes):
                raise IntegrationError(
                    t, "the right-hand side gives NaN or infinity at the initial state"
                )
            self._slope_known = True
        return self.slopes[0, :]

    def _slope_time(self) -> float:
        t = self.cursor.t
        return math.nextafter(t, math.inf) if t in self.jumps else t

    def _evaluate(self, t: float, y: Array, call: Callable[..., Any] = operator.call) -> Array:
        """`fun` on a flat state, counted. The next call may overwrite the result."""
        self.cursor.evaluations += 1
        return reshaped(call(self._fun, t, reshaped(y, self.shape)), y.shape)

    def _norm(self) -> Callable[[Array], float]:
        """The root mean square, in units of the tolerance at the state."""
        tolerance = abs(self._y) * self._rtol + self._atol

        def norm(vector: Array) -> float:
            scaled = abs(vector) / tolerance
            return math.sqrt(float(self._dot(scaled, scaled)) / self.size)

        return norm

    def _check_progress(self, t: float, h: float) -> None:
        """Stop a run that only steps too short to change the state would keep going."""
        norm = self._norm()
        rounding = 100 * float(self._limits.eps) * norm(self._y)
        self._stuck = self._stuck + 1 if h * norm(self._first) <= rounding else 0
        if self._stuck > _PATIENCE:
            raise IntegrationError(
                t, "the right-hand side gives NaN or infinity just beyond the state reached"
            )
