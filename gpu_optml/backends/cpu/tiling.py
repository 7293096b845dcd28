"""Cuts a grid into tiles whose rings fit in cache."""

import math
from itertools import pairwise, product

import numpy as np

from ...discrete.grid import Grid
from .records import AXIS_ROLES, VECTOR_BYTES

#: Passes in a sweep, by dimensions. More spare the memory, but each widens a tile's margin.
_LEVELS = {1: 16, 2: 16, 3: 8}
# What a tile keeps in flight for two fields, by dimensions. With more fields, a narrow tile that
# fits the second-level cache loses more by its overlap than a wide one does in the third.
_TILE_BYTES = {1: 96 << 10, 2: 220 << 10, 3: 3 << 20}
_LARGEST_TILE = 3 << 20
_WIDEST_3D_BYTES = 1280
_LEAST_WIDTH = 8  # of a tile, in margins: a narrower one would do little but overlap
_SLOTS_PER_LEVEL = 6
_CELLS_PER_THREAD = 4000  # with fewer, meeting takes longer than the work saved
_SHARES_PER_THREAD = 4
_CACHE_BYTES = 24 << 20  # of a last-level cache, that a run can hope to keep


def levels(grid: Grid, dtype: np.dtype) -> int:
    """Fewer if there are many fields: a tile's rings and its least width both grow with them."""
    dimensions, cell_bytes = grid.program.dimensions, grid.shape[0] * dtype.itemsize
    fitting = math.sqrt(_LARGEST_TILE / (_SLOTS_PER_LEVEL * _LEAST_WIDTH * cell_bytes))
    return min(_LEVELS[dimensions], int(fitting))


def useful_threads(grid: Grid, allowed: int) -> int:
    own = math.prod(_extents(grid).values(), start=grid.shape[0])
    return max(1, min(allowed, own // _CELLS_PER_THREAD))


def fits_in_cache(grid: Grid, dtype: np.dtype, copies: int) -> bool:
    """Of the whole grid, since the ranks on a node share that cache."""
    return copies * math.prod(grid.description.shape) * dtype.itemsize <= _CACHE_BYTES


def share_count(grid: Grid, dtype: np.dtype, threads: int) -> int:
    """Small shares even out the threads' speeds, but would drag cached data between cores."""
    return threads * (1 if fits_in_cache(grid, dtype, copies=4) else _SHARES_PER_THREAD)


class Tiling:
    """For sweeps of up to `levels` passes, whose rings have `slots` planes of all fields."""

    def __init__(self, grid: Grid, dtype: np.dtype, levels: int, slots: int, threads: int) -> None:
        program, lanes = grid.program, VECTOR_BYTES // dtype.itemsize
        roles, extents = AXIS_ROLES[program.dimensions], _extents(grid)
        #: Cells on each side of a tile. Along x, a kernel looks one vector further.
        self.x_margin = lanes * (1 + -(-levels // lanes))
        self.m_margin = levels * ("m" in roles and program.couples(1))
        room = min(_TILE_BYTES[len(roles)] * -(-grid.shape[0] // 2), _LARGEST_TILE)
        cells = room // (slots * grid.shape[0] * dtype.itemsize)
        pieces = self._piece_counts(extents, len(roles), cells, dtype.itemsize, threads)
        cuts = {r: _cuts(extents[r], pieces[r], lanes if r == "x" else 1) for r in "pmx"}
        largest = {role: int(np.diff(cuts[role]).max()) for role in "pmx"}
        is_slab = len(roles) == 1 and grid.slab.halo > 0
        whole_rows = len(cuts["x"]) == 2 and extents["x"] % lanes == 0 and not is_slab
        #: See `Geometry.joined`.
        self.joined = whole_rows and program.wraps(0)

        cuts[roles[-1]] += grid.slab.halo
        cuts["x"] *= dtype.itemsize
        #: A `Box` for each tile.
        self.boxes = np.array(list(product(*(pairwise(cuts[r]) for r in "pmx"))), np.int64)
        # An odd number of vectors spreads the rings' rows over the cache's sets.
        vectors = (-(-largest["x"] // lanes) + 2 * self.x_margin // lanes) | 1
        self.row_bytes = vectors * VECTOR_BYTES * grid.shape[0]
        self.plane_bytes = self.row_bytes * (largest["m"] + 2 * self.m_margin)

    def _piece_counts(
        self, extents: dict[str, int], dimensions: int, cells: int, itemsize: int, threads: int
    ) -> dict[str, int]:
        columns = max(cells, _LEAST_WIDTH * (self.x_margin - VECTOR_BYTES // itemsize))
        if dimensions == 3:
            columns = _WIDEST_3D_BYTES // itemsize
        along_x = max(
            math.ceil(extents["x"] / columns - 0.3), 1
        )  # a cut costs more than a tight fit
        rows = cells // (extents["x"] // along_x + self.x_margin) - 2 * self.m_margin
        along_m = -(-extents["m"] // max(rows, 3 * self.m_margin, 1))
        # Threads that share rows would fight over cache lines, so in 2-D each gets its own.
        along_p = threads if dimensions == 2 else threads // math.gcd(along_m, threads)
        if along_m >= _SHARES_PER_THREAD * threads:
            along_p = 1
        elif along_p > (thickest := max(extents["p"] // 8, 1)):
            along_p = thickest
            groups = -(-threads // along_p)
            along_x = -(-along_x // groups) * groups
        return {"p": along_p, "m": along_m, "x": along_x}


def _extents(grid: Grid) -> dict[str, int]:
    """The slab's own cells along p, m and x."""
    own = [*map(len, grid.indices[:-1]), grid.slab.stop - grid.slab.start]
    return dict.fromkeys("pmx", 1) | dict(zip(AXIS_ROLES[len(own)], own, strict=True))


def _cuts(extent: int, pieces: int, grain: int) -> np.ndarray:
    """Bounds of at most `pieces` nearly equal parts, each starting at a multiple of `grain`."""
    grains = -(-extent // grain)
    pieces = min(pieces, grains)
    return np.minimum(np.arange(pieces + 1) * grains // pieces * grain, extent)
