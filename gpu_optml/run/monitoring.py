"""Follows a run's monitors: works them out when they are due, records them, and tries stop_when."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from ..core.arrays import Array
from ..core.loop import Pause
from ..output.curves import Curves
from .pace import Pace
from .reductions import Reducer
from .setup import Placement
from .stopping import StopSearch, Verdict
from .team import Team


class Monitoring:
    """Every rank makes the same calls. `on_row` is given each row that is recorded."""

    def __init__(
        self, placement: Placement, team: Team, on_row: Callable[[list[float]], object]
    ) -> None:
        self._description = description = placement.grid.description
        self._engine, self._on_row = placement.engine, on_row
        self.curves, self._pace = Curves(list(description.study.monitors)), Pace()
        self._reducer, self._search = Reducer(placement, team), None
        if description.study.stop_when is not None:
            self._search = StopSearch(description, self._engine.state, team)
        self._is_idle = not self.curves.names and self._search is None

    @property
    def states(self) -> list[Array]:
        """That a checkpoint holds. A search that has not begun has none."""
        return [self._search.state] if self._search and self._search.row else []

    def next_pause(self) -> Pause:
        if self._search and self._search.pending:
            return Pause(self._search.pending[0], self._search.pending[0])
        return Pause() if self._is_idle else self._pace.pause(self._description)

    def look(self, must_record: bool) -> Verdict:
        """Wherever the loop stops."""
        t = self._engine.cursor.t
        if self._is_idle or not (must_record or t >= self.next_pause().earliest):
            return Verdict.GO_ON
        row, verdict = self._judge()
        is_due = must_record or t >= self._pace.due or verdict is Verdict.STOP
        if is_due and verdict is not Verdict.GO_BACK:
            self._pace.take(row, self._description)
            if self.curves.names:
                self.curves.rows.append(row)
                self._on_row(row)
        return verdict

    def go_back(self) -> None:
        """After that verdict, once the plan has ended."""
        assert self._search is not None
        self._engine.state[...] = self._search.state
        self._engine.cursor.t = self._search.row[0]

    def carry_on(self) -> Verdict:
        """From a checkpoint, towards another end or under another condition."""
        self._pace.wait(self._engine.cursor.t, self._description)
        return self._judge()[1]

    def state_dict(self) -> dict[str, Any]:
        search = self._search.state_dict() if self._search else None
        return {"rows": self.curves.rows, "pace": asdict(self._pace), "search": search}

    def load_state_dict(self, state: dict[str, Any], with_search: bool) -> None:
        self.curves.rows, self._pace = state["rows"], Pace(**state["pace"])
        if self._search and with_search:
            self._search.load_state_dict(state["search"])

    def close(self) -> None:
        self._reducer.close()

    def _judge(self) -> tuple[list[float], Verdict]:
        t, state = self._engine.cursor.t, self._engine.state
        row = [t, *self._reducer(t, state)]
        return row, self._search.judge(row, state) if self._search else Verdict.GO_ON
