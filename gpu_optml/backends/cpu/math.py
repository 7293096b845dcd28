"""The functions that `Printer` calls, for Numba scalars and vectors alike."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import njit
from numba.extending import overload

from . import simd
from .simd import Vector, maximum, minimum, power_of_two

_INLINE: Any = {"forceinline": True, "error_model": "numpy"}
_inline = njit(**_INLINE)
_abs, _floor, _sqrt = map(simd.llvm_function, ("fabs", "floor", "sqrt"))


@cache
def _exponentials(vector: Vector) -> dict[str, Callable[..., Any]]:
    """exp, cosh and tanh at full width: reaction terms are full of them, and libm is scalar."""
    double = vector.real.bitwidth == 64
    reach = 1400.0 if double else 170.0  # past overflow and underflow, even when halved
    powers = range(12 if double else 6, 0, -2)
    series = tuple((1 / math.factorial(n), 1 / math.factorial(n + 1)) for n in powers)
    # The first part of ln 2 is so short that its whole multiples are exact.
    ln2_high, ln2_low = 0.693359375, -2.1219444005469058e-4

    @_inline
    def split(x: Any) -> Any:
        """n and m with exp(x) = 2^n (1 + m)."""
        x = minimum(reach, maximum(-reach, x))
        n = _floor(x * (1 / math.log(2.0)) + 0.5)
        r = (x - n * ln2_high) - n * ln2_low
        # Horner's rule in r², which halves the chain of operations that wait for each other.
        square, tail = r * r, series[0][0] + series[0][1] * r
        for even, odd in series[1:]:
            tail = tail * square + (even + odd * r)
        return n, tail * square + r

    def exp(x: Any) -> Any:
        n, m = split(x)
        half = _floor(n * 0.5)
        return (m + 1.0) * power_of_two(half) * power_of_two(n - half)

    def cosh(x: Any) -> Any:
        root = inline_exp(0.5 * _abs(x))  # exp(|x|) itself overflows too soon
        return (0.5 * root) * root + 0.5 / (root * root)

    def tanh(x: Any) -> Any:
        n, m = split(minimum(40.0, 2.0 * _abs(x)))
        scale = power_of_two(n)
        grown = scale * m + (scale - 1.0)  # exp(2|x|) - 1, with no cancellation
        size = grown / (grown + 2.0)
        return simd.select(x, size, 0.0 - size)

    inline_exp = _inline(exp)
    return {"exp": inline_exp, **{f.__name__: _inline(f) for f in (cosh, tanh)}}


def _define(scalar: Any, for_vector: Callable[[Vector], Any]) -> Callable[..., Any]:
    def function(*arguments: Any) -> Any:
        raise NotImplementedError("for compiled code only")

    @overload(function, jit_options=_INLINE, strict=False)
    def choose(*arguments: Any) -> Any:
        vector = simd.vector_among(*arguments)
        chosen = for_vector(vector) if vector else scalar
        return lambda *arguments: chosen(*arguments)

    return function


def _through_libm(name: str, scalar: np.ufunc) -> Callable[..., Any]:
    return _define(scalar, lambda vector: simd.libm_function(name, scalar.nin))


@_inline
def _select(condition: float, above: float, below: float) -> float:
    return above if condition > 0 else below


@_inline
def _ipow(base: Any, exponent: int) -> Any:
    result = base
    for _ in range(exponent - 1):
        result = result * base
    return result


_PLAIN = "sin cos tan asin acos atan atan2 sinh asinh acosh atanh log pow"
FUNCTIONS: dict[str, Any] = {
    **{name: _through_libm(name, getattr(np, name)) for name in _PLAIN.split()},
    "exp": _define(np.exp, lambda vector: _exponentials(vector)["exp"]),
    "cosh": _define(np.cosh, lambda vector: _exponentials(vector)["cosh"]),
    "tanh": _define(np.tanh, lambda vector: _exponentials(vector)["tanh"]),
    "abs": _define(np.abs, lambda vector: _abs),
    "floor": _define(np.floor, lambda vector: _floor),
    "sqrt": _define(np.sqrt, lambda vector: _sqrt),
    "maximum": _define(np.maximum, lambda vector: maximum),
    "minimum": _define(np.minimum, lambda vector: minimum),
    "select": _define(_select, lambda vector: simd.select),
    "ipow": _ipow,
}
