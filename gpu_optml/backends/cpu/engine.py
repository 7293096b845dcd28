"""The fused CPU engine: a whole plan per call, on vector instructions and threads."""

import ctypes
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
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
from ..subset.to_llvm import llvm_module
from ..subset.translate import Unit
from ..subset.tree import Record, record_of
from ..sweeps import lasting_arrays, sweep_table
from . import threads, tiling
from .cache import compiled
from .job import CompiledJob, Pinned
from .memory import aligned_zeros, state_buffer
from .records import Job

_SKEW = 13  # lines: arrays that start alike within a page would compete for the same cache sets


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _native(functions: dict[Callable[..., None], list[Record]]) -> dict[str, Any]:
    """Compiles functions for these types of their records. Every argument is then a word."""

    def build() -> Any:
        unit = Unit()
        return llvm_module(unit, {f.__name__: unit.add(f, types) for f, types in functions.items()})

    address = compiled([(f.__name__, types) for f, types in functions.items()], build)
    return {
        f.__name__: ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * f.__code__.co_argcount)(
            address(f.__name__)
        )
        for f in functions
    }


@cache
def _drivers() -> dict[str, Any]:
    job = [record_of(Job)]
    return _native(
        {threads.sweep: job, threads.attempt: job, threads.commit: job, threads.assist: []}
    )


@cache
def _plan_runner(stepping: Record) -> Any:
    return _native({threads.run_plan: [stepping, record_of(Job)]})["run_plan"]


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
        self._jobs: dict[Method, CompiledJob] = {}
        self._runners: dict[tuple[type, type], Any] = {}

        shares = tiling.share_count(grid, self.dtype, self.threads)
        self._signals = aligned_zeros(threads.LINE * (1 + shares), np.dtype(np.int64))
        self._signals[[threads.THREADS, threads.SHARES]] = self.threads, shares
        self._signals_at = self._signals.ctypes.data
        self._pool = ThreadPoolExecutor(max(self.threads - 1, 1))
        self._helpers: list[Future | None] = [None] * (self.threads - 1)
        with self.setting_up():
            self._drivers = _drivers()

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
        self._signals[threads.JOB] = job.address

    def refresh_slope(self) -> None:
        job, stored = self._job, self.stored()
        stored["slope"][...] = 0
        job.weights[: job.record.width] = 0
        job.weights[TIME] = self._slope_time()
        self.slabs.exchange([stored["state"]], self.halo_of(stages=1))
        self._drivers["sweep"](
            job.address, self._signals_at, job.schedules[job.sweeps.slope_alone], 0
        )
        old, new = 1, len(job.lasting) + job.sweeps.bank_size + 1
        self._arrays[[old, new]] = self._arrays[[new, old]]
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
            self._wake_helpers()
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
        self._wake_helpers()
        words, attempt = (
            self._packing.pack(),
            ctypes.cast(self._drivers["attempt"], ctypes.c_void_p),
        )
        self._run_plan(words.ctypes.data, self._job.address, self._signals_at, attempt.value)
        self._packing.unpack(words)

    def log(self) -> Log:
        return Log(
            self._log.attempts[: self.cursor.attempts], self._log.samples[: self._link.count]
        )

    def close(self) -> None:
        self._pool.shutdown(wait=False)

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

    def _wake_helpers(self) -> None:
        for i, helper in enumerate(self._helpers):
            if helper is None or helper.done():
                self._helpers[i] = self._pool.submit(self._assist, i + 1)

    def _assist(self, thread: int) -> None:
        """As a method, it keeps the engine's memory alive for as long as it polls."""
        self._drivers["assist"](self._signals_at, thread)
