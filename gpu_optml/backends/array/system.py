"""A right-hand side given as a function, which may fail far from the solution."""

import math
from collections.abc import Callable
from contextvars import copy_context
from functools import partial

from ...core.arrays import Array, reshaped
from ...core.cursor import Cursor
from ...core.space import Space
from ...core.system import Function


class FunctionSystem:
    """`fun` may change its argument, and reuse its result's memory. `state` gives the flat one."""

    def __init__(
        self, fun: Function, space: Space, cursor: Cursor, state: Callable[[], Array]
    ) -> None:
        self.space, self._fun, self._cursor, self._state = space, fun, cursor, state
        # An attempt that overflows is rejected, and needs no warning. But `fun` keeps the
        # caller's error settings, unless its argument is wild.
        run: Callable[..., Array] = copy_context().run
        self._tame = partial(run, fun)

    def rhs(self, wild: bool) -> Function:
        return self._far_out if wild else self._tame

    def evaluate(self, t: float, y: Array, wild: bool = False) -> Array:
        """On a flat state, outside any attempt, and counted."""
        self._cursor.evaluations += 1
        return reshaped(self.rhs(wild)(t, reshaped(y, self.space.shape)), y.shape)

    def is_outside(self, t: float, y: Array) -> bool:
        return not self._raises(t, self.space.copy(self._state())) and self._raises(t, y)

    def _far_out(self, t: float, y: Array) -> Array:
        """A state outside the domain of `fun` gives NaN.

        An exception that the state is not to blame for goes through. So does one on the
        solution's own path, since rejections shorten the step until it is tame.
        """
        try:
            return self._fun(t, y)
        except Exception:
            if not self.is_outside(t, y):
                raise
        return reshaped(self._state() * math.nan, self.space.shape)

    def _raises(self, t: float, y: Array) -> bool:
        self._cursor.evaluations += 1
        try:
            self._fun(t, reshaped(y, self.space.shape))
        except Exception:
            return True
        return False
