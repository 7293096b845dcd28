"""The array engine, with solvers that size and test their own steps."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import cached_property
from itertools import islice

import numpy as np

from ...core.arrays import Array
from ...core.cursor import AT_STOP, RUNNING, SPENT, STALLED
from ...core.delegation import Delegation, Solver, SolverStepper, Step, Tally
from ...core.piece import Interpolant
from ...core.plan import Log, Plan
from ...core.rules import LOG_COLUMNS, SAMPLE_COLUMNS
from .engine import ArrayEngine


class DelegatingEngine(ArrayEngine):
    """Carries out a `Delegation` as well as a `Plan`."""

    #: If set, it gets a solver's times and states in batches, and `on_step` is not called. Calls
    #: for each step would show in the time of a compiled solver.
    on_steps: Callable[[Sequence[float], Sequence[Array]], None] | None = None
    _solver: Solver | None = None
    _delegate: SolverStepper | None = None

    @cached_property
    def tally(self) -> Tally:
        return Tally()

    def load(self, plan: Plan | Delegation) -> None:
        if isinstance(plan, Plan):
            self._solver = self._delegate = None
            super().load(plan)
            return
        if plan.solver is not self._solver:
            self._delegate = None
        self._solver, self._budget, self._times = plan.solver, plan.steps, [self.cursor.t]
        self.cursor.attempts = 0
        self.forget_method()

    def run(self) -> None:
        if self._solver is None:
            super().run()
            return
        c = self.cursor
        c.outcome = RUNNING
        if self._delegate is None:
            self._delegate = self._solver.start(self._system, self.flat_state, c, self.tally)
        with closing(self._delegate.steps()) as steps:
            take = self._take_each if self.on_steps is None else self._take_all
            take(islice(steps, self._budget - c.attempts))
        c.t, c.attempts = min(c.t, c.stop), len(self._times) - 1
        if c.outcome == RUNNING:
            is_spent = c.attempts == self._budget
            c.outcome = SPENT if is_spent else AT_STOP if c.t == c.stop else STALLED
        if c.t == c.stop:
            self._delegate = None

    def _take_each(self, steps: Iterator[Step]) -> None:
        c = self.cursor
        for t, y in steps:
            start, c.t = c.t, t
            c.accepted += 1
            self._times.append(t)
            if self.on_step is not None:
                self.on_step(start, t, y)
            self.flat_state = y
            if c.outcome != RUNNING:
                return

    def _take_all(self, steps: Iterator[Step]) -> None:
        c, taken = self.cursor, list[Step]()
        try:
            taken += steps
        finally:  # a solver that fails has still come this far
            if taken and self.on_steps is not None:
                times, states = zip(*taken, strict=True)
                c.t, c.accepted, self.flat_state = times[-1], c.accepted + len(times), states[-1]
                self._times += times
                self.on_steps(times, states)

    def refresh_slope(self) -> None:
        if self._solver is None:
            super().refresh_slope()

    def piece(self) -> Interpolant:
        if self._delegate is None:
            return super().piece()
        return self._delegate.piece(*self._times[-2:])

    def log(self) -> Log:
        """A solver tells of neither its errors nor its rejections."""
        if self._solver is None:
            return super().log()
        times = np.array(self._times)
        rows = np.empty((len(times) - 1, LOG_COLUMNS))
        rows[:, 0], rows[:, 1], rows[:, 2:] = times[:-1], times[1:] - times[:-1], (math.nan, 1.0)
        return Log(rows, np.empty((0, SAMPLE_COLUMNS)))

    def close(self) -> None:
        self._delegate = self.on_steps = None
        super().close()
