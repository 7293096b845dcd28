"""The fused CUDA engine: whole plans on the device.

All work goes to CuPy's current stream, which by default is torch's too.
"""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
from array_api_compat import is_torch_array

from ...core.arrays import Array
from ...core.plan import Log, Plan
from ...core.rules import LOG_COLUMNS, MAX_ATTEMPTS, SAMPLE_COLUMNS, ModelLink
from ...core.scheme import TIME
from ...core.system import Goal, Growth, Method, Radius
from ...discrete.grid import Grid
from ..fused import FusedEngine, WholeGrid
from ..subset.records import Packing
from ..subset.tree import Record, record_of
from ..sweeps import lasting_arrays
from .cost import CostModel
from .holdings import holdings_of
from .layout import DEEPEST, Layout
from .replay import Replayer
from .rounds import Progress, Status
from .sweeper import Sweeper
from .uploads import Uploads


class CudaEngine(FusedEngine):
    """`variant` is "auto", "staged" or "tiled", or one particular layout."""

    _sweeper: Sweeper

    def __init__(
        self,
        grid: Grid,
        y0: Array,
        goal: Goal,
        slabs: WholeGrid | None = None,
        variant: str | Layout = "auto",
    ) -> None:
        import cupy

        super().__init__(grid, y0.dtype, goal, slabs)
        self._cupy, self._variant = cupy, variant
        self._device = cupy.cuda.Device()
        self.torch_device = f"cuda:{self._device.id}"
        self.device_name = cupy.cuda.runtime.getDeviceProperties(self._device.id)["name"].decode()
        # Attempts are much quicker than on a CPU, and a round of training is slower.
        self.plan_length = max(32, min(1024, 2**29 // self.size))

        # Accepting a step swaps the roles of the two copies of each.
        self._lasting = {"state": self._two_copies()}
        self._lasting["state"][0] = cupy.asarray(y0)
        self._progress = Progress()
        self._progress_words = cupy.zeros(record_of(Progress).words, np.int64)
        self._log = Log(*(cupy.zeros((MAX_ATTEMPTS, n)) for n in (LOG_COLUMNS, SAMPLE_COLUMNS)))
        self._uploads = Uploads(cupy)
        self._layouts: dict[Method, Layout] = {}
        self._replayers: dict[Record, Replayer] = {}
        self._sensed: set[str] = set()

    def stored(self) -> dict[str, Array]:
        return {name: copies[self._progress.current] for name, copies in self._lasting.items()}

    def _switch_to(self, method: Method) -> None:
        self.close()
        names = [array.kind for array in lasting_arrays(method.scheme, self.compensated)]
        self._lasting = {name: self._lasting[name] for name in names if name in self._lasting}
        with self.setting_up():
            self._cupy.get_default_memory_pool().free_all_blocks()  # most are of the wrong size
            self._lasting |= {n: self._two_copies() for n in names if n not in self._lasting}
            holdings = holdings_of(method.scheme)
            if method not in self._layouts:
                model = CostModel(self.grid, holdings, len(names), self.dtype.itemsize)
                self._layouts[method] = self._choose(model)
            layout = self._layouts[method]
            self._sweeper = Sweeper(
                self._cupy, self.grid, self.goal, holdings, layout, self._lasting
            )
        if self.method is None:
            self.refresh_slope()

    def refresh_slope(self) -> None:
        """By an attempt of one stage, whose weights are all zero."""
        slopes, current = self._lasting["slope"], self._progress.current
        slopes[current].fill(0)  # a weight of 0 would not undo a NaN
        weights = np.zeros(self._sweeper.scheme.width)
        weights[TIME] = self._slope_time()
        self.slabs.exchange([self.stored()["state"]], self.halo_of(stages=1))
        self._open_attempt(1, weights)
        self._sweeper.launch(self._progress_words, 0)
        slopes[current] = slopes[1 - current]
        self.cursor.evaluations += 1

    def attempt(self) -> list[float]:
        assert self.method is not None
        sweeper, stages = self._sweeper, self.cursor.stages
        weights = [0.0] * (stages * sweeper.scheme.width)
        self.method.stage_rules.fill(self.cursor, weights)
        self._open_attempt(stages, np.array(weights))
        return self._sweep_through(self._progress_words)

    def _sweep_through(self, progress: Array) -> list[float]:
        """The attempt that `progress` has opened. Returns the measures of the slab's own cells."""
        sweeper = self._sweeper
        for sweep in range(sweeper.sweeps(self.cursor.stages)):
            stale = sweeper.written_before(sweep) if sweep else list(self.stored().values())
            self.slabs.exchange(stale, self.halo_of(sweeper.depth))
            sweeper.launch(progress, sweep)
        return sweeper.read_measures()

    def commit(self) -> None:
        self._progress.current ^= 1

    def load(self, plan: Plan) -> None:
        # If the caller has given torch a stream of its own, it may still be reading the log.
        self._device.synchronize()
        advice: Array = (1.0,) if plan.advice is None else plan.advice
        if is_torch_array(advice):
            advice = self._cupy.from_dlpack(advice.detach().contiguous())
        link = ModelLink(advice, self._log.samples)
        self._status = Status(self._progress, self._stepping(plan, link, self._log.attempts))
        self._uploads.release()
        self._packing = Packing(self._status, self._uploads.address)
        self._record = record = record_of(self._status)
        if record not in self._replayers:
            with self.setting_up():
                replayer = Replayer(self._cupy, self._sweeper, record, self.setting_up)
            self._replayers[record] = replayer

    def run(self) -> None:
        self._replayers[self._record].run(self._status, self._packing)

    def run_slab(self, of_all: Callable[[list[float]], list[float]]) -> None:
        """As `run`, where `of_all` makes a slab's measures into those of the whole grid."""
        self._replayers[self._record].run_singly(
            self._status, self._packing, lambda progress: of_all(self._sweep_through(progress))
        )

    def log(self) -> Log:
        attempts, samples = self._log
        return Log(attempts[: self.cursor.attempts], samples[: self._status.stepping.link.count])

    def first_step(self, error_order: int) -> float:
        return self._sense(super().first_step, error_order)

    def spectral_radius(self, afresh: bool = True) -> Radius:
        return self._sense(super().spectral_radius, afresh)

    def hidden_growth(self) -> Growth:
        return self._sense(super().hidden_growth)

    def components(self, count: int) -> Array:
        return self._sense(super().components, count)

    def close(self) -> None:
        """Give up the graphs, and the arrays that only serve within an attempt."""
        self._replayers.clear()
        vars(self).pop("_sweeper", None)

    def _two_copies(self) -> Array:
        return self._cupy.zeros((2, *self.grid.shape), self.dtype)

    def _choose(self, model: CostModel) -> Layout:
        if isinstance(self._variant, str):
            return model.choose(self._variant, self.stages_per_sweep(DEEPEST))
        return self._variant

    def _open_attempt(self, stages: int, weights: np.ndarray) -> None:
        """As `rounds` does on the device."""
        self._sweeper.weights[: len(weights)].set(weights)
        progress = Progress(self._progress.current, stages)
        self._progress_words.set(Packing(progress, self._uploads.address).pack())

    def _sense(self, sensor: Callable[..., Any], *arguments: Any) -> Any:
        """CuPy compiles an array operation on first use, so a sensor's first call is set-up."""
        with nullcontext() if sensor.__name__ in self._sensed else self.setting_up():
            self._sensed.add(sensor.__name__)
            return sensor(*arguments)
