"""The real transforms of `discrete.transforms`, compiled, on vectors and threads.

With the even cells in order and then the odd ones backwards (Makhoul, 1980), every wave between
walls is the sum of two of Fourier's. So is each of Hartley's, with the cells as they are.
"""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...discrete.transforms import Waves, wall_angles, wall_scales
from ..subset.records import Packing
from ..subset.tree import record_of
from .fft_lines import Lines, Mixing, Rows, copy_rows, transform_lines
from .fft_vectors import BUNDLE_BYTES, LANES, butterflies
from .memory import aligned_zeros
from .native import Pinned, address_of, native
from .workers import Workers

_RADICES = (8, 4, 2, 3, 5, 7, 11, 13)
_LONGEST = 8192  # cells. Beyond, a bundle leaves the cache
_LONGEST_LINE = 1024  # in one dimension, where all lanes but one are wasted
_PAGE_BYTES = 4096
_NO_ROWS = Rows(0, 0, 0, 0, 0, 0)
#: Inputs and their weights, a column for each term.
_Sparse = tuple[np.ndarray, np.ndarray]


def is_compiled(waves: Sequence[Waves], shape: tuple[int, ...]) -> bool:
    is_smooth = all(cells <= _LONGEST and math.prod(_radices(cells)) == cells for cells in shape)
    fills_lanes = len(shape) > 1 or shape[0] <= _LONGEST_LINE
    return is_smooth and fills_lanes and not {"none", "Fourier"} & set(waves)


def _radices(cells: int) -> list[int]:
    found = []
    for radix in _RADICES:
        while cells % radix == 0:
            found.append(radix)
            cells //= radix
    return found[::-1]  # the last stage has no twiddles, so it takes the most


@cache
def _tasks() -> dict[str, int]:
    mixing = Mixing(0, 0, [], 0)
    lines = Lines(_NO_ROWS, 0, 0, mixing, mixing, 0, [], 0, 0)
    functions = native({transform_lines: [record_of(lines)], copy_rows: [record_of(Rows)]})
    return {name: address_of(function) for name, function in functions.items()}


def _rows(source: np.ndarray, target: np.ndarray) -> Rows:
    """All rows of both must be evenly spaced."""
    pitches = [array.strides[-2] if array.ndim > 1 else 0 for array in (source, target)]
    *others, cells = source.shape
    places = source.ctypes.data, pitches[0], target.ctypes.data, pitches[1]
    return Rows(*places, math.prod(others), -(-cells // LANES))


def copy(workers: Workers, source: np.ndarray, target: np.ndarray) -> None:
    """Between float64 arrays with padded rows, the padding included."""
    words = np.array([*vars(_rows(source, target)).values()], np.int64)
    workers.run(_tasks()["copy_rows"], words.ctypes.data)


class CompiledTransform:
    """For float64 arrays of this shape, whose rows are padded to whole vectors.

    The source may be the target. Only `forward` takes a source with another pitch or dtype, or
    with anything in its padding. The target's padding stays zero.
    """

    def __init__(self, waves: Sequence[Waves], shape: tuple[int, ...], workers: Workers) -> None:
        self._workers, self._pin, self._task = workers, Pinned(), _tasks()["transform_lines"]
        # Buffers that lay whole pages apart would make loads wait for unrelated stores.
        self._buffer_bytes = -(-(max(shape) + LANES) * BUNDLE_BYTES // _PAGE_BYTES) * _PAGE_BYTES
        self._buffer_bytes += _PAGE_BYTES // 2 + BUNDLE_BYTES
        size = 2 * workers.count * self._buffer_bytes
        self._scratch = self._pin(aligned_zeros(size, np.dtype(np.uint8)))
        axes = list(enumerate(zip(waves, shape[::-1], strict=True)))
        self._forward = [(axis, self._lines(axis, *each, False)) for axis, each in axes]
        self._backward = [(axis, self._lines(axis, *each, True)) for axis, each in axes[::-1]]

    def forward(self, source: np.ndarray, target: np.ndarray) -> None:
        if source.dtype != target.dtype:
            target[...], source = source, target
        self._run(self._forward, source, target)
        *rows, cells = target.shape
        if rows and cells % LANES:  # the padding has picked up the round-off of its bundle
            as_strided(target, (*rows, cells + -cells % LANES))[..., cells:] = 0

    def backward(self, source: np.ndarray, target: np.ndarray) -> None:
        self._run(self._backward, source, target)

    def _run(
        self, steps: list[tuple[int, np.ndarray]], source: np.ndarray, target: np.ndarray
    ) -> None:
        rows = _rows(source, target)
        for axis, words in steps:
            along, step = rows, 0
            if axis:
                other = target.ndim - 3 + (axis == 2)
                pitch, count = (
                    (target.strides[other], target.shape[other]) if other >= 0 else (0, 1)
                )
                along = Rows(rows.source, pitch, rows.target, pitch, count, rows.vectors)
                step = target.strides[-1 - axis]
            words[:7] = *vars(along).values(), step
            self._workers.run(self._task, words.ctypes.data)
            rows.source, rows.source_pitch = rows.target, rows.target_pitch

    def _lines(self, axis: int, waves: Waves, cells: int, back: bool) -> np.ndarray:
        """As a record's words, whose rows and step are still to be filled in."""
        before, after = _mixings(waves, cells)
        if back:  # the inverse is the transpose, and Fourier's matrix is symmetric
            before, after = _transposed(after), _transposed(before)
        stages, stride, wave = [], cells, np.arange(cells)
        position = np.zeros(cells, int)  # of each wave, after the stages
        for radix in _radices(cells):
            stride //= radix
            phases = np.outer(np.arange(stride), np.arange(1, radix)) / (stride * radix)
            twiddles = self._pin(np.exp(-2j * np.pi * phases))
            stages += [butterflies(radix, stride == 1), stride * BUNDLE_BYTES, twiddles]
            position, wave = position + wave % radix * stride, wave // radix
        padding = ((0, 0 if axis else -cells % LANES), (0, 0))
        after = np.pad(position[after[0]], padding), np.pad(after[1], padding)
        first, last = (
            Mixing(len(i), i.shape[1], i.ravel(), self._pin(w)) for i, w in (before, after)
        )
        memory = self._scratch, self._buffer_bytes
        lines = Lines(_NO_ROWS, 0, cells, first, last, len(stages) // 3, stages, *memory)
        return Packing(lines, self._pin).pack()


def _mixings(waves: Waves, cells: int) -> tuple[_Sparse, _Sparse]:
    """What comes before Fourier's transform, and what comes after it."""
    index = np.arange(cells)
    if isinstance(waves, tuple):
        shift, is_mirrored = waves.count("value"), 2 * index >= cells
        order = np.where(is_mirrored, 2 * (cells - index) - 1, 2 * index)
        signs = np.where(is_mirrored & (waves[1] == "value"), -1, 1)
        by_cell = signs * np.exp(-1j * np.pi * shift * index / cells)
        phases = wall_angles(waves, cells) / 2 - np.pi / 2 * (waves[0] == "value")
        by_wave = wall_scales(waves, cells) * np.exp(-1j * phases) / 2
    else:
        shift, order, by_cell = 0, index, np.ones(cells, complex)
        by_wave = np.full(cells, (1 + 1j) / 2 / math.sqrt(cells))
    pairs = np.stack([index, -(index + shift) % cells], 1)
    return (order[:, None], by_cell[:, None]), (pairs, np.stack([by_wave, by_wave.conj()], 1))


def _transposed(mixing: _Sparse) -> _Sparse:
    """Each column of its inputs is a permutation."""
    inputs, weights = mixing
    inverse = np.argsort(inputs, axis=0)
    return inverse, np.take_along_axis(weights, inverse, axis=0)
