"""Keeps the saved solution from exhausting the memory that holds it."""

from ..core.arrays import Array, namespace_of
from ..core.errors import InputError
from ..core.memory import free_bytes, gigabytes

# Python's own bookkeeping for each saved state.
_OVERHEAD = 300
# Asking the system takes a while, so less than this is taken on trust.
_TRIFLE = 2**22


class MemoryGuard:
    """Counts saved states, so that the run can stop while there is room to return them."""

    def __init__(self, y: Array, dense: bool) -> None:
        self._y = namespace_of(y).asarray(y[:0], copy=True)  # for its device alone
        self._state_bytes = _bytes_of(y) + _OVERHEAD
        #: The caller counts the states that it saves, and asks for room once they are `due`.
        self.states, self.due = 0, _TRIFLE / self._state_bytes
        self.complaint = (
            "keeping every step would exhaust the memory; pass t_eval with the times you need"
            + (", and no dense_output" if dense else "")
        )

    def has_room(self) -> bool:
        saved = self.states * self._state_bytes
        # Joining the states into one array takes as much again, and the steps need some too.
        room = free_bytes(self._y) - saved * 9 // 8 - 16 * self._state_bytes
        self.due = (saved + min(room // 4, max(saved // 4, _TRIFLE))) / self._state_bytes
        return room > _TRIFLE


def require_room(states: int, y: Array) -> None:
    """Refuse a `t_eval` whose result cannot be held."""
    needed = states * _bytes_of(y)
    if needed > _TRIFLE and needed > (free := free_bytes(y)):
        raise InputError(
            f"the solution at the {states} times of t_eval needs {gigabytes(needed)}, "
            f"and {gigabytes(free)} are free: ask for fewer times"
        )


def _bytes_of(y: Array) -> int:
    if hasattr(y, "nbytes"):
        return y.nbytes
    xp = namespace_of(y)
    parts = 2 if xp.isdtype(y.dtype, "complex floating") else 1
    return y.shape[0] * parts * xp.finfo(y.dtype).bits // 8
