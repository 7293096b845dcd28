"""Watches the accepted steps: saves them, looks for events, and decides when to stop early."""

from collections.abc import Callable

from ..backends.array.engine import ArrayEngine
from ..core.arrays import Array
from ..core.cursor import HALTED
from ..core.piece import Piece
from ..core.system import Function
from .events import EventFinder
from .memory import MemoryGuard
from .repeatability import COMPLAINT, RepeatCheck
from .saving import AtTimes, EveryStep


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
        show: Callable[[float], object],
    ) -> None:
        y0 = engine.flat_state
        self._cursor, self._t_end = engine.cursor, engine.t_end
        self.saver, self.finder, self._callback = saver, finder, callback
        self._max_steps, self._show = max_steps, show
        self._keeps_steps = isinstance(saver, EveryStep)
        self._guard = MemoryGuard(y0, dense)
        self._piece, self._repeats = engine.piece, RepeatCheck(engine)
        self.pieces: list[Piece] | None = [] if dense else None
        #: Where the solution ends so far.
        self.t, self.y = engine.cursor.t, y0
        #: The status and the reason, if the run was stopped early.
        self.verdict: tuple[int, str] | None = None
        saver.save(self.t, y0, None)

    def on_step(self, start: float, end: float, y_end: Array) -> None:
        piece, kept = None, 0
        if self.pieces is not None or self.finder is not None or self.saver.looks_inside(end):
            piece = self._piece()
            if self.finder is not None and (ending := self.finder.search(piece, y_end)):
                end, y_end = ending
                self.stop(1, "a terminal event occurred")
            if self.pieces is not None:
                self.pieces.append(piece)
                kept = piece.terms.shape[0]
        self.t, self.y = end, y_end
        if end > start:
            self.saver.save(end, y_end, piece)
        self._show(end)
        if self._callback is not None and self._callback(end, y_end):
            self.stop(1, "the callback asked to stop")
        if self._repeats.finds_noise(y_end):
            self.stop(-1, COMPLAINT)
        if end < self._t_end:
            if self._cursor.accepted >= self._max_steps:
                self.stop(-1, f"the limit of max_steps = {self._max_steps:.0f} was reached")
            if (kept or self._keeps_steps) and not self._guard.has_room_after(1 + kept):
                self.stop(-1, self._guard.complaint)

    def stop(self, status: int, reason: str) -> None:
        self.verdict = self.verdict or (status, reason)
        self._cursor.outcome = HALTED
