"""Orthonormal transforms to the waves that fit a field's walls, and back.

Between walls a wave is cos(θ(j + ½)) if the low wall gives the gradient, and else the sine: these
are the cosine and sine transforms of types II and IV. Periodic axes take Hartley's, whose
waves are cos θj + sin θj. That is real too, but fits only a symmetric stencil. Others take
Fourier's, and the fastest such axis keeps only half of its modes. All array libraries give
the same layout.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np

from ..core.arrays import Array, Namespace

#: Along one axis: what the low and the high wall give, if it is transformed and has walls.
Waves = tuple[str, str] | Literal["Hartley", "Fourier", "none"]

# Up to these sizes, a product with the matrix of waves beats a fast transform.
_LARGEST_HOST_MATRIX, _LARGEST_MATRIX = 64, 4096


def _fourier_axes(waves: Sequence[Waves]) -> tuple[int, ...]:
    """As the array's axes, the fastest last."""
    return tuple(-1 - axis for axis in reversed(range(len(waves))) if waves[axis] == "Fourier")


def wall_angles(walls: tuple[str, str], cells: int) -> np.ndarray:
    return np.pi * (np.arange(cells) + walls.count("value") / 2) / cells


def angles(waves: Sequence[Waves], shape: tuple[int, ...]) -> list[np.ndarray]:
    """For x, y, z: each mode's phase from cell to cell, as arrays that broadcast."""
    thetas, halved = [], _fourier_axes(waves)[-1:]
    for axis, kind in enumerate(waves):
        cells = shape[-1 - axis]
        if isinstance(kind, tuple):
            theta = wall_angles(kind, cells)
        else:
            frequencies = np.fft.rfftfreq if (-1 - axis,) == halved else np.fft.fftfreq
            theta = 2 * np.pi * frequencies(cells) * (kind != "none")
        thetas.append(theta.reshape(-1, *[1] * axis))
    return thetas


class Transform:
    """For real arrays like `like`. Both ways, it may overwrite its argument."""

    def __init__(self, waves: Sequence[Waves], xp: Namespace, like: Array, threads: int) -> None:
        self._xp, self._fourier = xp, _fourier_axes(waves)
        self._lengths = [like.shape[axis] for axis in self._fourier]
        self.is_complex = bool(self._fourier)
        self._fft = xp.fft
        self._options: dict[str, Any] = {"norm": "ortho"}
        on_host = isinstance(like, np.ndarray)
        if on_host and (
            self._fourier or "Hartley" in waves or max(like.shape) > _LARGEST_HOST_MATRIX
        ):
            from scipy import fft

            self._fft, self._options = (
                fft,
                {"norm": "ortho", "workers": threads, "overwrite_x": True},
            )
        #: For each axis with real waves: a function of the array, and whether to go back.
        self._steps: list[Callable[[Array, bool], Array]] = []
        for axis, kind in enumerate(waves):
            if kind == "Hartley":
                self._steps.append(partial(self._hartley, axis))
            elif isinstance(kind, tuple):
                cells = like.shape[-1 - axis]
                if cells <= (_LARGEST_HOST_MATRIX if on_host else _LARGEST_MATRIX):
                    matrix = xp.asarray(_matrix(kind, cells), dtype=like.dtype, device=like.device)
                    self._steps.append(partial(_by_matrix, xp, matrix, axis))
                elif on_host:
                    self._steps.append(partial(self._by_scipy, kind, axis))
                else:
                    self._steps.append(partial(_by_fft, xp, kind, axis))

    def forward(self, array: Array) -> Array:
        for step in self._steps:
            array = step(array, False)
        if self._fourier:
            return self._fft.rfftn(array, axes=self._fourier, **self._options)
        return array

    def backward(self, array: Array) -> Array:
        if self._fourier:
            array = self._fft.irfftn(array, s=self._lengths, axes=self._fourier, **self._options)
        for step in self._steps:
            array = step(array, True)
        return array

    def keep_real(self, modes: Array) -> None:
        """Takes out what rounding has added that no real array has. No slope would damp it."""
        if not self._fourier:
            return
        xp, (*others, halved), cells = self._xp, self._fourier, self._lengths[-1]
        for index in [0] if cells % 2 else [0, cells // 2]:
            place = (..., slice(index, index + 1), *[slice(None)] * (-1 - halved))
            mirrored = modes[place]
            for axis in others:
                mirrored = xp.roll(xp.flip(mirrored, axis=axis), 1, axis=axis)
            modes[place] = (modes[place] + xp.conj(mirrored)) / 2

    def _hartley(self, axis: int, array: Array, back: bool) -> Array:
        """It is its own inverse."""
        modes = self._fft.fft(array, axis=-1 - axis, **self._options)
        return self._xp.real(modes) - self._xp.imag(modes)

    def _by_scipy(self, walls: tuple[str, str], axis: int, array: Array, back: bool) -> Array:
        name = "i" * back + ("dct" if walls[0] == "gradient" else "dst")
        kind = 2 if walls[0] == walls[1] else 4
        return getattr(self._fft, name)(array, kind, axis=-1 - axis, **self._options)


def wall_scales(walls: tuple[str, str], cells: int) -> np.ndarray:
    """The level wave and the alternating one have twice the others' mean square."""
    doubled = np.arange(cells) + walls.count("value") / 2
    return np.sqrt(np.where(doubled % cells == 0, 1, 2) / cells)


def _matrix(walls: tuple[str, str], cells: int) -> np.ndarray:
    """A row for each wave."""
    phases = np.outer(wall_angles(walls, cells), np.arange(cells) + 0.5)
    return wall_scales(walls, cells)[:, None] * (np.cos if walls[0] == "gradient" else np.sin)(
        phases
    )


def _by_matrix(xp: Namespace, matrix: Array, axis: int, array: Array, back: bool) -> Array:
    matrix = matrix.T if back else matrix
    if axis == 0:
        return array @ matrix.T
    rest = math.prod(array.shape[-axis:])
    return xp.reshape(matrix @ xp.reshape(array, (-1, matrix.shape[0], rest)), array.shape)


def _by_fft(xp: Namespace, walls: tuple[str, str], axis: int, array: Array, back: bool) -> Array:
    """θ_k (j + ½) is π k j / n, as in an FFT of twice the length, plus a part in j and one in k."""
    cells = array.shape[-1 - axis]
    theta, quarter = wall_angles(walls, cells), np.pi / 2 * (walls[0] == "value")
    by_cell = np.exp(-1j * theta[0] * np.arange(cells))
    by_wave = wall_scales(walls, cells) * np.exp(-1j * (theta / 2 - quarter))
    before, after = (
        xp.asarray(factors.reshape(-1, *[1] * axis), device=array.device)
        for factors in ((by_wave, by_cell) if back else (by_cell, by_wave))
    )
    modes = xp.fft.fft(array * before, n=2 * cells, axis=-1 - axis)
    return xp.real(modes[(..., slice(cells), *[slice(None)] * axis)] * after)
