"""Watches the accepted steps: saves them, looks for events, and decides when to stop early."""

import math
from collections.abc import Callable, Sequence

from ..backends.array.engine import ArrayEngine
from ..core.arrays import Array
from ..core.cursor import HALTED
from ..core.piece import Interpolant
from ..core.system import Function
from .events import EventFinder
from .memory import MemoryGuard
from .repeatability import COMPLAINT, RepeatCheck
from .saving import AtTimes, EveryStep

_SMALL = 500  # values, of which a batch holds too few to threaten the memory
TERMINAL_EVENT = "A termination event occurred."


class Observer:
    """Serves as an `ArrayEngine`'s `on_step`."""

    def __init__(
        self,
        engine: ArrayEngine,
        saver: EveryStep | AtTimes,
        *,
        dense: bool,
        finder: EventFinder | None,
        callback: Function | None,
        max_steps: float,
        show: Callable[[float], object] | None,
    ) -> None:
        y0 = engine.flat_state
        self._cursor, self._t_end = engine.cursor, engine.t_end
        self.saver, self.finder, self._callback = saver, finder, callback
        self._max_steps, self._show = max_steps, show
        self._keeps_steps = isinstance(saver, EveryStep)
        self._guard = MemoryGuard(y0, dense)
        self._piece, self._repeats = engine.piece, RepeatCheck(engine)
        self.pieces: list[Interpolant] | None = [] if dense else None
        self._needs_pieces = dense or finder is not None
        watches = self._needs_pieces or callback or show or max_steps < math.inf
        self.takes_batches = self._keeps_steps and not watches and engine.size <= _SMALL
        #: Where the solution ends so far.
        self.t, self.y = engine.cursor.t, y0
        #: The status and the reason, if the run was stopped early.
        self.verdict: tuple[int, str] | None = None
        saver.save(self.t, y0, None)

    def on_step(self, start: float, end: float, y_end: Array) -> None:
        piece, kept = None, 0
        if self._needs_pieces or self.saver.next_time < end:
            piece = self._piece()
            if self.finder is not None and (ending := self.finder.search(piece, y_end)):
                end, y_end = ending
                self.stop(1, TERMINAL_EVENT)
            if self.pieces is not None:
                self.pieces.append(piece)
                kept = piece.states
        self.t, self.y = end, y_end
        if end > start or self._cursor.accepted == 1:  # SciPy's `t` has at least two entries
            self.saver.save(end, y_end, piece)
        if self._show is not None:
            self._show(end)
        if self._callback is not None and self._callback(end, y_end):
            self.stop(1, "the callback asked to stop")
        if self._cursor.rejected >= self._repeats.due and self._repeats.finds_noise(y_end):
            self.stop(-1, COMPLAINT)
        if end < self._t_end:
            if self._cursor.accepted >= self._max_steps:
                self.stop(-1, f"the limit of max_steps = {self._max_steps:.0f} was reached")
            if kept or self._keeps_steps:
                self._count_saved(1 + kept)

    def on_steps(self, ends: Sequence[float], states: Sequence[Array]) -> None:
        """Does for `on_step`, if it `takes_batches`."""
        assert isinstance(self.saver, EveryStep)
        self.saver.save_all(ends, states)
        self.t, self.y = ends[-1], states[-1]
        if self.t < self._t_end:
            self._count_saved(len(states))

    def _count_saved(self, states: int) -> None:
        guard = self._guard
        guard.states += states
        if guard.states >= guard.due and not guard.has_room():
            self.stop(-1, guard.complaint)

    def stop(self, status: int, reason: str) -> None:
        self.verdict = self.verdict or (status, reason)
        self._cursor.outcome = HALTED
