"""Bounds an expression over many intervals at once (Moore's interval arithmetic).

Rounding is left alone, so that an interval of one point gives the expression's value there.
"""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np
from sympy import Expr

from .array_code import library_function
from .functions import FUNCTIONS, select

#: The least and the greatest values, as numbers or arrays. NaN says that nothing is known.
Bounds = tuple[Any, Any]

_NAMES = {function: name for name, function in FUNCTIONS.items()}
_DOMAINS = {"log": (0, np.inf), "acosh": (1, np.inf)} | dict.fromkeys(
    ("asin", "acos", "atanh"), (-1, 1)
)


def enclose(expr: Expr, known: dict[Expr, Bounds]) -> Bounds:
    """`known` bounds each symbol, and gains the bounds of every part."""
    if expr not in known:
        parts = [enclose(part, known) for part in expr.args]
        if expr.is_Atom:
            known[expr] = (np.float64(expr),) * 2
        elif expr.is_Add:
            known[expr] = sum(low for low, _ in parts), sum(high for _, high in parts)
        elif expr.is_Mul:
            known[expr] = reduce(lambda a, b: _corners(np.multiply, a, b), parts)
        elif expr.is_Pow:
            known[expr] = _power(*parts)
        elif expr.func is select:
            known[expr] = _select(enclose_test(expr.args[0], known), *parts[1:])
        elif expr.func not in _NAMES:  # an operator
            known[expr] = -np.inf, np.inf
        elif (name := _NAMES[expr.func]) in _RULES:
            known[expr] = _RULES[name](*parts)
        else:
            known[expr] = _corners(library_function(np, name), *parts)
    return known[expr]


def enclose_test(expr: Expr, known: dict[Expr, Bounds]) -> Bounds:
    """Whether it must be positive, and whether it may be. Where it is undefined, it is not."""
    low, high = enclose(expr, known)
    return low > 0, ~(np.less_equal(high, 0) | is_undefined(expr, known))


def is_undefined(expr: Expr, known: dict[Expr, Bounds]) -> Any:
    """Whether an enclosed expression is surely NaN throughout."""
    if expr.is_Atom or expr.func is select:
        return np.False_
    low, high = known[expr.args[0]]
    least, most = _DOMAINS.get(_NAMES.get(expr.func, ""), (-np.inf, np.inf))
    outside = (high < least) | (low > most)
    if expr.is_Pow:
        lowest, highest = known[expr.exp]
        outside = (high < 0) & (np.ceil(lowest) > highest)  # no whole exponent
    return reduce(np.logical_or, (is_undefined(part, known) for part in expr.args), outside)


def _corners(function: Callable[..., Any], first: Bounds, second: Bounds | None = None) -> Bounds:
    """For a function that is monotone in each argument."""
    values = [function(a, *b) for a in first for b in ([()] if second is None else zip(second))]
    return reduce(np.minimum, values), reduce(np.maximum, values)


def _unless(is_wild: Any, bounds: Bounds) -> Bounds:
    return np.where(is_wild, -np.inf, bounds[0]), np.where(is_wild, np.inf, bounds[1])


def _size(x: Bounds) -> Bounds:
    return np.maximum(np.maximum(x[0], -x[1]), 0.0), np.maximum(-x[0], x[1])


def _power(base: Bounds, exponent: Bounds) -> Bounds:
    low, high = _corners(np.power, base, exponent)
    through_zero = (base[0] < 0) & (base[1] >= 0)
    alternates = (base[0] < 0) & (exponent[0] < exponent[1])
    low = np.where(through_zero, np.minimum(low, 0.0), low)
    return _unless(alternates | (through_zero & (exponent[0] < 0)), (low, high))


def _holds(x: Bounds, place: float, period: float) -> Any:
    """Whether one of the points place + k · period lies inside."""
    return np.floor((x[0] - place) / period) < np.floor((x[1] - place) / period)


def _wave(function: Callable[..., Any], crest: float) -> Callable[[Bounds], Bounds]:
    def rule(x: Bounds) -> Bounds:
        low, high = _corners(function, x)
        has_trough, has_crest = (_holds(x, place, 2 * np.pi) for place in (crest + np.pi, crest))
        return np.where(has_trough, -1.0, low), np.where(has_crest, 1.0, high)

    return rule


def _select(test: Bounds, above: Bounds, below: Bounds) -> Bounds:
    def bound(end: int, either: Callable[..., Any]) -> Any:
        other = np.where(test[1], either(above[end], below[end]), below[end])
        return np.where(test[0], above[end], other)

    return bound(0, np.minimum), bound(1, np.maximum)


def _angle(y: Bounds, x: Bounds) -> Bounds:
    return _unless((x[0] <= 0) & (y[0] < 0) & (y[1] >= 0), _corners(np.atan2, y, x))


#: For the functions that are not monotone.
_RULES: Mapping[str, Callable[..., Bounds]] = {
    "abs": _size,
    "cosh": lambda x: _corners(np.cosh, _size(x)),
    "sin": _wave(np.sin, np.pi / 2),
    "cos": _wave(np.cos, 0.0),
    "tan": lambda x: _unless(_holds(x, np.pi / 2, np.pi), _corners(np.tan, x)),
    "atan2": _angle,
}
