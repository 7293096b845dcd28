"""The start of a classic NetCDF file, to which snapshots can be appended as records.

After the header and the coordinates, a record is the time and then each field, big-endian.
The header's only changing part is the count of records, so the file is whole at every moment.
"""

import math
from collections.abc import Mapping

import numpy as np

from .layout import Layout

COUNT_OFFSET = 4
_DIMENSIONS, _VARIABLES, _ATTRIBUTES = 10, 11, 12
_CHAR = 2
_TYPES = {4: 5, 8: 6}  # NC_FLOAT and NC_DOUBLE, by size
#: SciPy reads a record as one NumPy item, whose size in bytes is a C int.
LARGEST_RECORD = 2**31 - 1


def field_bytes(layout: Layout) -> int:
    return math.prod(layout.shape[1:]) * layout.dtype.itemsize


def record_bytes(layout: Layout) -> int:
    return 8 + len(layout.variables) * field_bytes(layout)


def count_bytes(layout: Layout) -> int:
    """Version 2, which SciPy reads too, has 4-byte counts. Larger records take version 5."""
    return 4 if record_bytes(layout) <= LARGEST_RECORD else 8


def count_bytes_in(header: bytes) -> int:
    return 4 if header.startswith(b"CDF\x02") else 8


def classic_header(
    layout: Layout, width: int, attributes: Mapping[str, Mapping[str, str]]
) -> bytes:
    """All that comes before the first record, with counts that are `width` bytes wide.

    `attributes` are by variable, with the file's own under "".
    """
    coordinates, dimensions = layout.coordinates, layout.dimensions
    # Name, dimensions, size of a value, and size of the whole or of one record.
    variables = [(name, [name], 8, centres.nbytes) for name, centres in coordinates.items()]
    variables.append((layout.time, [layout.time], 8, 8))
    itemsize, size = layout.dtype.itemsize, field_bytes(layout)
    variables += [(name, list(dimensions), itemsize, size) for name in layout.variables]

    def counts(*values: int) -> bytes:
        return b"".join(value.to_bytes(width) for value in values)

    def text(name: str) -> bytes:
        encoded = name.encode()
        return counts(len(encoded)) + encoded + bytes(-len(encoded) % 4)

    def attributes_of(name: str) -> bytes:
        own = attributes.get(name, {})
        pairs = (text(key) + _CHAR.to_bytes(4) + text(value) for key, value in own.items())
        return (_ATTRIBUTES if own else 0).to_bytes(4) + counts(len(own)) + b"".join(pairs)

    def header(begin: int) -> bytes:
        parts = [b"CDF\x02" if width == 4 else b"CDF\x05", counts(0)]
        parts += [_DIMENSIONS.to_bytes(4), counts(len(dimensions))]
        for name, length in zip(dimensions, (0, *layout.shape[1:]), strict=True):
            parts += [text(name), counts(length)]
        parts += [attributes_of(""), _VARIABLES.to_bytes(4), counts(len(variables))]
        for name, axes, value_size, total in variables:
            parts += [text(name), counts(len(axes), *map(dimensions.index, axes))]
            parts += [attributes_of(name), _TYPES[value_size].to_bytes(4)]
            parts += [counts(total), begin.to_bytes(8)]
            begin += total
        return b"".join(parts)

    return header(len(header(0))) + np.concatenate([*coordinates.values()]).astype(">f8").tobytes()
