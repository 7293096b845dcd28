"""A problem in the modes that make its constant linear part diagonal, for exponential solvers.

The stencil is the same as every other solver's. The transforms are scipy.fft's, in place on
padded rows, and the rest is compiled. Each runs on threads only if that is faster.
"""

from dataclasses import replace
from functools import cache, partial

import numpy as np
from numba import vectorize

from gpu_optml.backends.cpu.engine import available_cores
from gpu_optml.discrete.linear_part import linear_parts
from gpu_optml.discrete.transforms import Transform
from gpu_optml.equations.file import Problem

from .numba_rhs import numba_rates, solid_shape
from .system import discretise, fastest

_LINE = 8  # values in a cache line. Rows an odd number of lines apart do not evict each other


class Spectral:
    """Modes are flat arrays, which obey v' = eigenvalues · v + remainder(t, v)."""

    def __init__(self, problem: Problem) -> None:
        grid, y0 = discretise(problem)
        parts, waves = linear_parts(grid), []
        for kinds in zip(*(part.waves for part in parts), strict=True):
            kind, *others = set(kinds) - {"none"} or {"none"}
            if others:
                raise ValueError("the transforms need all fields to have one kind of wall")
            waves.append(kind)
        modes = np.stack([replace(p, waves=tuple(waves)).eigenvalues(y0.shape[1:]) for p in parts])
        self._shape, self.eigenvalues = modes.shape, modes.ravel()
        self.is_autonomous = not grid.program.clocks

        *rows, length = y0.shape
        self._padded = np.zeros((2, *rows, _LINE * (-(-length // _LINE) | 1)))
        self._state, self._slope = self._padded[..., :length]
        self._solid = self._padded.reshape(2, *solid_shape(self._padded.shape[1:]))
        transforms = {n: Transform(waves, np, y0, n) for n in {1, available_cores()}}
        loops = {threaded: numba_rates(grid, threaded) for threaded in (False, True)}
        self.start = transforms[1].forward(y0.copy()).ravel()

        def trial(workers: int, threaded: bool) -> None:
            self._transform, self._rates = transforms[workers], loops[threaded]
            self.remainder(0.0, self.start)

        settings = [(workers, threaded) for workers in transforms for threaded in loops]
        workers, threaded = fastest({each: partial(trial, *each) for each in settings})
        trial(workers, threaded)
        self.label = f"{workers} FFT workers, {'threaded' if threaded else 'serial'} Numba"

    def state(self, v: np.ndarray) -> np.ndarray:
        """It lasts until the next call."""
        if self._transform.is_complex:
            modes = v.reshape(self._shape).copy()
        else:
            modes = self._state
            modes[...] = v.real.reshape(self._shape)
        state = self._transform.backward(modes)
        if not np.may_share_memory(state, self._state):
            self._state[...] = state
        return self._state

    def remainder(self, t: float, v: np.ndarray) -> np.ndarray:
        self.state(v)
        self._rates(t, *self._solid)
        slope = self._transform.forward(self._slope)
        v = (v if self._transform.is_complex else v.real).reshape(self._shape)
        return _less_product(slope, self.eigenvalues.reshape(self._shape), v).ravel()


spectral = cache(Spectral)


@vectorize
def _less_product(total: complex, a: complex, b: complex) -> complex:
    return total - a * b
