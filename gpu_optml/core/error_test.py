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
# No step across a jump in f has an error that is small beside its change, and a state may slide
# along such a jump for good. So the rule for small motion lapses at steps of this share of t.
_JUMP_WIDTH = 1e-5
# A pair underrates the error of a step across a jump, and so does rkc3 in single precision.
# The jump shows as a sudden rise in the error.
_JUMP_UNDERRATING, _USUAL_RISE = 50.0, 30.0
# Without forcing, only the state can set off a jump. That is rarer, so it takes a higher rise;
# and after this many rejections the state may be sliding along one, which would never end.
_UNFORCED_RISE, _SLIDING = 1000.0, 256
# A pair's estimate goes blind on a seed that grows manyfold in one step. So where the motion is
# below this many tolerances, the share falls fast once the last slope is twice the mean one.
_SEED_MOTION = 30.0
_PHASE_WEIGHT = 4.0  # coupled fields may oscillate, and then a patch's errors add up in its phase


@dataclass(slots=True)
class ErrorTest:
    kind: int
    order: int  # of the error estimate
    size: int  # values in the whole state
    fields: int
    share: float  # of the largest change in a field, that its largest error may be
    round_off: float  # relative to the state
    heeds_jumps: bool

    @classmethod
    def make(
        cls, kind: int, order: int, size: int, fields: int, rtol: float, epsilon: float
    ) -> "ErrorTest":
        roundings = _SINGLE_ROUNDINGS if is_single(epsilon) else _ROUNDINGS
        share = min(_LARGEST_SHARE, math.sqrt(rtol))
        heeds_jumps = kind == SEEDS or (kind == STRICT and is_single(epsilon))
        return cls(kind, order, size, fields, share, roundings * epsilon, heeds_jumps)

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
            elif peak > USUAL_PEAK * mean:
                error = max(error, self._outlier(peak, mean))
            speeds_up = c.h * measures[row + SPEED] > measures[row + CHANGE]
            if self.kind == STRICT or (self.kind == SEEDS and speeds_up):
                allowed = self._beside_motion(c, measures, row)
                if allowed < 1.0:
                    error = max(error, peak / allowed)
        is_forced = c.pulse < math.inf
        if self.heeds_jumps and c.previous_step > 0.0 and (is_forced or c.rejected < _SLIDING):
            expected = c.previous_error * (c.h / c.previous_step) ** self.order
            rise = _USUAL_RISE if is_forced else _UNFORCED_RISE
            if error > rise * expected:
                error *= min(error / (rise * expected), _JUMP_UNDERRATING)
        return error

    def _outlier(self, peak: float, mean: float) -> float:
        excess = peak / (USUAL_PEAK * mean)
        if self.fields == 1:
            return min(peak, mean * excess * excess)
        return min(_PHASE_WEIGHT * peak, mean * excess**6.0)

    def _beside_motion(self, c: Cursor, measures: Floats, row: int) -> float:
        """The error that a field may have, for an instability below atol to keep its time."""
        change, size, share = measures[row + CHANGE], measures[row + SIZE], self.share
        if size * _LARGEST_SHARE * _LARGEST_SHARE > 1.0:
            # The field is no seed, and 1 / size is its true rtol, however small the given one.
            share = 1.0 / math.sqrt(size)
        motion = c.h * measures[row + SPEED]
        if self.kind == SEEDS and motion < _SEED_MOTION:
            share *= min(max(2.0 * change / motion, 0.5), 1.0) ** 8.0
        noise = self.round_off * (4.0 + c.h * c.radius) * size
        brevity = _JUMP_WIDTH * abs(c.t) / c.h
        jump = brevity * brevity * max(change, motion)
        return share * change + _LEAST_ERROR + noise + jump
