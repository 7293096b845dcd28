"""The fused CUDA engine: whole plans on the device, replayed as graphs.

All work goes to CuPy's current stream, which by default is torch's too.
"""

import math
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np

from ...core import rules
from ...core.arrays import Array
from ...core.engine import Task
from ...core.plan import Cycles, Log, Plan
from ...discrete.grid import Discretisation
from ...methods.tableau import Tableau
from ..fused import FusedEngine
from ..subset.records import CURSOR_DTYPE, read_record, write_record
from .layout import Layout, Staged, choose_layout
from .source import cuda_source, kernel_names
from .stages import carry_count

# As Status in kernels/cuda_common.cu.
STATUS_DTYPE = np.dtype(
    [("cursor", CURSOR_DTYPE), ("current", np.int64), ("single", np.int64), ("squares", np.float64)]
)
# A replay is made up of graphs of these many attempts, and ends with one read of the status.
# Attempts past the plan's end do nothing, but each still costs its launches.
_GRAPH_LENGTHS = (32, 4, 1)
_LONGEST_REPLAY = 256


class CudaEngine(FusedEngine):
    """`variant` is "auto", "staged" or "tiled", or one particular layout."""

    def __init__(
        self, grid: Discretisation, y0: Array, task: Task, variant: str | Layout = "auto"
    ) -> None:
        import cupy

        super().__init__(grid, task)
        self._cupy, self._variant = cupy, variant
        self._device = cupy.cuda.Device()
        self.torch_device = f"cuda:{self._device.id}"
        self.device_name = cupy.cuda.runtime.getDeviceProperties(self._device.id)["name"].decode()
        # Attempts are much quicker than on a CPU, and a round of training is slower.
        self.plan_length = max(32, min(1024, 2**29 // self.size))

        self._dtype = np.dtype(y0.dtype)
        # Accepting a step swaps the roles of two copies, of the state and of its slope.
        self._states = cupy.zeros((2, *grid.shape), self._dtype)
        self._states[0] = cupy.asarray(y0)
        self._slopes = cupy.zeros(1, self._dtype)
        self._tables = [cupy.asarray(np.ascontiguousarray(t, self._dtype)) for t in grid.tables]

        self._record = np.zeros(1, STATUS_DTYPE)
        self._status = cupy.zeros(STATUS_DTYPE.itemsize // 8, np.int64)
        self._arrived = cupy.zeros(1, np.uint32)
        self._cycles = cupy.zeros(rules.MAX_CYCLE_FLOATS, np.float64)
        self._advice = cupy.zeros(rules.MAX_RUNGS**2, np.float64)
        self._log = cupy.zeros((rules.MAX_ATTEMPTS, rules.LOG_COLUMNS), np.float64)
        self._trials = cupy.zeros((rules.MAX_ATTEMPTS, rules.TRIAL_COLUMNS), np.float64)

        self._tableau: Tableau | None = None
        self._compiled: dict[Tableau, tuple[Layout, list[Any]]] = {}
        self._launcher: _Launcher
        self._pace = 0.0  # time gained per attempt in the last replay
        self._sensed: set[str] = set()

    def stored(self) -> list[Array]:
        current = int(self._record["current"][0])
        fsal = self._tableau is not None and self._tableau.fsal
        return [copies[current] for copies in (self._states, self._slopes)[: 1 + fsal]]

    def use(self, tableau: Tableau) -> None:
        if tableau is self._tableau:
            return
        if tableau not in self._compiled:
            with self.compiling():
                self._compiled[tableau] = self._compile(tableau)
        self.close()
        self._cupy.get_default_memory_pool().free_all_blocks()  # most are of the wrong size now
        self._launcher = self._prepare(tableau, *self._compiled[tableau])
        self._tableau = tableau
        if tableau.fsal:
            self.attempt(self.cursor.t, 0.0, self.cursor.t)
            self.commit()

    def attempt(self, t: float, h: float, t_next: float) -> float:
        write_record(rules.Cursor(t=t, h=h, t_next=t_next), self._record["cursor"])
        self._send(single=True)
        self._replay(1)
        self.cursor.evaluations += self._launcher.evaluations
        return float(self._record["squares"][0])

    def commit(self) -> None:
        self._record["current"] ^= 1

    def load(self, plan: Plan) -> None:
        # If the caller has given torch a stream of its own, it may still be reading the log.
        self._device.synchronize()
        self.use(plan.tableau)
        plan.install(self.cursor)
        if isinstance(plan.rule, Cycles):
            table = np.ascontiguousarray(plan.rule.table, np.float64)
            self._cycles[: table.size].set(table)
        if plan.advice is not None:
            advice = self._cupy.from_dlpack(plan.advice.detach())
            self._advice[: advice.size] = advice

    def run(self) -> None:
        c = self.cursor
        c.outcome = rules.RUNNING
        write_record(c, self._record["cursor"])
        self._send(single=False)
        self._launcher.begin_plan()
        attempts_before = c.attempts
        while c.outcome == rules.RUNNING:
            t, attempts = c.t, c.attempts
            self._replay(self._attempts_ahead())
            read_record(c, self._record["cursor"])
            self._pace = (c.t - t) / max(c.attempts - attempts, 1)
        c.evaluations += (c.attempts - attempts_before) * self._launcher.evaluations

    def log(self) -> Log:
        return Log(self._log[: self.cursor.attempts], self._trials[: self.cursor.trials])

    def first_step(self, error_order: int) -> float:
        return self._sense(super().first_step, error_order)

    def spectral_radius(self, afresh: bool = True) -> float:
        return self._sense(super().spectral_radius, afresh)

    def hidden_growth(self) -> float:
        return self._sense(super().hidden_growth)

    def components(self, count: int) -> Array:
        return self._sense(super().components, count)

    def close(self) -> None:
        """Give up the graphs, and the arrays that only the pair in use needs."""
        if self._tableau is not None:
            del self._launcher
            self._tableau = None
        self._slopes = self._cupy.zeros(1, self._dtype)

    def _sense(self, sensor: Callable[..., Any], *arguments: Any) -> Any:
        """CuPy compiles an array operation on first use, so a sensor's first call is set-up."""
        before, start = self.compile_seconds, perf_counter()
        value = sensor(*arguments)
        if sensor.__name__ not in self._sensed:
            self._sensed.add(sensor.__name__)
            self.compile_seconds = before + perf_counter() - start
        return value

    def _attempts_ahead(self) -> int:
        """A little more than it should take to reach the stop, within the plan's budget."""
        c = self.cursor
        expected = 1.1 * (c.stop - c.t) / self._pace + 2 if self._pace > 0 else 16
        allowed = max(c.budget - c.attempts, 1)
        if c.rungs:  # the plan may take up to twice its budget to finish a cycle
            allowed = min(allowed + _GRAPH_LENGTHS[0], 2 * c.budget - c.attempts)
        return math.ceil(min(expected, allowed, _LONGEST_REPLAY))

    def _send(self, single: bool) -> None:
        self._record["single"] = single
        self._status.set(self._record.view(np.int64))

    def _replay(self, attempts: int) -> None:
        self._launcher.replay(attempts)
        self._status.get(out=self._record.view(np.int64))

    def _compile(self, tableau: Tableau) -> tuple[Layout, list[Any]]:
        layout = self._variant
        if isinstance(layout, str):
            layout = choose_layout(self.grid, tableau, self._dtype.itemsize, layout)
        source = cuda_source(self.grid, tableau, self._dtype, layout)
        module = self._cupy.RawModule(code=source, options=("--std=c++17",))
        names = ["begin_plan", *kernel_names(layout, tableau)]
        return layout, [module.get_function(name) for name in names]

    def _prepare(self, tableau: Tableau, layout: Layout, kernels: list[Any]) -> "_Launcher":
        cupy, grid, dtype = self._cupy, self.grid, self._dtype
        blocks = layout.cost(grid, tableau, dtype.itemsize).blocks
        if tableau.fsal:
            self._slopes = cupy.zeros((2, *grid.shape), dtype)
        work = (carry_count(tableau) + 1, *grid.shape) if isinstance(layout, Staged) else (1,)
        slowest = grid.description.axes[-1].cells
        # As PARAMETERS in kernels/cuda_common.cu.
        arguments = (
            *(self._status, self._cycles, self._advice, self._log, self._trials),
            *(cupy.empty(blocks, np.float64), self._arrived),
            *(self._states, self._slopes, cupy.empty(work, dtype)),
            *map(np.float64, (self.task.rtol, self.task.atol, self.size)),
            *map(np.int64, (grid.slab.halo, grid.indices[-1][0], slowest, *grid.shape[:0:-1])),
            *map(np.float64, grid.constants),
            *self._tables,
        )
        return _Launcher(cupy, kernels, blocks, layout.block, arguments, tableau.cost)


class _Launcher:
    """One pair's kernels with their arguments, which it keeps alive for its graphs' sake."""

    def __init__(
        self,
        cupy: Any,
        kernels: list[Any],
        blocks: int,
        threads: int,
        arguments: tuple[Any, ...],
        evaluations: int,
    ) -> None:
        self._begin, *self._attempt = kernels
        self._shape, self._arguments = ((blocks,), (threads,)), arguments
        self.evaluations = evaluations  # of the right-hand side, in one attempt
        # The default stream cannot be captured, but a graph can be launched on it.
        self._capture_stream = cupy.cuda.Stream(non_blocking=True)
        self._graphs: dict[int, Any] = {}

    def begin_plan(self) -> None:
        self._begin((1,), (1,), self._arguments)

    def replay(self, attempts: int) -> None:
        for length in _GRAPH_LENGTHS:
            count, attempts = divmod(attempts, length)
            if count and length not in self._graphs:
                self._graphs[length] = self._capture(length)
            for _ in range(count):
                self._graphs[length].launch()

    def _capture(self, attempts: int) -> Any:
        with self._capture_stream as stream:
            stream.begin_capture()
            for kernel in self._attempt * attempts:
                kernel(*self._shape, self._arguments)
            return stream.end_capture()
