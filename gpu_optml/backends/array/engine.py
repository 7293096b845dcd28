"""The array engine: any method and any right-hand side, on NumPy, CuPy or torch arrays."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from array_api_compat import is_cupy_array, is_torch_array

from ...core.arrays import Array, all_finite, larger_size, reshaped
from ...core.error_test import MEAN, PEAKS, SIZE, SQUARES, STRICT, USUAL_PEAK
from ...core.errors import IntegrationError
from ...core.first_step import hairer_step
from ...core.piece import Interpolant, Piece
from ...core.space import Space
from ...core.system import Attempt, Function, Goal, Growth, Method, Radius, Stepper
from ..host_loop import HostLoopEngine
from .radius import RadiusEstimator
from .short_states import ShortMeasures
from .system import FunctionSystem

# Giving up takes this many non-finite attempts in a row that barely move the state.
_PATIENCE = 200
# An error this large comes from an instability, and casts doubt on a user's bound.
_BLOW_UP = 10.0
# So do this many rejections, and then twice as many: a pair at its limit fails only narrowly.
_DOUBTFUL_REJECTIONS = 8
# Only in a run this many times longer than one over a user's bound is it checked for slack.
_LONG_RUN = 1e4


class ArrayEngine(HostLoopEngine):
    """Steps y' = fun(t, y). `bound(t, y)` bounds the spectral radius; else it is estimated.

    A bound that is not `proven` is checked when steps fail. With several `fields`,
    they lie along y0's first axis.
    """

    name = "array"
    _stepper: Stepper

    def __init__(
        self,
        fun: Function,
        y0: Array,
        goal: Goal,
        bound: Callable[[float, Array], Radius] | None = None,
        growth: Callable[[float, Array], Growth] = lambda t, y: Growth(),
        fields: int = 1,
        proven: bool = True,
    ) -> None:
        self.space = space = Space(y0, goal.rtol, goal.atol, fields)
        super().__init__(goal, space.length or 1, fields, space.epsilon)
        self._bound, self._growth, self._proven = bound, growth, proven
        self.radius_is_bound = bound is not None
        #: Called with (t, t_next, y_next) after each accepted step, while `piece` is that step's.
        #: The state is flat, and the engine never writes to it.
        self.on_step: Callable[[float, float, Array], None] | None = None
        if is_torch_array(y0):
            self.torch_device = self.device_name = str(y0.device)
        elif is_cupy_array(y0):
            self.torch_device = self.device_name = f"cuda:{y0.device.id}"

        self.flat_state = reshaped(space.copy(y0), (space.length,))
        self._system = FunctionSystem(fun, space, self.cursor, lambda: self.flat_state)
        is_plain = space.is_short and fields == 1 and not space.is_complex
        self._measure = ShortMeasures(space) if is_plain else None
        self._carry = space.zeros() if self.compensated else None
        self._slope: Array | None = None
        self._attempt: Attempt | None = None
        self._estimator: RadiusEstimator | None = None
        self._start, self._stuck, self._doubt_at = goal.t_start, 0, _DOUBTFUL_REJECTIONS

    @property
    def state(self) -> Array:
        return reshaped(self.flat_state, self.space.shape)

    def kept(self) -> dict[str, Array]:
        arrays = self._stepper.kept | ({} if self._carry is None else {"carry": self._carry})
        return {name: reshaped(array, self.space.shape) for name, array in arrays.items()}

    def _switch_to(self, method: Method) -> None:
        slope = self._slope = self.space.copy(self._known_slope())
        if self.method is not None:  # so that two steppers' arrays never exist at once
            del self._stepper
        self._attempt = None
        self._stepper = method.stepper(self._system)
        self._slope = self._stepper.kept["slope"]
        self._slope[...] = slope

    def forget_method(self) -> None:
        """The state is about to move on without it, so nothing that it keeps will hold."""
        vars(self).pop("_stepper", None)
        self.method = self._slope = self._attempt = None
        if self._carry is not None:
            self._carry[...] = 0.0

    def refresh_slope(self) -> None:
        self._known_slope()[...] = self.slope_at(self.flat_state)

    def run(self) -> None:
        with np.errstate(all="ignore"):
            super().run()

    def attempt(self) -> list[float]:
        c, y = self.cursor, self.flat_state
        self._attempt, self._start = None, c.t  # frees the last attempt's arrays
        self._attempt = attempt = self._stepper.attempt(y, c)
        measures = (self._measure or self._measure_arrays)(y, attempt)
        if math.isnan(measures[SQUARES]):
            self._check_progress()
        return measures

    def _measure_arrays(self, y: Array, attempt: Attempt) -> list[float]:
        space, (y_new, change, slope, error) = self.space, attempt
        tolerance = space.tolerance(larger_size(space.xp, y, y_new))
        scaled = space.scaled(error, tolerance)
        # The second term turns an infinite state, which would pass any test, into NaN.
        squares = float(space.dot(scaled, scaled) + 0.0 * space.dot(scaled, tolerance))
        del scaled
        if not 0 < squares < math.inf or self._mean_decides(change, tolerance):
            return [squares, *self._no_peaks]
        # The size comes from both ends' peaks, since keeping it would take one more array.
        peaks = space.peaks([error, change, slope, y, y_new], tolerance)
        for field in range(self.fields):
            sizes = slice(field * PEAKS + SIZE - 1, field * PEAKS + SIZE + 1)
            peaks[sizes] = [max(peaks[sizes])]
        return [squares, *peaks]

    def commit(self) -> None:
        assert self._attempt is not None
        y, y_new = self.flat_state, self._attempt.state
        if self._carry is not None:
            self._carry += self._attempt.change
            y_new[...] = y + self._carry
            self._carry -= y_new - y
        if self.on_step is not None:
            self.on_step(self._start, self.cursor.t, y_new)
        self.flat_state = y_new
        self._stepper.commit()

    def piece(self) -> Interpolant:
        """For `on_step`: the solution inside the step."""
        start, end = self._start, self.cursor.t
        return Piece(start, end, self.flat_state, self._stepper.interpolant(end - start))

    def slope_at(self, y: Array) -> Array:
        """At the cursor's time, for a flat state. The next evaluation may overwrite it."""
        return self._system.evaluate(self._slope_time(), self.space.copy(y))

    def first_step(self, error_order: int) -> float:
        y, slope = self.flat_state, self._known_slope()
        tolerance = self.space.tolerance(abs(y))
        if self.counted != self.size:
            tolerance *= math.sqrt(self.counted / self.size)
        norm = partial(self.space.mean, tolerance=tolerance)
        with np.errstate(all="ignore"):
            return hairer_step(self._system.evaluate, norm, self.cursor, y, slope, error_order)

    def spectral_radius(self, afresh: bool = True) -> Radius:
        if self._bound is None:
            return self._estimate(afresh)
        c = self.cursor
        bound, blew_up = self._bound(c.t, self.state), afresh and not c.error < _BLOW_UP
        if not self._proven and (blew_up or c.rejected >= self._doubt_at):
            self._doubt_at = max(self._doubt_at, 2 * c.rejected)
            estimate = self._estimate(afresh)
            if estimate.value > bound.value:
                self._bound, self.radius_is_bound = None, False
                return estimate
        is_long = bound.value * (self.t_end - self.t_start) > _LONG_RUN
        return bound if self._proven else bound._replace(is_rough=is_long)

    def estimated_radius(self) -> Radius:
        self._estimator = None  # a resumed run would lack its mode
        return self._estimate(afresh=False)

    def hidden_growth(self) -> Growth:
        return self._growth(self._slope_time(), self.state)

    def close(self) -> None:
        # These refer back to the engine, which would keep its arrays until the next collection.
        self.on_step = self._estimator = None
        vars(self).pop("_system", None)
        vars(self).pop("_stepper", None)

    @property
    def _no_peaks(self) -> tuple[float, ...]:
        return (0.0, 0.0, 0.0, 0.0) * self.fields

    def _mean_decides(self, change: Array, tolerance: Array) -> bool:
        """Whether the peaks cannot matter. On a small system they cost as much as the stages."""
        test = self.stepping.test
        if test.kind == MEAN:
            return True
        if test.kind == STRICT or self.size > USUAL_PEAK**2 or self.fields > 1:
            return False
        return test.share * self.space.mean(change, tolerance) >= 1

    def _estimate(self, afresh: bool) -> Radius:
        probe = partial(self._system.evaluate, wild=True)
        self._estimator = self._estimator or RadiusEstimator(probe, self.goal)
        if afresh and self._attempt is not None:
            self._estimator.stir(self._attempt.error)
        self._attempt = None
        return self._estimator.estimate(self._slope_time(), self.flat_state, self._known_slope())

    def _known_slope(self) -> Array:
        if self._slope is None:
            self._slope = self.space.copy(self.slope_at(self.flat_state))
            if not all_finite(self._slope):
                raise IntegrationError(
                    self.cursor.t, "the right-hand side gives NaN or infinity at the initial state"
                )
        return self._slope

    def _check_progress(self) -> None:
        """Stop a run that only steps too short to change the state would keep going."""
        space, y, c = self.space, self.flat_state, self.cursor
        tolerance = space.tolerance(abs(y))
        rounding = 100 * space.epsilon * space.mean(y, tolerance)
        moved = c.h * space.mean(self._known_slope(), tolerance)
        self._stuck = self._stuck + 1 if moved <= rounding else 0
        if self._stuck > _PATIENCE:
            raise IntegrationError(
                c.t, "the right-hand side gives NaN or infinity just beyond the state reached"
            )
