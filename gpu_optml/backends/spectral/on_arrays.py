"""Runs pointwise formulas on NumPy, CuPy or torch arrays."""

from collections.abc import Callable, Sequence

import numpy as np

from ...core.arrays import Array, namespace_of, to_host
from ...core.spectral import Formula

_BLOCK_VALUES = 2**13  # on the host: a formula's many temporaries then stay in cache
_DEVICE_BLOCKS = 32  # elsewhere they only have to stay small beside the state,
_LEAST_DEVICE_VALUES = 2**22  # if that is large


class ArrayWorkspace:
    """It serves as its formulas' `Maths` too."""

    def __init__(self, like: Array) -> None:
        self.xp, self._device = namespace_of(like), like.device
        self._on_host = isinstance(like, np.ndarray) or getattr(like, "is_cpu", False)

    def zeros(self, shape: tuple[int, ...], is_complex: bool = False) -> Array:
        dtype = self.xp.complex128 if is_complex else self.xp.float64
        return self.xp.zeros(shape, dtype=dtype, device=self._device)

    def factors(self, values: np.ndarray, for_complex: bool) -> Array:
        """Host numbers, in a form that can multiply its arrays."""
        return self.xp.asarray(values, device=self._device)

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

    def close(self) -> None:
        pass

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
