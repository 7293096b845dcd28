"""Finds the zeros of event functions, however many lie in one step.

A step is sized for the solution, and an event function may vary much faster. So the search
has a width of its own. It samples a window at five Chebyshev points, and halves it until the
quartic through them shows each function to be clear of zero or monotone there.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from ..backends.array.engine import ArrayEngine
from ..core.arrays import Array
from ..core.errors import InputError
from ..core.piece import Interpolant
from ..core.system import Function
from .user_code import as_number, of_state

_COSINE = math.sqrt(0.5)
_INNER_POINTS = ((1 - _COSINE) / 2, 0.5, (1 + _COSINE) / 2)
_NARROWEST = 2.0**-12  # as a fraction of the step
# A jump defeats the narrowest window once or twice. This often in one step, it is rounding.
_MOST_DEFEATS = 16


@dataclass
class Event:
    """One event function, and its zeros so far."""

    function: Function
    direction: float
    limit: float  # the run ends at this many zeros
    value: float = math.nan  # where the search stands
    noise: float = 0.0  # wiggles below this mean nothing
    times: list[float] = field(default_factory=list)
    states: list[Array] = field(default_factory=list)

    def __call__(self, t: float, y: Array) -> float:
        return as_number(self.function(t, y), "the value of an event function")

    def is_resolved(self, g: list[float]) -> bool:
        """Whether these five samples tell of every zero between them."""
        ends, inner = (g[4] + g[0]) / 2, g[3] + g[1]
        rise, inner_rise = (g[4] - g[0]) / 2, _COSINE * (g[3] - g[1])
        # The sizes of the Chebyshev coefficients.
        c0, c4 = abs(ends + inner + g[2]) / 4, abs(ends - inner + g[2]) / 4
        c1, c3 = abs(rise + inner_rise) / 2, abs(rise - inner_rise) / 2
        c2 = abs(ends - g[2]) / 2
        # The highest terms count extra, to stand for those that five samples miss.
        may_vanish = c0 < c1 + 1.5 * c2 + 8 * (c3 + c4)
        may_turn = c1 < 6 * c2 + 32 * (c3 + c4)
        return not (may_vanish and may_turn and c2 + c3 + c4 > self.noise)

    def zeros(
        self, piece: Interpolant, times: list[float], values: list[float], origin: float
    ) -> Iterable[float]:
        """The zeros in the event's direction. One at `origin` counts, as it does in SciPy."""
        for (a, before), (b, after) in pairwise(zip(times, values, strict=True)):
            crosses = before < 0 <= after or before > 0 >= after or (before == 0 and a == origin)
            if crosses and a < b and self.direction * (after - before) >= 0:
                yield self._locate(piece, {a: before, b: after})

    def _locate(self, piece: Interpolant, bracket: dict[float, float]) -> float:
        from scipy.optimize import brentq

        def g(t: float) -> float:
            # At the ends, a second evaluation could round to the other sign.
            return bracket[t] if t in bracket else self(t, piece(t))

        a, b = bracket
        return brentq(g, a, b, xtol=math.ulp(b - a), maxiter=200, disp=False)


class EventFinder:
    """Follows a run's events from step to step."""

    def __init__(
        self, functions: Any, args: tuple, y0: Array, engine: ArrayEngine, sign: float
    ) -> None:
        t0 = engine.cursor.t
        if not isinstance(functions, Iterable):
            functions = [functions]
        self.events = [_event(function, args, y0, sign) for function in functions]
        self._origin, self._width = t0, math.inf
        for event in self.events:
            event.value = event(t0, engine.flat_state)

    def search(self, piece: Interpolant, y_end: Array) -> tuple[float, Array] | None:
        """Record the zeros in a step. Returns the time and state at which they end the run."""
        a, narrowest = piece.start, _NARROWEST * (piece.end - piece.start)
        narrowest = max(narrowest, 16 * math.ulp(a), 16 * math.ulp(piece.end))
        defeats = 0
        while a < piece.end:
            width = max(self._width, narrowest)
            b = min(a + width, piece.end)
            times = [a, *[a + (b - a) * x for x in _INNER_POINTS], b]
            samples = self._sample(piece, times, y_end if b == piece.end else piece(b))
            unresolved = [
                (event, values)
                for event, values in zip(self.events, samples, strict=True)
                if not event.is_resolved(values)
            ]
            if unresolved and min(width, b - a) > narrowest:
                self._width = (b - a) / 2
                continue
            for event, values in unresolved:
                defeats += 1
                if defeats > _MOST_DEFEATS:
                    event.noise = 4 * max(map(abs, values))
            self._width = max(width, 3 * (b - a))
            if ending := self._record(piece, times, samples):
                return ending
            a = b
        return None

    def _sample(self, piece: Interpolant, times: list[float], y_last: Array) -> list[list[float]]:
        inner = piece.at_each(times[1:-1])
        points = list(zip(times[1:], (inner[0, :], inner[1, :], inner[2, :], y_last), strict=True))
        return [[event.value, *[event(t, y) for t, y in points]] for event in self.events]

    def _record(
        self, piece: Interpolant, times: list[float], samples: list[list[float]]
    ) -> tuple[float, Array] | None:
        zeros = []
        for event, values in zip(self.events, samples, strict=True):
            event.value = values[-1]
            if not (min(values) > 0 or max(values) < 0):
                zeros += [(t, event) for t in event.zeros(piece, times, values, self._origin)]
        ending = None
        for t, event in sorted(zeros, key=lambda zero: zero[0]):
            if ending and t > ending[0]:
                break
            event.times.append(t)
            event.states.append(piece(t))
            if len(event.times) >= event.limit:
                ending = t, event.states[-1]
        return ending


def _event(function: Callable[..., Any], args: tuple, y0: Array, sign: float) -> Event:
    if not callable(function):
        raise InputError(f"events must be a function or a list of functions, not {function!r}")
    direction = as_number(getattr(function, "direction", 0), "an event's direction")
    terminal = as_number(getattr(function, "terminal", None) or 0, "an event's terminal")
    if terminal < 0 or not terminal.is_integer():
        raise InputError(
            "The `terminal` attribute of each event must be a boolean or a positive integer"
        )
    return Event(of_state(function, args, y0, sign), np.sign(direction), terminal or math.inf)
