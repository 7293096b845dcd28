"""How often monitors are recorded: enough to draw them, on a linear or a logarithmic time axis.

The gaps depend on the times and the values alone, so their number is bounded, however many steps
a run takes.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from ..core.loop import Pause
from ..equations.description import Description

# The longest gap that is aimed for,
_OF_THE_RUN = 0.01
_OF_THE_TIME_SO_FAR = 0.15  # which gives 16 points a decade,
_EARLIEST = 1e-8  # from this share of the run on.
# A step is shortened only if it would end later than this after a record is due.
_DELAY_OF_THE_RUN = 0.02
_DELAY_OF_THE_TIME_SO_FAR = 0.2  # from the first of the user's times, where their interest starts
#: Of a monitor's range, by which a point may lie off the line between its neighbours. The line
#: that is drawn then errs by a quarter of that.
_BEND = 0.02
_DENSEST = 16.0  # times as many points, where curves bend
#: Factors on that density, from one point to the next. It must last through an inflection.
_FASTEST_FALL, _FASTEST_RISE = 0.9, 2.0


@dataclass
class Pace:
    due: float = -math.inf
    density: float = 1.0
    #: The last rows: the time, and then the monitors.
    recent: list[list[float]] = field(default_factory=list)
    #: The least and the greatest of each column so far.
    ends: list[list[float]] = field(default_factory=list)

    def pause(self, description: Description) -> Pause:
        start, end = description.t_start, description.t_end
        first = next((t for t in description.study.times if t > start), end)
        so_far = max(self.due, first) - start
        delay = min(_DELAY_OF_THE_RUN * (end - start), _DELAY_OF_THE_TIME_SO_FAR * so_far)
        return Pause(self.due, self.due + delay)

    def take(self, row: list[float], description: Description) -> None:
        self.recent, known = [*self.recent[-2:], row], np.array([*self.ends, row])
        self.ends = [np.fmin.reduce(known).tolist(), np.fmax.reduce(known).tolist()]
        if len(self.recent) == 3:
            # A bend goes with the square of the gap.
            change = math.sqrt(self._bend(description) / _BEND)
            change = min(max(change, _FASTEST_FALL), _FASTEST_RISE)
            self.density = min(max(self.density * change, 1.0), _DENSEST)
        self.wait(row[0], description)

    def wait(self, t: float, description: Description) -> None:
        """Make the next record due a gap after `t`."""
        span, elapsed = description.t_end - description.t_start, t - description.t_start
        gap = min(_OF_THE_RUN * span, _OF_THE_TIME_SO_FAR * max(elapsed, _EARLIEST * span))
        self.due = max(t + gap / self.density, math.nextafter(t, math.inf))

    def _bend(self, description: Description) -> float:
        (first, middle, last), (low, high) = np.array(self.recent), np.array(self.ends)
        with np.errstate(all="ignore"):
            line = first + (last - first) * ((middle[0] - first[0]) / (last[0] - first[0]))
            # What is conserved has no range but its rounding.
            scale = high - low + description.atol + description.rtol * abs(middle)
            return float(np.fmax.reduce(abs(middle - line) / scale, initial=0.0))
