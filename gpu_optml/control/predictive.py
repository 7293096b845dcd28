"""The step rule that `learned` uses for a stabilised method. It is written in the subset.

An attempt's error is about C h^q. The *trend* is the change in log C from one step to the next.
Theory expects it to go on (Gustafsson, 1994), and the model's advice corrects that: for each of
KNOTS trends, after an acceptance and after a rejection, it adds to the log error to aim for.
"""

import math
from dataclasses import dataclass

from ..core.cursor import Cursor
from ..core.rules import (
    SAMPLE_COLUMNS,
    SMALLEST_ERROR,
    SMALLEST_FACTOR,
    ModelLink,
    cut_short,
)

KNOTS = 9
STEEPEST_TREND = 1.0
#: A sample: what the model was asked, by how much log C then rose beyond theory, and the error.
TREND, RETRY, SURPRISE, ERROR = range(4)

_AIM = 0.55  # of the tolerance. The cost falls only with its sixth root, and errors add up
_RETRY_AIM = 0.45
# The shares of a trend that are expected to go on. To miss a fall costs less than to miss a rise.
_RISE_LASTS, _FALL_LASTS = 1.0, 0.3
_LARGEST_FACTOR = 10.0
# Past this, a change in log C is an instability or a jump in f, and teaches nothing.
LARGEST_SURPRISE = 2.0


@dataclass(slots=True)
class Predictive:
    order: int  # q
    advised: bool = False
    has_constant: bool = False
    log_constant: float = 0.0  # of the last attempt
    trend: float = 0.0
    retry: bool = False

    def step(self, c: Cursor, link: ModelLink) -> float:
        return c.proposal

    def react(self, c: Cursor, error: float, link: ModelLink) -> None:
        if error <= 1.0 and cut_short(c) and c.h < 0.5 * c.proposal:
            return
        if error <= 1.0:
            c.previous_error = max(error, SMALLEST_ERROR)
        log_error = math.log(max(error, SMALLEST_ERROR))
        log_constant = log_error - self.order * math.log(c.h)
        change = log_constant - self.log_constant if self.has_constant else 0.0
        surprise = change - _expected_change(self.trend)
        if self.has_constant and abs(surprise) < LARGEST_SURPRISE:
            row = link.count * SAMPLE_COLUMNS
            link.samples[row + TREND] = self.trend
            link.samples[row + RETRY] = float(self.retry)
            link.samples[row + SURPRISE] = surprise
            link.samples[row + ERROR] = error
            link.count += 1
        # A retry starts from the same state, so its change in C says nothing of the future.
        follows_on = error <= 1.0 and not self.retry
        self.trend = min(max(change, -STEEPEST_TREND), STEEPEST_TREND) if follows_on else 0.0
        was_retry, self.retry = self.retry, error > 1.0
        self.log_constant, self.has_constant = log_constant, error > SMALLEST_ERROR

        aim = math.log(_RETRY_AIM if self.retry else _AIM) - _expected_change(self.trend)
        factor = math.exp((aim + self._correction(link) - log_error) / self.order)
        largest = 0.9 if self.retry else 1.0 if was_retry else _LARGEST_FACTOR
        c.proposal = c.h * min(max(factor, SMALLEST_FACTOR), largest)

    def may_pause(self) -> bool:
        return True

    def _correction(self, link: ModelLink) -> float:
        if not self.advised:
            return 0.0
        place = 0.5 * (self.trend / STEEPEST_TREND + 1.0) * (KNOTS - 1)
        knot = min(int(place), KNOTS - 2)
        at = knot + KNOTS * int(self.retry)
        return link.advice[at] + (place - knot) * (link.advice[at + 1] - link.advice[at])


def _expected_change(trend: float) -> float:
    return trend * (_RISE_LASTS if trend > 0.0 else _FALL_LASTS)
