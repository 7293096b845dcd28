"""`rkc3`: two-step Runge-Kutta-Chebyshev steps of third order.

A. Moisa, "Third order two-step Runge-Kutta-Chebyshev methods", J. Comput. Appl. Math. (2025).
A step of s stages is stable for real hλ down to about -s²/2, so its cost grows with √ρ.

T_j are Chebyshev's polynomials at w₀, where T_s(w₀) = 1.25, and q is the last step over this one.
With b_j = T_j″ / T_j′² and r = b_j / b_{j-1}, the stages are differences from y:

    g₀ = 0,    g₁ = c₁ h f(t, y),    c_j = b_j w₁ T_j′,
    g_j = 2w₀ r g_{j-1} - (b_j / b_{j-2}) g_{j-2}
          + 2w₁ r h [f(t + c_{j-1} h, y + g_{j-1}) - (1 - b_{j-1} T_{j-1}) f(t, y)].

With d the last step's change, and β = (1 + q) / (c_s (q + c_s)), this step's change is

    Δ = β g_s - (β c_s - 1) d / q.

w₁ makes that of third order. The error estimate is h f(t + h, y + Δ), less what the parabola
through the three states gives for it. Where there is no d to build on, w₁ = T_s′ / T_s″ and
Δ = g_s, which is of second order.

In single precision, h f magnifies the state's rounding by hρ, and long steps would all fail.
There the estimate and the interpolant take the same third derivative from the last four states.
"""

import math
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from ..core.arrays import Array, reshaped
from ..core.cursor import Cursor, Floats
from ..core.piece import cubic_terms
from ..core.scheme import (
    FRESH,
    HISTORY,
    INPUT,
    OLDER_HISTORY,
    SCALE,
    SLOPE,
    TERMS,
    TIME,
    Operand,
    Scheme,
    Stage,
)
from ..core.system import Attempt, System

FEWEST_STAGES, MOST_STAGES = 3, 2000  # round-off in the stages grows with their square
# A stage's terms: the stage before its input, f(t, y), and in the last two stages d.
_EARLIER, _OPENING, _PREVIOUS = TERMS, TERMS + 1, TERMS + 2
_WIDTH = TERMS + 3
# The closing stage's: d, f(t, y), and the change before d.
_LAST_CHANGE, _OLDER_CHANGE = _EARLIER, _PREVIOUS

_DAMPING = math.acosh(1.25)
_ESTIMATE_WEIGHT = 0.6
# The range of q for two steps. Below, they are unstable. Above, the estimate weighs the new
# slope so little that it would miss a jump in f.
_LEAST_RATIO, _GREATEST_RATIO = 0.499, 4.0
_UNEVEN = 30.0  # steps that differ more make a poor divided difference
_ABRUPT = 4.0  # after a longer step than this, it would hardly show a jump in f
_OVERSHOOT = 1.45  # bounds c_s: how far ahead, in steps, the stages of a two-step attempt lie
_REACH = 0.45  # bounds the stable hρ from below, over s²
_STAGES_PER_PULSE = 3.0  # the widest gap between stages is under 3h/s, and the estimate sees each


@dataclass(frozen=True)
class ChebyshevStages:
    single: bool  # precision

    def fit(self, c: Cursor, h: float) -> float:
        if 2.0 * c.previous_step < h < 4.0 * c.previous_step:
            h = 2.0 * c.previous_step  # only a far longer step is worth the second order
        if self.single and c.previous_step > 0.0 and c.older_step > 0.0:
            h = min(h, 0.99 * _UNEVEN * min(c.previous_step, c.older_step))
        if h * c.radius > _REACH * MOST_STAGES * MOST_STAGES:
            h = _REACH * MOST_STAGES * MOST_STAGES / c.radius
        h = min(h, MOST_STAGES * c.stiff_pulse / _STAGES_PER_PULSE)
        remaining = c.stop - c.t
        if h >= remaining:
            return h
        if 2.0 * h > remaining:
            return 0.5001 * remaining  # a short rest would leave the next step no history
        # If the last stage adds less than its share, do without it.
        ratio = _ratio(c, h)
        stages = stages_for(h * c.radius, ratio)
        if stages > max(FEWEST_STAGES, _stages_for_pulses(c, h)):
            shorter = 0.999 * stable_reach(stages - 1, ratio) / c.radius
            if shorter * stages > h * (stages - 1):
                return shorter
        return h

    def count(self, c: Cursor) -> int:
        return max(stages_for(c.h * c.radius, _ratio(c, c.h)), _stages_for_pulses(c, c.h))

    def fill(self, c: Cursor, weights: Floats) -> None:
        s, h, q = c.stages, c.h, _ratio(c, c.h)
        angle = _DAMPING / s
        w0, w1 = math.cosh(angle), _w1(s, q)
        # RKC's usual b₂ would leave only second order at small s.
        b = 4.0 / (16.0 * w0 * w0 + math.sinh((s - 1) * angle) / math.sinh((s - 2) * angle))
        opening = b * w1 * h  # g₁ is `opening` times f(t, y)
        over_b, over_b_before = 1.0 / b, 1.0 / b
        # T_j with its two derivatives, and the same for j - 1.
        value, first, second = w0, 1.0, 0.0
        value_before, first_before, second_before = 1.0, 0.0, 0.0
        for j in range(1, s):
            row = (j - 1) * _WIDTH
            weights[row + TIME] = c.time_at(b * w1 * first)
            settled = b * value
            second, second_before = 2.0 * w0 * second + 4.0 * first - second_before, second
            first, first_before = 2.0 * w0 * first + 2.0 * value - first_before, first
            value, value_before = 2.0 * w0 * value - value_before, value
            over_b_next = over_b
            if j > 1:  # in one division, for which a GPU's single thread waits long
                square = first * first
                shared = 1.0 / (square * second)
                b, over_b_next = second * second * shared, square * square * shared
            r = b * over_b
            weights[row + SCALE] = 1.0
            weights[row + FRESH] = 2.0 * w1 * r * h
            weights[row + INPUT] = 2.0 * w0 * r
            weights[row + _EARLIER] = -b * over_b_before
            weights[row + _OPENING] = 2.0 * w1 * r * h * (settled - 1.0)
            weights[row + _PREVIOUS] = 0.0
            over_b, over_b_before = over_b_next, over_b
        # g₀ and g₁ are never stored, and f(t, y) stands for both.
        weights[SCALE] = opening
        weights[INPUT] *= opening
        weights[_EARLIER] = 0.0
        weights[_WIDTH + _EARLIER] *= opening
        _close(c, weights, q, b * w1 * first)
        if self.takes_differences(c):
            _weigh_differences(c, weights, (s - 1) * _WIDTH)

    def takes_differences(self, c: Cursor) -> bool:
        """Whether the coming attempt's estimate comes from four states."""
        shorter = min(c.previous_step, c.older_step)
        longer = max(c.previous_step, c.older_step)
        return self.single and shorter > c.h / _UNEVEN and longer < c.h * _ABRUPT


def _close(c: Cursor, weights: Floats, q: float, reached: float) -> None:
    """Turn g_s, which lies at the time `reached`, into Δ; then weigh the error estimate."""
    last, closing = (c.stages - 2) * _WIDTH, (c.stages - 1) * _WIDTH
    weights[closing + TIME] = c.time_at(1.0)
    weights[closing + SCALE], weights[closing + _OLDER_CHANGE] = 1.0, 0.0
    if q > 0.0:
        beta = (1.0 + q) / (reached * (q + reached))
        for i in range(FRESH, _PREVIOUS):
            weights[last + i] *= beta
        weights[last + _PREVIOUS] = (1.0 - beta * reached) / q
        weight = _ESTIMATE_WEIGHT / (1.0 + q)
        weights[closing + FRESH] = weight * c.h
        weights[closing + INPUT] = -weight * (2.0 + q) / (1.0 + q)
        weights[closing + _LAST_CHANGE] = weight / (q * (1.0 + q))
        weights[closing + _OPENING] = 0.0
    else:
        weights[closing + FRESH] = _ESTIMATE_WEIGHT * c.h
        weights[closing + INPUT] = -2.0 * _ESTIMATE_WEIGHT
        weights[closing + _LAST_CHANGE] = 0.0
        weights[closing + _OPENING] = _ESTIMATE_WEIGHT * c.h


def _weigh_differences(c: Cursor, weights: Floats, row: int) -> None:
    """The estimate as a third divided difference."""
    h, last, older = c.h, c.previous_step, c.older_step
    scale = _ESTIMATE_WEIGHT * h * h * h / (h + last + older)
    near, far = scale / (h + last), scale / (last + older)
    weights[row + FRESH], weights[row + _OPENING] = 0.0, 0.0
    weights[row + INPUT] = near / h
    weights[row + _LAST_CHANGE] = -(near + far) / last
    weights[row + _OLDER_CHANGE] = far / older


def _stages_for_pulses(c: Cursor, h: float) -> int:
    return min(int(_STAGES_PER_PULSE * h / c.stiff_pulse) + 1, MOST_STAGES)


def _ratio(c: Cursor, h: float) -> float:
    """q for a step of h, or 0 if it must stand alone."""
    q = c.previous_step / h
    has_room = c.t + _OVERSHOOT * h <= c.latest
    return q if has_room and _LEAST_RATIO <= q <= _GREATEST_RATIO else 0.0


def _w1(s: int, q: float) -> float:
    angle = _DAMPING / s
    w0, width = math.cosh(angle), math.sinh(angle)
    # The derivatives of T_s, from its differential equation.
    first = s * math.sinh(_DAMPING) / width
    second = (s * s * math.cosh(_DAMPING) - w0 * first) / (width * width)
    if q == 0.0:
        return first / second
    third = ((s * s - 1) * first - 3.0 * w0 * second) / (width * width)
    lean = (1.0 - q) * second
    return (lean + math.sqrt(lean * lean + 4.0 * q * first * third)) / (2.0 * third)


def stable_reach(s: int, q: float) -> float:
    """The largest hρ at which s stages are stable; q = 0 for a step that stands alone."""
    return (1.0 + math.cosh(_DAMPING / s)) / _w1(s, q)


def stages_for(z: float, q: float) -> int:
    """The fewest that are stable at hρ = z."""
    per_square = stable_reach(MOST_STAGES, q) / (MOST_STAGES * MOST_STAGES)  # fewer reach less
    s = max(int(math.sqrt(z / per_square)), FEWEST_STAGES)
    while s < MOST_STAGES and stable_reach(s, q) < z:
        s += 1
    return min(s, MOST_STAGES)


def _stages(single: bool, count: int) -> tuple[Stage, ...]:
    g = [SLOPE, SLOPE, *(Operand("sum", stage) for stage in range(count - 1))]
    return (
        *(Stage(g[j], (g[j - 1], SLOPE)) for j in range(1, count - 1)),
        Stage(g[count - 1], (g[count - 2], SLOPE, HISTORY)),
        Stage(g[count], (HISTORY, SLOPE, *[OLDER_HISTORY] * single)),
    )


class Chebyshev:
    name, stabilised = "rkc3", True
    error_order, error_constant = 3, _ESTIMATE_WEIGHT / 6

    def __init__(self, single: bool = False) -> None:
        self.stage_rules = ChebyshevStages(single)
        self.scheme = Scheme(
            partial(_stages, single), range(FEWEST_STAGES, MOST_STAGES + 1), _WIDTH
        )

    @cached_property
    def in_single_precision(self) -> "Chebyshev":
        return self if self.stage_rules.single else Chebyshev(single=True)

    def stepper(self, system: System) -> "ChebyshevStepper":
        return ChebyshevStepper(self.stage_rules, system)


RKC3 = Chebyshev()


class ChebyshevStepper:
    """All that a stage sums lies in the rows of one array, so it is one product.

    The rows are g_j for odd j, g_j for even j, the newest slope, f(t, y), and the histories.
    """

    def __init__(self, rules: ChebyshevStages, system: System) -> None:
        self._rules, self._system, self._space = rules, system, system.space
        names = [SLOPE.kind, HISTORY.kind, *[OLDER_HISTORY.kind] * rules.single]
        self._rows = rows = self._space.zeros(3 + len(names))
        self._g = rows[0, :], rows[1, :]
        self._fresh = reshaped(rows, (rows.shape[0], *self._space.shape))[2, ...]
        self.kept: dict[str, Array] = {name: rows[i, :] for i, name in enumerate(names, 3)}
        self._change_row = 0
        #: If the last attempt took differences: the step before it, and its estimate's weights.
        self._differences: tuple[float, np.ndarray] | None = None

    def attempt(self, y: Array, c: Cursor) -> Attempt:
        space, rows, g, fresh = self._space, self._rows, self._g, self._fresh
        dot, shape, recent = space.dot, space.shape, rows[:4, :]
        rhs = self._system.rhs(c.stages > FEWEST_STAGES)
        times, opening, weights = self._weights(c)
        g[0][...], g[1][...] = opening * self.kept["slope"], 0.0
        for i in range(c.stages - 2):
            fresh[...] = rhs(times[i], reshaped(g[i % 2] + y, shape))
            g[1 - i % 2][...] = dot(weights[i, :4], recent)
        self._change_row = (c.stages - 1) % 2
        change = g[self._change_row]
        fresh[...] = rhs(times[-2], reshaped(g[1 - self._change_row] + y, shape))
        change[...] = dot(weights[-2, :], rows)
        y_new = change + y
        fresh[...] = rhs(times[-1], reshaped(space.copy(y_new), shape))
        return Attempt(y_new, change, rows[2, :], dot(weights[-1, :], rows))

    def interpolant(self, h: float) -> Array:
        """The cubic: the error test keeps stiff noise in h f to the tolerance."""
        unit = np.eye(self._rows.shape[0])
        change, first, last = unit[self._change_row], h * unit[3], h * unit[2]
        if self._differences is not None:
            before, estimate = self._differences
            bend = (change - h / before * unit[4]) * h / (h + before)
            third = estimate / (_ESTIMATE_WEIGHT * h)
            first, last = change - bend - before * third, change + bend + (h + before) * third
        return self._space.dot(self._space.weights(cubic_terms(change, first, last)), self._rows)

    def commit(self) -> None:
        if self._rules.single:
            self.kept[OLDER_HISTORY.kind][...] = self.kept["history"]
        self.kept["slope"][...] = self._rows[2, :]
        self.kept["history"][...] = self._g[self._change_row]

    def _weights(self, c: Cursor) -> tuple[list[float], float, Array]:
        """The stages' times, the factor that makes g₁, and each stage's weights on the rows."""
        flat = [0.0] * (c.stages * _WIDTH)
        self._rules.fill(c, flat)
        opening = flat[SCALE] or c.h  # a subnormal step's weights may round to 0
        # Here g₁ is stored.
        flat[INPUT] /= opening
        flat[_WIDTH + _EARLIER] /= opening
        table = np.array(flat).reshape(-1, _WIDTH)
        weights = np.zeros((c.stages, 6))
        weights[:, :5] = table[:, [INPUT, _EARLIER, FRESH, _OPENING, _PREVIOUS]]
        weights[-1, [1, 4, 5]] = 0.0, table[-1, _LAST_CHANGE], table[-1, _OLDER_CHANGE]
        weights[1::2, :2] = weights[1::2, [1, 0]]
        takes_differences = self._rules.takes_differences(c)
        self._differences = (c.previous_step, weights[-1]) if takes_differences else None
        return flat[TIME::_WIDTH], opening, self._space.weights(weights[:, : self._rows.shape[0]])
