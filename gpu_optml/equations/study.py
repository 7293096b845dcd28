"""Reads the keys that make a run a study: times, monitors, stop_when and save."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from sympy import Expr, Symbol

from ..core.errors import InputError, suggestion
from .algebra import COMPARISONS, is_true, number
from .description import TIME, Reduction, Saved, Study, monitor_symbol
from .entry import Entry
from .expression import NAME, Scope
from .names import Names
from .operators import OPERATORS, Value, member_sum, scalar

STUDY_KEYS = ("times", "monitor", "stop_when", "save")
MOST_TIMES = 100_000
MOST_MONITORS = 200
_KINDS = ("integral", "mean", "min", "max")
_REDUCE = "integral(...), mean(...), min(...) or max(...)"


def read_study(root: Entry, names: Names) -> Study:
    reader = _Reader(names)
    entries = names.table(
        root.child("monitor", {}), '{ F = "mean(u)" }', MOST_MONITORS, "a monitor"
    )
    for name, entry in entries.items():
        reader.monitors[name] = reader.monitor(entry, later=entries.keys() - reader.monitors.keys())
    return Study(
        times=_times(root.child("times", []), names.constants),
        reductions={symbol: reduction for reduction, symbol in reader.reductions.items()},
        monitors=reader.monitors,
        stop_when=reader.condition(root.child("stop_when", "")),
        saved=reader.saved(root.child("save")) if "save" in root else (),
    )


def _times(entry: Entry, constants: Scope) -> tuple[float, ...]:
    if not isinstance(entry.value, list) or len(entry.value) > MOST_TIMES:
        raise entry.must_be(f"a list such as [1, 10, 100], of at most {MOST_TIMES} times")
    return tuple(sorted({replace(entry, value=item).number(constants) for item in entry.value}))


class _Reader:
    def __init__(self, names: Names) -> None:
        self._names, self._scope = names, names.scope()
        self.reductions: dict[Reduction, Symbol] = {}
        self.monitors: dict[str, Expr] = {}
        self._uniform = {TIME, *(self._scope.names[name] for name in names.parameters)}
        #: Each member's field, and its place in the family.
        self._members = {
            member: (symbol, i)
            for name, symbol in names.field_symbols.items()
            if symbol in names.families
            for i, member in enumerate(names.members(name), 1)
        }

    def monitor(self, entry: Entry, later: set[str]) -> Expr:
        _check_variable_name(entry.path[-1], entry)
        scope = self._names.scope({kind: (1, self._reducer(kind)) for kind in _KINDS})
        members = {w: self._member(w) for w in NAME.findall(str(entry.value)) if w in self._members}
        # A monitor may be named after its function, as in mean = "mean(u)".
        barred = dict.fromkeys(later - {*_KINDS}, "a monitor may use only those above it")
        above = {name: expr for name, expr in self.monitors.items() if name not in _KINDS}
        known = {**scope.names, **members, **above}
        scope = replace(scope, names=known, barred={**scope.barred, **barred})
        expr = self._names.expression(entry, scope)
        if not self._is_uniform(expr):
            raise entry.error(f"this has a value at each cell: take its {_REDUCE}")
        return expr

    def condition(self, entry: Entry) -> Expr | None:
        if not isinstance(entry.value, str):
            raise entry.must_be('a condition in quotes, such as "F < 5"')
        if not entry.value.strip():
            return None
        known = {name: v for name, v in self._scope.names.items() if self._is_uniform(v)}
        known |= {name: monitor_symbol(i) for i, name in enumerate(self.monitors)}
        reason = f"a condition takes monitors and t, so name the {_REDUCE} under [monitor]"
        barred = dict.fromkeys([*self._scope.names, *self._members, *_KINDS[:2]], reason)
        return is_true(entry.expression(Scope(known, barred)))

    def saved(self, entry: Entry) -> tuple[Saved, ...]:
        listed = entry.value
        if not (isinstance(listed, list) and listed and all(isinstance(n, str) for n in listed)):
            raise entry.must_be('a list of fields and defined names, such as ["u"]')
        saved, seen = tuple(self._saved(name, entry) for name in listed), set(self.monitors)
        for variable in (variable for each in saved for variable in each.variables):
            if variable in seen:
                raise entry.error(f"{variable!r} would be in the results twice")
            _check_variable_name(variable, entry)
            seen.add(variable)
        return saved

    def _saved(self, name: str, entry: Entry) -> Saved:
        if name in self._members:
            return Saved(name, self._member(name), (name,))
        known = self._names.field_symbols | self._names.defined
        if name in self.monitors:
            raise entry.error(f"{name!r} is a monitor, and those are always saved: leave it out")
        if name not in known:
            raise entry.error(f"{name!r} is no field or defined name: {suggestion(name, known)}")
        if isinstance(value := known[name], tuple):
            along_x = ", ".join("100"[: len(value)])
            raise entry.error(
                f"{name!r} is a vector: define the components that you want, as in "
                f'{name}_x = "dot({name}, [{along_x}])", and save those'
            )
        family = self._names.family_of(value)
        members = tuple(f"{name}{i + 1}" for i in range(family.count)) if family else (name,)
        return Saved(name, value, members)

    def _member(self, name: str) -> Expr:
        symbol, place = self._members[name]
        return member_sum(
            COMPARISONS["=="](self._names.families[symbol].index, number(place)) * symbol
        )

    def _reducer(self, kind: Any) -> Callable[[Value], Expr]:
        def reduce(value: Value) -> Expr:
            expr = scalar(value, kind)
            if expr.has(*self.reductions.values()):
                raise InputError(
                    f"{kind} cannot hold another number from the whole grid: take that out, "
                    "as in mean(u^2) - mean(u)^2"
                )
            if self._names.family_of(expr):
                raise InputError(
                    "this has a value for each member of a family: name one member by its "
                    "number, or write sum(...) over them inside the brackets"
                )
            self._names.check(expr, Entry(None, ""))
            return self.reductions.setdefault(
                Reduction(kind, expr), Symbol(f"g{len(self.reductions)}")
            )

        return reduce

    def _is_uniform(self, value: Value) -> bool:
        if not isinstance(value, Expr) or value.has(*OPERATORS):
            return False
        return value.free_symbols <= {*self._uniform, *self.reductions.values()}


def _check_variable_name(name: str, entry: Entry) -> None:
    if name.startswith("_"):
        raise entry.error(f"NetCDF reserves names that start with _: rename {name!r}")
