"""Entries that give a value for each cell: an array, or the name of a file."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .description import AXIS_NAMES, ArrayFile
from .entry import Entry
from .expression import Scope

if TYPE_CHECKING:
    from xarray import DataArray

FILE_EXAMPLE = '{ file = "start.npy" }'
#: The kind of file that each other key is for.
_KEYS = {"variable": "NetCDF", "range": "image"}


def is_array(entry: Entry) -> bool:
    name = entry.value if isinstance(entry.value, str) else ""
    if name.endswith(".npy") or ArrayFile(Path(name), "").kind != "NumPy":
        raise entry.error(f'write a file as {{ file = "{name}" }}')
    return isinstance(entry.value, np.ndarray) or "file" in entry


def read_source(entry: Entry, name: str, constants: Scope) -> ArrayFile | np.ndarray:
    """`name` is what the problem calls these values."""
    if isinstance(entry.value, np.ndarray):
        return entry.value
    if "noise" in entry:
        raise entry.error("give either a file or noise, not both")
    entry.table(FILE_EXAMPLE, ("file", *_KEYS))
    path, variable = entry.child("file"), entry.child("variable", name)
    if not isinstance(path.value, str):
        raise path.must_be("the name of a .npy file, a NetCDF file or an image")
    if not isinstance(variable.value, str):
        raise variable.must_be("a name in quotes")
    ends = entry.child("range", [0, 1])
    if not isinstance(ends.value, list) or len(ends.value) != 2:
        raise ends.must_be("the values of black and of white, such as [0.1, 1]")
    black, white = (replace(ends, value=end).number(constants) for end in ends.value)
    file = ArrayFile(Path(path.value), variable.value, (black, white))
    for key, kind in _KEYS.items():
        if key in entry and file.kind != kind:
            raise entry.child(key).error(f"this is for {kind} files, and {file.path.name} is none")
    return file


def last_snapshot(array: "DataArray") -> np.ndarray:
    """In the grid's order, as far as the names and coordinates of its dimensions tell."""
    for name in array.dims:
        if name in array.indexes and array.indexes[name].is_monotonic_decreasing:
            array = array.isel({name: slice(None, None, -1)})
        if str(name).lower() in ("time", "t") or array[name].attrs.get("axis") == "T":
            array = array.isel({name: -1}) if array.sizes[name] else array
    axes = [name for axis in AXIS_NAMES[::-1] for name in array.dims if str(name).lower() == axis]
    return array.transpose(..., *axes).to_numpy()
