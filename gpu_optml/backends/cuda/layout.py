"""How an attempt is spread over a GPU's threads, what that costs, and which way costs least."""

from dataclasses import dataclass
from math import prod
from typing import ClassVar

import sympy

from ...core.errors import InputError
from ...discrete.grid import Discretisation
from ...discrete.program import Stencil
from ...equations.description import TIME
from ...methods.tableau import Tableau
from .stages import carry_count, schedule

# A rough H100, only good for ranking layouts; `bench/gpu.py` shows whether it ranks them rightly.
_LAUNCH_SECONDS = 2.5e-6
_BYTES_PER_SECOND = 3e12
_OPERATIONS_PER_SECOND = 7e12  # half the peak in float64
_MULTIPROCESSORS = 132
_OPERATIONS_PER_CALL = 30

# Of a thread's 128 registers, 80 are for its cells.
_REGISTER_BYTES_PER_THREAD = 80 * 4
# Of a block's 48 KiB of shared memory, up to 32 are for stage inputs, and 8 for time's parts.
_INPUT_BYTES_PER_THREAD = 64
_TIMED_BYTES = 8 * 1024
# Threads along x, y, z, by dimension. The smaller block runs two to a multiprocessor, so that
# one computes while the other loads.
_BLOCKS: dict[int, list[tuple[int, ...]]] = {
    1: [(256,)],
    2: [(64, 4), (32, 16), (64, 8)],
    3: [(16, 16, 2)],
}


@dataclass(frozen=True)
class Cost:
    """Of one attempt."""

    launches: int
    blocks: int
    #: Read from and written to device memory, as if only a stencil's neighbours were cached.
    bytes: int
    #: Cells computed in each stage, those of overlapping halos included.
    cells: int


@dataclass(frozen=True)
class Staged:
    """One kernel per stage, one thread per cell."""

    name: ClassVar[str] = "staged"
    block: ClassVar[int] = 256

    def cost(self, grid: Discretisation, tableau: Tableau, itemsize: int) -> Cost:
        *stages, last = schedule(tableau)
        # Each stage reads its input and y, and writes the next input (the last, if FSAL, a
        # slope). The first stage's input is y, but an FSAL pair reads its slope there.
        copies = 3 * tableau.stages - (not tableau.fsal) + len(last.reads)
        copies += sum(len(stage.reads) + len(stage.carries) for stage in stages)
        cells = prod(grid.shape[1:])
        traffic = copies * prod(grid.shape) * itemsize
        return Cost(tableau.stages, -(-cells // self.block), traffic, cells)


@dataclass(frozen=True)
class Tiled:
    """One kernel per attempt. A block takes a tile through all stages, with a halo that loses
    a layer in each. A thread holds a `strip` of cells along the slowest axis in registers."""

    name: ClassVar[str] = "tiled"
    threads: tuple[int, ...]  # x first
    strip: int
    halo: int

    @property
    def block(self) -> int:
        return prod(self.threads)

    @property
    def region(self) -> tuple[int, ...]:
        return (*self.threads[:-1], self.threads[-1] * self.strip)

    @property
    def tile(self) -> tuple[int, ...]:
        return tuple(extent - 2 * self.halo for extent in self.region)

    @property
    def efficiency(self) -> float:
        return prod(self.tile) / prod(self.region)

    def cost(self, grid: Discretisation, tableau: Tableau, itemsize: int) -> Cost:
        own = [*map(len, grid.indices[:-1]), grid.slab.stop - grid.slab.start]
        blocks = prod(-(-cells // extent) for cells, extent in zip(own, self.tile, strict=True))
        cells = blocks * prod(self.region)
        values = (cells + prod(own)) * grid.shape[0] * (1 + tableau.fsal)
        return Cost(1, blocks, values * itemsize, cells)


Layout = Staged | Tiled


def tilings(stencil: Stencil, tableau: Tableau, itemsize: int) -> list[Tiled]:
    """The tiles that fit in registers and shared memory, and leave room inside their halo."""
    cell = len(stencil.fields) * itemsize
    longest = min(_REGISTER_BYTES_PER_THREAD // (carry_count(tableau) + 2), _INPUT_BYTES_PER_THREAD)
    ghosts = [n.ghost for n in stencil.neighbours if n.ghost is not None]
    timed = sum(expr.count(TIME) for expr in (*stencil.rates, *ghosts))
    if timed * tableau.stages * itemsize > _TIMED_BYTES:
        return []
    # Strips along x would scatter a warp's loads.
    strip = min(longest // cell, 8 if stencil.dimensions > 1 else 1)
    halo = tableau.cost if stencil.neighbours else 0
    layouts = (Tiled(threads, strip, halo) for threads in _BLOCKS[stencil.dimensions])
    return [layout for layout in layouts if min(layout.tile) > 0]


def choose_layout(
    grid: Discretisation, tableau: Tableau, itemsize: int, variant: str = "auto"
) -> Layout:
    """The best layout of a variant: "staged", "tiled", or "auto" for the cheaper of the two."""
    fitting = tilings(grid.stencil, tableau, itemsize)
    # The first that keeps half of its work, or else the one that keeps most.
    tiled = sorted(fitting, key=lambda layout: -min(layout.efficiency, 0.5))[:1]
    layouts: list[Layout] = [Staged(), *tiled]
    allowed = [layout for layout in layouts if variant in ("auto", layout.name)]
    if not allowed:
        raise InputError(f"this problem has no {variant!r} kernel for {tableau.name}; use 'auto'")
    return min(allowed, key=lambda layout: estimated_seconds(layout, grid, tableau, itemsize))


def estimated_seconds(
    layout: Layout, grid: Discretisation, tableau: Tableau, itemsize: int
) -> float:
    """Of one attempt: its launches, plus its traffic or its arithmetic, whichever is slower."""
    cost = layout.cost(grid, tableau, itemsize)
    operations = sum(map(_operations, grid.stencil.rates)) + tableau.stages * grid.shape[0]
    busy = min(1.0, cost.blocks / _MULTIPROCESSORS)
    arithmetic = cost.cells * tableau.cost * operations / (busy * _OPERATIONS_PER_SECOND)
    return cost.launches * _LAUNCH_SECONDS + max(arithmetic, cost.bytes / _BYTES_PER_SECOND)


def _operations(expr: sympy.Expr) -> int:
    """Counting a product and a sum as one, since the card fuses them."""
    calls = len(expr.atoms(sympy.Function))
    return int(sympy.count_ops(expr)) * 3 // 4 + _OPERATIONS_PER_CALL * calls
