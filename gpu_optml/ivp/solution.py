"""Dense output."""

import sys
from bisect import bisect_left
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from ..core.arrays import Array, namespace_of, on_device_of, reshaped, to_host
from ..core.errors import InputError
from ..core.piece import Interpolant
from .result import time_last
from .small_tensors import Export


class OdeSolution:
    """The solution at any time: `sol(t)` has y0's shape, plus a last axis if t has one.

    Outside [t_min, t_max] it extends the nearest step's polynomial. It has the attributes of
    SciPy's `OdeSolution`, and passes for one.
    """

    def __init__(
        self,
        pieces: list[Interpolant],
        end: float,
        shape: tuple,
        sign: float,
        export: Export,
        like: Array,
    ) -> None:
        self._pieces, self._shape, self._sign, self._export = pieces, shape, sign, export
        self._like = like  # a flat state
        self._joints = [piece.start for piece in pieces[1:]]
        #: The times between which the pieces hold.
        self.ts = sign * np.array([pieces[0].start, *self._joints, end])
        self.n_segments, self.ascending = len(pieces), sign > 0
        self.ts_sorted, self.side = (self.ts, "left") if sign > 0 else (self.ts[::-1], "right")
        self.t_min, self.t_max = self.ts_sorted[0], self.ts_sorted[-1]

    @cached_property
    def interpolants(self) -> list["OdeSolution"]:
        """One for each step, which has the `t_old` and `t` of a `DenseOutput` too."""
        steps = []
        for piece, end in zip(self._pieces, self._sign * self.ts[1:], strict=True):
            step = OdeSolution([piece], end, self._shape, self._sign, self._export, self._like)
            vars(step).update(t_old=step.ts[0], t=step.ts[1])
            steps.append(step)
        return steps

    def __call__(self, t: Any) -> Array:
        with on_device_of(self._like):
            return self._at(self._sign * to_host(t).astype(float))

    def _at(self, times: np.ndarray) -> Array:
        if times.ndim == 0:
            piece = self._pieces[bisect_left(self._joints, float(times))]
            return self._export(reshaped(piece(float(times)), self._shape))
        if times.ndim > 1:
            raise InputError(f"t must be a number or one-dimensional, not of shape {times.shape}")
        y = self._like
        xp, order = namespace_of(y), np.argsort(times)
        times = times[order]
        cuts = [0, *np.searchsorted(times, self._joints, side="right").tolist(), len(times)]
        rows = xp.empty((len(times), y.shape[0]), dtype=y.dtype, device=y.device)
        for piece, (low, high) in zip(self._pieces, pairwise(cuts), strict=True):
            if low < high:
                rows[low:high, :] = piece.at_each(times[low:high])
        if (order[1:] < order[:-1]).any():
            rows = xp.take(rows, xp.asarray(np.argsort(order), device=y.device), axis=0)
        return self._export(time_last(rows, self._shape))

    def __repr__(self) -> str:
        return f"<solution on [{self.t_min:g}, {self.t_max:g}], in {self.n_segments} pieces>"

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` asks for this. To inherit, every dense run would have to import SciPy."""
        return getattr(sys.modules.get("scipy.integrate"), "OdeSolution", OdeSolution)

    def __reduce__(self) -> tuple:
        end = self._sign * self.ts[-1]
        arguments = self._pieces, end, self._shape, self._sign, self._export, self._like
        return OdeSolution, arguments, vars(self)
