"""The fused CPU engine: a whole plan per call, on vector instructions and threads."""

import os
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from types import ModuleType

import numpy as np

from ...core import rules
from ...core.engine import Task
from ...core.errors import InputError
from ...core.plan import Cycles, Log, Plan
from ...discrete.grid import Discretisation
from ...methods.tableau import Tableau
from ..fused import FusedEngine
from ..subset.records import CURSOR_DTYPE, read_record, write_record
from .cache import import_source
from .source import team_source, tile_source
from .tiling import (
    MAX_STAGES,
    SHARES_PER_THREAD,
    Tiling,
    aligned_zeros,
    pack_tables,
    state_buffer,
    useful_threads,
)

# The board tells the threads what to do: counts, and the addresses of the kernel's arguments.
# What changes with every attempt fills one cache line. The times and tolerances are floats.
EPOCH, STATE, SLOPE, NEW_STATE, NEW_SLOPE, T, H, T_NEXT, RTOL, ATOL, IN_PLAN = range(11)
KERNEL, LAYOUT, BOXES, CONSTANTS, TABLES, SCRATCH, SCRATCH_BYTES, THREADS, SHARES = range(16, 25)
# Then each share of the tiles has two cache lines to itself, as processors fetch them in pairs.
CLAIMED, DONE, SUM, FIRST_TILE, LAST_TILE = range(5)
LINE = 16
_SLOTS = {name: value for name, value in globals().items() if name.isupper() and type(value) is int}
_CACHE_BYTES = 24 << 20  # of a last-level cache, that a run can hope to keep
_INT64 = np.dtype(np.int64)


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _team() -> ModuleType:
    return import_source(team_source(_SLOTS))


@dataclass(frozen=True)
class _Kernel:
    """One pair's compiled tile, and the arrays that go with it."""

    address: int
    layout: np.ndarray
    boxes: np.ndarray
    shares: np.ndarray  # bounds among the boxes
    scratch: np.ndarray  # a row per thread


class CpuEngine(FusedEngine):
    """Uses up to `threads` threads, by default one for each core; fewer on a small grid."""

    def __init__(
        self, grid: Discretisation, y0: np.ndarray, task: Task, threads: int | None = None
    ) -> None:
        super().__init__(grid, task)
        self.threads = useful_threads(grid, threads or available_cores())
        self._dtype = y0.dtype
        self._buffers: dict[int, np.ndarray] = {}  # by address
        self._tables, self._table_places = pack_tables(grid, y0.dtype)
        self._kernels: dict[Tableau, _Kernel] = {}
        self._tableau: Tableau | None = None

        self._board = board = aligned_zeros(LINE * (2 + SHARES_PER_THREAD * self.threads), _INT64)
        self._allocate(STATE)[...] = y0
        board[[CONSTANTS, TABLES]] = grid.constants.ctypes.data, self._tables.ctypes.data
        board[THREADS] = self.threads
        board.view(float)[[RTOL, ATOL]] = task.rtol, task.atol
        self._team_arguments = board, board.view(float)
        self._pool = ThreadPoolExecutor(max(self.threads - 1, 1))
        self._helpers: list[Future | None] = [None] * (self.threads - 1)

        self._record = np.zeros(1, CURSOR_DTYPE)
        self._cycles, self._advice = np.zeros(1), np.zeros(1)
        self._log = np.zeros((rules.MAX_ATTEMPTS, rules.LOG_COLUMNS))
        self._trials = np.zeros((rules.MAX_ATTEMPTS, rules.TRIAL_COLUMNS))
        with self.compiling():
            self._team = _team()

    def stored(self) -> list[np.ndarray]:
        slots = (STATE, SLOPE) if self._tableau and self._tableau.fsal else (STATE,)
        return [self._buffers[self._board.item(slot)] for slot in slots]

    def use(self, tableau: Tableau) -> None:
        previous = self._tableau
        if tableau is previous:
            return
        if tableau not in self._kernels:
            with self.compiling():
                self._kernels[tableau] = self._compile(tableau)
        self._tableau = tableau
        self._post(self._kernels[tableau])
        for slot in (NEW_STATE, SLOPE, NEW_SLOPE) if tableau.fsal else (NEW_STATE,):
            if not self._board[slot]:
                self._allocate(slot)
        if tableau.fsal and not (previous and previous.fsal):
            self.stored()[1][...] = 0
            self.attempt(self.cursor.t, 0.0, self.cursor.t)
            self.commit()

    def attempt(self, t: float, h: float, t_next: float) -> float:
        assert self._tableau is not None
        self._wake_helpers()
        self.cursor.evaluations += self._tableau.cost
        return self._team.attempt(t, h, t_next, *self._team_arguments)

    def commit(self) -> None:
        self._team.commit(self._board)

    def load(self, plan: Plan) -> None:
        self.use(plan.tableau)
        plan.install(self.cursor)
        if isinstance(plan.rule, Cycles):
            self._cycles = plan.rule.table
        if plan.advice is not None:
            self._advice = plan.advice.numpy()

    def run(self) -> None:
        assert self._tableau is not None
        cursor, before = self.cursor, self.cursor.attempts
        self._wake_helpers()
        write_record(cursor, self._record)
        arrays = self._cycles, self._advice, self._log.ravel(), self._trials.ravel()
        self._team.run(self._record, self.size, *arrays, *self._team_arguments)
        read_record(cursor, self._record)
        cursor.evaluations += (cursor.attempts - before) * self._tableau.cost

    def log(self) -> Log:
        return Log(self._log[: self.cursor.attempts], self._trials[: self.cursor.trials])

    def close(self) -> None:
        self._pool.shutdown(wait=False)

    def _allocate(self, slot: int) -> np.ndarray:
        # Buffers that start alike within a page would compete for the same cache sets.
        buffer = state_buffer(self.grid, self._dtype, skew=13 * slot)
        self._board[slot] = buffer.ctypes.data
        self._buffers[buffer.ctypes.data] = buffer
        return buffer

    def _wake_helpers(self) -> None:
        for i, helper in enumerate(self._helpers):
            if helper is None or helper.done():
                self._helpers[i] = self._pool.submit(
                    self._team.assist, i + 1, *self._team_arguments
                )

    def _compile(self, tableau: Tableau) -> _Kernel:
        if tableau.cost > MAX_STAGES:
            raise InputError(
                f"the fused engine takes pairs of up to {MAX_STAGES} stages: use engine 'array'"
            )
        # Of the whole grid, since the ranks on a node share that cache.
        held = self.size * self._dtype.itemsize * (4 if tableau.fsal else 2)
        source = tile_source(self.grid.stencil, tableau, self._dtype, held > _CACHE_BYTES)
        tiling = Tiling(self.grid, source, self._dtype, self.threads)
        per_thread = -(-tiling.scratch_size // 1024) * 1024
        return _Kernel(
            import_source(source.text).tile.address,
            np.array(tiling.layout + self._table_places + tiling.slots, np.int64),
            tiling.boxes,
            tiling.shares,
            aligned_zeros(self.threads * per_thread, self._dtype).reshape(self.threads, -1),
        )

    def _post(self, kernel: _Kernel) -> None:
        """Put a kernel on the board. No thread is at work between attempts."""
        board, count = self._board, len(kernel.shares) - 1
        shares = board[2 * LINE :].reshape(-1, LINE)[:count]
        shares[:, CLAIMED] = board[EPOCH]  # first, so that a late helper finds nothing
        board[KERNEL], board[SHARES] = kernel.address, count
        board[LAYOUT], board[BOXES] = kernel.layout.ctypes.data, kernel.boxes.ctypes.data
        board[SCRATCH], board[SCRATCH_BYTES] = kernel.scratch.ctypes.data, kernel.scratch.strides[0]
        shares[:, FIRST_TILE], shares[:, LAST_TILE] = kernel.shares[:-1], kernel.shares[1:]
