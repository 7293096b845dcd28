"""Opens the arrays that a problem names. A file is mapped, so a rank reads only its own rows."""

from pathlib import Path

import numpy as np

from ..equations.description import AXIS_NAMES, Description, Field
from ..equations.entry import Entry
from ..equations.file import check_array


def open_array(entry: Entry, description: Description, field: Field | None = None) -> np.ndarray:
    """`entry` holds an array or a path. The result has a value for each cell."""
    array = entry.value
    if isinstance(array, Path):
        array = _map_file(array, entry)
        check_array(array, entry, str(entry.value), description, field)
    if field is None or array.shape == description.shape[1:]:
        return array
    return array[
        description.fields.index(field) if array.shape == description.shape else field.member
    ]


def require_finite(
    block: np.ndarray, rows: np.ndarray, entry: Entry, description: Description
) -> None:
    """`block` holds these `rows` of the slowest axis."""
    if np.isfinite(block).all():
        return
    row, *rest = cell = tuple(np.argwhere(~np.isfinite(block))[0])
    place = zip(AXIS_NAMES, description.axes, (*reversed(rest), rows[row]), strict=False)
    where = ", ".join(f"{name} = {axis.centres(i):g}" for name, axis, i in place)
    region = "everywhere" if description.mask is None else "inside the mask"
    raise entry.error(f"must be finite {region}, but is {block[cell]} at {where}")


def _map_file(path: Path, entry: Entry) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except OSError as error:
        raise entry.error(
            f"cannot read {path}: {error.strerror}; a relative name starts at the problem's folder"
        ) from None
    except Exception as error:  # a damaged header raises whatever Python's parser does
        raise entry.error(
            f"{path} is not a whole .npy file of numbers ({error}): write it with numpy.save"
        ) from None
