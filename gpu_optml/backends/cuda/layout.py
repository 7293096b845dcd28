"""The ways to spread an attempt over a GPU's threads, and which of them fit a problem."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import ClassVar

from sympy import Symbol

from ...discrete.grid import Grid
from ...discrete.program import Pass, Program
from .holdings import Holdings

#: Stages in a sweep. Deeper ones would save little more, and their weights lie in shared memory.
DEEPEST = 32
_DEPTHS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 24, DEEPEST)
# Of a thread's 128 registers, 80 are for its cells.
_REGISTER_BYTES = 80 * 4
_LONGEST_STRIP = 8
# Of a block's 48 KiB of shared memory, 32 are for the arrays whose neighbours a pass reads, and
# 8 for the stages' weights and clocks.
_PLANE_BYTES, _ORDER_BYTES = 32 << 10, 8 << 10
_OTHER_WEIGHTS = 5  # than those on what a cell holds
# Threads along x, y, z, by dimensions.
_BLOCKS: dict[int, list[tuple[int, ...]]] = {
    1: [(256,)],
    2: [(64, 8), (32, 16), (32, 8)],
    3: [(16, 16, 2)],
}
# Enough to fill any card many times over. More would only lengthen the sum of their errors.
_MOST_STAGED_BLOCKS = 4096


@dataclass(frozen=True)
class Staged:
    """A launch for each pass of each stage. It fits any problem."""

    name: ClassVar[str] = "staged"
    block: ClassVar[int] = 256
    depth: ClassVar[int] = 1

    def __str__(self) -> str:
        return self.name

    def kernels(self, program: Program) -> list[str]:
        """Those of one sweep, in order."""
        return [f"pass_{i}" for i in range(len(program.passes))]

    def blocks(self, grid: Grid) -> int:
        return min(-(-self.cells(grid) // self.block), _MOST_STAGED_BLOCKS)

    def cells(self, grid: Grid) -> int:
        """That a stage computes."""
        return prod(own_extents(grid))


@dataclass(frozen=True)
class Tiled:
    """A launch for `depth` stages. A block takes a tile through them, with a halo that loses a
    layer in each pass. A thread holds a `strip` of cells along the slowest axis in registers."""

    name: ClassVar[str] = "tiled"
    threads: tuple[int, ...]  # x first
    strip: int
    depth: int

    def __str__(self) -> str:
        return f"{self.name} {'×'.join(map(str, self.region))}, {self.depth} deep"

    @property
    def block(self) -> int:
        return prod(self.threads)

    @property
    def region(self) -> tuple[int, ...]:
        """The tile with its halo."""
        return (*self.threads[:-1], self.threads[-1] * self.strip)

    def tile(self, program: Program) -> list[int]:
        return [n - 2 * self.depth * program.reach(axis) for axis, n in enumerate(self.region)]

    def kernels(self, program: Program) -> list[str]:
        return ["sweep"]

    def blocks(self, grid: Grid) -> int:
        pairs = zip(own_extents(grid), self.tile(grid.program), strict=True)
        return prod(-(-cells // tile) for cells, tile in pairs)

    def cells(self, grid: Grid) -> int:
        return self.blocks(grid) * prod(self.region)


Layout = Staged | Tiled


def own_extents(grid: Grid) -> list[int]:
    """Along x, y, z, without a slab's halo."""
    return [*map(len, grid.indices[:-1]), grid.slab.stop - grid.slab.start]


def shared_arrays(each: Pass) -> list[Symbol]:
    """Those whose neighbours a pass reads."""
    return list(dict.fromkeys(n.array for n in each.neighbours))


def intermediates(program: Program) -> int:
    """The values at a cell that all passes but the last give."""
    return program.width(symbol for each in program.passes[:-1] for symbol in each.results)


def tilings(program: Program, holdings: Holdings, itemsize: int, deepest: int) -> Iterator[Tiled]:
    """Those that fit in registers and shared memory, and leave room inside their halo."""
    held = len(holdings.held)
    if DEEPEST * (held + _OTHER_WEIGHTS + len(program.clocks)) * itemsize > _ORDER_BYTES:
        return
    # Each field also has its state, the slope there, and the stage's own slope.
    values = program.width(program.fields) * (held + 3) + intermediates(program)
    planes = max(1, *(program.width(shared_arrays(each)) for each in program.passes))
    depths = sorted({min(depth, deepest, holdings.scheme.counts[-1]) for depth in _DEPTHS})
    for threads in _BLOCKS[program.dimensions]:
        longest = min(
            _REGISTER_BYTES // (values * itemsize),
            _PLANE_BYTES // (planes * prod(threads) * itemsize),
            _LONGEST_STRIP if len(threads) > 1 else 1,  # strips along x would scatter the loads
        )
        # A shorter strip spreads a small grid over more of the card.
        for strip in sorted({longest, longest // 2} - {0}, reverse=True):
            layouts = (Tiled(threads, strip, depth) for depth in depths)
            yield from (layout for layout in layouts if min(layout.tile(program)) > 0)
