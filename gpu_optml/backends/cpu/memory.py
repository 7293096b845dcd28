"""Lays out the arrays that the CPU kernels read."""

import math

import numpy as np

from ...discrete.grid import Grid
from .records import AXIS_ROLES, LINE_BYTES, VECTOR_BYTES

_PAGE_BYTES = 4096


def aligned_zeros(count: int, dtype: np.dtype, skew: int = 0) -> np.ndarray:
    """Starts `skew` cache lines into a page, and has a vector's room to spare at its end."""
    raw = np.zeros(count * dtype.itemsize + _PAGE_BYTES + VECTOR_BYTES, np.uint8)
    start = (skew * LINE_BYTES - raw.ctypes.data) % _PAGE_BYTES
    return raw[start : start + count * dtype.itemsize].view(dtype)


def state_buffer(grid: Grid, dtype: np.dtype, skew: int) -> np.ndarray:
    """Zeros in `grid.shape`, with the own cells of each row padded to whole, aligned vectors."""
    lead, pitch = row_padding(grid, dtype)
    padded = aligned_zeros(math.prod(grid.shape[:-1]) * pitch, dtype, skew)
    return padded.reshape(*grid.shape[:-1], pitch)[..., lead : lead + grid.shape[-1]]


def row_padding(grid: Grid, dtype: np.dtype) -> tuple[int, int]:
    """The cells of padding before a row, and those from one row to the next."""
    lanes = VECTOR_BYTES // dtype.itemsize
    lead = -grid.slab.halo % lanes if grid.program.dimensions == 1 else 0
    return lead, -(-(lead + grid.shape[-1]) // lanes) * lanes


def padded_tables(grid: Grid, dtype: np.dtype, depth: int) -> tuple[list[np.ndarray], list[int]]:
    """The tables, wrapped `depth` cells beyond the grid; and what `Geometry.tables` lists."""
    program, lanes = grid.program, VECTOR_BYTES // dtype.itemsize
    axes = range(program.dimensions - 1, -1, -1)
    tables, listed = [], []
    for table, values in zip(program.tables.values(), grid.tables, strict=True):
        margins = [
            (axis in table.axes) * (depth * program.wraps(axis) if axis else depth + lanes)
            for axis in axes
        ]
        with np.errstate(over="ignore"):
            padded = np.pad(values.astype(dtype, order="C"), [(m, m) for m in margins], "wrap")
        roles = (AXIS_ROLES[program.dimensions][axis] for axis in axes)
        strides = dict(zip(roles, padded.strides, strict=True))
        origin = padded.ctypes.data + int(np.dot(margins, padded.strides))
        tables.append(padded)
        listed += [origin, strides.get("p", 0), strides.get("m", 0)]
    return tables, listed
