"""Moves the parts of an expression that change slowly out of the loops that change the rest."""

from collections.abc import Callable, Iterable

import sympy
from sympy import Expr, Symbol


class Hoister:
    """Replaces each largest part that uses only `allowed` symbols by a symbol of its own."""

    def __init__(
        self,
        stem: str,
        allowed: Iterable[Symbol],
        worthwhile: Callable[[Expr], bool] = lambda part: True,
    ) -> None:
        self._stem, self._allowed, self._worthwhile = stem, frozenset(allowed), worthwhile
        self._symbols: dict[Expr, Symbol] = {}

    @property
    def parts(self) -> dict[Symbol, Expr]:
        """What was hoisted so far, in order."""
        return {symbol: part for part, symbol in self._symbols.items()}

    def __call__(self, expr: Expr) -> Expr:
        if self._movable(expr):
            return self._symbols.setdefault(expr, Symbol(f"{self._stem}{len(self._symbols)}"))
        if expr.is_Atom:
            return expr
        arguments = expr.args
        if expr.is_Add or expr.is_Mul:
            slow, fast = sympy.sift(arguments, self._allows, binary=True)
            if fast and len(slow) > 1 and self._movable(group := expr.func(*slow)):
                arguments = (group, *fast)
        return expr.func(*map(self, arguments))

    def _allows(self, expr: Expr) -> bool:
        return expr.free_symbols <= self._allowed

    def _movable(self, expr: Expr) -> bool:
        return not expr.is_Number and self._allows(expr) and self._worthwhile(expr)
