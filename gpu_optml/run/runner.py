"""Carries a job from its first step, or its checkpoint, to its files and its result."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from time import monotonic, perf_counter
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from ..control.factory import make_controller
from ..core.arrays import Array
from ..core.cursor import UNDERFLOW
from ..core.errors import IntegrationError
from ..core.loop import integrate
from ..equations.algebra import needs_positive
from ..equations.description import field_symbol
from ..equations.forcing import Forcing
from ..methods import BY_NAME
from ..output.checkpoint import Checkpoint, save_checkpoint
from ..output.layout import Layout
from ..output.plot_data import PlotData
from ..output.progress import progress_bar
from . import recorders, restart
from .claims import Claims, resume_option
from .job import Job
from .ledger import Ledger
from .result import Result, Summary
from .setup import Placement, keeps_snapshots, set_up
from .signals import Interrupted, SignalLatch, handling_signals
from .summary import output_settings, summarise
from .team import Team, join_team
from .view import View


def carry_out(make_job: Callable[[Team], Job], comm: Any, started: float) -> Result:
    team = join_team(comm)
    with team.guard():
        with team.together():
            job = make_job(team)
            if job.options.checkpoint:
                job.record()  # takes the checksums of its files as they are now
        claims = Claims(job)
        with claims.held(team):
            placement = set_up(job, team)
            with closing(placement.engine):
                return Run(job, claims, placement, team, started).complete()


class Run:
    """The loop, with its recorders and checkpoints. Every rank makes the same calls."""

    def __init__(
        self, job: Job, claims: Claims, placement: Placement, team: Team, started: float
    ) -> None:
        self.job, self.claims, self.placement, self.team = job, claims, placement, team
        self.started = started
        self.options, self.engine = options, engine = job.options, placement.engine
        self.layout = Layout(job.problem.description, np.dtype(options.dtype))
        self.rows = slice(placement.grid.slab.start, placement.grid.slab.stop)
        self.view = View(placement)
        self.times = np.linspace(0, engine.t_end, options.intervals + bool(options.intervals))
        # Unlike processors may round differently, so all ranks take the leader's.
        forcing = Forcing(job.problem.description)
        self.stops = np.union1d(self.times, team.gather(forcing.turns())[0])
        self.switches = team.leaders(forcing.switches())
        self.taken = 0  # snapshots so far
        self.last_method = ""
        self.checkpoint_time: float | None = None
        self.setup_seconds = 0.0  # less the engine's first-use work, which may come later

        self.controller = make_controller(options.control, on_grid=True)
        self.ledger = Ledger(self.controller, engine)
        self.snapshots = None
        if keeps_snapshots(job):
            self.snapshots = recorders.SnapshotsInMemory(len(self.times), engine.state)
        self.attempts = recorders.StepsInMemory()
        self.recorders = {name: recorder for name, recorder in self._recorders() if recorder}

    def complete(self) -> Result:
        latch = SignalLatch()
        with ExitStack() as stack:
            # With nothing to save and nobody to tell, a signal need not wait.
            if self.options.files or self.team.size > 1:
                stack.enter_context(handling_signals(latch))
            stack.enter_context(self._recording())
            wanted = self.options.progress and self.team.leads
            show = stack.enter_context(
                progress_bar(wanted, 0.0, self.engine.t_end, self.engine.cursor.t)
            )
            self.setup_seconds = perf_counter() - self.started - self.engine.setup_seconds
            self._advance(latch, show)
            settings = output_settings(self.job, self._summary())
            state = self.view.masked(self.engine.state)
            for recorder in self.recorders.values():
                self.ledger.output(recorder.publish, state, settings)
            if self.claims.checkpoint:
                self.ledger.output(self.team.lead, self.claims.note_outputs)
                self.ledger.output(self._save, True)
        return self._result(settings)

    def _advance(self, latch: SignalLatch, show: Callable[[float], object]) -> None:
        engine, ledger, cursor = self.engine, self.ledger, self.engine.cursor
        due = monotonic()  # the first plan's checkpoint replaces that of a finished run
        ledger.start()
        if not self.taken:
            self._snapshot()
        stops = map(float, self.stops)
        for plan, log in integrate(engine, ledger, stops, self._snapshot, self.switches):
            ledger.count(plan)
            self.last_method = plan.method.name
            for recorder in self.recorders.values():
                ledger.output(recorder.after_plan, cursor.t, self.last_method, log)
            show(cursor.t)
            ledger.settle()
            if cursor.outcome == UNDERFLOW:
                continue  # the loop raises next, and the last checkpoint stays
            signals, dues = zip(*self.team.gather((latch.number, monotonic() >= due)), strict=True)
            finished = cursor.t == engine.t_end
            # At the end too, if there is output to write, since that may fail.
            at_risk = finished and len(self.options.files) > 1
            if self.options.checkpoint and (dues[0] or any(signals) or at_risk):
                ledger.output(self._save)
                due = monotonic() + self.options.checkpoint_every
            if any(signals) and not finished:
                raise Interrupted(cursor.t, max(signals))

    def _snapshot(self) -> None:
        t = self.engine.cursor.t
        if self.taken < len(self.times) and t == self.times[self.taken]:
            state = self.view.masked(self.engine.state)
            for recorder in self.recorders.values():
                self.ledger.output(recorder.snapshot, self.taken, t, state)
            self.taken += 1

    def _recorders(self) -> Iterator[tuple[str, recorders.Recorder | None]]:
        """In the order of publishing: the data before the pictures."""
        targets, layout, team = self.claims.targets, self.layout, self.team
        if (out := targets.get("out")) and self.options.writes_netcdf:
            yield "out", recorders.SnapshotsOnDisk(out, layout, self.job.definition, team)
        elif out:
            yield "out", recorders.FinalState(out, layout, team)
        if "steps" in targets:
            yield "steps", recorders.StepsOnDisk(targets["steps"], team)
        if "plot" in targets or "animation" in targets:
            data = PlotData(targets.get("plot"), targets.get("animation"), layout, len(self.times))
            yield "pictures", recorders.Pictures(data, self.rows, self.controller, team)
        yield "snapshots", self.snapshots
        yield "log", self.attempts if self.options.log else None

    @contextmanager
    def _recording(self) -> Iterator[None]:
        """Open the recorders, and on an early end tell the user what is left of the run."""
        saved = self.job.saved
        try:
            for name, recorder in self.recorders.items():
                recorder.open(saved and saved.record["recorders"].get(name))
            if saved:
                self._restore(saved)
            yield
        except BaseException as error:
            if isinstance(error, IntegrationError) and "NaN" in error.cause:
                self._explain_nan(error)
            for recorder in self.recorders.values():
                if left := recorder.close():
                    error.add_note(left)
            if self.claims.checkpoint and self.checkpoint_time is not None:
                error.add_note(
                    f"the checkpoint at t = {self.checkpoint_time:.9g} goes on with "
                    + resume_option(self.claims.checkpoint)
                )
            if isinstance(error, IntegrationError | Interrupted):
                self.ledger.settle()
                error.summary = self._summary().summary()  # type: ignore[union-attr]
            raise

    def _explain_nan(self, error: IntegrationError) -> None:
        fields = self.layout.description.equations
        for i, field in enumerate(fields):
            if any(needs_positive(other.rate, field_symbol(i)) for other in fields):
                error.add_note(
                    f"an equation takes a root, power or log of {field.name}, which a stage may "
                    f"push just below 0: try max({field.name}, 0) there, or 1e-30 for 0 in a log"
                )

    def _save(self, finished: bool = False) -> None:
        """A run is `finished` once all of its outputs are written."""
        target = self.claims.checkpoint
        assert target is not None
        of_engine, states = restart.capture(self.engine, self._snapshots_in_memory())

        def record() -> dict[str, Any]:
            return of_engine | {
                "job": self.job.record(),
                "finished": finished,
                "replaceable": self.claims.replaceable,
                "method": self.last_method,
                "snapshots": self.taken,
                "ledger": self.ledger.state_dict(),
                "recorders": {name: each.state_dict() for name, each in self.recorders.items()},
            }

        shape, dtype = (len(states), *self.layout.shape), self.layout.dtype
        self.team.deliver(
            states, lambda parts: save_checkpoint(target, record(), shape, dtype, parts)
        )
        self.checkpoint_time = self.engine.cursor.t

    def _restore(self, saved: Checkpoint) -> None:
        self.taken, self.last_method = saved.record["snapshots"], saved.record["method"]
        self.ledger.load_state_dict(saved.record["ledger"])
        named = self.options.control.method
        method = BY_NAME[self.last_method] if isinstance(named, str) else named
        restart.restore(saved, self.placement, method, self._snapshots_in_memory())
        if saved.path == self.options.checkpoint:
            self.checkpoint_time = self.engine.cursor.t

    def _snapshots_in_memory(self) -> list[Array]:
        return [self.snapshots.states[i, ...] for i in range(self.taken)] if self.snapshots else []

    def _summary(self) -> Summary:
        return summarise(self.job, self.placement, self.ledger, self.team.size, self.setup_seconds)

    def _result(self, settings: dict[str, Any]) -> Result:
        state, out = self.view.masked(self.engine.state), self.recorders.get("out")
        field = 0 if state.shape[0] == 1 else slice(None)
        files = {name: str(path) for name, path in self.options.files.items()}
        return Result(
            **vars(replace(self._summary(), files=files)),
            state=array_namespace(state).asarray(state[field, ...], copy=True),
            times=self.times,
            snapshots=self.snapshots.states[:, field, ...] if self.snapshots else None,
            log=self.attempts.log,
            rows=self.rows,
            layout=self.layout,
            settings=settings,
            _published=out.published() if isinstance(out, recorders.SnapshotsOnDisk) else None,
        )
