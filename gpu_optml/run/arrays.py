"""The arrays that a problem names: which a checkpoint must hold, and how a change is noticed."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..discrete.data import open_array
from ..equations.description import Description
from ..equations.entry import Entry
from ..output.layout import row_spans

#: Where the values of a defined name or of the mask are: in a file, or in memory.
Source = Path | np.ndarray


def input_files(description: Description) -> list[Path]:
    initial = (field.initial for field in description.fields)
    return [each for each in (*initial, *data_sources(description)) if isinstance(each, Path)]


def data_sources(description: Description) -> list[Source]:
    return [data.source for data in description.data]


def with_sources(description: Description, sources: Sequence[Source]) -> Description:
    pairs = zip(description.data, sources, strict=True)
    return replace(description, data=tuple(replace(data, source=new) for data, new in pairs))


def opened(description: Description) -> Description:
    """With the arrays of its defined names and its mask in place of their files."""
    entries = (Entry(data.source, description.source, data.place) for data in description.data)
    return with_sources(description, [open_array(entry, description) for entry in entries])


def data_checksums(description: Description) -> dict[str, int]:
    """By the place of each array in the table of a description that is `opened`."""
    return {".".join(data.place): _checksum(np.asarray(data.source)) for data in description.data}


def initial_checksums(description: Description) -> dict[str, int]:
    """Of the initial states that are held in memory, by field."""
    fields = {f.equation: f.initial for f in description.fields}
    return {name: _checksum(a) for name, a in fields.items() if isinstance(a, np.ndarray)}


def _checksum(array: np.ndarray) -> int:
    checksum = 0
    for rows in row_spans(array.shape):
        checksum = zlib.crc32(np.ascontiguousarray(array[rows], float).data, checksum)
    return checksum
