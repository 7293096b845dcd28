"""The arrays that a problem names: which a checkpoint must hold, and how a change is noticed."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..discrete.data import open_array
from ..equations.description import ArrayFile, Data, Description
from ..equations.entry import Entry
from ..output.layout import row_spans

#: Where the values of a defined name or of the mask are: in a file, or in memory.
Source = Path | np.ndarray


def input_files(description: Description) -> list[Path]:
    sources = [*(f.initial for f in description.fields), *(d.source for d in description.data)]
    return [each.path for each in sources if isinstance(each, ArrayFile)]


def data_sources(description: Description) -> list[Source]:
    return [
        d.source.path if isinstance(d.source, ArrayFile) else d.source for d in description.data
    ]


def with_sources(description: Description, sources: Sequence[Source]) -> Description:
    def moved(data: Data, source: Source) -> Data:
        if isinstance(source, np.ndarray):
            return replace(data, source=source)
        assert isinstance(data.source, ArrayFile)
        return replace(data, source=replace(data.source, path=source))

    return replace(description, data=tuple(map(moved, description.data, sources)))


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
