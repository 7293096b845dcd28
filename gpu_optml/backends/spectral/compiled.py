"""Runs pointwise formulas and transforms as compiled code, on the CPU engine's threads."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from ...core.spectral import Formula
from ...discrete.transforms import Waves
from ..cpu import fft
from ..cpu.memory import aligned_zeros
from ..cpu.pointwise import PointwiseKernel
from ..cpu.records import LINE_BYTES, WORD_BYTES
from ..cpu.workers import Workers
from .on_arrays import ArrayWorkspace

_LINE = LINE_BYTES // WORD_BYTES
_SKEW = 5  # cache lines between the starts of arrays, within a page


class CompiledWorkspace:
    """An array is real, and a view of a flat buffer whose rows are padded with zeros.

    A row takes an odd number of cache lines, which keeps a transform along a slow axis from
    fighting over a few cache sets.
    """

    xp = np

    def __init__(self, workers: Workers, setting_up: Callable[[], AbstractContextManager]) -> None:
        self._workers, self._setting_up = workers, setting_up
        self._kernels: dict[Formula, PointwiseKernel] = {}
        # Each array's address and its cache lines, by identity: NumPy is slow to tell.
        self._buffers: dict[int, tuple[int, int]] = {}

    def zeros(self, shape: tuple[int, ...], is_complex: bool = False) -> np.ndarray:
        lines = math.prod(shape[:-1]) * (-(-shape[-1] // _LINE) | 1)
        buffer = aligned_zeros(lines * _LINE, np.dtype(float), _SKEW * len(self._buffers))
        array = buffer.reshape(*shape[:-1], -1)[..., : shape[-1]]
        self._buffers[id(array)] = buffer.ctypes.data, lines
        return array

    def transform(self, waves: Sequence[Waves], shape: tuple[int, ...]) -> Any:
        if fft.is_compiled(waves, shape):
            return fft.CompiledTransform(waves, shape, self._workers)
        return ArrayWorkspace(np.zeros(()), self._workers.count).transform(waves, shape)

    def copy(self, source: np.ndarray, target: np.ndarray) -> None:
        """To a field of the engine's, whose rows are padded too."""
        if target.dtype == source.dtype and self._workers.count > 1 and source.ndim > 1:
            fft.copy(self._workers, source, target)
        else:
            target[...] = source

    def apply(
        self,
        formula: Formula,
        numbers: Sequence[float],
        inputs: Sequence[Any],
        outputs: Sequence[Any],
    ) -> list[float]:
        if formula not in self._kernels:
            with self._setting_up():
                counts = len(numbers), len(inputs), len(outputs)
                self._kernels[formula] = PointwiseKernel(formula, *counts, self._workers)
        addresses = [self._buffers[id(array)][0] for array in (*inputs, *outputs)]
        return self._kernels[formula](numbers, addresses, self._buffers[id(inputs[0])][1])
