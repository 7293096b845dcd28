"""The .npy format, written a few rows at a time."""

from collections.abc import Iterable
from typing import IO

import numpy as np
from numpy.lib import format as npy

from .files import Target
from .layout import Layout


def write_npy(
    file: IO[bytes], shape: tuple[int, ...], dtype: np.dtype, blocks: Iterable[np.ndarray]
) -> None:
    npy.write_array_header_1_0(file, {"descr": dtype.str, "fortran_order": False, "shape": shape})
    for block in blocks:
        file.write(block.data.cast("B"))


def save_npy(target: Target, layout: Layout, blocks: Iterable[np.ndarray]) -> None:
    """One state. A single field gets no axis of its own."""
    shape = layout.shape if len(layout.fields) > 1 else layout.shape[1:]
    with target.replacing() as draft, draft.open("wb") as file:
        write_npy(file, shape, layout.dtype, blocks)
