"""A user's problem: from a file, a preset or a Python mapping."""

import re
import sys
import tomllib
import unicodedata
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from array_api_compat import is_array_api_obj

from ..core.arrays import to_host
from ..core.errors import InputError, suggestion
from .array_entries import last_snapshot
from .description import AXIS_NAMES, Description, Field
from .entry import Entry
from .expression import Scope
from .paths import user_path
from .presets import preset_names, preset_text
from .schema import MOST_CELLS, describe
from .study import MOST_TIMES

LARGEST_FILE = 2**20
_DEEPEST_TABLE = 6


class Problem:
    """A checked problem. `table` is a mapping shaped like a problem file.

    `source` is the file that messages name. A file that it names is looked for beside it, or else
    in the working directory, and is opened only when a run starts.
    """

    def __init__(self, table: Mapping[str, Any], name: str = "problem", source: str = "") -> None:
        self.name, self.source = name, source
        #: Plain data, from which the problem can be built again in any directory.
        self.table: dict[str, Any] = _plain(
            Entry(table, source), Path(source).absolute().parent if source else Path.cwd()
        )
        self.description = describe(Entry(self.table, source))
        for field in self.description.fields:
            if isinstance(field.initial, np.ndarray):
                entry = Entry(field.initial, source, ("fields", field.equation, "initial"))
                check_array(field.initial, entry, "the array", self.description, field)
        for data in self.description.data:
            if isinstance(data.source, np.ndarray):
                entry = Entry(data.source, source, data.place)
                check_array(data.source, entry, "the array", self.description)

    def __repr__(self) -> str:
        fields = ", ".join(field.name for field in self.description.fields)
        cells = " × ".join(str(axis.cells) for axis in self.description.axes)
        return f"<Problem {self.name}: {fields} on {cells} cells>"

    @classmethod
    def load(cls, problem: str | PathLike[str]) -> "Problem":
        """The preset of this name, or else the problem file at this path."""
        if isinstance(problem, str) and problem in preset_names():
            return cls(tomllib.loads(preset_text(problem)), problem, problem)
        path = user_path(problem)
        return cls(_read(path), path.stem, str(path))

    def replace(
        self,
        grid: int | Sequence[int] | None = None,
        t_end: float | str | None = None,
        rtol: float | str | None = None,
        atol: float | str | None = None,
        parameters: Mapping[str, float | str] | None = None,
        *,
        t_start: float | str | None = None,
        max_step: float | str | None = None,
        times: Sequence[float | str] | None = None,
        stop_when: str | None = None,
        save: Sequence[str] | None = None,
    ) -> "Problem":
        """A changed copy. `grid` sets x and scales the other axes, or sets each of x, y, z."""
        settings: dict[str, Any] = {"t_end": t_end, "rtol": rtol, "atol": atol}
        settings |= {"t_start": t_start, "max_step": max_step}
        settings |= {"times": times, "stop_when": stop_when, "save": save}
        table = dict(self.table)
        table.update((key, value) for key, value in settings.items() if value is not None)
        if grid is not None:
            table["grid"] = table["grid"] | self._resized(grid)
        if parameters is not None:
            known = self.description.parameters
            for name in Entry(parameters, "", ("parameters",)).table('{"eps": 0.04}'):
                if name not in known:
                    hint = suggestion(name, known) if known else "the problem has none"
                    raise Entry(None, self.source).error(f"unknown parameter {name!r}: {hint}")
            table["parameters"] = {**table.get("parameters", {}), **parameters}
        return Problem(table, self.name, self.source)

    def _resized(self, grid: int | Sequence[int]) -> dict[str, Any]:
        axes = self.description.axes
        if isinstance(grid, Sequence) and not isinstance(grid, str):
            counts = list(grid)
            if len(counts) != len(axes):
                raise Entry(grid, "", ("grid",)).must_be(f"one number, or {len(axes)}")
        else:
            cells = Entry(grid, "", ("grid",)).whole(Scope(), 1 + axes[0].on_points, MOST_CELLS)
            counts = [max(1 + a.on_points, round(a.cells * cells / axes[0].cells)) for a in axes]
        return {
            name: self.table["grid"][name] | {"points" if axis.on_points else "cells": count}
            for name, axis, count in zip(AXIS_NAMES, axes, counts, strict=False)
        }


def check_array(
    array: np.ndarray, entry: Entry, what: str, description: Description, field: Field | None = None
) -> None:
    """An array has a value for each cell. A `field`'s may instead hold all the members of its
    family, or the whole state as `--out` writes it."""
    if array.dtype.kind not in "biuf":
        raise entry.error(f"{what} must hold real numbers, not {array.dtype}")
    shape = description.shape[1:]
    members = sum(other.equation == field.equation for other in description.fields) if field else 0
    if array.shape not in ([shape, (members, *shape), description.shape] if field else [shape]):
        order = ", ".join(reversed(AXIS_NAMES[: len(shape)]))
        hint = "transpose it" if array.shape == shape[::-1] else "resample it, or change the grid"
        raise entry.error(
            f"{what} has the shape {array.shape}, but the grid needs {shape}, "
            f"indexed [{order}]: {hint}"
        )


def _read(path: Path) -> dict[str, Any]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(LARGEST_FILE + 1)
    except OSError as error:
        if path.suffix or len(path.parts) > 1:
            raise InputError(f"{path}: cannot read the problem file: {error.strerror}") from None
        hint = suggestion(path, [*preset_names(), *map(str, Path().glob("*.toml"))])
        raise InputError(f"{str(path)!r} is neither a preset nor a problem file: {hint}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text: save the problem file as UTF-8") from None
    if len(text) > LARGEST_FILE:
        raise InputError(f"{path}: a problem file may have at most {LARGEST_FILE} characters")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}. {_advice(text, str(error))}") from None


def _advice(text: str, complaint: str) -> str:
    """What to do about tomllib's complaint, which tells the place only in words."""
    if place := re.search(r"line (\d+), column (\d+)\)$", complaint):
        line, column = map(int, place.groups())
        rest = text.split("\n")[line - 1][column - 1 :]
        if rest.startswith("```"):
            return "Delete the lines of ``` around the problem"
        found = rest[:1]
        if not found.isascii() and not found.isprintable():
            name = unicodedata.name(found, "control character").lower()
            hint = "replace each with a plain space" if found.isspace() else "delete each"
            return f"An invisible {name} (U+{ord(found):04X}) stands there: {hint}"
    return (
        'Expressions and words need straight quotes, as in to = "2*pi", '
        "and each { ... } stays on one line"
    )


def _names_a_file(path: tuple[str, ...]) -> bool:
    in_field = path[:1] == ("fields",) and path[2:] == ("initial", "file")
    return in_field or (path[:1] in (("define",), ("grid",)) and path[2:] == ("file",))


def _plain(entry: Entry, folder: Path) -> Any:
    """A copy in Python's own types, with arrays on the host and files' full names."""
    value, path = entry.value, entry.path
    if isinstance(value, Mapping) and len(path) < _DEEPEST_TABLE:
        return {key: _plain(entry.child(key), folder) for key in value}
    if _names_a_file(path) and isinstance(value, str | PathLike):
        return str(folder / user_path(value))
    if isinstance(value, list | tuple | range) and len(value) <= MOST_TIMES:
        return [item.item() if isinstance(item, np.generic) else item for item in value]
    # Whoever holds a DataArray has imported xarray.
    if "xarray" in sys.modules and isinstance(value, sys.modules["xarray"].DataArray):
        value = value.to_numpy() if path == ("times",) else last_snapshot(value)
    if is_array_api_obj(value):
        if np.ma.is_masked(value):
            raise entry.error("the array has masked values: give them numbers, with .filled(...)")
        array = to_host(value)
        return array if array.ndim and path != ("times",) else array.tolist()
    return value
