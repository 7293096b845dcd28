"""Counts what an attempt costs in each layout, and chooses the cheapest."""

from dataclasses import dataclass
from math import prod

from ...core.errors import InputError
from ...discrete.grid import Grid
from .holdings import Holdings
from .layout import DEEPEST, Layout, Staged, Tiled, intermediates, own_extents, tilings
from .rounds import launches, sweeps_per_round

# A rough H100, only good for ranking layouts; `bench/gpu.py` shows whether it ranks them rightly.
_LAUNCH_SECONDS = 1.5e-6  # in a graph
_MEMORY_BYTES_PER_SECOND, _CACHE_BYTES_PER_SECOND = 3e12, 5e12
_CACHE_BYTES = 25e6  # half of the level-2 cache, whose two parts may hold the same data
_OPERATIONS_PER_SECOND = 11e12  # three quarters of the peak in float64
_MULTIPROCESSORS = 132
_RULE_SECONDS, _FILL_SECONDS = 3e-6, 0.15e-6  # on one thread: for an attempt, and for each stage
_USUAL_STAGES = 120  # of a stabilised step, on a grid that is worth a GPU


@dataclass(frozen=True)
class Cost:
    """Of one attempt."""

    #: Those that find nothing to do included.
    launches: int
    #: Read and written by the blocks, as if a cache held only a stencil's neighbours.
    bytes: int
    seconds: float


class CostModel:
    """For attempts that renew this many `lasting` arrays."""

    def __init__(self, grid: Grid, holdings: Holdings, lasting: int, itemsize: int) -> None:
        self._grid, self._holdings, self._lasting, self._itemsize = (
            grid,
            holdings,
            lasting,
            itemsize,
        )
        counts = holdings.scheme.counts
        self.stages = min(max(_USUAL_STAGES, counts[0]), counts[-1])
        sums = grid.shape[0] * (len(holdings.held) + 3)
        # The card fuses about a quarter of them with the next.
        self._operations = grid.program.operations * 3 // 4 + sums

    def layouts(self, deepest: int = DEEPEST) -> list[Layout]:
        """All that fit, the cheapest first."""
        tiled = tilings(self._grid.program, self._holdings, self._itemsize, deepest)
        return sorted([Staged(), *tiled], key=lambda layout: self.cost(layout).seconds)

    def choose(self, variant: str, deepest: int = DEEPEST) -> Layout:
        """The best layout of a variant: "staged", "tiled", or "auto" for either."""
        for layout in self.layouts(deepest):
            if variant in ("auto", layout.name):
                return layout
        raise InputError(f"this problem has no {variant!r} kernel for its method; use 'auto'")

    def cost(self, layout: Layout) -> Cost:
        grid, stages, kernels = self._grid, self.stages, len(layout.kernels(self._grid.program))
        sweeps = -(-stages // layout.depth)
        launched = launches(sweeps, sweeps_per_round(sweeps, self._holdings.scheme), kernels)

        own, computed, fields = prod(own_extents(grid)), layout.cells(grid), grid.shape[0]
        read, written = self._holdings.traffic(layout.depth, stages, self._lasting)
        values = fields * (read * computed + written * own)
        # Between launches, each further pass reads the stage's input and all earlier results.
        values += (kernels - 1) * stages * own * 2 * (fields + intermediates(grid.program))
        in_use = own * fields * self._itemsize * (read + written) / sweeps
        rate = _CACHE_BYTES_PER_SECOND if in_use < _CACHE_BYTES else _MEMORY_BYTES_PER_SECOND
        moving = values * self._itemsize / rate

        blocks = layout.blocks(grid)
        busy = blocks / (-(-blocks // _MULTIPROCESSORS) * _MULTIPROCESSORS)
        computing = computed * stages * self._operations / (busy * _OPERATIONS_PER_SECOND)
        # A tile takes most of a multiprocessor's registers, so nothing runs while it loads.
        working = moving + computing if isinstance(layout, Tiled) else max(moving, computing)
        serial = launched * _LAUNCH_SECONDS + _RULE_SECONDS + stages * _FILL_SECONDS
        return Cost(launched, values * self._itemsize, serial + working)
