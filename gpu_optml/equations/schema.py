"""Checks a table shaped like a problem file, and turns it into a description."""

import math
from collections.abc import Mapping

import numpy as np
import sympy
from sympy import Expr, Symbol

from .algebra import ONE, ZERO
from .array_entries import FILE_EXAMPLE, is_array, read_source
from .boundary import check_walls, read_walls
from .description import (
    AXIS_NAMES,
    ArrayFile,
    Axis,
    Data,
    Description,
    Equation,
    Field,
    Noise,
    Walls,
)
from .entry import Entry
from .names import Names
from .operators import Value, derivative, divergence, walled
from .study import STUDY_KEYS, read_study

MOST_CELLS = 2**31 - 1  # along one axis
#: Problems have long had parameters with names like t_start, so only these are refused there.
_OLDEST_SETTINGS = ("t_end", "rtol", "atol")
_SETTINGS = (*_OLDEST_SETTINGS, "t_start", "max_step", *STUDY_KEYS)
_FIELD_KEYS = ("rate", "diffusion", "reaction", "initial", "boundary", "count", "index")
_AXIS = "{ from = 0, to = 1, cells = 128 }"
_INITIAL = FILE_EXAMPLE + ", { mean = 0, noise = 0.1, seed = 1 } or { low = 0, high = 1, seed = 1 }"


def describe(root: Entry) -> Description:
    _refuse_misplaced_settings(root)
    root.table("{ t_end = 1, ... }", (*_SETTINGS, "grid", "parameters", "define", "fields"))
    grid = root.required("grid", f"[grid] with x = {_AXIS}")
    keys = grid.table(f"{{ x = {_AXIS} }}", (*AXIS_NAMES, "mask"))
    dimensions = max(1, len(keys.keys() - {"mask"}))
    axes = [grid.required(name, f"{name} = {_AXIS}") for name in AXIS_NAMES[:dimensions]]
    fields = root.required("fields", "[fields.u] with a rate, an initial state and a boundary")
    names = Names(dimensions, root.child("parameters", {}), fields, root.child("define", {}))
    reader = _Reader(names)
    rtol = reader.positive(root.child("rtol", Description.rtol))
    if rtol >= 1:
        raise root.child("rtol").must_be("below 1")
    t_start = root.child("t_start", Description.t_start).number(names.constants)
    t_end = root.required("t_end", "t_end = 1.0").number(names.constants)
    if not 0 < t_end - t_start < math.inf:
        raise root.child("t_end").must_be(f"above {t_start:g}, where the run starts")
    description = Description(
        axes=tuple(map(reader.axis, axes)),
        equations=tuple(map(reader.equation, names.fields)),
        fields=tuple(field for name in names.fields for field in reader.fields(name)),
        parameters=names.parameters,
        t_start=t_start,
        t_end=t_end,
        max_step=reader.positive(root.child("max_step")) if "max_step" in root else math.inf,
        rtol=rtol,
        atol=reader.positive(root.child("atol", Description.atol)),
        mask=reader.mask(grid.child("mask")) if "mask" in grid else None,
        data=tuple(reader.data),
        defined=names.defined,
        defined_walls=tuple(reader.defined_walls),
        study=read_study(root, names),
        source=root.source,
    )
    check_walls(description, names)
    return description


def _refuse_misplaced_settings(root: Entry) -> None:
    """In TOML, a line below [parameters] belongs to it, so this one would be ignored."""
    for table in ("parameters", "define", "monitor"):
        for key in _OLDEST_SETTINGS if table == "parameters" else _SETTINGS:
            if table in root and key in root.child(table) and key not in root:
                entry = root.child(table).child(key)
                raise entry.error("this is a setting: move it to the top, above every [table]")


class _Reader:
    def __init__(self, names: Names) -> None:
        self._names, self._constants = names, names.constants
        self.data: list[Data] = []
        walled_entries: list[Entry] = []
        for name, entry in names.definitions.items():
            names.define(name, self._definition(entry, walled_entries))
        # Walls may use any defined name, so they come last.
        self.defined_walls = list(map(self._walls, walled_entries))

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

    def mask(self, entry: Entry) -> Expr:
        if is_array(entry):
            return self._data(entry)
        mask = self._names.pointwise(entry, "a mask", fields=False, time=False)
        self._require_family(mask, entry, None)
        return mask

    def equation(self, name: str) -> Equation:
        names, entry = self._names, self._names.fields[name]
        entry.table("[fields.u]", _FIELD_KEYS)
        u = names.field_symbols[name]
        walls, key = self._walls(entry), "rate" if "rate" in entry else "reaction"
        if key == "rate" and ("diffusion" in entry or "reaction" in entry):
            raise entry.error("a rate is all of ∂u/∂t, so leave out diffusion and reaction")
        rate = names.expression(entry.child(key, 0))
        self._require_family(rate, entry.child(key), u)
        if "diffusion" in entry:
            rate += self._diffusion(entry.child("diffusion"), u, walls)
        for wall in (wall for pair in walls if isinstance(pair, tuple) for wall in pair):
            self._require_family(wall.expression, entry.child("boundary"), u)
        return Equation(name, u, rate, walls, names.families.get(u))

    def fields(self, name: str) -> list[Field]:
        entry = self._names.fields[name].required("initial", 'initial = "sin(x)"')
        initial, u = self._initial(entry), self._names.field_symbols[name]
        for expr in (initial, getattr(initial, "mean", None)):
            if isinstance(expr, Expr):
                self._require_family(expr, entry, u)
        members = self._names.members(name)
        return [Field(member, name, initial, i) for i, member in enumerate(members)]

    def _definition(self, entry: Entry, walled_entries: list[Entry]) -> Value:
        if is_array(entry):
            return self._data(entry)
        if not isinstance(entry.value, Mapping):
            return self._names.value(entry)
        entry.table('{ value = "...", boundary = ... }', ("value", "boundary", "file"))
        value = entry.required("value", 'value = "u^3 - laplace(u)"')
        if "boundary" not in entry:
            return self._names.value(value)
        walled_entries.append(entry)
        return walled(self._names.expression(value), len(walled_entries) - 1)

    def _data(self, entry: Entry) -> Symbol:
        source = read_source(entry, entry.path[-1], self._constants)
        self.data.append(Data(Symbol(f"d{len(self.data)}"), source, entry.path))
        return self.data[-1].symbol

    def _walls(self, entry: Entry) -> tuple[Walls, ...]:
        names = self._names
        return read_walls(entry, names.dimensions, lambda wall: names.pointwise(wall, "a wall"))

    def _diffusion(self, entry: Entry, u: Symbol, walls: tuple[Walls, ...]) -> Expr:
        names, terms = self._names, []
        given = names.value(entry)
        for axis in range(names.dimensions):
            coefficient = given[axis] if isinstance(given, tuple) else given
            self._require_family(coefficient, entry, u)
            value = names.constant_value(coefficient)
            if value is not None and value < 0:
                raise entry.error(f"must be 0 or more, not {value:g}: backward diffusion blows up")
            # A parameter that is 0 stays if it can, so that one kernel serves all its values.
            if coefficient != ZERO and (value != 0 or walls[axis] is not None):
                terms.append(divergence(coefficient * derivative(u, axis), axis))
        return sympy.Add(*terms)

    def _require_family(self, expr: Expr, entry: Entry, field: Symbol | None) -> None:
        if self._names.family_of(expr) not in (None, self._names.families.get(field)):
            raise entry.error(
                "this has a value for each member of a family, and only one is wanted here: "
                "write sum(...) over them"
            )

    def _initial(self, entry: Entry) -> Expr | Noise | ArrayFile | np.ndarray:
        if is_array(entry):
            return read_source(entry, entry.path[-2], self._constants)
        if not isinstance(entry.value, Mapping):
            return self._at_the_start(entry)
        entry.table(_INITIAL, ("file", "mean", "noise", "low", "high", "seed"))
        seed = entry.child("seed", 0).whole(self._constants, 0, 2**63 - 1)
        if "low" in entry or "high" in entry:
            if "mean" in entry or "noise" in entry:
                raise entry.error("give either mean and noise, or low and high")
            low = entry.required("low", "low = 0").number(self._constants)
            high = entry.required("high", "high = 1").number(self._constants)
            if not 0 <= high - low < math.inf:
                raise entry.child("high").must_be(f"at least low = {low:g}")
            return Noise(low * ONE, high - low, seed, is_uniform=True)
        noise = entry.required("noise", "noise = 0.1")
        if (amplitude := noise.number(self._constants)) < 0:
            raise noise.must_be("0 or more")
        return Noise(self._at_the_start(entry.child("mean", 0)), amplitude, seed)

    def _at_the_start(self, entry: Entry) -> Expr:
        return self._names.pointwise(entry, "an initial state", fields=False)
