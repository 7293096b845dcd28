"""Carries a job from its first step, or its checkpoint, to its files and its result."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from time import monotonic, perf_counter
from typing import Any

import numpy as np

from ..control.factory import make_controller
from ..core.cursor import UNDERFLOW
from ..core.errors import IntegrationError
from ..core.loop import Switch, forget_steps, integrate
from ..core.plan import Log, Plan
from ..equations.algebra import needs_positive
from ..equations.description import field_symbol
from ..equations.forcing import Forcing
from ..methods import BY_NAME
from ..output.checkpoint import Checkpoint, save_checkpoint
from ..output.progress import progress_bar
from . import restart
from .claims import Claims, resume_option
from .job import Job
from .ledger import Ledger
from .observer import Observer
from .result import Result, Summary
from .setup import Placement, set_up
from .signals import Interrupted, SignalLatch, handling_signals
from .summary import output_settings, summarise
from .team import Team, join_team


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
                run = Run(job, claims, placement, team, started)
                with closing(run.observer):
                    return run.complete()


class Run:
    """The loop, with its observer and checkpoints. Every rank makes the same calls."""

    def __init__(
        self, job: Job, claims: Claims, placement: Placement, team: Team, started: float
    ) -> None:
        self.job, self.claims, self.placement, self.team = job, claims, placement, team
        self.started = started
        self.options, self.engine = options, engine = job.options, placement.engine
        self.forcing = Forcing(job.problem.description)
        self.stops = np.union1d(job.schedule.times, team.agreed(self.forcing.turns()))
        self.last_method = ""
        self.checkpoint_time: float | None = None
        self.setup_seconds = 0.0  # less the engine's first-use work, which may come later

        controller = make_controller(options.control, on_grid=True)
        self.ledger = Ledger(controller, engine)
        self.observer = Observer(job, claims, placement, controller, team)

    def complete(self) -> Result:
        latch = SignalLatch()
        with ExitStack() as stack:
            # With nothing to save and nobody to tell, a signal need not wait.
            if self.options.files or self.team.size > 1:
                stack.enter_context(handling_signals(latch))
            stack.enter_context(self._recording())
            wanted = self.options.progress and self.team.leads
            show = stack.enter_context(
                progress_bar(wanted, self.engine.t_start, self.engine.t_end, self.engine.cursor.t)
            )
            self.setup_seconds = perf_counter() - self.started - self.engine.setup_seconds
            self._advance(latch, show)
            settings = output_settings(self.job, self._summary())
            state = self.observer.view.masked(self.engine.state)
            for recorder in self.observer.recorders.values():
                self.ledger.output(recorder.publish, state, settings)
            if self.claims.checkpoint:
                self.ledger.output(self.team.lead, self.claims.note_outputs)
                self.ledger.output(self._save, True)
        return self._result(settings)

    def _advance(self, latch: SignalLatch, show: Callable[[float], object]) -> None:
        ledger, observer, cursor = self.ledger, self.observer, self.engine.cursor
        due = monotonic()  # the first plan's checkpoint replaces that of a finished run
        ledger.start()
        for plan, log in self._plans():
            ledger.count(plan)
            self.last_method = plan.method.name
            if observer.must_go_back:
                observer.go_back()
                forget_steps(self.engine, self._switches())
            for recorder in observer.recorders.values():
                ledger.output(recorder.after_plan, cursor.t, self.last_method, log)
            show(cursor.t)
            ledger.settle()
            if cursor.outcome == UNDERFLOW:
                continue  # the loop raises next, and the last checkpoint stays
            signals, dues = zip(*self.team.gather((latch.number, monotonic() >= due)), strict=True)
            # At the end too, if there is output to write, since that may fail.
            at_risk = observer.ended_by and len(self.options.files) > 1
            if self.options.checkpoint and (dues[0] or any(signals) or at_risk):
                ledger.output(self._save)
                due = monotonic() + self.options.checkpoint_every
            if any(signals) and not observer.ended_by:
                raise Interrupted(cursor.t, max(signals))

    def _plans(self) -> Iterator[tuple[Plan, Log]]:
        """The loop starts again each time that the search for `stop_when` has gone back."""
        observer = self.observer
        observe, pause = (
            partial(self.ledger.output, observer.observe),
            observer.monitoring.next_pause,
        )
        if not self.job.saved:
            observe()
        while not observer.ended_by:
            stops = map(float, self.stops)
            yield from integrate(self.engine, self.ledger, stops, observe, self._switches(), pause)

    def _switches(self) -> Iterator[Switch]:
        return self.team.leaders(self.forcing.switches())

    @contextmanager
    def _recording(self) -> Iterator[None]:
        """Open the recorders, and on an early end tell the user what is left of the run."""
        saved = self.job.saved
        try:
            self.observer.open(saved.record if saved else None)
            if saved:
                self._restore(saved)
            yield
        except BaseException as error:
            if isinstance(error, IntegrationError) and "NaN" in error.cause:
                self._explain_nan(error)
            for recorder in self.observer.recorders.values():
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
        fields = self.job.problem.description.equations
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
        of_engine, states = restart.capture(self.engine, self.observer.states)

        def record() -> dict[str, Any]:
            own = {
                "job": self.job.record(),
                "finished": finished,
                "replaceable": self.claims.replaceable,
                "method": self.last_method,
                "ledger": self.ledger.state_dict(),
            }
            return of_engine | own | self.observer.state_dict()

        layout = self.observer.layout
        shape, dtype = (len(states), *layout.shape), layout.dtype
        self.team.deliver(
            states, lambda parts: save_checkpoint(target, record(), shape, dtype, parts)
        )
        self.checkpoint_time = self.engine.cursor.t

    def _restore(self, saved: Checkpoint) -> None:
        self.last_method = saved.record["method"]
        self.ledger.load_state_dict(saved.record["ledger"])
        named = self.options.control.method
        method = BY_NAME.get(self.last_method) if isinstance(named, str) else named
        method = method if self.last_method else None  # the run ended before its first step
        restart.restore(saved, self.placement, method, self.observer.states)
        if self.job.is_carried_on:
            self.observer.carry_on()
            forget_steps(self.engine, self._switches())
        if saved.path == self.options.checkpoint:
            self.checkpoint_time = self.engine.cursor.t

    def _summary(self) -> Summary:
        ranks, ended_by = self.team.size, self.observer.ended_by
        return summarise(self.job, self.placement, self.ledger, ranks, self.setup_seconds, ended_by)

    def _result(self, settings: dict[str, Any]) -> Result:
        observer = self.observer
        state, snapshots, variables = observer.results()
        field = 0 if state.shape[0] == 1 else slice(None)
        files = {name: str(path) for name, path in self.options.files.items()}
        return Result(
            **vars(replace(self._summary(), files=files)),
            state=state[field, ...],
            times=observer.schedule.times,
            snapshots=None if snapshots is None else snapshots[:, field, ...],
            monitors=observer.monitoring.curves.columns(),
            log=observer.attempts.log,
            rows=observer.rows,
            layout=observer.layout,
            settings=settings,
            _variables=variables,
        )
