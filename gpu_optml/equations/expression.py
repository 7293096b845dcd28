"""Reads mathematics from users' text. Nothing in the text is ever run.

either     = both {("or" | "|") both}
both       = comparison {("and" | "&") comparison}
comparison = sum {("<" | "<=" | ">" | ">=" | "==" | "!=") sum}
sum        = product {("+" | "-") product}
product    = signed {("*" | "/") signed}
signed     = ("+" | "-") signed | atom [("^" | "**") signed]
atom       = number | name | name "(" either {"," either} ")" | "(" either ")"
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import sympy
from sympy import Expr

from ..core.errors import InputError, suggestion
from . import algebra
from .algebra import ALIASES, CALLS, COMPARISONS, CONSTANTS, DEEPEST, checked, number

LONGEST_TEXT = 10_000
_SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹"
NAME = re.compile(rf"[^\W\d{_SUPERSCRIPTS}][^\W{_SUPERSCRIPTS}]*")
_NUMBER = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_TOKEN = re.compile(rf"{_NUMBER.pattern}|{NAME.pattern}|\*\*|[<>=!]=|\S")
_END = ""
_DIFFUSION = "derivatives are not available; the field's `diffusion` adds its Laplacian"
_HINTS = {
    token: hint
    for tokens, hint in (
        ("−–—‐‑", "write a minus sign as the plain -"),
        ("×·⋅∙∗", "write a product with *"),
        ("÷⁄∕", "write a quotient with /"),
        (_SUPERSCRIPTS + "⁻", "write a power with ^, as in u^2"),
        ("[]{}", "group with round brackets"),
        ("≤≥≠", "write <=, >= or !="),
        ("√", "write sqrt(...)"),
        ("%", "write mod(a, b)"),
        ("|", "write abs(...)"),
        ("=", "give only the right-hand side, and compare with =="),
        (",", "write a decimal point as ."),
        (".", "write a function by its bare name, as in sin(x)"),
        (")", "it closes no bracket"),
        (("if", "?"), "write where(condition, a, b)"),
        (("∇", "∂", "laplace", "laplacian"), _DIFFUSION),
        (("np", "numpy", "math"), "write a function or constant by its bare name, as in sin(pi*x)"),
    )
    for token in tokens
}


@dataclass(frozen=True)
class Scope:
    """What names stand for. They hide the built-in constants and functions."""

    names: Mapping[str, Expr] = field(default_factory=dict)
    #: Names that the problem has but this expression may not use, each with the reason.
    barred: Mapping[str, str] = field(default_factory=dict)


def parse(text: str, scope: Scope) -> Expr:
    """The expression that `text` spells, or an InputError that points at the mistake."""
    if len(text) > LONGEST_TEXT:
        raise InputError(f"the expression is longer than {LONGEST_TEXT} characters")
    parser = _Parser(text, scope)
    try:
        return parser.whole()
    except InputError as error:
        raise InputError(f"{error}\n{_pointer(text, parser.position)}") from None


def _pointer(text: str, position: int) -> str:
    start = max(0, position - 50)
    excerpt = "".join(c if c.isprintable() else " " for c in text[start : position + 25])
    return f"    {excerpt}\n    {' ' * (position - start)}^"


class _Parser:
    def __init__(self, text: str, scope: Scope) -> None:
        self._scope, self._depth = scope, 0
        tokens = [(match.group(), match.start()) for match in _TOKEN.finditer(text)]
        self._ahead = [(_END, len(text)), *reversed(tokens)]
        self._last = _END
        #: Where the last token that was taken starts.
        self.position = 0

    def whole(self) -> Expr:
        expr = self._either()
        self._close(_END)
        return expr

    def _take(self) -> str:
        self._last, self.position = self._ahead.pop()
        return self._last

    def _accept(self, *tokens: str) -> str | None:
        return self._take() if self._ahead[-1][0] in tokens else None

    def _close(self, expected: str) -> None:
        before, token = self._last, self._take()
        if token == expected:
            return
        if token == _END:
            raise InputError("a closing bracket is missing")
        if token not in _HINTS and (token == "(" or NAME.match(token) or _NUMBER.match(token)):
            raise InputError(f"an operator is missing; for a product, write {before}*{token}")
        raise _unexpected(token)

    def _chain(self, operand: Callable[[], Expr], join: Callable[..., Expr], *signs: str) -> Expr:
        expr = operand()
        while self._accept(*signs):
            expr = checked(join(expr, operand()))
        return expr

    def _either(self) -> Expr:
        return self._chain(self._both, algebra.either, "or", "|")

    def _both(self) -> Expr:
        return self._chain(self._comparison, algebra.both, "and", "&")

    def _comparison(self) -> Expr:
        left, tests = self._sum(), []
        while sign := self._accept(*COMPARISONS):
            right = self._sum()
            tests.append(checked(COMPARISONS[sign](left, right)))
            left = right
        return checked(sympy.Mul(*tests)) if tests else left

    def _sum(self) -> Expr:
        terms = [self._product()]
        while sign := self._accept("+", "-"):
            terms.append(self._product() if sign == "+" else -self._product())
        return checked(sympy.Add(*terms))

    def _product(self) -> Expr:
        above, below = [self._signed()], list[Expr]()
        while sign := self._accept("*", "/"):
            (above if sign == "*" else below).append(self._signed())
        return checked(algebra.product(above, below))

    def _signed(self) -> Expr:
        if self._depth > DEEPEST:
            raise InputError(f"the expression is nested more than {DEEPEST} deep")
        self._depth += 1
        if sign := self._accept("+", "-"):
            expr = self._signed() if sign == "+" else -self._signed()
        else:
            expr = self._atom()
            if self._accept("^", "**"):
                expr = algebra.power(expr, self._signed())
        self._depth -= 1
        return checked(expr)

    def _atom(self) -> Expr:
        token = self._take()
        if token == "(":
            expr = self._either()
            self._close(")")
            return expr
        if _NUMBER.match(token):
            return number(float(token))
        if NAME.match(token):
            return self._name(token)
        if token in (_END, ")"):
            raise InputError("a number or a name is missing")
        raise _unexpected(token)

    def _name(self, name: str) -> Expr:
        names, called = self._scope.names, self._ahead[-1][0] == "("
        if name in names:
            if called:
                raise InputError(f"{name!r} is no function here; for a product, write {name}*(...)")
            return names[name]
        if name in self._scope.barred:
            raise InputError(f"{name!r} cannot be used here: {self._scope.barred[name]}")
        if name in CONSTANTS:
            return number(CONSTANTS[name])
        if name in CALLS or name in ALIASES:
            if not self._accept("("):
                raise InputError(f"{name!r} is a function: write {name}(...)")
            return self._call(name)
        if called:
            hint = _HINTS.get(name) or suggestion(name.lower(), CALLS)
            raise InputError(f"unknown function {name!r}: {hint}")
        hint = _HINTS.get(name) or f"define it under [parameters], or {_like(name, names)}"
        raise InputError(f"unknown name {name!r}: {hint}")

    def _call(self, name: str) -> Expr:
        count, build = CALLS[ALIASES.get(name, name)]
        arguments = [self._either()]
        while self._accept(","):
            arguments.append(self._either())
        self._close(")")
        if len(arguments) != (count or max(2, len(arguments))):
            wanted = f"{count or '2 or more'} argument{'s' * (count != 1)}"
            raise InputError(f"{name} takes {wanted}, not {len(arguments)}")
        return checked(build(*arguments))


def _like(name: str, names: Mapping[str, Expr]) -> str:
    known = list(dict.fromkeys([*names, "pi", "e"]))
    same_letters = [other for other in known if other.lower() == name.lower()]
    return suggestion(same_letters[0] if same_letters else name, known)


def _unexpected(token: str) -> InputError:
    return InputError(f"unexpected {token!r}" + (f": {_HINTS[token]}" if token in _HINTS else ""))
