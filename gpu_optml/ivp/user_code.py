"""Calls the user's functions in their terms, and checks what comes back."""

import math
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
_NUMPY = np.empty(0)


class UserError(Exception):
    """Carries an exception from the user's code through the loop, as its only argument."""


def right_hand_side(fun: Callable[..., Any], args: tuple, y0: Array, sign: float) -> Function:
    """`fun` in forward time, with results of y0's library, shape, dtype and device."""
    kind, shape, dtype, device = type(y0), y0.shape, y0.dtype, y0.device
    is_numpy = kind is np.ndarray
    convert = _as_numpy if is_numpy else lambda value: _as_array(value, y0)

    def rhs(t: float, y: Array) -> Array:
        try:
            value = fun(t, y, *args) if args else fun(t, y)
        except _AMBIGUOUS as error:
            raise UserError(error) from None
        if type(value) is not kind:
            value = convert(value)
        if (
            value.shape != shape
            or (value.dtype is not dtype and value.dtype != dtype)
            or (not is_numpy and (value.device != device or getattr(value, "requires_grad", False)))
        ):
            value = _conform(value, y0)
        return value

    return rhs if sign > 0 else lambda s, y: -rhs(-s, y)


def on_columns(fun: Callable[..., Any], y0: Array) -> Callable[..., Any]:
    """A function that takes states as columns, as SciPy's `vectorized` says, on one state."""

    def single(t: float, y: Array, *args: Any) -> Array:
        value = _as_array(fun(t, y[..., None], *args), y0)
        return value[..., 0] if value.shape == (*y0.shape, 1) else value

    return single


def of_state(function: Callable[..., Any], args: tuple, y0: Array, sign: float) -> Function:
    """An event, callback or bound as a function of forward time and a flat state.

    It gets a copy of the state, and runs under the caller's NumPy error settings.
    """
    xp, shape, device, call = namespace_of(y0), y0.shape, y0.device, copy_context().run

    def wrapped(s: float, y: Array) -> Any:
        y = xp.asarray(y, device=device, copy=True)
        try:
            return call(function, sign * s, reshaped(y, shape), *args)
        except _AMBIGUOUS as error:
            raise UserError(error) from None

    return wrapped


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


def _as_numpy(value: Any) -> np.ndarray:
    """`_as_array` with a short cut for lists, which is what small systems return."""
    if type(value) in (list, tuple, float, np.float64):
        try:
            if (array := np.array(value)).ndim < 2:  # else its rows may have masks
                return array
        except ValueError:
            pass
    return _as_array(value, _NUMPY)


def _conform(value: Any, y0: Array) -> Array:
    xp, value = namespace_of(y0), _as_array(value, y0)
    if value.shape != y0.shape:
        if math.prod(value.shape) != 1 or math.prod(y0.shape) != 1:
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


def _as_array(value: Any, y0: Array) -> Array:
    xp = namespace_of(y0)
    if value is None:
        raise InputError("fun returned None: it must return the derivative")
    if getattr(value, "requires_grad", False):
        raise InputError(
            "fun returned a tensor that requires gradients, and solve_ivp does not differentiate: "
            "call it under torch.no_grad(), or return result.detach()"
        )
    if xp is np and not (is_torch_array(value) or is_cupy_array(value)):
        return host_numbers(value, "fun's result", complex_ok=True)
    if isinstance(value, list | tuple):
        return xp.stack([_as_array(part, y0) for part in value])
    if isinstance(value, int | float | complex):
        dtype = xp.complex128 if isinstance(value, complex) else y0.dtype
        return xp.asarray(value, dtype=dtype, device=y0.device)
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
