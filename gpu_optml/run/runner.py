"""Carries a job from its first step, or its checkpoint, to its files and its result."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from time import monotonic, perf_counter
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from ..control.factory import make_controller
from ..core.cursor import LASTING, UNDERFLOW
from ..core.errors import IntegrationError
from ..core.loop import integrate
from ..equations.algebra import needs_positive
from ..equations.description import field_symbol
from ..equations.forcing import switch_times, turning_times
from ..methods import METHODS
from ..output.checkpoint import save_checkpoint
from ..output.layout import Layout
from ..output.plot_data import PlotData
from ..output.progress import progress_bar
from . import recorders
from .job import Job
from .ledger import Ledger
from .result import Result, Summary
from .setup import Placement, keeps_snapshots, set_up
from .signals import Interrupted, SignalLatch, handling_signals
from .team import Team, join_team


def carry_out(make_job: Callable[[Team], Job], comm: Any, started: float) -> Result:
    team = join_team(comm)
    with team.guard():
        with team.together():
            job = make_job(team)
        placement = set_up(job, team)
        with closing(placement.engine):
            return Run(job, placement, team, started).complete()


class Run:
    """The loop, with its recorders and checkpoints. Every rank makes the same calls."""

    def __init__(self, job: Job, placement: Placement, team: Team, started: float) -> None:
        self.job, self.placement, self.team, self.started = job, placement, team, started
        self.options, self.engine = options, engine = job.options, placement.engine
        self.layout = Layout(job.problem.description, np.dtype(options.dtype))
        self.rows = slice(placement.slab.start, placement.slab.stop)
        self.times = np.linspace(0, engine.t_end, options.intervals + bool(options.intervals))
        # Unlike processors may round differently, so all ranks take the leader's.
        description = job.problem.description
        turns, self.switches = team.gather((turning_times(description), switch_times(description)))[
            0
        ]
        self.stops = np.union1d(self.times, turns)
        self.taken = 0  # snapshots so far
        self.last_method = ""
        self.checkpoint_time: float | None = None
        self.setup_seconds = 0.0  # less the engine's first-use work, which may come later

        self.controller = make_controller(options.control, leaps=True)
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
            settings = self._settings()
            for recorder in self.recorders.values():
                self.ledger.output(recorder.publish, self.engine.state, settings)
        return self._result(settings)

    def _advance(self, latch: SignalLatch, show: Callable[[float], object]) -> None:
        engine, ledger, cursor = self.engine, self.ledger, self.engine.cursor
        due = monotonic()  # the first plan's checkpoint replaces any of an older run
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
            if self.options.checkpoint and (dues[0] or any(signals) or finished):
                ledger.output(self._save)
                due = monotonic() + self.options.checkpoint_every
            if any(signals) and not finished:
                raise Interrupted(cursor.t, max(signals))

    def _snapshot(self) -> None:
        t = self.engine.cursor.t
        if self.taken < len(self.times) and t == self.times[self.taken]:
            state = self.engine.state
            for recorder in self.recorders.values():
                self.ledger.output(recorder.snapshot, self.taken, t, state)
            self.taken += 1

    def _recorders(self) -> Iterator[tuple[str, recorders.Recorder | None]]:
        """In the order of publishing: the data before the pictures."""
        options, layout, team = self.options, self.layout, self.team
        if options.out:
            kind = recorders.SnapshotsOnDisk if options.writes_netcdf else recorders.FinalState
            yield "out", kind(options.out, layout, team)
        if options.steps:
            yield "steps", recorders.StepsOnDisk(options.steps, team)
        if options.plot or options.animation:
            data = PlotData(options.plot, options.animation, layout, len(self.times))
            yield "pictures", recorders.Pictures(data, self.rows, self.controller, team)
        yield "snapshots", self.snapshots
        yield "log", self.attempts if options.log else None

    @contextmanager
    def _recording(self) -> Iterator[None]:
        """Open the recorders, and on an early end tell the user what is left of the run."""
        saved = self.job.saved
        try:
            for name, recorder in self.recorders.items():
                recorder.open(saved and saved.record["recorders"].get(name))
            self._restore()
            yield
        except BaseException as error:
            if isinstance(error, IntegrationError) and "NaN" in error.cause:
                self._explain_nan(error)
            for recorder in self.recorders.values():
                if left := recorder.close():
                    error.add_note(left)
            if self.checkpoint_time is not None:
                error.add_note(
                    f"the checkpoint at t = {self.checkpoint_time:.9g} goes on with "
                    f"--resume {self.options.checkpoint}"
                )
            if isinstance(error, IntegrationError | Interrupted):
                self.ledger.settle()
                error.summary = self._summary(files={}).summary()  # type: ignore[union-attr]
            raise

    def _explain_nan(self, error: IntegrationError) -> None:
        fields = self.layout.description.fields
        for i, field in enumerate(fields):
            if any(needs_positive(other.reaction, field_symbol(i)) for other in fields):
                error.add_note(
                    f"a reaction takes a root, power or log of {field.name}, which a stage may "
                    f"push just below 0: try max({field.name}, 0) there, or 1e-30 for 0 in a log"
                )

    def _save(self) -> None:
        path, cursor = self.options.checkpoint, self.engine.cursor
        assert path is not None
        kept = self.engine.kept()
        snapshots = self.snapshots.states[: self.taken] if self.snapshots else ()
        states = [self.engine.state, *kept.values(), *snapshots]

        def record() -> dict[str, Any]:
            return {
                "job": self.job.record(),
                "cursor": {name: getattr(cursor, name) for name in LASTING},
                "kept": list(kept),
                "method": self.last_method,
                "snapshots": self.taken,
                "ledger": self.ledger.state_dict(),
                "recorders": {name: each.state_dict() for name, each in self.recorders.items()},
            }

        shape, dtype = (len(states), *self.layout.shape), self.layout.dtype
        self.team.deliver(
            states, lambda parts: save_checkpoint(path, record(), shape, dtype, parts)
        )
        self.checkpoint_time = cursor.t

    def _restore(self) -> None:
        saved, engine = self.job.saved, self.engine
        if saved is None:
            return
        record = saved.record
        self.taken, self.last_method = record["snapshots"], record["method"]
        self.ledger.load_state_dict(record["ledger"])
        method = self.options.control.method
        # The slope that `use` works out again was counted already, so the counts come after it.
        engine.cursor.t = record["cursor"]["t"]
        engine.use(METHODS[self.last_method] if isinstance(method, str) else method)
        for name, value in record["cursor"].items():
            setattr(engine.cursor, name, value)
        arrays = [engine.kept()[name] for name in record["kept"]]
        arrays += self.snapshots.states[: self.taken] if self.snapshots else ()
        state = np.empty(engine.state.shape, self.layout.dtype)
        for index, array in enumerate(arrays, 1):
            saved.read_state(index, self.rows.start, state)
            array[...] = self.placement.backend.to_device(state)
        if saved.path == self.options.checkpoint:
            self.checkpoint_time = engine.cursor.t

    def _summary(self, files: dict[str, str]) -> Summary:
        engine, description, seconds = self.engine, self.layout.description, self.ledger.seconds
        return Summary(
            problem=self.job.name,
            shape=description.shape,
            t=engine.cursor.t,
            rtol=description.rtol,
            atol=description.atol,
            accepted=engine.cursor.accepted,
            rejected=engine.cursor.rejected,
            rhs_evals=engine.cursor.evaluations,
            solve_seconds=seconds["solve"],
            training_seconds=seconds["training"],
            setup_seconds=self.setup_seconds + engine.setup_seconds,
            output_seconds=seconds["output"],
            backend=self.placement.backend.name,
            device=engine.device_name,
            engine=engine.name,
            dtype=self.options.dtype,
            method=self.ledger.method,
            methods=dict(self.ledger.attempts),
            controller=self.options.control.controller,
            ranks=self.team.size,
            files=files,
        )

    def _settings(self) -> dict[str, Any]:
        """The output's attributes. Nothing here depends on the clock, or on a resume."""
        summary, control = self._summary({}), self.options.control
        names = "problem rtol atol accepted rejected rhs_evals backend engine dtype method"
        model = control.model if isinstance(control.model, str) else type(control.model).__name__
        return {
            **vars(control),
            **{name: getattr(summary, name) for name in names.split()},
            "model": model,
            "threshold": control.trust_above,
            "t_end": self.engine.t_end,
            "definition": json.dumps(self.job.table),
        }

    def _result(self, settings: dict[str, Any]) -> Result:
        state = self.engine.state
        field = 0 if state.shape[0] == 1 else slice(None)
        return Result(
            **vars(self._summary({name: str(path) for name, path in self.options.files.items()})),
            state=array_namespace(state).asarray(state[field, ...], copy=True),
            times=self.times,
            snapshots=self.snapshots.states[:, field, ...] if self.snapshots else None,
            log=self.attempts.log,
            rows=self.rows,
            layout=self.layout,
            settings=settings,
        )
