"""A problem in the modes that make its constant linear part diagonal, for exponential solvers.

The stencil is the same as every other solver's, and compiled. The transforms are the fastest of
gpu_optml's own and scipy.fft's, on padded rows. Each runs on threads only if that is faster.
"""

from contextlib import nullcontext
from dataclasses import replace
from functools import cache, partial
from itertools import product

import numpy as np
from numba import vectorize

from gpu_optml.backends.cpu.workers import Workers, available_cores
from gpu_optml.backends.spectral.compiled import CompiledWorkspace
from gpu_optml.backends.spectral.on_arrays import ArrayWorkspace
from gpu_optml.discrete.linear_part import linear_parts
from gpu_optml.equations.file import Problem

from .numba_rhs import numba_rates, solid_shape
from .system import discretise, fastest

_LINE = 8  # values in a cache line. Rows an odd number of lines apart do not evict each other


def _padded(array: np.ndarray) -> np.ndarray:
    *rows, length = array.shape
    padded = np.zeros((*rows, _LINE * (-(-length // _LINE) | 1)), array.dtype)
    padded[..., :length] = array
    return padded


class Spectral:
    """Modes are flat arrays, which obey v' = eigenvalues · v + remainder(t, v).

    A solver that `is_complex` anyway gets Fourier's modes on periodic axes, which are half as many.
    One that `uses_blas` gets a serial stencil: beside BLAS's threads, Numba's are far slower.
    """

    def __init__(self, problem: Problem, is_complex: bool, uses_blas: bool = False) -> None:
        grid, y0 = discretise(problem)
        parts, waves, shape = linear_parts(grid), [], y0.shape[1:]
        for kinds in zip(*(part.waves for part in parts), strict=True):
            kind, *others = set(kinds) - {"none"} or {"none"}
            if others:
                raise ValueError("the transforms need all fields to have one kind of wall")
            waves.append("Fourier" if kind == "Hartley" and is_complex else kind)
        modes = np.stack([replace(p, waves=tuple(waves)).eigenvalues(shape) for p in parts])
        modes = modes if modes.imag.any() else modes.real
        self.eigenvalues, self.is_autonomous = _padded(modes).ravel(), not grid.program.clocks
        self._modes = _padded(np.zeros(modes.shape, complex if "Fourier" in waves else float))
        self._own = ..., slice(modes.shape[-1])
        values = _padded(np.stack([y0, y0]))
        self._state, self._slope = values[..., : shape[-1]]
        self._solid = values.reshape(2, *solid_shape(values.shape[1:]))

        transforms = {}
        for n in {1, available_cores()}:
            transforms[f"SciPy's on {n}"] = ArrayWorkspace(y0, n).transform(waves, shape)
            compiled = CompiledWorkspace(Workers(n, n), nullcontext)
            transforms[f"gpu_optml's on {n}"] = compiled.transform(waves, shape)
        loops = {"serial": numba_rates(grid, False)}
        if not uses_blas:
            loops["threaded"] = numba_rates(grid, True)
        self._transform = transforms["SciPy's on 1"]
        self.start = self._forward(self._state).copy()

        def trial(transform: str, loop: str) -> None:
            self._transform, self._rates = transforms[transform], loops[loop]
            self.remainder(0.0, self.start)

        best = fastest({each: partial(trial, *each) for each in product(transforms, loops)})
        trial(*best)
        self.label = "transforms: {} threads, {} Numba".format(*best)

    def state(self, v: np.ndarray) -> np.ndarray:
        """It lasts until the next call."""
        modes = v.reshape(self._modes.shape)
        if modes.dtype != self._modes.dtype:
            self._modes[...], modes = modes.real, self._modes
        for source, target in zip(modes[self._own], self._state, strict=True):
            self._transform.backward(source, target)
        return self._state

    def remainder(self, t: float, v: np.ndarray) -> np.ndarray:
        self.state(v)
        self._rates(t, *self._solid)
        slope = self._forward(self._slope)
        return _less_product(slope, self.eigenvalues, v if slope.dtype == complex else v.real)

    def _forward(self, values: np.ndarray) -> np.ndarray:
        for source, target in zip(values, self._modes[self._own], strict=True):
            self._transform.forward(source, target)
        return self._modes.ravel()


spectral = cache(Spectral)


@vectorize
def _less_product(total: complex, a: complex, b: complex) -> complex:
    return total - a * b
