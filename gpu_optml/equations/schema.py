"""Checks a table shaped like a problem file, and turns it into a description."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from sympy import Expr

from .algebra import ZERO, number
from .array_code import evaluate
from .boundary import read_walls
from .description import (
    AXIS_NAMES,
    COORDINATES,
    TIME,
    Axis,
    Description,
    Field,
    Noise,
    field_symbol,
    parameter_symbol,
)
from .entry import Entry
from .expression import NAME, Scope
from .hoist import Hoister

MOST_CELLS = 2**31 - 1  # along one axis
MOST_FIELDS = 64
MOST_PARAMETERS = 1000
LONGEST_NAME = 64  # NetCDF allows 256 bytes
_AXIS = "{ from = 0, to = 1, cells = 128 }"
_INITIAL = '{ file = "start.npy" } or { mean = 0, noise = 0.1, seed = 1 }'


def describe(root: Entry) -> Description:
    _refuse_misplaced_settings(root)
    root.table("{ t_end = 1, ... }", ("t_end", "rtol", "atol", "grid", "parameters", "fields"))
    grid = root.required("grid", f"[grid] with x = {_AXIS}")
    dimensions = max(1, len(grid.table(f"{{ x = {_AXIS} }}", AXIS_NAMES)))
    axes = [grid.required(name, f"{name} = {_AXIS}") for name in AXIS_NAMES[:dimensions]]
    fields = root.required("fields", "[fields.u] with diffusion, reaction, initial and boundary")
    reader = _Reader(dimensions, root.child("parameters", {}), fields)
    rtol = reader.positive(root.child("rtol", Description.rtol))
    if rtol >= 1:
        raise root.child("rtol").must_be("below 1")
    return Description(
        axes=tuple(map(reader.axis, axes)),
        fields=tuple(map(reader.field, reader.fields.values())),
        parameters=reader.parameters,
        t_end=reader.positive(root.required("t_end", "t_end = 1.0")),
        rtol=rtol,
        atol=reader.positive(root.child("atol", Description.atol)),
    )


def _refuse_misplaced_settings(root: Entry) -> None:
    """In TOML, a line below [parameters] belongs to it, so this one would be ignored."""
    for key in ("t_end", "rtol", "atol"):
        if "parameters" in root and key in root.child("parameters") and key not in root:
            entry = root.child("parameters").child(key)
            raise entry.error("this is a setting: move it to the top, above every [table]")


class _Reader:
    """Knows the problem's names, and which of them each kind of entry may use."""

    def __init__(self, dimensions: int, parameters: Entry, fields: Entry) -> None:
        self._dimensions = dimensions
        self._space = dict(zip(AXIS_NAMES[:dimensions], COORDINATES, strict=False))
        self.fields = self._named(fields, "[fields.u]", MOST_FIELDS)
        given = self._named(parameters, "{ eps = 0.04 }", MOST_PARAMETERS)
        if not self.fields:
            raise fields.error("there is no field: add, for example, [fields.u]")
        for name, entry in self.fields.items():
            if name in given:
                raise entry.error(f"{name!r} is a parameter too: rename one of them")
            if name.startswith("_"):
                raise entry.error("NetCDF reserves names that start with _: rename the field")

        varying = dict.fromkeys([*self.fields, *self._space, "t"], "this must be a constant")
        below = dict.fromkeys(given, "a parameter may use only those above it")
        numbers: dict[str, Expr] = {}
        self._constants = Scope(numbers, varying | below)
        for name, entry in given.items():
            numbers[name] = entry.expression(self._constants)
        self.parameters = {name: float(value) for name, value in numbers.items()}
        self._symbols = {name: parameter_symbol(i) for i, name in enumerate(given)}

    def positive(self, entry: Entry) -> float:
        value = entry.number(self._constants)
        if value <= 0:
            raise entry.must_be("above 0")
        return value

    def axis(self, entry: Entry) -> Axis:
        entry.table(_AXIS, ("from", "to", "cells", "points"))
        on_points = "points" in entry
        if on_points and "cells" in entry:
            raise entry.error("give either cells or points, not both")
        count = entry.required("points" if on_points else "cells", "cells = 128")
        axis = Axis(
            low=entry.required("from", "from = 0").number(self._constants),
            high=entry.required("to", "to = 1").number(self._constants),
            cells=count.whole(self._constants, 1 + on_points, MOST_CELLS),
            on_points=on_points,
        )
        if axis.high <= axis.low:
            raise entry.child("to").must_be(f"above from = {axis.low:g}")
        if not max(1e-150, 4 * math.ulp(axis.low), 4 * math.ulp(axis.high)) < axis.spacing < 1e150:
            raise entry.error(
                f"float64 cannot resolve cells {axis.spacing:g} wide: shift or rescale the axis"
            )
        return axis

    def field(self, entry: Entry) -> Field:
        entry.table("[fields.u]", ("diffusion", "reaction", "initial", "boundary"))
        if "boundary" in entry:
            entry.required("diffusion", "diffusion = 1.0")
        given = entry.child("diffusion", 0)
        value = given.number(self._constants)
        if value < 0:
            raise given.error(f"must be 0 or more, not {value:g}: backward diffusion blows up")
        walls = read_walls(entry, self._dimensions, self._wall_expression, needed=value > 0)
        fields = {name: field_symbol(i) for i, name in enumerate(self.fields)}
        return Field(
            name=entry.path[-1],
            # A parameter that is 0 stays a symbol if it can, so that one kernel serves all values.
            diffusion=ZERO if walls is None else given.expression(Scope(self._symbols)),
            reaction=self._varying(entry.child("reaction", 0), {**fields, "t": TIME}),
            initial=self._initial(entry.required("initial", 'initial = "sin(x)"')),
            walls=walls or (None,) * self._dimensions,
        )

    def _named(self, entry: Entry, example: str, most: int) -> dict[str, Entry]:
        entries = entry.table(example)
        if len(entries) > most:
            raise entry.error(f"there may be at most {most}, not {len(entries)}")
        for name, child in entries.items():
            if name == "t" or name in self._space:
                meaning = "time" if name == "t" else "a coordinate"
                raise child.error(f"{name!r} is {meaning}: choose another name")
            if not NAME.fullmatch(name) or len(name) > LONGEST_NAME:
                raise child.error(
                    f"a name is up to {LONGEST_NAME} letters, digits and _, with no digit first"
                )
        return entries

    def _wall_expression(self, entry: Entry) -> Expr:
        return self._varying(entry, {"t": TIME})

    def _varying(self, entry: Entry, names: Mapping[str, Expr]) -> Expr:
        """An expression in `names`, the parameters and the coordinates."""
        barred = {name: f"the grid has no {name} axis" for name in AXIS_NAMES}
        barred |= dict.fromkeys(self.fields, "only a reaction may use fields")
        expr = entry.expression(Scope({**names, **self._symbols, **self._space}, barred))
        used = {name: symbol for name, symbol in self._symbols.items() if expr.has(symbol)}
        constants = Hoister("c", used.values())
        constants(expr)
        values = {symbol: self.parameters[name] for name, symbol in used.items()}
        parts = list(constants.parts.values())
        for part, value in zip(parts, evaluate(parts, values), strict=True):
            if not np.isfinite(value):
                causes = (f"{n} = {values[s]:g}" for n, s in used.items() if part.has(s))
                raise entry.error(f"is not a finite real number when {', '.join(causes)}")
        return expr

    def _initial(self, entry: Entry) -> Expr | Noise | Path | np.ndarray:
        start = {"t": number(0)}
        if isinstance(entry.value, np.ndarray):
            return entry.value
        if isinstance(entry.value, str) and entry.value.endswith(".npy"):
            raise entry.error(f'write a file as {{ file = "{entry.value}" }}')
        if not isinstance(entry.value, Mapping):
            return self._varying(entry, start)
        entry.table(_INITIAL, ("file", "mean", "noise", "seed"))
        if "file" in entry:
            file = entry.child("file")
            if len(entry.value) > 1:
                raise entry.error("give either a file or noise, not both")
            if not isinstance(file.value, str):
                raise file.must_be("the name of a .npy file")
            return Path(file.value)
        noise = entry.required("noise", "noise = 0.1")
        amplitude = noise.number(self._constants)
        if amplitude < 0:
            raise noise.must_be("0 or more")
        return Noise(
            mean=self._varying(entry.child("mean", 0), start),
            amplitude=amplitude,
            seed=entry.child("seed", 0).whole(self._constants, 0, 2**63 - 1),
        )
