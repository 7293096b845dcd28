"""Runs pointwise formulas and transforms on NumPy, CuPy or torch arrays."""

from collections.abc import Callable, Sequence

import numpy as np

from ...core.arrays import Array, namespace_of, to_host
from ...core.spectral import Formula
from ...discrete.transforms import Transform, Waves

_BLOCK_VALUES = 2**13  # on the host: a formula's many temporaries then stay in cache
_DEVICE_BLOCKS = 32  # elsewhere they only have to stay small beside the state,
_LEAST_DEVICE_VALUES = 2**22  # if that is large


class ArrayTransform:
    """From a source, which it keeps unless that is the target too."""

    def __init__(self, transform: Transform) -> None:
        self._transform, self.keep_real = transform, transform.keep_real

    def forward(self, source: Array, target: Array) -> None:
        _move(self._transform.forward(self._spare(source, target, "float64")), target)

    def backward(self, source: Array, target: Array) -> None:
        _move(self._transform.backward(self._spare(source, target, "complex128")), target)

    def _spare(self, source: Array, target: Array, dtype: str) -> Array:
        """A copy that the transform may overwrite."""
        if self._transform.is_complex:
            xp = namespace_of(source)
            return xp.astype(source, getattr(xp, dtype))
        if source is not target:
            target[...] = source
        return target


def _move(source: Array, target: Array) -> None:
    """Unless a transform has worked in place."""
    place = getattr(source, "__array_interface__", None)
    if place is None or place["data"] != target.__array_interface__["data"]:
        target[...] = source


class ArrayWorkspace:
    """It serves as its formulas' `Maths` too."""

    def __init__(self, like: Array, threads: int = 1) -> None:
        self.xp, self._device, self._threads = namespace_of(like), like.device, threads
        self._on_host = isinstance(like, np.ndarray) or getattr(like, "is_cpu", False)

    def zeros(self, shape: tuple[int, ...], is_complex: bool = False) -> Array:
        dtype = self.xp.complex128 if is_complex else self.xp.float64
        return self.xp.zeros(shape, dtype=dtype, device=self._device)

    def transform(self, waves: Sequence[Waves], shape: tuple[int, ...]) -> "ArrayTransform":
        like = self.xp.broadcast_to(self.zeros(()), shape)
        return ArrayTransform(Transform(waves, self.xp, like, self._threads))

    def copy(self, source: Array, target: Array) -> None:
        target[...] = source

    def apply(
        self,
        formula: Formula,
        numbers: Sequence[float],
        inputs: Sequence[Array],
        outputs: Sequence[Array],
    ) -> list[float]:
        xp, numbers, sums, peaks = self.xp, list(map(float, numbers)), [], []
        with np.errstate(all="ignore"):
            for rows in self._blocks(inputs[0].shape):
                outcome = formula(self, numbers, [array[rows, ...] for array in inputs])
                sums.append([xp.sum(abs(value) ** 2) for value in outcome.squares])
                peaks.append([xp.max(value) for value in outcome.peaks])
                for array, result in zip(outputs, outcome.results, strict=True):
                    array[rows, ...] = result
            totals = [xp.sum(xp.stack(parts)) for parts in zip(*sums, strict=True)]
            totals += [xp.max(xp.stack(parts)) for parts in zip(*peaks, strict=True)]
        return to_host(xp.stack(totals)).tolist() if totals else []

    def exp(self, x: Array) -> Array:
        return self.xp.exp(x)

    def maximum(self, a: Array, b: Array) -> Array:
        return self.xp.maximum(a, b)

    def where_below(
        self, x: Array, limit: float, rare: Callable[[], list[Array]], usual: list[Array]
    ) -> list[Array]:
        is_below = x < limit
        if self._on_host and not self.xp.any(is_below):
            return usual
        return [self.xp.where(is_below, *pair) for pair in zip(rare(), usual, strict=True)]

    def _blocks(self, shape: tuple[int, ...]) -> list[slice]:
        size = int(np.prod(shape))
        most = _BLOCK_VALUES if self._on_host else max(size // _DEVICE_BLOCKS, _LEAST_DEVICE_VALUES)
        rows = max(1, most * shape[0] // size)
        return [slice(row, min(row + rows, shape[0])) for row in range(0, shape[0], rows)]
