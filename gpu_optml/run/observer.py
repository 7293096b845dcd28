"""All that is done with a state on the way: monitors, snapshots, the callback, and ending early."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..core.arrays import Array, namespace_of
from ..core.cursor import HALTED
from ..core.errors import InputError
from ..core.plan import Controller
from ..output.layout import Layout
from ..output.plot_data import PlotData
from ..output.published import PublishedSnapshots
from . import recorders
from .claims import Claims
from .job import Job
from .monitoring import Monitoring
from .setup import Placement
from .stopping import Verdict
from .team import Team
from .view import View


class Observer:
    """It holds a run's recorders. Every rank makes the same calls."""

    def __init__(
        self, job: Job, claims: Claims, placement: Placement, controller: Controller, team: Team
    ) -> None:
        self._job, self._claims, self._team = job, claims, team
        self._engine, self._controller = placement.engine, controller
        self.layout = Layout(job.problem.description, np.dtype(job.options.dtype))
        self.rows = slice(placement.grid.slab.start, placement.grid.slab.stop)
        self.schedule, self._taken = job.schedule, 0
        #: As in `Summary`.
        self.ended_by: str | None = None
        #: Whether the run has passed the time at which it should stop.
        self.must_go_back = False
        self.view = View(placement, team)
        self.monitoring = Monitoring(placement, team, self._record_row)
        self.attempts, self._snapshots = recorders.StepsInMemory(), None
        if self.schedule.in_memory:
            count = len(self.schedule.times)
            self._snapshots = recorders.SnapshotsInMemory(count, self._engine.state)
        self.recorders = {name: recorder for name, recorder in self._recorders() if recorder}

    def observe(self) -> None:
        """At the start, and wherever the loop stops. It may halt the plan."""
        cursor = self._engine.cursor
        is_fixed = cursor.t in (self._engine.t_start, self._engine.t_end) or self._is_due()
        verdict = self.monitoring.look(must_record=is_fixed)
        if verdict is Verdict.GO_BACK:
            self.must_go_back = True
        else:
            if verdict is Verdict.STOP:
                self._end("stop_when")
            elif cursor.t == self._engine.t_end:
                self._end("t_end")
            self._snapshot()
        if self.must_go_back or self.ended_by:
            cursor.outcome = HALTED

    def go_back(self) -> None:
        self.monitoring.go_back()
        self.must_go_back = False

    def carry_on(self) -> None:
        """After all else is restored. Refuses what the run cannot go on with."""
        self.ended_by, verdict = None, self.monitoring.carry_on()
        with self._team.together():
            if verdict is Verdict.STOP:
                raise InputError(
                    f"stop_when holds already, at t = {self._engine.cursor.t:.9g}: to carry the "
                    'run on, give another --stop-when, or --stop-when "" for none'
                )
        for recorder in self.recorders.values():
            recorder.recognise(self.view.masked(self._engine.state))
        self._team.lead(self._claims.settle_doubts)

    @property
    def states(self) -> list[Array]:
        """That a checkpoint must hold, and that a resumed run fills from it."""
        held = (
            [self._snapshots.states[i, ...] for i in range(self._taken)] if self._snapshots else []
        )
        return held + self.monitoring.states

    def state_dict(self) -> dict[str, Any]:
        """The leader's alone."""
        return {
            "ended_by": self.ended_by,
            "schedule": vars(self.schedule),
            "snapshots": self._taken,
            "monitoring": self.monitoring.state_dict(),
            "recorders": {name: each.state_dict() for name, each in self.recorders.items()},
        }

    def open(self, saved: dict[str, Any] | None) -> None:
        """Start afresh, or go on from a checkpoint's record."""
        if saved:
            self._taken, self.ended_by = saved["snapshots"], saved["ended_by"]
            if saved["monitoring"]:
                self.monitoring.load_state_dict(saved["monitoring"], not self._job.is_carried_on)
        for name, recorder in self.recorders.items():
            recorder.open(saved and saved["recorders"].get(name))

    def results(self) -> tuple[Array, Array | None, Array | PublishedSnapshots]:
        """Once, at the end: the state, the snapshots in memory, and the variables of a dataset."""
        state, view = self._engine.state, self.view
        xp = namespace_of(state)
        if self._snapshots:
            times, states = self.schedule.times.tolist(), self._snapshots.states[: self._taken, ...]
        else:
            times, states = [self._engine.cursor.t], xp.stack([state])
        variables = states
        if isinstance(out := self.recorders.get("out"), recorders.SnapshotsOnDisk):
            variables = out.published()
        elif self.layout.description.study.saved:
            variables = xp.stack([view.variables(t, states[i, ...]) for i, t in enumerate(times)])
        if self.layout.description.mask is not None:
            for i in range(len(times)):
                states[i, ...] = view.masked(states[i, ...])
        if self._snapshots:
            return xp.asarray(states[-1, ...], copy=True), states, variables
        return states[0, ...], None, variables

    def close(self) -> None:
        self.view.close()
        self.monitoring.close()

    def _is_due(self) -> bool:
        times = self.schedule.times
        return self._taken < len(times) and self._engine.cursor.t == times[self._taken]

    def _end(self, cause: str) -> None:
        self.ended_by = cause
        self.schedule = self.schedule.ending_at(self._engine.cursor.t, self._taken)

    def _snapshot(self) -> None:
        if not self._is_due():
            return
        t, state = self._engine.cursor.t, self._engine.state
        if any(self._team.gather(self._callback_ends(t, state))) and not self.ended_by:
            self._end("callback")
        snapshot = recorders.Snapshot(self._taken, t, bool(self.ended_by), state, self.view)
        for recorder in self.recorders.values():
            recorder.snapshot(snapshot)
        self._taken += 1

    def _callback_ends(self, t: float, state: Array) -> bool:
        if (callback := self._job.options.callback) is None:
            return False
        fields = namespace_of(state).asarray(self.view.masked(state), copy=True)
        return bool(callback(t, dict(zip(self.layout.fields, fields, strict=True))))

    def _record_row(self, row: list[float]) -> None:
        for recorder in self.recorders.values():
            recorder.monitored(row)

    def _recorders(self) -> Iterator[tuple[str, recorders.Recorder | None]]:
        """In the order of publishing: the data before the pictures."""
        targets, layout, team = self._claims.targets, self.layout, self._team
        job, curves = self._job, self.monitoring.curves
        if (out := targets.get("out")) and job.options.writes_netcdf:
            yield (
                "out",
                recorders.SnapshotsOnDisk(out, layout, job.lasting_definition, curves, team),
            )
        elif out:
            yield "out", recorders.FinalState(out, layout, team)
        if "steps" in targets:
            yield "steps", recorders.StepsOnDisk(targets["steps"], team)
        if "monitors" in targets:
            yield "monitors", recorders.MonitorsOnDisk(targets["monitors"], curves, team)
        if "plot" in targets or "animation" in targets:
            certain = len(self.schedule.times) if layout.description.study.stop_when is None else 0
            data = PlotData(targets.get("plot"), targets.get("animation"), layout, certain)
            yield "pictures", recorders.Pictures(data, self.rows, self._controller, curves, team)
        yield "snapshots", self._snapshots
        yield "log", self.attempts if job.options.log else None
