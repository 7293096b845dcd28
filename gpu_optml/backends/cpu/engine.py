"""The fused CPU engine: a whole plan per call, on vector instructions and threads."""

from functools import cache
from typing import Any

import numpy as np

from ...core.engine import budget_of
from ...core.plan import Log, Plan
from ...core.rules import LOG_COLUMNS, SAMPLE_COLUMNS, ModelLink
from ...core.scheme import TIME
from ...core.system import Goal, Method
from ...discrete.grid import Grid
from ..fused import FusedEngine, WholeGrid
from ..subset.records import Packing
from ..subset.tree import Record, record_of
from ..sweeps import SLOPE_ALONE, lasting_arrays, sweep_table
from . import threads, tiling
from .job import CompiledJob
from .memory import state_buffer
from .native import Pinned, address_of, native
from .records import Job
from .workers import Workers, available_cores, drivers

_SLOPE = 1  # among the arrays
_SKEW = 13  # lines: arrays that start alike within a page would compete for the same cache sets


@cache
def _plan_runner(stepping: Record) -> Any:
    return native({threads.run_plan: [stepping, record_of(Job)]})["run_plan"]


class CpuEngine(FusedEngine):
    """Uses up to `most_threads`, by default one for each core; fewer on a small grid."""

    _job: CompiledJob

    def __init__(
        self,
        grid: Grid,
        y0: np.ndarray,
        goal: Goal,
        most_threads: int | None = None,
        slabs: WholeGrid | None = None,
    ) -> None:
        super().__init__(grid, y0.dtype, goal, slabs)
        self.threads = tiling.useful_threads(grid, most_threads or available_cores())
        self._buffers: dict[int, np.ndarray] = {}  # by address
        #: As `Job.arrays`. The job in use takes it over.
        self._arrays = np.array([self._allocate()])
        self.stored()["state"][...] = y0
        self._reach = self.halo_of(stages=1)
        self._jobs: dict[Method, CompiledJob] = {}
        self._runners: dict[tuple[type, type], Any] = {}

        shares = tiling.share_count(grid, self.dtype, self.threads)
        with self.setting_up():
            self.workers, self._drivers = Workers(self.threads, shares), drivers()
        self._signals_at = self.workers.signals_at

    def stored(self) -> dict[str, np.ndarray]:
        names = ["state"] if self.method is None else [array.kind for array in self._job.lasting]
        return {name: self._buffers[self._arrays.item(i)] for i, name in enumerate(names)}

    def use(self, method: Method) -> None:
        is_first = self.method is None
        super().use(method)
        if is_first:
            self.refresh_slope()

    def _switch_to(self, method: Method) -> None:
        if method not in self._jobs:
            with self.setting_up():
                self._jobs[method] = self._compile(method)
        self._job = job = self._jobs[method]
        # The state, its slope and the carry come first for every method, and stay.
        shared = len(self._arrays[: 2 + self.compensated])
        for i in range(len(job.arrays)):
            job.arrays[i] = self._arrays[i] if i < len(self._arrays) else self._allocate()
        for address in self._arrays[len(job.arrays) :].tolist():
            del self._buffers[address]
        for address in job.arrays[shared : len(job.lasting)].tolist():
            self._buffers[address][...] = 0  # a weight of 0 would not undo a NaN
        self._arrays = job.arrays
        self.workers.signals[threads.JOB] = job.address

    def refresh_slope(self) -> None:
        job = self._job
        job.weights[: job.record.width] = 0
        job.weights[TIME] = self._slope_time()
        self.slabs.exchange([self._buffers[self._arrays.item(0)]], self._reach)
        self.workers.wake()
        self._drivers["sweep"](job.address, self._signals_at, job.schedules[SLOPE_ALONE], 0)
        arrays, bank = self._arrays, len(job.lasting)
        arrays[_SLOPE], arrays[bank] = arrays[bank], arrays[_SLOPE]
        self.cursor.evaluations += 1

    def attempt(self) -> list[float]:
        assert self.method is not None
        job, count, depth = self._job, self.cursor.stages, self._job.sweeps.depth
        weights = [0.0] * (count * job.record.width)
        self.method.stage_rules.fill(self.cursor, weights)
        job.weights[: len(weights)] = weights
        for done in range(0, count, depth):
            sweep, bank = job.sweeps.at(done, count), len(job.lasting)
            stale = self._arrays[bank : bank + len(sweep.taken)] if done else self._arrays[:bank]
            self.slabs.exchange([self._buffers[a] for a in stale.tolist()], self.halo_of(depth))
            self.workers.wake()
            self._drivers["sweep"](job.address, self._signals_at, job.schedules[sweep], done)
        return job.measures.tolist()

    def commit(self) -> None:
        self._drivers["commit"](self._job.address)

    def load(self, plan: Plan) -> None:
        rows = 2 * budget_of(plan)
        self._log = Log(np.empty((rows, LOG_COLUMNS)), np.empty((rows, SAMPLE_COLUMNS)))
        advice = np.ones(1) if plan.advice is None else plan.advice.numpy()
        self._link = ModelLink(advice, self._log.samples)
        stepping = self._stepping(plan, self._link, self._log.attempts)
        self._pinned = Pinned()
        self._packing = Packing(stepping, self._pinned)
        kinds = type(stepping.rule), type(stepping.stages)
        if kinds not in self._runners:
            with self.setting_up():
                self._runners[kinds] = _plan_runner(record_of(stepping))
        self._run_plan = self._runners[kinds]

    def run(self) -> None:
        self.workers.wake()
        words, attempt = self._packing.pack(), address_of(self._drivers["attempt"])
        self._run_plan(words.ctypes.data, self._job.address, self._signals_at, attempt)
        self._packing.unpack(words)

    def log(self) -> Log:
        return Log(
            self._log.attempts[: self.cursor.attempts], self._log.samples[: self._link.count]
        )

    def close(self) -> None:
        self.workers.close()

    def _compile(self, method: Method) -> CompiledJob:
        program, scheme = self.grid.program, method.scheme
        wanted = tiling.levels(self.grid, self.dtype) // len(program.passes)
        sweeps = sweep_table(scheme, self.stages_per_sweep(wanted))
        lasting = lasting_arrays(scheme, self.compensated)
        return CompiledJob(self.grid, self.dtype, self.goal, scheme, sweeps, lasting, self.threads)

    def _allocate(self) -> int:
        buffer = state_buffer(self.grid, self.dtype, _SKEW * len(self._buffers))
        self._buffers[buffer.ctypes.data] = buffer
        return buffer.ctypes.data
