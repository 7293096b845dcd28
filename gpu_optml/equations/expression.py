"""Reads mathematics from users' text. Nothing in the text is ever run.

either     = both {("or" | "|") both}
both       = comparison {("and" | "&") comparison}
comparison = sum {("<" | "<=" | ">" | ">=" | "==" | "!=") sum}
sum        = product {("+" | "-") product}
product    = signed {("*" | "/") signed}
signed     = ("+" | "-") signed | atom [("^" | "**") signed]
atom       = number | name | name "(" either {"," either} ")" | "(" either ")" | vector
vector     = "[" either {"," either} "]"
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from operator import neg, pos

import sympy
from sympy import Expr

from ..core.errors import InputError, suggestion
from . import algebra
from .algebra import ALIASES, CALLS, COMPARISONS, CONSTANTS, DEEPEST, checked, number
from .operators import Call, Value, scalar

LONGEST_TEXT = 10_000
_SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹"
NAME = re.compile(rf"[^\W\d{_SUPERSCRIPTS}][^\W{_SUPERSCRIPTS}]*")
_NUMBER = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_TOKEN = re.compile(rf"{_NUMBER.pattern}|{NAME.pattern}|\*\*|[<>=!]=|\S")
_END = ""
_HINTS = {
    token: hint
    for tokens, hint in (
        ("−–—‐‑", "write a minus sign as the plain -"),
        ("×·⋅∙∗", "write a product with *"),
        ("÷⁄∕", "write a quotient with /"),
        (_SUPERSCRIPTS + "⁻", "write a power with ^, as in u^2"),
        ("{}", "group with round brackets"),
        ("]", "it closes no vector"),
        ("[", "square brackets make a vector; for a product, write a * before them"),
        ("≤≥≠", "write <=, >= or !="),
        ("√", "write sqrt(...)"),
        ("%", "write mod(a, b)"),
        ("|", "write abs(...)"),
        ("=", "give only the right-hand side, and compare with =="),
        (",", "write a decimal point as ."),
        (".", "write a function by its bare name, as in sin(x)"),
        (")", "it closes no bracket"),
        (("if", "?"), "write where(condition, a, b)"),
        (("∇", "Δ", "∂", "nabla"), "write laplace(u), grad(u), div(v) or dx(u)"),
        (("laplacian", "lap", "del2"), "write laplace(u)"),
        (("gradient",), "write grad(u)"),
        (
            ("dxx", "dyy", "dzz", "dxy"),
            "nest them, as in dx(dx(u)), or write laplace(u)",
        ),
        (("norm", "length"), "write sqrt(dot(v, v))"),
        (
            ("rand", "randn", "random", "noise"),
            "use initial = { mean = 0, noise = 0.1 }",
        ),
        (("mean", "integral"), "only a monitor or stop_when can take it over the grid"),
        (("divergence",), "write div(v)"),
        (("diff", "derivative", "d_dx"), "write dx(u), dy(u) or dz(u)"),
        (("np", "numpy", "math"), "write a function or constant by its bare name, as in sin(pi*x)"),
    )
    for token in tokens
}


@dataclass(frozen=True)
class Scope:
    """What names stand for. They hide the built-in constants and functions."""

    names: Mapping[str, Value] = field(default_factory=dict)
    #: Names that the problem has but this expression may not use, each with the reason.
    barred: Mapping[str, str] = field(default_factory=dict)
    #: Functions beyond the built-in ones. They may take and give vectors.
    calls: Mapping[str, Call] = field(default_factory=dict)
    #: The components of a vector; 0 if there are no vectors here.
    dimensions: int = 0


def parse(text: str, scope: Scope) -> Value:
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

    def whole(self) -> Value:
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
        if token == _END or (token in (")", "]") and expected in (")", "]")):
            raise InputError("a closing bracket is missing")
        if token not in _HINTS and (token == "(" or NAME.match(token) or _NUMBER.match(token)):
            raise InputError(f"an operator is missing; for a product, write {before}*{token}")
        raise _unexpected(token)

    def _chain(self, operand: Callable[[], Value], join: Callable[..., Expr], *signs: str) -> Value:
        value = operand()
        while sign := self._accept(*signs):
            value = checked(join(scalar(value, sign), scalar(operand(), sign)))
        return value

    def _either(self) -> Value:
        return self._chain(self._both, algebra.either, "or", "|")

    def _both(self) -> Value:
        return self._chain(self._comparison, algebra.both, "and", "&")

    def _comparison(self) -> Value:
        left, tests = self._sum(), []
        while sign := self._accept(*COMPARISONS):
            right = self._sum()
            tests.append(checked(COMPARISONS[sign](scalar(left, sign), scalar(right, sign))))
            left = right
        return checked(sympy.Mul(*tests)) if tests else left

    def _sum(self) -> Value:
        terms = [self._product()]
        while sign := self._accept("+", "-"):
            terms.append(self._product() if sign == "+" else _each(neg, self._product()))
            if isinstance(terms[0], tuple) != isinstance(terms[-1], tuple):
                raise InputError("a vector and a number cannot be added")
        if isinstance(terms[0], tuple):
            return tuple(checked(sympy.Add(*parts)) for parts in zip(*terms, strict=True))
        return checked(sympy.Add(*terms))

    def _product(self) -> Value:
        above, below = [self._signed()], list[Expr]()
        while sign := self._accept("*", "/"):
            if sign == "*":
                above.append(self._signed())
            else:
                below.append(scalar(self._signed(), "a divisor"))
        numbers = [factor for factor in above if not isinstance(factor, tuple)]
        vectors = [factor for factor in above if isinstance(factor, tuple)]
        if len(vectors) > 1:
            raise InputError("write the product of two vectors as dot(v, w)")
        if vectors:
            return _each(lambda part: algebra.product([*numbers, part], below), vectors[0])
        return checked(algebra.product(numbers, below))

    def _signed(self) -> Value:
        if self._depth > DEEPEST:
            raise InputError(f"the expression is nested more than {DEEPEST} deep")
        self._depth += 1
        if sign := self._accept("+", "-"):
            value = self._signed() if sign == "+" else _each(neg, self._signed())
        else:
            value = self._atom()
            if self._accept("^", "**"):
                value = algebra.power(scalar(value, "a power"), scalar(self._signed(), "a power"))
        self._depth -= 1
        return _each(pos, value)

    def _atom(self) -> Value:
        token = self._take()
        if token == "(":
            value = self._either()
            self._close(")")
            return value
        if token == "[":
            return self._vector()
        if _NUMBER.match(token):
            return number(float(token))
        if NAME.match(token):
            return self._name(token)
        if token in (_END, ")", "]"):
            raise InputError("a number or a name is missing")
        raise _unexpected(token)

    def _list(self, closing: str) -> list[Value]:
        values = [self._either()]
        while self._accept(","):
            values.append(self._either())
        self._close(closing)
        return values

    def _vector(self) -> Value:
        parts, wanted = self._list("]"), self._scope.dimensions
        if len(parts) != wanted:
            vector = f"a vector has {wanted} components here, one for each axis"
            raise InputError(vector if wanted and len(parts) > 1 else _HINTS["{"])
        return tuple(scalar(part, "a vector's component") for part in parts)

    def _name(self, name: str) -> Value:
        names, called = self._scope.names, self._ahead[-1][0] == "("
        if name in names:
            if called:
                raise InputError(f"{name!r} is no function here; for a product, write {name}*(...)")
            return names[name]
        if name in self._scope.barred:
            raise InputError(f"{name!r} cannot be used here: {self._scope.barred[name]}")
        if name in CONSTANTS:
            return number(CONSTANTS[name])
        if name in CALLS or name in ALIASES or name in self._scope.calls:
            if not self._accept("("):
                raise InputError(f"{name!r} is a function: write {name}(...)")
            return self._call(name)
        if called:
            hint = _HINTS.get(name) or suggestion(name.lower(), [*CALLS, *self._scope.calls])
            raise InputError(f"unknown function {name!r}: {hint}")
        known = dict.fromkeys([*names, "pi", "e"])
        hint = _HINTS.get(name) or f"define it under [parameters], or {suggestion(name, known)}"
        raise InputError(f"unknown name {name!r}: {hint}")

    def _call(self, name: str) -> Value:
        arguments, built_in = self._list(")"), CALLS.get(ALIASES.get(name, name))
        call = self._scope.calls.get(name)
        if built_in and (call is None or call[0] != len(arguments)):
            call, arguments = built_in, [scalar(argument, name) for argument in arguments]
        assert call is not None
        count, build = call
        if len(arguments) != (count or max(2, len(arguments))):
            wanted = f"{count or '2 or more'} argument{'s' * (count != 1)}"
            raise InputError(f"{name} takes {wanted}, not {len(arguments)}")
        return _each(pos, build(*arguments))


def _each(function: Callable[[Expr], Expr], value: Value) -> Value:
    """Applied to a number, or to a vector's components, and then checked."""
    if isinstance(value, tuple):
        return tuple(checked(function(part)) for part in value)
    return checked(function(value))


def _unexpected(token: str) -> InputError:
    return InputError(f"unexpected {token!r}" + (f": {_HINTS[token]}" if token in _HINTS else ""))
