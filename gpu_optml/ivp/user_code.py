"""Calls the user's functions in their terms, and checks what comes back."""

from collections.abc import Callable
from contextvars import copy_context
from typing import Any

import numpy as np
from array_api_compat import is_cupy_array, is_torch_array

from ..core.arrays import Array, namespace_of, reshaped, to_host
from ..core.errors import InputError, IntegrationError
from ..core.system import Function

# On their way out, the loop would take these for its own, or Python would replace them.
_AMBIGUOUS = (StopIteration, IntegrationError)
# What small systems return. In one dimension they hide no masks, and need no check for them.
_SEQUENCES = {list, tuple, float, np.float64}
_PLAIN = {*_SEQUENCES, np.ndarray}


class UserError(Exception):
    """Carries an exception from the user's code through the loop, as its only argument."""


def right_hand_side(fun: Callable[..., Any], args: tuple, y0: Array, sign: float) -> Function:
    """`fun` in forward time, with results of y0's library, shape, dtype and device."""
    kind, shape, dtype, device = type(y0), y0.shape, y0.dtype, y0.device
    is_numpy = kind is np.ndarray
    clock, array, short_cut = _clock(y0), np.array, _SEQUENCES if is_numpy and y0.ndim < 2 else ()

    def rhs(t: float, y: Array) -> Array:
        try:
            value = fun(clock(t), y, *args) if args else fun(clock(t), y)
        except _AMBIGUOUS as error:
            raise UserError(error) from None
        if type(value) is kind:
            pass
        elif type(value) in short_cut:
            try:
                value = array(value)
            except ValueError:
                value = as_array(value, y0)
        else:
            value = as_array(value, y0)
        if (
            value.shape != shape
            or (value.dtype is not dtype and value.dtype != dtype)
            or (not is_numpy and (value.device != device or getattr(value, "requires_grad", False)))
        ):
            value = _conform(value, y0)
        return value

    return rhs if sign > 0 else lambda s, y: -rhs(-s, y)


def on_copies(fun: Callable[..., Any], args: tuple, y0: np.ndarray) -> Function:
    """`right_hand_side` for a caller that keeps both the argument and the result.

    LSODA's steps cost little beyond their calls, so this makes none that it can avoid.
    """
    shape, dtype, one, array = y0.shape, y0.dtype, np.float64(1), np.array

    def rhs(t: float, y: np.ndarray) -> np.ndarray:
        try:
            value = fun(one * t, y.copy(), *args) if args else fun(one * t, y.copy())
        except _AMBIGUOUS as error:
            raise UserError(error) from None
        if type(value) in _PLAIN:
            try:
                if (slope := array(value)).dtype is dtype and slope.shape == shape:
                    return slope
            except ValueError:
                pass
        return _conform(value, y0).copy()

    return rhs


def user_function(function: Callable[..., Any], args: tuple, y0: Array) -> Function:
    """With the time's type and the `args` that the user expects."""
    clock = _clock(y0)

    def wrapped(t: float, y: Array) -> Any:
        try:
            return function(clock(t), y, *args)
        except _AMBIGUOUS as error:
            raise UserError(error) from None

    return wrapped


def _clock(y0: Array) -> Callable[[float], float]:
    """Time is a NumPy float, so that 1/0 is infinite. Some libraries cannot multiply by one."""
    is_known = isinstance(y0, np.ndarray) or is_torch_array(y0) or is_cupy_array(y0)
    return np.float64 if is_known else float


def on_columns(fun: Callable[..., Any], y0: Array) -> Callable[..., Any]:
    """A function that takes states as columns, as SciPy's `vectorized` says, on one state."""

    def single(t: float, y: Array, *args: Any) -> Array:
        value = as_array(fun(t, y[..., None], *args), y0)
        return value[..., 0] if value.shape == (*y0.shape, 1) else value

    return single


def of_state(function: Callable[..., Any], args: tuple, y0: Array, sign: float) -> Function:
    """An event, callback or bound as a function of forward time and a flat state.

    It gets a copy of the state, and runs under the caller's NumPy error settings.
    """
    xp, shape, device = namespace_of(y0), y0.shape, y0.device
    run, call = copy_context().run, user_function(function, args, y0)
    return lambda s, y: run(
        call, sign * s, reshaped(xp.asarray(y, device=device, copy=True), shape)
    )


def as_number(value: Any, source: str) -> float:
    """A real number, or an array that holds one, as a float."""
    if isinstance(value, float | int):
        return float(value)
    if isinstance(value, list | tuple) and len(value) == 1:
        return as_number(value[0], source)
    try:
        if "complex" in str(getattr(value, "dtype", "")):
            raise TypeError("it is complex")
        if hasattr(value, "shape") and value.shape:
            value = reshaped(value, ())
        return float(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{source} must be one real number, not {value!r}") from error


def host_numbers(values: Any, name: str, complex_ok: bool = False) -> np.ndarray:
    try:
        array = np.array(values) if isinstance(values, list | tuple) else to_host(values)
        if array.dtype == object and not any(value is None for value in array.flat):
            array = array.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from error
    if _has_masked(values, array.ndim):
        raise InputError(f"{name} has masked values: give them numbers, with .filled(...)")
    if array.dtype.kind not in ("biufc" if complex_ok else "biuf"):
        raise InputError(f"{name} must hold {'' if complex_ok else 'real '}numbers, not {values!r}")
    return array


def _has_masked(values: Any, ndim: int) -> bool:
    """NumPy would use what lies under a mask. Of a masked number in a list, it makes NaN."""
    if isinstance(values, list | tuple):
        return ndim > 1 and any(_has_masked(part, ndim - 1) for part in values)
    return type(values) is not np.ndarray and np.ma.is_masked(values)


def _conform(value: Any, y0: Array) -> Array:
    xp, value = namespace_of(y0), as_array(value, y0)
    if value.shape != y0.shape:
        if _long_axes(value) != _long_axes(y0):
            raise InputError(
                f"fun returned shape {tuple(value.shape)}, but y0 has shape {tuple(y0.shape)}: "
                "return one derivative for each entry of y, in y's shape"
            )
        value = reshaped(value, y0.shape)
    if value.dtype == y0.dtype:
        return value
    if xp.isdtype(value.dtype, "complex floating") and xp.isdtype(y0.dtype, "real floating"):
        raise InputError("fun returned complex values for a real y0: pass y0 with a complex dtype")
    with np.errstate(over="ignore"):
        return xp.astype(value, y0.dtype)


def _long_axes(array: Array) -> list[int]:
    return [extent for extent in array.shape if extent != 1]


def as_array(value: Any, y0: Array) -> Array:
    xp = namespace_of(y0)
    if value is None:
        raise InputError("fun returned None: it must return the derivative")
    if getattr(value, "requires_grad", False):
        raise InputError(
            "fun returned a tensor that requires gradients, and solve_ivp does not differentiate: "
            "call it under torch.no_grad(), or return result.detach()"
        )
    if xp is np and not is_cupy_array(value) and (not is_torch_array(value) or value.is_cpu):
        return host_numbers(value, "fun's result", complex_ok=True)
    if isinstance(value, list | tuple):
        return xp.stack([as_array(part, y0) for part in value])
    if isinstance(value, int | float | complex):
        dtype = xp.complex128 if isinstance(value, complex) else y0.dtype
        return xp.asarray(value, dtype=dtype, device=y0.device)
    if isinstance(value, np.ndarray | np.generic) and is_torch_array(y0) and y0.is_cpu:
        return xp.asarray(host_numbers(value, "fun's result", complex_ok=True), copy=True)
    if not isinstance(value, type(y0)) or value.device != y0.device:
        raise InputError(
            f"fun returned {_describe(value)}, but y0 is {_describe(y0)}: "
            "compute the derivative with y's library, on y's device"
        )
    return value


def _describe(value: Any) -> str:
    kind = type(value)
    library = kind.__module__.partition(".")[0]
    return f"a {library}.{kind.__name__} on device {getattr(value, 'device', 'cpu')}"
