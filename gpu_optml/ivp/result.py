"""What `solve_ivp` returns."""

from bisect import bisect_left
from itertools import pairwise
from typing import Any

import numpy as np

from ..core.arrays import Array, namespace_of, reshaped, to_host
from ..core.errors import InputError
from ..core.piece import Piece
from .small_tensors import Export


class OdeResult(dict[str, Any]):
    """SciPy's result fields and a few more, as keys and as attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the result has no field {name!r}")
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def __dir__(self) -> list[str]:
        return list(self)

    def __repr__(self) -> str:
        with np.printoptions(threshold=6, edgeitems=2):
            lines = [f"{name:>10}: {value}" for name, value in self.items()]
        return "\n".join(line.replace("\n", "\n" + " " * 12) for line in lines)


class OdeSolution:
    """The solution at any time: `sol(t)` has y0's shape, plus a last axis if t has one.

    Outside [t_min, t_max] it extends the nearest step's polynomial, as SciPy's does.
    """

    def __init__(
        self, pieces: list[Piece], end: float, shape: tuple, sign: float, export: Export
    ) -> None:
        self._pieces, self._shape, self._sign, self._export = pieces, shape, sign, export
        self._joints = [piece.start for piece in pieces[1:]]
        #: The times between which the pieces hold.
        self.ts = sign * np.array([pieces[0].start, *self._joints, end])
        self.t_min, self.t_max = float(self.ts.min()), float(self.ts.max())

    def __call__(self, t: Any) -> Array:
        times, y = self._sign * to_host(t).astype(float), self._pieces[0].y
        xp = namespace_of(y)
        if times.ndim == 0:
            piece = self._pieces[bisect_left(self._joints, float(times))]
            return self._export(reshaped(piece(float(times)), self._shape))
        if times.ndim > 1:
            raise InputError(f"t must be a number or one-dimensional, not of shape {times.shape}")
        order = np.argsort(times)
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
        return f"<solution on [{self.t_min:g}, {self.t_max:g}], in {len(self._pieces)} pieces>"


def time_last(rows: Array, shape: tuple) -> Array:
    """A row per time, as states with a last axis of time. No data moves."""
    return reshaped(rows.T, (*shape, rows.shape[0]))
