"""The step rule that runs a ladder's cycles. It is written in the subset.

The advice has an entry for each move from rung i to rung j: the largest error on i at which the
model expects j to pass. After those comes the factor by which it expects damping steps to help.
"""

from dataclasses import dataclass

from ...core.cursor import STALLED, Cursor, Floats
from ...core.rules import SAMPLE_COLUMNS, ModelLink

MAX_RUNGS = 44
DAMPING_GAIN = MAX_RUNGS * MAX_RUNGS  # its place in the advice
#: A ladder's table starts with a row per rung: where its steps begin, how many, and their sum.
RUNG_COLUMNS = 3
_START, _LENGTH, _SUM = range(RUNG_COLUMNS)
NO_RUNG = -1

_DAMPING_STEPS = 2  # before a descent; twice as many if they are expected to halve the error
_STILL_FALLING = 0.7  # from one damping cycle's error to the next
_MOST_IDLE = 3


@dataclass(slots=True)
class Cycles:
    """Steps are z / radius. A cycle's sample is its source, its rung and error, and `damped`."""

    table: Floats
    damper: float  # z of a damping step
    rungs: int = 1  # that it may use
    wanted: int = 0  # the rung that the advice chose
    rung: int = 0  # the rung in use: lower, if the stop is near
    position: int = 0  # in the cycle
    damping_left: int = 0  # steps before it
    unit: float = 0.0  # step size per unit of z
    landing: bool = False  # whether this cycle ends on the stop
    worst: float = 0.0  # of its errors
    # The cycle that this one was chosen from.
    source_rung: int = NO_RUNG
    source_error: float = 0.0
    damped: bool = False  # whether damping steps came after that
    idle: int = 0  # cycles in a row that found no way up from the lowest rung

    def step(self, c: Cursor, link: ModelLink) -> float:
        if self.damping_left > 0:
            return self.damper / c.radius
        if self.position == 0:
            self._start_cycle(c)
        if self.landing and self.position == self._length() - 1:
            return 2.0 * (c.stop - c.t)  # to be clipped, whatever the rounding so far
        start = int(self.table[self.rung * RUNG_COLUMNS + _START])
        return self.unit * self.table[start + self.position]

    def react(self, c: Cursor, error: float, link: ModelLink) -> None:
        """Go on through the cycle; at its end, or at a rejection, choose the next rung."""
        if self.damping_left > 0:
            self.damping_left -= 1
            if error > 1.0:
                c.outcome = STALLED
            return
        self.position += 1
        self.worst = max(self.worst, error)
        if error <= 1.0 and self.position < self._length():
            return
        self.position = 0
        if error > 1.0 or not self.landing:
            self._note_cycle(link)
            self._choose_rung(link)
            if self.idle > _MOST_IDLE or (error > 1.0 and self.rung == 0):
                c.outcome = STALLED

    def may_pause(self) -> bool:
        return self.position == 0 and self.damping_left == 0

    def _length(self) -> int:
        return int(self.table[self.rung * RUNG_COLUMNS + _LENGTH])

    def _start_cycle(self, c: Cursor) -> None:
        """Take the wanted rung, or the shortest that reaches the stop, scaled to end on it."""
        remaining = (c.stop - c.t) * c.radius
        self.rung = self.wanted
        while self.rung > 0 and self.table[(self.rung - 1) * RUNG_COLUMNS + _SUM] >= remaining:
            self.rung -= 1
        # A cycle stays stable when all its steps shrink together.
        scale = remaining / self.table[self.rung * RUNG_COLUMNS + _SUM]
        self.landing = scale <= 1.0
        self.unit = min(scale, 1.0) / c.radius
        self.worst = 1e-30

    def _note_cycle(self, link: ModelLink) -> None:
        if self.source_rung != NO_RUNG and self.rung > 0:
            row = link.count * SAMPLE_COLUMNS
            link.samples[row] = float(self.source_rung)
            link.samples[row + 1] = self.source_error
            link.samples[row + 2] = float(self.rung)
            link.samples[row + 3] = self.worst
            link.samples[row + 4] = float(self.damped)
            link.count += 1
        if self.rung > 0 or self.worst > _STILL_FALLING * self.source_error:
            self.idle += 1
        self.source_rung, self.source_error = self.rung, self.worst

    def _choose_rung(self, link: ModelLink) -> None:
        self.wanted = self._deepest_safe(self.worst, link)
        has_just_failed = self.worst > 1.0 and self.damped
        gain = 1.0 if has_just_failed else max(link.advice[DAMPING_GAIN], 1.0)
        self.damped = 0 < self.wanted < self.rung
        if self.damped:
            # What forces the descent may be a mode that the cycles barely damp, such as one off
            # the real axis.
            self.damping_left = _DAMPING_STEPS * (2 if gain > 2.0 else 1)
            self.wanted = min(self._deepest_safe(self.worst / gain, link), self.rung)
        if self.wanted > 0:
            self.idle = 0

    def _deepest_safe(self, error: float, link: ModelLink) -> int:
        rung = self.rungs - 1
        if error > 1.0:
            rung = max(min(self.rung - 1, rung), 0)
        while rung > 0 and error >= link.advice[self.rung * MAX_RUNGS + rung]:
            rung -= 1
        return rung
