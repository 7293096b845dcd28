"""Prints expressions in a syntax that Python and C share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import sympy
from sympy import Expr

from .functions import FUNCTIONS, second_difference

_NAMES = {function: name for name, function in FUNCTIONS.items()}
_LONGEST_PRODUCT = 8  # higher whole powers go through pow


@dataclass(frozen=True)
class Printer:
    """Calls are printed as `prefix` + a key of FUNCTIONS, "sqrt", "pow", or "ipow" (whose
    exponent is a small whole number).

    Each target supplies those functions. Every number is printed as a float, through `number`.
    """

    prefix: str = ""
    number: Callable[[float], str] = repr
    #: What to print in place of a symbol's name.
    names: Mapping[sympy.Symbol, str] = field(default_factory=dict)

    def __call__(self, expr: Expr) -> str:
        if expr.is_Symbol:
            return self.names.get(expr, expr.name)
        if expr.is_Atom:
            return f"({self.number(float(expr))})"
        if expr.is_Add:
            return "(" + " + ".join(map(self, expr.args)) + ")"
        if expr.is_Mul or expr.is_Pow:
            return self._quotient(sympy.Mul.make_args(expr))
        if expr.func is second_difference:
            low, centre, high = map(self, expr.args)
            return f"(({low} + ({self.number(-2.0)}) * {centre}) + {high})"
        return self._call(_NAMES[expr.func], *expr.args)

    def assignments(
        self, targets: Iterable[str], expressions: Sequence[Expr], stem: str = "s"
    ) -> list[tuple[str, str]]:
        """(name, code) pairs that set `targets`, after temporaries for what they share."""
        shared, results = sympy.cse(expressions, sympy.numbered_symbols(stem), order="none")
        return [
            *((symbol.name, self(expr)) for symbol, expr in shared),
            *zip(targets, map(self, results), strict=True),
        ]

    def _quotient(self, factors: Iterable[Expr]) -> str:
        above, below = [], []
        for factor in factors:
            base, exponent = factor.args if factor.is_Pow else (factor, sympy.S.One)
            if exponent.is_Number and exponent < 0:
                below.append(self._power(base, -exponent))
            else:
                above.append(self._power(base, exponent))
        text = " * ".join(above) or self.number(1.0)
        return f"({text} / ({' * '.join(below)}))" if below else f"({text})"

    def _power(self, base: Expr, exponent: Expr) -> str:
        value = float(exponent) if exponent.is_Number else None
        if value == 0.5:
            return self._call("sqrt", base)
        if value is None or not value.is_integer() or not 1 <= value <= _LONGEST_PRODUCT:
            return self._call("pow", base, exponent)
        if value == 1:
            return self(base)
        if base.is_Symbol:
            return "(" + " * ".join([self(base)] * int(value)) + ")"
        # Repeating a long base would make nested powers grow exponentially.
        return f"{self.prefix}ipow({self(base)}, {int(value)})"

    def _call(self, name: str, *arguments: Expr) -> str:
        return f"{self.prefix}{name}({', '.join(map(self, arguments))})"
