"""Cuts a grid into tiles that fit in cache, and lays out what the CPU kernel reads."""

import math
from itertools import pairwise, product

import numpy as np

from ...discrete.grid import Discretisation
from .simd import VECTOR_BYTES
from .source import AXIS_ROLES, LAYOUT, TileSource

MAX_STAGES = 16
SHARES_PER_THREAD = 4
_TABLE_MARGIN = 3 * MAX_STAGES  # cells; more than a tile's margin and one vector
# What a tile keeps in flight, by dimensions: rows fit in the first-level cache, while planes
# can only hope for the second.
_TILE_BYTES = {1: 32 << 10, 2: 32 << 10, 3: 640 << 10}
_WIDEST_3D_BYTES = 1280
_CELLS_PER_THREAD = 4000  # with fewer, meeting takes longer than the work saved


def aligned_zeros(count: int, dtype: np.dtype, skew: int = 0) -> np.ndarray:
    """Starts `skew` vectors into a page, and has a vector's room to spare at its end."""
    raw = np.zeros(count * dtype.itemsize + 4096 + VECTOR_BYTES, np.uint8)
    start = (skew * VECTOR_BYTES - raw.ctypes.data) % 4096
    return raw[start : start + count * dtype.itemsize].view(dtype)


def state_buffer(grid: Discretisation, dtype: np.dtype, skew: int) -> np.ndarray:
    """Zeros in `grid.shape`, with the own cells of each row padded to whole, aligned vectors."""
    lead, pitch = _pitch(grid, dtype)
    padded = aligned_zeros(math.prod(grid.shape[:-1]) * pitch, dtype, skew)
    return padded.reshape(*grid.shape[:-1], pitch)[..., lead : lead + grid.shape[-1]]


def _pitch(grid: Discretisation, dtype: np.dtype) -> tuple[int, int]:
    """The padding before a row, and the distance between rows."""
    lanes = VECTOR_BYTES // dtype.itemsize
    lead = -grid.slab.halo % lanes if grid.stencil.dimensions == 1 else 0
    return lead, -(-(lead + grid.shape[-1]) // lanes) * lanes


def useful_threads(grid: Discretisation, allowed: int) -> int:
    own = math.prod(_extents(grid).values(), start=grid.shape[0])
    return max(1, min(allowed, own // _CELLS_PER_THREAD))


def pack_tables(grid: Discretisation, dtype: np.dtype) -> tuple[np.ndarray, list[int]]:
    """All tables in one array; and for each, where its cell 0 lies and its strides in p and m."""
    roles = AXIS_ROLES[grid.stencil.dimensions][::-1]
    pieces, places, start = [np.zeros(1, dtype)], [], 1
    for table, values in zip(grid.stencil.tables.values(), grid.tables, strict=True):
        axes = range(len(roles) - 1, -1, -1)
        margins = [
            _TABLE_MARGIN if axis == 0 else MAX_STAGES * grid.stencil.wraps(axis) for axis in axes
        ]
        margins = [m * (axis in table.axes) for m, axis in zip(margins, axes, strict=True)]
        with np.errstate(over="ignore"):
            padded = np.pad(values.astype(dtype), [(m, m) for m in margins], mode="wrap")
        strides = {
            role: math.prod(padded.shape[i + 1 :]) * (axis in table.axes)
            for i, (role, axis) in enumerate(zip(roles, axes, strict=True))
        }
        origin = start + sum(m * strides[role] for m, role in zip(margins, roles, strict=True))
        places += [origin, strides.get("p", 0), strides.get("m", 0)]
        pieces.append(padded.ravel())
        start += padded.size
    return np.concatenate(pieces), places


class Tiling:
    """`boxes` has a row p0, p1, m0, m1, x0, x1 per tile; `shares` cuts them into runs."""

    def __init__(
        self, grid: Discretisation, source: TileSource, dtype: np.dtype, threads: int
    ) -> None:
        roles, lanes = AXIS_ROLES[grid.stencil.dimensions], VECTOR_BYTES // dtype.itemsize
        extents = _extents(grid)
        pieces = _piece_counts(extents, len(roles), source, dtype.itemsize, threads)
        cuts = {
            role: _cuts(extents[role], pieces[role], lanes if role == "x" else 1) for role in "pmx"
        }
        largest = {role: int(np.diff(cuts[role]).max()) for role in "pmx"}
        cuts[roles[-1]] += grid.slab.halo
        tiles = product(*(pairwise(cuts[role]) for role in "pmx"))
        self.boxes = np.array(list(tiles), np.int64).reshape(-1, 6)
        # Small shares even out the threads' speeds, but would drag cached data between cores.
        self.shares = _cuts(
            len(self.boxes), threads * (SHARES_PER_THREAD if source.streaming else 1), 1
        )

        # An odd number of vectors spreads the rings' rows over the cache's sets.
        width = lanes * ((-(-largest["x"] // lanes) + 2 * source.x_margin // lanes) | 1)
        plane = width * (largest["m"] + 2 * source.m_margin)
        self.scratch_size = source.planes * plane + (source.rows + 2) * width + 2 * source.doubles
        values = {"width": width, "plane": plane, "pitch": _pitch(grid, dtype)[1]}
        for role in "pmx":
            stored, cells, low = 1, 1, 0
            if role in roles:
                axis = roles.index(role)
                stored, cells = len(grid.indices[axis]), grid.description.axes[axis].cells
                low = grid.slab.halo - grid.slab.start if role == roles[-1] else 0
            values |= {f"{role}_stored": stored, f"{role}_cells": cells}
            values |= {f"{role}_low": low, f"{role}_high": low + cells - 1}
        self.layout = [values[name] for name in LAYOUT]
        #: Where each of the rings' slots starts, twice over, so that turning needs no division.
        fields = grid.shape[0]
        self.slots = 2 * list(range(0, source.planes * plane, fields * plane))


def _extents(grid: Discretisation) -> dict[str, int]:
    """The slab's own cells along p, m and x."""
    own = [*map(len, grid.indices[:-1]), grid.slab.stop - grid.slab.start]
    return dict.fromkeys("pmx", 1) | dict(zip(AXIS_ROLES[len(own)], own, strict=True))


def _piece_counts(
    extents: dict[str, int], dimensions: int, source: TileSource, itemsize: int, threads: int
) -> dict[str, int]:
    cells = max(_TILE_BYTES[dimensions] // (source.planes * itemsize), 8 * source.x_margin - 32)
    columns = _WIDEST_3D_BYTES // itemsize if dimensions == 3 else cells
    along_x = max(math.ceil(extents["x"] / columns - 0.3), 1)  # a cut costs more than a tight fit
    rows = cells // (extents["x"] // along_x + source.x_margin) - 2 * source.m_margin
    along_m = -(-extents["m"] // max(rows, 3 * source.m_margin, 1))
    # Threads that share rows would fight over cache lines, so in 2-D each gets its own.
    along_p = threads if dimensions == 2 else threads // math.gcd(along_m, threads)
    if along_m >= SHARES_PER_THREAD * threads:
        along_p = 1
    elif along_p > (thickest := max(extents["p"] // 8, 1)):
        along_p = thickest
        groups = -(-threads // along_p)
        along_x = -(-along_x // groups) * groups
    return {"p": along_p, "m": along_m, "x": along_x}


def _cuts(extent: int, pieces: int, grain: int) -> np.ndarray:
    """Bounds of at most `pieces` nearly equal parts, each starting at a multiple of `grain`."""
    grains = -(-extent // grain)
    pieces = min(pieces, grains)
    return np.minimum(np.arange(pieces + 1) * grains // pieces * grain, extent)
