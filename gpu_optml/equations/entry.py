"""One value of a problem's table, which knows its place and so can say what is wrong with it."""

import math
import reprlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from sympy import Expr

from ..core.errors import InputError, suggestion
from .algebra import number
from .expression import Scope, parse
from .operators import Value, scalar

_KEY_HINTS = {
    "dt": "the steps are adaptive: give rtol and atol, or max_step",
    "dirichlet": "write value",
    "neumann": "write gradient",
    "robin": 'let the gradient use the field, as in gradient = "-k*(u - 1)"',
    **{key: f"it is an option of the run, --{key}" for key in ("method", "snapshots", "backend")},
}


@dataclass(frozen=True)
class Entry:
    value: Any
    source: str  # the file, as messages name it
    path: tuple[str, ...] = ()

    def __contains__(self, key: str) -> bool:
        return isinstance(self.value, Mapping) and key in self.value

    def error(self, message: str) -> InputError:
        key = ".".join(part if part.isidentifier() else repr(part) for part in self.path)
        return InputError(": ".join(filter(None, (self.source, key, message))))

    def must_be(self, wanted: str) -> InputError:
        huge = isinstance(self.value, int) and self.value.bit_length() > 100
        return self.error(
            f"must be {wanted}, not {'a huge number' if huge else reprlib.repr(self.value)}"
        )

    def table(self, example: str, known: Collection[str] | None = None) -> dict[str, "Entry"]:
        """The entries of this table, whose keys must be among the `known` ones."""
        if not isinstance(self.value, Mapping):
            raise self.must_be(f"a table such as {example}")
        for key in self.value:
            if not isinstance(key, str):
                raise self.error(f"the key {key!r} must be text")
            if known is not None and key not in known:
                hint = _KEY_HINTS.get(key.lower()) or suggestion(key.lower(), known)
                raise self.child(key).error(f"unknown key: {hint}")
        return {key: self.child(key) for key in self.value}

    def child(self, key: str, default: Any = None) -> "Entry":
        return Entry(self.value.get(key, default), self.source, (*self.path, key))

    def required(self, key: str, example: str) -> "Entry":
        if key not in self:
            raise self.child(key).error(f"missing: add, for example, {example}")
        return self.child(key)

    def parsed(self, scope: Scope) -> Value:
        if not isinstance(self.value, str):
            return number(self._real())
        try:
            return parse(self.value, scope)
        except InputError as error:
            raise self.error(str(error)) from None

    def expression(self, scope: Scope) -> Expr:
        value = self.parsed(scope)
        try:
            return scalar(value)
        except InputError as error:
            raise self.error(str(error)) from None

    def number(self, constants: Scope) -> float:
        """A finite number, or an expression in names that all stand for numbers."""
        return float(self.expression(constants))

    def whole(self, constants: Scope, least: int, most: int) -> int:
        exact = isinstance(self.value, int) and not isinstance(self.value, bool)
        value = self.value if exact else self.number(constants)
        if not least <= value <= most or value != int(value):
            raise self.must_be(f"a whole number from {least} to {most}")
        return int(value)

    def _real(self) -> float:
        if isinstance(self.value, bool) or not isinstance(self.value, Real):
            raise self.must_be("a number, or an expression in quotes")
        try:
            value = float(self.value)
        except OverflowError:
            value = math.inf
        if not math.isfinite(value):
            raise self.must_be("a finite number")
        return value
