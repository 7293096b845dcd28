"""A first step, from the sizes of y, y' and y'' (Hairer, Nørsett and Wanner, II.4)."""

import math
from collections.abc import Callable

from .arrays import Array
from .cursor import Cursor
from .errors import IntegrationError
from .system import Function


def hairer_step(
    fun: Function,
    norm: Callable[[Array], float],
    cursor: Cursor,
    y: Array,
    slope: Array,
    error_order: int,
) -> float:
    """`norm` measures in units of the tolerance. Calls `fun` once, before any switch."""
    t = cursor.t
    span = min(max(cursor.latest - t, math.ulp(t)), cursor.max_step)
    size, speed = norm(y), norm(slope)
    if math.isnan(speed):
        raise IntegrationError(t, "the right-hand side gives NaN at the initial state")
    trial = min(0.01 * size / speed if 1e-5 <= min(size, speed) <= speed < math.inf else 1e-6, span)
    bend = norm(fun(min(t + trial, cursor.latest), y + trial * slope) - slope) / trial
    fastest = max(speed, bend)
    if 1e-15 < fastest < math.inf:
        step = (0.01 / fastest) ** (1 / error_order)
    else:
        step = max(1e-6, 1e-3 * trial)
    # Far from t = 0, the estimate may lie below what t can resolve.
    return max(min(100 * trial, step, cursor.max_step), 1e-14 * abs(t))
