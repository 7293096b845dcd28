"""Turns expressions into functions of NumPy, CuPy or torch arrays."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from importlib import import_module
from operator import mul
from typing import Any

import numpy as np
from array_api_compat import is_numpy_namespace
from sympy import Expr, Symbol

from ..core.arrays import Array, Namespace
from .functions import FUNCTIONS
from .printer import Printer

_SPECIAL = {"numpy": "scipy.special", "cupy": "cupyx.scipy.special", "torch": "torch.special"}


def array_function(
    arguments: Sequence[Symbol],
    expressions: Sequence[Expr],
    xp: Namespace = np,
    dtype: Any = np.float64,
    device: Any = "cpu",
) -> Callable[..., list[Array]]:
    """A function of `arguments` that returns the expressions' values, as arrays that broadcast."""

    is_numpy = is_numpy_namespace(xp)

    def as_array(value: Array | float) -> Array:
        if is_numpy:  # whose compat layer is slow to check the device
            return np.asarray(value, dtype)
        return xp.asarray(value, dtype=dtype, device=device)

    def on_arrays(function: Callable[..., Array]) -> Callable[..., Array]:
        return lambda *values: function(*map(as_array, values))

    def select(condition: Array, above: Array, below: Array) -> Array:
        return xp.where(condition > 0, above, below)

    scope: dict[str, Any] = {
        name: on_arrays(select if name == "select" else library_function(xp, name))
        for name in (*FUNCTIONS, "sqrt", "pow")
    }
    scope.update(as_array=as_array, ipow=lambda base, n: reduce(mul, [as_array(base)] * n))
    results = [f"r{i}" for i in range(len(expressions))]
    lines = [f"{name} = {code}" for name, code in Printer().assignments(results, expressions)]
    lines.append(f"return [{', '.join(f'as_array({name})' for name in results)}]")
    head = f"def function({', '.join(symbol.name for symbol in arguments)}):"
    exec("\n    ".join([head, *lines]), scope)
    return scope["function"]


def library_function(xp: Namespace, name: str) -> Callable[..., Array]:
    """The array API standard has no error function, so each library keeps it elsewhere."""
    if not name.startswith("erf"):
        return getattr(xp, name)
    library = xp.__name__.rpartition(".")[2]
    return lambda x: getattr(import_module(_SPECIAL[library]), name)(x)


def evaluate(expressions: Sequence[Expr], values: Mapping[Symbol, Any]) -> list[np.ndarray]:
    """The expressions' values on the host, in float64. Undefined ones are NaN, with no warning."""
    arrays = [np.asarray(value, dtype=float) for value in values.values()]
    with np.errstate(all="ignore"):
        return array_function(list(values), expressions)(*arrays)
