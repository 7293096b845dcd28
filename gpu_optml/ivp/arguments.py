"""Checks the arguments of `solve_ivp`, and puts them in the engine's terms."""

import math
import warnings
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import is_array_api_obj, is_jax_array, is_torch_array

from ..core.arrays import Array, all_finite, namespace_of
from ..core.errors import InputError
from ..core.loop import Switch
from ..core.precision import smallest_rtol
from ..core.system import Goal
from .user_code import as_number, host_numbers

_HOST_TYPES = (np.ndarray, list, np.generic)
# Stands in for an infinite end, with room for the arithmetic on it.
FOREVER = 1e200


class Request(NamedTuple):
    """The problem as the user gave it, with its goal in forward time."""

    fun: Callable[..., Any]
    args: tuple
    y0: Array
    vectorized: bool
    goal: Goal
    sign: float


def initial_state(y0: Any) -> Array:
    """y0 as an array of float32, float64 or their complex types, where it was."""
    if getattr(y0, "requires_grad", False):
        raise InputError(
            "y0 requires gradients, and solve_ivp does not differentiate: pass y0.detach()"
        )
    if isinstance(y0, _HOST_TYPES) or not is_array_api_obj(y0) or is_jax_array(y0):
        y0 = host_numbers(y0, "y0", complex_ok=True)
    elif is_torch_array(y0):
        y0 = y0.detach()  # a frozen Parameter becomes the plain tensor that `fun` returns
    xp = namespace_of(y0)
    if y0.dtype not in (xp.float64, xp.float32, xp.complex128, xp.complex64):
        is_complex = xp.isdtype(y0.dtype, "complex floating")
        y0 = xp.astype(y0, xp.complex128 if is_complex else xp.float64)
    if not all_finite(y0):
        raise InputError(
            "y0 holds NaN or infinity. All components of the initial state `y0` must be finite."
        )
    return y0


def in_double(y0: Array) -> Array:
    """A NumPy state as SciPy takes it. Another library's `fun` may need its own precision."""
    return y0.astype(np.result_type(y0, float), copy=False) if isinstance(y0, np.ndarray) else y0


def forward_goal(
    t_span: Iterable[float], y0: Array, rtol: Any, atol: Any, max_step: float
) -> tuple[Goal, float]:
    """The goal in forward time, and the sign that turns that into the user's time."""
    try:
        t0, t1 = t_span
    except (TypeError, ValueError) as error:
        raise InputError(f"t_span must be a pair (start, end), not {t_span!r}") from error
    t0, t1 = as_number(t0, "the start of t_span"), as_number(t1, "the end of t_span")
    if not math.isfinite(t0) or math.isnan(t1):
        raise InputError(f"t_span needs a finite start and an end that is not NaN, not {t_span!r}")
    sign = -1.0 if t1 < t0 else 1.0
    end = FOREVER if math.isinf(t1) else sign * t1
    least = smallest_rtol(float(namespace_of(y0).finfo(y0.dtype).eps))
    rtol, atol = _tolerance(rtol, "rtol", y0, least), _tolerance(atol, "atol", y0, 0.0)
    return Goal(sign * t0, end, rtol, atol, positive(max_step, "max_step")), sign


def positive(value: Any, name: str) -> float:
    number = as_number(value, name)
    if not number > 0:
        raise InputError(f"{name} must be positive, not {value!r}")
    return number


def count(value: Any, name: str) -> float:
    number = positive(value, name)
    if number < math.inf and not number.is_integer():
        raise InputError(f"{name} must be a whole number, not {value!r}")
    return number


def first_proposal(first_step: Any, goal: Goal) -> float:
    step = positive(first_step, "first_step")
    if 0 < goal.t_end - goal.t_start < step:
        raise InputError(f"first_step = {step!r} is longer than t_span")
    return max(step, 1e-14 * abs(goal.t_start))


def _forward_times(times: Any, name: str, goal: Goal, sign: float) -> np.ndarray:
    """Times within the span, in forward time."""
    given = host_numbers(times, name)
    forward = sign * given.astype(float)
    if forward.ndim != 1:
        raise InputError(f"{name} must be one-dimensional, not of shape {forward.shape}")
    if given.dtype == np.float32:  # which may round an end of the span to a time outside it
        nearest = np.clip(forward, goal.t_start, goal.t_end)
        forward = np.where(nearest.astype(np.float32) == forward, nearest, forward)
    inside = (goal.t_start <= forward) & (forward <= goal.t_end)
    if not inside.all():
        raise InputError(f"{name} holds {sign * forward[~inside][0]}, which is not within t_span")
    return forward


def saved_times(t_eval: Any, goal: Goal, sign: float) -> np.ndarray:
    times = _forward_times(t_eval, "t_eval", goal, sign)
    if (times[1:] <= times[:-1]).any():
        raise InputError("t_eval must be sorted in the direction of t_span, with no repeats")
    return times


def switches(t_stops: Any, goal: Goal, sign: float) -> list[Switch]:
    """`fun` is called one float to either side of each time, so > and >= both work."""
    times = np.unique(_forward_times(t_stops, "t_stops", goal, sign)).tolist()
    return [Switch(math.nextafter(t, -math.inf), t, math.nextafter(t, math.inf)) for t in times]


def extra_arguments(args: Any) -> tuple:
    if args is None:
        return ()
    if not isinstance(args, Iterable):
        raise TypeError(f"Supplied 'args' cannot be unpacked. Pass a tuple: args=({args!r},)")
    return tuple(args)


def _tolerance(value: Any, name: str, y0: Array, least: float) -> float | Array:
    """A float, or a flat array beside y0."""
    if isinstance(value, float):
        smallest = largest = float(value)
    else:
        value = host_numbers(value, name).astype(float)
        smallest, largest = value.min(initial=math.inf), value.max(initial=0)
    if not smallest >= 0:
        raise InputError(f"{name} must not be negative or NaN")
    if largest == math.inf:
        if name == "rtol":
            raise InputError("rtol must be finite")
        value = np.minimum(value, math.sqrt(namespace_of(y0).finfo(y0.dtype).max))
    if smallest < least:
        message = f"At least one element of {name} is too small for {y0.dtype}: using {least:.3g}"
        warnings.warn(message, stacklevel=4)
    if isinstance(value, float) or value.shape in ((), (1,)):
        return max(float(value if isinstance(value, float) else value.item()), least)
    try:
        spread = np.broadcast_to(np.maximum(value, least), y0.shape)
    except ValueError as error:
        raise InputError(
            f"{name} has shape {value.shape}, which does not broadcast to y0's {tuple(y0.shape)}"
        ) from error
    xp = namespace_of(y0)
    return xp.asarray(spread.flatten(), dtype=xp.real(y0).dtype, device=y0.device)
