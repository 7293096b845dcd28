"""One method's sweeps on one grid: their kernels, and the arrays that only that method needs."""

from typing import Any

import numpy as np

from ...core.arrays import Array
from ...core.error_test import PEAKS
from ...core.system import Goal
from ...discrete.grid import Grid
from .holdings import NOWHERE, Holdings
from .layout import Layout, Staged, intermediates
from .source import RULE_THREADS, SWEEP_OPTIONS, sweep_source

_LASTING = ("state", "slope", "carry", "history", "older history")


class Sweeper:
    """`lasting` has two copies of each array that is kept from step to step, by name.

    It keeps its kernels' arguments alive, for the sake of the graphs that hold their addresses.
    """

    def __init__(
        self,
        cupy: Any,
        grid: Grid,
        goal: Goal,
        holdings: Holdings,
        layout: Layout,
        lasting: dict[str, Array],
    ) -> None:
        program, dtype, fields = grid.program, lasting["state"].dtype, grid.shape[0]
        self.scheme, self.depth = holdings.scheme, layout.depth
        source = sweep_source(grid, holdings, dtype, "carry" in lasting, layout)
        module = cupy.RawModule(code=source, options=SWEEP_OPTIONS)
        self._kernels = [module.get_function(name) for name in layout.kernels(program)]
        self._measure = module.get_function("measure")
        self.launches = len(self._kernels)  # in a sweep

        blocks = layout.blocks(grid)
        self._shape = (blocks,), (layout.block,)
        self._places, self._held = holdings.places(layout.depth), holdings.held
        self._bank = cupy.empty((int(self._places.max()) + 1, *grid.shape), dtype)
        between_passes = intermediates(program) if isinstance(layout, Staged) else 0
        self.weights = cupy.zeros(self.scheme.counts[-1] * self.scheme.width)
        self._measures = cupy.zeros(1 + PEAKS * fields)
        partials = cupy.empty(fields * (1 + PEAKS) * blocks)
        #: As MEASURING in kernels/cuda_measures.cu.
        self.measuring = (partials, np.int64(blocks), np.int64(fields), self._measures)

        absent = cupy.empty(0, dtype)
        # With atol = 0, a component that stays at zero would have the error 0/0.
        atol = goal.atol + np.finfo(dtype).smallest_normal
        slowest = grid.description.axes[-1].cells
        # As PARAMETERS in kernels/cuda_common.cu, after the first two.
        self._arguments = (
            *map(np.int64, (self.depth, self.scheme.width, holdings.last_row)),
            *(self.weights, cupy.asarray(holdings.terms()), cupy.asarray(self._places)),
            *(lasting.get(name, absent) for name in _LASTING),
            *(self._bank, cupy.empty((between_passes, *grid.shape[1:]), dtype), partials),
            cupy.asarray(grid.constants, np.float64),
            *map(dtype.type, (goal.rtol, atol)),
            *map(np.int64, (grid.slab.halo, grid.indices[-1][0], slowest, *grid.shape[:0:-1])),
            *map(dtype.type, grid.constants),
            *(cupy.asarray(np.ascontiguousarray(table, dtype)) for table in grid.tables),
        )

    def sweeps(self, stages: int) -> int:
        return -(-stages // self.depth)

    def launch(self, progress: Array, ahead: int) -> None:
        """The sweep that comes `ahead` of those done. `progress` starts with a `Progress`."""
        for kernel in self._kernels:
            kernel(*self._shape, (progress, np.int64(ahead), *self._arguments))

    def written_before(self, sweep: int) -> list[Array]:
        """The arrays of the bank that the sweep before this one has filled."""
        places = zip(self._held, self._places[sweep].tolist(), strict=True)
        return [self._bank[i] for held, i in places if i != NOWHERE and -held.stage <= self.depth]

    def read_measures(self) -> list[float]:
        """Of the attempt that was closed last."""
        self._measure((1,), (RULE_THREADS,), self.measuring)
        return self._measures.get().tolist()

    def given(self, measures: list[float]) -> tuple[Any, ...]:
        """In place of `measuring`, for measures that are complete already."""
        self._measures.set(np.array(measures))
        partials, _, fields, _ = self.measuring
        return partials, np.int64(0), fields, self._measures
