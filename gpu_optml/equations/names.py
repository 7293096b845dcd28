"""A problem's names, and which of them each kind of entry may use."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

import numpy as np
from sympy import Expr, Symbol

from ..core.errors import InputError
from .array_code import evaluate
from .description import AXIS_NAMES, COORDINATES, TIME, Family, field_symbol, parameter_symbol
from .entry import Entry
from .expression import NAME, Scope
from .families import family_of
from .hoist import Hoister
from .operators import (
    ALONG_AN_AXIS,
    OPERATORS,
    Call,
    Value,
    depth,
    member_sum,
    operator_calls,
    scalar,
)

MOST_FIELDS = 64
MOST_MEMBERS = 1024  # of all families together
MOST_PARAMETERS = 1000
MOST_DEFINITIONS = 200
HIGHEST_ORDER = 8  # of a derivative
LONGEST_NAME = 64  # NetCDF allows 256 bytes
_USUAL_INDEX = "i"


class Names:
    """Reads the parameters and the families. `define` then adds the defined names, in order."""

    def __init__(self, dimensions: int, parameters: Entry, fields: Entry, defined: Entry) -> None:
        self.dimensions = dimensions
        self._space = dict(zip(AXIS_NAMES[:dimensions], COORDINATES, strict=False))
        self._meanings = {"t": "time", **dict.fromkeys(self._space, "a coordinate")}
        given = self.table(parameters, "{ eps = 0.04 }", MOST_PARAMETERS, "a parameter")
        self.fields = self.table(fields, "[fields.u]", MOST_FIELDS, "a field")
        self.definitions = self.table(defined, '{ mu = "u^3" }', MOST_DEFINITIONS, "defined")
        if not self.fields:
            raise fields.error("there is no field: add, for example, [fields.u]")

        varying = [*self.fields, *self.definitions, *self._space, "t"]
        below = dict.fromkeys(given, "a parameter may use only those above it")
        numbers: dict[str, Expr] = {}
        self.constants = Scope(numbers, dict.fromkeys(varying, "this must be a constant") | below)
        for name, entry in given.items():
            numbers[name] = entry.expression(self.constants)
        self.parameters = {name: float(value) for name, value in numbers.items()}
        self._parameter_symbols = {name: parameter_symbol(i) for i, name in enumerate(given)}

        self.field_symbols = {name: field_symbol(i) for i, name in enumerate(self.fields)}
        #: By the symbol of each field that has members, and of each index.
        self.families: dict[Symbol, Family] = {}
        self._indices: dict[str, Family] = {}
        for name, entry in self.fields.items():
            self._read_family(name, entry)
        self.defined: dict[str, Value] = {}

    def members(self, name: str) -> list[str]:
        """The names that a field has in results."""
        family = self.families.get(self.field_symbols[name])
        return [f"{name}{i + 1}" for i in range(family.count)] if family else [name]

    def define(self, name: str, value: Value) -> None:
        self.defined[name] = value

    def scope(self, calls: Mapping[str, Call] | None = None) -> Scope:
        """All names so far, with the operators and any other `calls`."""
        indices = {name: family.index for name, family in self._indices.items()}
        names = {"t": TIME, **self._space, **self._parameter_symbols, **self.field_symbols}
        barred = {name: f"the grid has no {name} axis" for name in AXIS_NAMES}
        barred |= dict.fromkeys(
            self.definitions, "a defined name may use only those above it, so none forms a cycle"
        )
        for name in self.fields:
            hint = f"write {name} for each member, or sum(...) over them"
            barred |= dict.fromkeys(self.members(name), hint)
        calls = {**operator_calls(self.dimensions), "sum": (1, self._sum), **(calls or {})}
        return Scope(names | indices | self.defined, barred, calls, self.dimensions)

    def value(self, entry: Entry, scope: Scope | None = None) -> Value:
        """A number or a vector. A list gives a vector's components."""
        scope = scope or self.scope()
        if isinstance(entry.value, list | tuple):
            if len(entry.value) != self.dimensions:
                raise entry.must_be(f"one value, or a list of {self.dimensions}: one for each axis")
            items = (replace(entry, value=item) for item in entry.value)
            return tuple(self.expression(item, scope) for item in items)
        value = entry.parsed(scope)
        for part in value if isinstance(value, tuple) else [value]:
            self.check(part, entry)
        return value

    def expression(self, entry: Entry, scope: Scope | None = None) -> Expr:
        expr = entry.expression(scope or self.scope())
        self.check(expr, entry)
        return expr

    def pointwise(self, entry: Entry, what: str, fields: bool = True, time: bool = True) -> Expr:
        """With no derivative; and unless they are allowed, with no field or no t."""
        scope, unwanted = self.scope(), list[tuple[Iterable, str]]()
        unwanted.append((ALONG_AN_AXIS, f"{what} cannot hold a derivative"))
        if not fields:
            unwanted.append((self.field_symbols.values(), f"{what} cannot use fields"))
        if not time:
            unwanted.append(([TIME], f"{what} cannot change with time"))
        barred, names = dict(scope.barred), dict(scope.names)
        for parts, reason in unwanted:
            for name in _that_hold(names, parts):
                barred[name] = reason
                del names[name]
        barred |= dict.fromkeys(scope.calls.keys() - {"sum", "dot"}, unwanted[0][1])
        return self.expression(entry, replace(scope, names=names, barred=barred))

    def constant_value(self, expr: Expr) -> float | None:
        """None unless it holds parameters alone."""
        values = {s: self.parameters[n] for n, s in self._parameter_symbols.items() if expr.has(s)}
        is_constant = expr.free_symbols <= values.keys() and not expr.has(*OPERATORS)
        return float(evaluate([expr], values)[0]) if is_constant else None

    def family_of(self, expr: Expr) -> Family | None:
        """The one whose members `expr` has a value for."""
        return family_of(expr, self.families)

    def _sum(self, value: Value) -> Value:
        if isinstance(value, tuple):
            return tuple(part if part == 0 else scalar(self._sum(part)) for part in value)
        if self.family_of(value) is None:
            raise InputError(
                "sum runs over a family, so it needs a field that has a `count`; "
                "over the grid, a monitor takes integral(...)"
            )
        return member_sum(value)

    def check(self, expr: Expr, entry: Entry) -> None:
        try:
            self.family_of(expr)
        except InputError as error:
            raise entry.error(str(error)) from None
        if depth(expr) > HIGHEST_ORDER:
            raise entry.error(f"at most {HIGHEST_ORDER} derivatives may lie inside each other")
        used = {name: s for name, s in self._parameter_symbols.items() if s in expr.free_symbols}
        constants = Hoister("c", used.values(), lambda part: not part.has(*OPERATORS))
        constants(expr)
        values = {symbol: self.parameters[name] for name, symbol in used.items()}
        parts = list(constants.parts.values())
        for part, value in zip(parts, evaluate(parts, values), strict=True):
            if not np.isfinite(value):
                causes = (f"{n} = {values[s]:g}" for n, s in used.items() if part.has(s))
                raise entry.error(f"is not a finite real number when {', '.join(causes)}")

    def table(self, entry: Entry, example: str, most: int, meaning: str) -> dict[str, Entry]:
        entries = entry.table(example)
        if len(entries) > most:
            raise entry.error(f"there may be at most {most}, not {len(entries)}")
        for name, child in entries.items():
            self._take(name, child, meaning)
        return entries

    def _take(self, name: str, entry: Entry, meaning: str) -> None:
        if name == "t" or name in self._space:
            raise entry.error(f"{name!r} is {self._meanings[name]}: choose another name")
        if name in self._meanings:
            raise entry.error(f"{name!r} is {self._meanings[name]} too: rename one of them")
        if not NAME.fullmatch(name) or len(name) > LONGEST_NAME:
            raise entry.error(
                f"a name is up to {LONGEST_NAME} letters, digits and _, with no digit first"
            )
        if meaning == "a field" and name.startswith("_"):
            raise entry.error("NetCDF reserves names that start with _: rename the field")
        self._meanings[name] = meaning

    def _read_family(self, name: str, entry: Entry) -> None:
        """Fields that name the same index are one family, member by member."""
        if "count" not in entry:
            if "index" in entry:
                entry.required("count", "count = 4")
            return
        count = entry.child("count").whole(self.constants, 1, MOST_MEMBERS)
        given = entry.child("index", _USUAL_INDEX)
        if not isinstance(index := given.value, str):
            raise given.must_be('a name such as "i"')
        family = self._indices.get(index)
        if family is None or family.count != count:
            if family and "index" in entry:
                raise given.error(f"{index!r} counts to {family.count} already: choose another")
            family = Family(Symbol(f"i{len(self.families)}"), count)
            if "index" in entry or index not in self._meanings:
                self._take(index, given, "an index")
                self._indices[index] = family
        self.families |= {self.field_symbols[name]: family, family.index: family}
        for member in self.members(name):
            self._take(member, entry, f"a member of {name}")
        if sum(len(self.members(field)) for field in self.fields) > MOST_MEMBERS:
            raise entry.child("count").error(f"there may be {MOST_MEMBERS} fields in all, at most")


def _that_hold(names: Mapping[str, Value], parts: Iterable[Callable | Symbol]) -> list[str]:
    def holds(value: Value) -> bool:
        return any(part.has(*parts) for part in (value if isinstance(value, tuple) else [value]))

    return [name for name, value in names.items() if holds(value)]
