"""The operations of users' expressions, each built from what a description may hold.

Constants are worked out at once in float64 and reach SymPy as floats: its exact arithmetic can
take unbounded time, and turns exact constants into functions that no engine prints.
"""

import math
from collections.abc import Callable
from functools import lru_cache, partial, reduce

import numpy as np
import sympy
from sympy import Expr

from ..core.errors import InputError
from .functions import FUNCTIONS, select
from .operators import OPERATORS

LARGEST_SIZE = 3000
DEEPEST = 32
LARGEST_POWER = 1000
MOST_FACTORS = 100  # a product's derivative grows as the square of their number
CONSTANTS = {"pi": math.pi, "π": math.pi, "e": math.e}
_KNOWN = {*FUNCTIONS.values(), *OPERATORS}


def number(value: float) -> Expr:
    if not math.isfinite(value):
        raise InputError("this constant is not a finite real number")
    # SymPy drops a factor of 1 or a term of 0 only if it is exact.
    return sympy.Integer(int(value)) if value in (-1, 0, 1) else sympy.Float(float(value))


ZERO, HALF, ONE = number(0), number(0.5), number(1)


def checked(expr: Expr, largest: int = LARGEST_SIZE, deepest: int = DEEPEST) -> Expr:
    """`expr`, if it is within the limits and every engine can print it."""
    size, depth = _measure(expr)
    if size > largest:
        raise InputError(f"the expression has more than {largest} parts")
    if depth > deepest:
        raise InputError(f"the expression is nested more than {deepest} deep")
    return number(float(expr)) if expr.is_Number else expr


@lru_cache(maxsize=4 * LARGEST_SIZE)
def _measure(expr: Expr) -> tuple[int, int]:
    """Size and depth as printed, where a shared part counts each time that it appears."""
    if expr.is_Symbol:
        return 1, 0
    if expr.is_Atom and expr.is_real and math.isfinite(float(expr)):
        return 1, 0
    if not (expr.is_Add or expr.is_Mul or expr.is_Pow or expr.func in _KNOWN):
        raise InputError("this gives a constant that is not a finite real number")
    if expr.is_Pow and expr.exp.is_Number and abs(expr.exp) > LARGEST_POWER:
        raise InputError(f"a constant power may be at most {LARGEST_POWER}")
    if expr.is_Mul and len(expr.args) > MOST_FACTORS:
        raise InputError(f"a product may have at most {MOST_FACTORS} factors")
    sizes, depths = zip(*map(_measure, expr.args), strict=True)
    return 1 + sum(sizes), 1 + max(depths)


def product(above: list[Expr], below: list[Expr]) -> Expr:
    if ZERO in below:
        raise InputError("division by zero")
    scale = math.prod(float(factor) for factor in above if factor.is_Number)
    for factor in below:
        scale /= float(factor) if factor.is_Number else 1
    factors = (*above, *(1 / factor for factor in below if not factor.is_Number))
    return sympy.Mul(number(scale), *(factor for factor in factors if not factor.is_Number))


def power(base: Expr, exponent: Expr) -> Expr:
    if not exponent.is_Number:
        if not base.is_Number:
            return base**exponent
        if base <= 0:
            raise InputError("a varying power needs a positive base; (-1)^n is cos(pi*n)")
        # To differentiate a power of a number, SymPy may multiply its exponent out.
        return _call("exp", _call("log", base) * exponent)
    value = float(exponent)
    if abs(value) > LARGEST_POWER:
        raise InputError(f"a constant power may be at most {LARGEST_POWER}")
    if base.is_Number:
        return _fold(np.pow, base, exponent)
    return base ** (int(value) if value.is_integer() else exponent)


def needs_positive(expr: Expr, symbol: Expr) -> bool:
    """Whether `expr` takes a log, or a power that may be fractional, of something in `symbol`."""
    powers = (part for part in expr.atoms(sympy.Pow) if not part.exp.is_Integer)
    return any(part.args[0].has(symbol) for part in (*powers, *expr.atoms(sympy.log)))


def _fold(function: Callable[..., float], *arguments: Expr) -> Expr:
    with np.errstate(all="ignore"):
        return number(float(function(*map(float, arguments))))


def _call(name: str, *arguments: Expr) -> Expr:
    if all(argument.is_Number for argument in arguments):
        return _fold(getattr(math if name.startswith("erf") else np, name), *arguments)
    return FUNCTIONS[name](*arguments)


def _select(condition: Expr, above: Expr, otherwise: Expr) -> Expr:
    if condition.is_Number:
        return above if condition > 0 else otherwise
    return select(condition, above, otherwise)


def _where(condition: Expr, true: Expr, false: Expr) -> Expr:
    if condition.func is select and condition.args[1:] == (ONE, ZERO):
        return select(condition.args[0], true, false)
    if condition.func is select and condition.args[1:] == (ZERO, ONE):
        return select(condition.args[0], false, true)
    return _select(_call("abs", condition), true, false)


def _extreme(name: str, *arguments: Expr) -> Expr:
    return reduce(lambda a, b: checked(_call(name, a, b)), arguments)


def _over(above: Expr, below: Expr) -> Expr:
    return product([above], [below])


def _reciprocal(name: str) -> Callable[[Expr], Expr]:
    return lambda a: _over(ONE, _call(name, a))


def _logarithm(base: int) -> Callable[[Expr], Expr]:
    return lambda a: (
        _call(f"log{base}", a) if a.is_Number else _over(_call("log", a), number(math.log(base)))
    )


_DIRECT = "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh exp log abs floor erf erfc"
_UNARY: dict[str, Callable[..., Expr]] = {
    **{name: partial(_call, name) for name in _DIRECT.split()},
    "sqrt": lambda a: power(a, HALF),
    "ln": partial(_call, "log"),
    "log2": _logarithm(2),
    "log10": _logarithm(10),
    "sec": _reciprocal("cos"),
    "csc": _reciprocal("sin"),
    "cot": _reciprocal("tan"),
    "sech": _reciprocal("cosh"),
    "csch": _reciprocal("sinh"),
    "coth": _reciprocal("tanh"),
    "ceil": lambda a: -_call("floor", -a),
    "sign": lambda a: _select(a, ONE, _select(-a, -ONE, ZERO)),
    "heaviside": lambda a: _select(a, ONE, _select(-a, ZERO, HALF)),
}
#: For each function, its number of arguments (None for two or more) and what builds it.
CALLS: dict[str, tuple[int | None, Callable[..., Expr]]] = {
    **{name: (1, build) for name, build in _UNARY.items()},
    "atan2": (2, partial(_call, "atan2")),
    "hypot": (2, lambda a, b: power(checked(a**2 + b**2), HALF)),
    "pow": (2, power),
    "mod": (2, lambda a, b: a - b * _call("floor", _over(a, b))),
    "min": (None, partial(_extreme, "minimum")),
    "max": (None, partial(_extreme, "maximum")),
    "where": (3, _where),
}
#: NumPy's spellings.
ALIASES = {
    **{f"arc{name[1:]}": name for name in CALLS if name.startswith(("asin", "acos", "atan"))},
    "minimum": "min",
    "maximum": "max",
}
#: Each gives 1 or 0.
COMPARISONS: dict[str, Callable[[Expr, Expr], Expr]] = {
    ">": lambda a, b: _select(a - b, ONE, ZERO),
    "<": lambda a, b: _select(b - a, ONE, ZERO),
    ">=": lambda a, b: _select(b - a, ZERO, ONE),
    "<=": lambda a, b: _select(a - b, ZERO, ONE),
    "==": lambda a, b: _where(a - b, ZERO, ONE),
    "!=": lambda a, b: _where(a - b, ONE, ZERO),
}


def is_true(a: Expr) -> Expr:
    return _where(a, ONE, ZERO)


def both(a: Expr, b: Expr) -> Expr:
    return _where(a, is_true(b), ZERO)


def either(a: Expr, b: Expr) -> Expr:
    return _where(a, ONE, is_true(b))
