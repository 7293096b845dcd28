"""SymPy expressions on vectors."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from operator import mul
from typing import Any

from sympy import Expr, Symbol

from ...equations.printer import Printer
from .vectors import Lanes, Vector

_FROM_THE_LIBRARY = "sin cos tan asin acos atan atan2 sinh asinh acosh atanh log pow erf erfc"
# The first part of ln 2 is so short that its whole multiples are exact.
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.1219444005469058e-4


def evaluate(
    lanes: Lanes, expressions: Sequence[Expr], values: Mapping[Symbol, Vector]
) -> list[Vector]:
    """Writes the expressions' code, by running their printed form on vectors."""
    scope: dict[str, Any] = {f"f_{name}": f for name, f in functions(lanes).items()}
    scope |= {symbol.name: value for symbol, value in values.items()}
    results = [f"result{i}" for i in range(len(expressions))]
    for name, code in Printer("f_").assignments(results, expressions):
        scope[name] = lanes(eval(code, scope))
    return [scope[name] for name in results]


def functions(lanes: Lanes) -> dict[str, Callable[..., Vector]]:
    """All that `Printer` calls."""
    return {
        **{name: partial(lanes.library, name) for name in _FROM_THE_LIBRARY.split()},
        **{name: partial(lanes.intrinsic, name) for name in ("floor", "sqrt")},
        **{f.__name__: partial(f, lanes) for f in (maximum, minimum, exp, cosh, tanh)},
        "abs": partial(lanes.intrinsic, "fabs"),
        "select": lambda test, above, below: lanes.choose(lanes.above(test, 0.0), above, below),
        "ipow": lambda base, exponent: reduce(mul, [lanes(base)] * exponent),
    }


def maximum(lanes: Lanes, a: Vector | float, b: Vector | float) -> Vector:
    """Like `minimum`, it gives its second argument if either is NaN."""
    return lanes.choose(lanes.above(a, b), a, b)


def minimum(lanes: Lanes, a: Vector | float, b: Vector | float) -> Vector:
    return lanes.choose(lanes.above(b, a), a, b)


# Reaction terms are full of the next three, and the C library's are scalar.
def exp(lanes: Lanes, x: Vector) -> Vector:
    n, m = _split(lanes, x)
    half = lanes.intrinsic("floor", n * 0.5)
    return (m + 1.0) * lanes.power_of_two(half) * lanes.power_of_two(n - half)


def cosh(lanes: Lanes, x: Vector) -> Vector:
    root = exp(lanes, 0.5 * abs(x))  # exp(|x|) itself overflows too soon
    return (0.5 * root) * root + 0.5 / (root * root)


def tanh(lanes: Lanes, x: Vector) -> Vector:
    n, m = _split(lanes, minimum(lanes, 40.0, 2.0 * abs(x)))
    scale = lanes.power_of_two(n)
    grown = scale * m + (scale - 1.0)  # exp(2|x|) - 1, with no cancellation
    size = grown / (grown + 2.0)
    return lanes.choose(lanes.above(x, 0.0), size, 0.0 - size)


def _split(lanes: Lanes, x: Vector) -> tuple[Vector, Vector]:
    """n and m with exp(x) = 2^n (1 + m)."""
    double = lanes.bits == 64
    reach = 1400.0 if double else 170.0  # past overflow and underflow, even when halved
    x = minimum(lanes, reach, maximum(lanes, -reach, x))
    n = lanes.intrinsic("floor", x * (1 / math.log(2.0)) + 0.5)
    r = (x - n * _LN2_HIGH) - n * _LN2_LOW
    # Horner's rule in r², which halves the chain of operations that wait for each other.
    square = r * r
    pairs = (
        1 / math.factorial(k) + r * (1 / math.factorial(k + 1))
        for k in range(12 if double else 6, 0, -2)
    )
    return n, reduce(lambda tail, pair: tail * square + pair, pairs) * square + r
