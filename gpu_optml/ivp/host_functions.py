"""The user's `fun` and `jac`, as functions of the flat host arrays that SciPy's solvers hold."""

from collections.abc import Callable
from typing import Any

import numpy as np
from array_api_compat import is_array_api_obj

from ..core.arrays import Array, reshaped, to_host
from ..core.errors import InputError
from ..core.system import Function
from ..methods.scipy_solvers import HostCopies
from .user_code import as_array, on_copies, right_hand_side, user_function


def host_rhs(fun: Callable[..., Any], args: tuple, y0: Array) -> Function:
    """In the user's time. Neither its argument nor its result is shared with `fun`."""
    copies = HostCopies(reshaped(y0, (-1,)))
    if copies.is_native and y0.ndim == 1:
        return on_copies(fun, args, y0)
    rhs, shape = right_hand_side(fun, args, y0, 1.0), y0.shape
    return lambda t, y: copies.to_host(rhs(t, reshaped(copies.from_host(y), shape))).ravel()


def host_columns(fun: Callable[..., Any], args: tuple, y0: Array) -> Function:
    """Likewise for a vectorized `fun`, with a column for each state."""
    copies, call = HostCopies(reshaped(y0, (-1,))), user_function(fun, args, y0)

    def rhs(t: float, y: np.ndarray) -> np.ndarray:
        value = as_array(call(t, reshaped(copies.from_host(y), (*y0.shape, y.shape[1]))), y0)
        columns = to_host(value)
        if columns.size != y.size or not np.can_cast(columns.dtype, copies.dtype, "same_kind"):
            raise InputError(
                f"the vectorized fun returned {columns.dtype} values of shape {columns.shape} for "
                f"{y.shape[1]} states: return a derivative like y0 for each, along the last axis"
            )
        return columns.astype(copies.dtype).reshape(y.shape)

    return rhs


def host_jacobian(jac: Any, args: tuple, y0: Array, sign: float = 1.0) -> Any:
    """A matrix or a function, as `jac` is, in the time `sign` · t."""
    if not callable(jac):
        return _matrix(jac, y0, sign)
    copies, call = HostCopies(reshaped(y0, (-1,))), user_function(jac, args, y0)
    return lambda s, y: _matrix(call(sign * s, reshaped(copies.from_host(y), y0.shape)), y0, sign)


def _matrix(value: Any, y0: Array, sign: float) -> Any:
    """SciPy checks its shape."""
    if hasattr(value, "get") and hasattr(value, "tocsc") and not isinstance(value, dict):
        value = value.get()  # CuPy's sparse matrices
    elif type(value) is not np.ndarray and is_array_api_obj(value):
        value = to_host(value)
    if isinstance(value, np.ndarray) and y0.ndim != 1 and value.shape == 2 * tuple(y0.shape):
        value = value.reshape(2 * (int(np.prod(y0.shape)),))
    if sign > 0:
        return value
    return -value if hasattr(value, "tocsc") else np.negative(value)
