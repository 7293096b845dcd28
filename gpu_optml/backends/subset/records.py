"""The cursor as the flat record that compiled code works on."""

from dataclasses import fields
from operator import attrgetter

import numpy as np

from ...core.rules import Cursor

CURSOR_DTYPE = np.dtype(
    [(field.name, np.int64 if field.type is int else np.float64) for field in fields(Cursor)]
)
_NAMES = [field.name for field in fields(Cursor)]
_values = attrgetter(*_NAMES)


def write_record(cursor: Cursor, record: np.ndarray) -> None:
    """Copy `cursor` into `record`, an array of one CURSOR_DTYPE."""
    record[0] = _values(cursor)


def read_record(cursor: Cursor, record: np.ndarray) -> None:
    for name, value in zip(_NAMES, record.item(0), strict=True):
        setattr(cursor, name, value)
