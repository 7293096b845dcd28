"""The test that every step must pass. It is written in the subset of `backends.subset`.

An engine measures an attempt in units of atol + rtol · max(|y|, |y_new|). It hands over the sum
of the squared errors, and then for each field the largest of each of the four PEAKS.
"""

import math
from dataclasses import dataclass

from .cursor import Cursor, Floats
from .precision import is_single

SQUARES = 0
# The error, the change y_new - y, the slope f(y_new), and max(|y|, |y_new|).
ERROR, CHANGE, SPEED, SIZE = 1, 2, 3, 4
PEAKS = 4

# How strict the test is. Each kind includes those before it.
MEAN = 0  # the root mean square
OUTLIERS = 1  # a few components whose errors stand far out count in full
SEEDS = 2  # motion below the tolerance is followed while it speeds up
STRICT = 3  # the largest component counts, and all small motion is followed

#: The largest of a million normal numbers is five times their root mean square.
USUAL_PEAK = 5.0
_LARGEST_SHARE = 0.01  # of a step's change, that its error may be
_LEAST_ERROR = 1e-8  # without it, a decay to 0 or a start from zeros would never be small enough
# Errors within this many roundings of the state mean nothing. float32 has no digits to spare.
_ROUNDINGS, _SINGLE_ROUNDINGS = 1000, 10
# No step across a jump in the forcing is small beside its own change, so the rule for small
# motion lapses for steps that are shorter than this share of t.
_JUMP_WIDTH = 1e-9


@dataclass(slots=True)
class ErrorTest:
    kind: int
    size: int  # values in the whole state
    fields: int
    share: float  # of the largest change in a field, that its largest error may be
    round_off: float  # relative to the state

    @classmethod
    def make(cls, kind: int, size: int, fields: int, rtol: float, epsilon: float) -> "ErrorTest":
        roundings = _SINGLE_ROUNDINGS if is_single(epsilon) else _ROUNDINGS
        return cls(kind, size, fields, min(_LARGEST_SHARE, math.sqrt(rtol)), roundings * epsilon)

    def error(self, c: Cursor, measures: Floats) -> float:
        """At most 1 if the attempt passes; NaN if it met one."""
        mean = math.sqrt(measures[SQUARES] / self.size)
        if self.kind == MEAN or not 0.0 < mean < math.inf:
            return mean
        error = mean
        for field in range(self.fields):
            row = field * PEAKS
            peak = measures[row + ERROR]
            if self.kind == STRICT:
                error = max(error, peak)
            else:
                excess = peak / (USUAL_PEAK * mean)
                error = max(error, min(peak, mean * excess * excess))
            speeds_up = c.h * measures[row + SPEED] > measures[row + CHANGE]
            if self.kind == STRICT or (self.kind == SEEDS and speeds_up):
                allowed = self._beside_motion(c, measures, row)
                if allowed < 1.0:
                    error = max(error, peak / allowed)
        return error

    def _beside_motion(self, c: Cursor, measures: Floats, row: int) -> float:
        """The error that a field may have, for an instability below atol to keep its time."""
        change = measures[row + CHANGE]
        noise = self.round_off * (4.0 + c.h * c.radius) * measures[row + SIZE]
        jump = _JUMP_WIDTH * abs(c.t) / c.h * max(change, c.h * measures[row + SPEED])
        return self.share * change + _LEAST_ERROR + noise + jump
