"""What watches a run go by: each recorder fills one kind of file, or one part of the result."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from array_api_compat import device

from ..core.arrays import Array, namespace_of, to_host
from ..core.plan import Controller, Log
from ..output.curves import Curves
from ..output.files import Target
from ..output.journal import SnapshotJournal
from ..output.layout import Layout
from ..output.npy import save_npy
from ..output.plot_data import PlotData
from ..output.published import PublishedSnapshots, stamp_of
from ..output.table import TableFile
from .team import Team
from .view import View


@dataclass
class Snapshot:
    index: int
    t: float
    is_last: bool
    #: As the engine has it.
    state: Array
    view: View

    @cached_property
    def variables(self) -> Array:
        """Every rank must ask for them, or none."""
        return self.view.variables(self.t, self.state)


class Recorder:
    """Every rank calls every method, except `state_dict`, which is the leader's alone."""

    def open(self, saved: Any) -> None:
        """Start afresh, or go on from what `state_dict` gave."""

    def recognise(self, state: Array) -> None:
        """Before a run is carried on: learn whether it wrote the target, which ends at `state`."""

    def snapshot(self, snapshot: Snapshot) -> None:
        pass

    def monitored(self, row: list[float]) -> None:
        pass

    def after_plan(self, t: float, method: str, log: Log) -> None:
        pass

    def state_dict(self) -> Any:
        """Make what has been recorded durable, and return how to go on from it."""

    def publish(self, state: Array, settings: dict[str, Any]) -> None:
        pass

    def close(self) -> str | None:
        """Let go of files. If work in progress is left behind, say where."""


class FinalState(Recorder):
    def __init__(self, target: Target, layout: Layout, team: Team) -> None:
        self._target, self._layout, self._team = target, layout, team

    def recognise(self, state: Array) -> None:
        if self._team.agreed(self._target.in_doubt):
            self.publish(state, {})  # which only the same bytes pass
            self._target.in_doubt = False

    def publish(self, state: Array, settings: dict[str, Any]) -> None:
        self._team.deliver([state], lambda blocks: save_npy(self._target, self._layout, blocks))


class SnapshotsOnDisk(Recorder):
    def __init__(
        self, target: Target, layout: Layout, definition: str, curves: Curves, team: Team
    ) -> None:
        self._journal, self._team = SnapshotJournal(target, layout, definition), team
        self._layout, self._curves = layout, curves

    def open(self, saved: Any) -> None:
        self._team.lead(lambda: self._journal.open(saved))

    def snapshot(self, snapshot: Snapshot) -> None:
        self._team.deliver([snapshot.variables], partial(self._journal.add, snapshot.t))

    def state_dict(self) -> Any:
        return self._journal.mark()

    def publish(self, state: Array, settings: dict[str, Any]) -> None:
        self._team.lead(lambda: self._journal.publish(settings, self._curves))

    def published(self) -> PublishedSnapshots:
        path = self._journal.target.real
        facts = (path, self._journal.mark(), stamp_of(path)) if self._team.leads else None
        return PublishedSnapshots(self._layout, *self._team.agreed(facts))

    def close(self) -> str | None:
        left = self._journal.close()
        return (
            f"the snapshots so far are in {left}, which xarray.open_dataset reads" if left else None
        )


class SnapshotsInMemory(Recorder):
    def __init__(self, count: int, like: Array) -> None:
        xp = namespace_of(like)
        self.states = xp.empty((count, *like.shape), dtype=like.dtype, device=device(like))

    def snapshot(self, snapshot: Snapshot) -> None:
        self.states[snapshot.index, ...] = snapshot.state


class _Table(Recorder):
    def __init__(self, target: Target, columns: list[str], what: str, team: Team) -> None:
        self._file, self._what, self._team = TableFile(target, columns), what, team

    def open(self, saved: Any) -> None:
        self._team.lead(lambda: self._file.open(saved))

    def state_dict(self) -> Any:
        return self._file.mark()

    def publish(self, state: Array, settings: dict[str, Any]) -> None:
        self._team.lead(self._file.publish)

    def close(self) -> str | None:
        left = self._file.close()
        return f"the {self._what} so far are in {left}" if left else None


class StepsOnDisk(_Table):
    def __init__(self, target: Target, team: Team) -> None:
        super().__init__(target, ["t", "h", "error", "accepted", "method"], "attempts", team)

    def after_plan(self, t: float, method: str, log: Log) -> None:
        def write() -> None:
            attempts = to_host(log.attempts).tolist()
            self._file.add((*numbers, int(passed), method) for *numbers, passed in attempts)

        self._team.lead(write)


class MonitorsOnDisk(_Table):
    def __init__(self, target: Target, curves: Curves, team: Team) -> None:
        super().__init__(target, ["t", *curves.names], "monitors", team)
        self._curves = curves

    def open(self, saved: Any) -> None:
        super().open(saved)
        if saved is None:  # a resumed run may add this file
            self._team.lead(lambda: self._file.add(self._curves.rows))

    def monitored(self, row: list[float]) -> None:
        self._team.lead(lambda: self._file.add([row]))


class StepsInMemory(Recorder):
    def __init__(self) -> None:
        self._parts: list[Array] = []

    @property
    def log(self) -> Array | None:
        return namespace_of(self._parts[0]).concat(self._parts) if self._parts else None

    def after_plan(self, t: float, method: str, log: Log) -> None:
        self._parts.append(namespace_of(log.attempts).asarray(log.attempts, copy=True))


class Pictures(Recorder):
    def __init__(
        self, data: PlotData, rows: slice, controller: Controller, curves: Curves, team: Team
    ) -> None:
        self._data, self._rows, self._controller, self._team = data, rows, controller, team
        self._curves = curves

    def open(self, saved: Any) -> None:
        if saved:
            self._data.load_state_dict(saved)

    def snapshot(self, snapshot: Snapshot) -> None:
        if snapshot.is_last or self._data.wants(snapshot.index):
            parts = self._team.gather(self._data.thumbnail(snapshot.variables, self._rows))
            if self._team.leads:
                self._data.add_frame(snapshot.index, snapshot.t, np.concatenate(parts, axis=1))

    def after_plan(self, t: float, method: str, log: Log) -> None:
        if self._data.plot and self._team.leads:
            accuracy = getattr(self._controller, "accuracy", None)
            self._data.add_plan(t, to_host(log.attempts), accuracy)

    def state_dict(self) -> Any:
        return self._data.state_dict()

    def publish(self, state: Array, settings: dict[str, Any]) -> None:
        self._team.lead(lambda: self._data.publish(settings, self._curves))
