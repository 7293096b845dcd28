"""The two ways to collect `t` and `y`: at every step, or at given times."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from ..core.arrays import Array, namespace_of, reshaped
from ..core.piece import Interpolant
from .memory import require_room


class EveryStep:
    """Keeps the state that each step ends with."""

    #: `save` needs the interpolant of a step that ends after this.
    next_time = np.inf

    def __init__(self) -> None:
        self._times: list[float] = []
        self._states: list[Array] = []

    def save(self, end: float, y_end: Array, piece: Interpolant | None) -> None:
        self._times.append(end)
        self._states.append(y_end)

    def save_all(self, ends: Sequence[float], states: Sequence[Array]) -> None:
        self._times += ends
        self._states += states

    def collected(self) -> tuple[np.ndarray, Array]:
        """The times, and a row for each."""
        return np.array(self._times), stack(self._states, self._states[0])


class AtTimes:
    """Keeps the solution at increasing times, wherever the steps fall."""

    def __init__(self, times: np.ndarray, y: Array) -> None:
        require_room(len(times), y)
        self._times = times
        shape, like = (len(times), y.shape[0]), {"dtype": y.dtype, "device": y.device}
        self._allocate = partial(namespace_of(y).empty, shape, **like)
        self._ahead = [*times.tolist(), np.inf]
        self._count, self.next_time = 0, self._ahead[0]

    def save(self, end: float, y_end: Array, piece: Interpolant | None) -> None:
        if self.next_time > end:
            return
        low = self._count
        self._count = high = bisect_right(self._ahead, end, low, len(self._times))
        self.next_time = self._ahead[high]
        if self._ahead[high - 1] == end:
            high -= 1
            self._rows[high, :] = y_end
        if piece is not None:
            # In batches, so that the temporaries stay small.
            batch = max(1, 2**17 // max(y_end.shape[0], 1))
            for first in range(low, high, batch):
                last = min(first + batch, high)
                self._rows[first:last, :] = piece.at_each(self._times[first:last])

    def collected(self) -> tuple[np.ndarray, Array]:
        return self._times[: self._count], self._rows[: self._count, :]

    @cached_property
    def _rows(self) -> Array:
        """Made late, so that a run that saves only its end holds one state less."""
        return self._allocate()


def stack(states: list[Array], like: Array) -> Array:
    """A row for each flat state; there may be none."""
    return reshaped(namespace_of(like).concat(states or [like[:0]]), (len(states), like.shape[0]))
