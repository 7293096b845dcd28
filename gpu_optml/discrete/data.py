"""Opens the arrays that a problem names. A .npy file is mapped, so a rank reads only its rows."""

import numpy as np

from ..core.errors import InputError, suggestion
from ..equations.array_entries import last_snapshot
from ..equations.description import AXIS_NAMES, ArrayFile, Description, Field
from ..equations.entry import Entry
from ..equations.file import check_array

_FAULTS = {
    "NumPy": "is not a whole .npy file of numbers ({}): write it with numpy.save",
    "NetCDF": "is not a whole NetCDF file ({})",
    "image": "cannot be read as an image: {}",
}


def open_array(entry: Entry, description: Description, field: Field | None = None) -> np.ndarray:
    """`entry` holds an array or a file. The result has a value for each cell."""
    array = entry.value
    if isinstance(array, ArrayFile):
        array = _read(array, entry, field)
        check_array(array, entry, str(entry.value.path), description, field)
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


def _read(file: ArrayFile, entry: Entry, field: Field | None) -> np.ndarray:
    path = file.path
    try:
        path.open("rb").close()
    except OSError as error:
        raise entry.error(
            f"cannot read {path}: {error.strerror}; a relative name starts at the problem's folder"
        ) from None
    try:
        if file.kind == "NumPy":
            return np.lib.format.open_memmap(path, mode="r")
        return _netcdf_values(file, field) if file.kind == "NetCDF" else _image_values(file)
    except InputError as error:
        raise entry.error(str(error)) from None
    except Exception as error:  # a damaged file raises whatever its library's parser does
        raise entry.error(f"{path} {_FAULTS[file.kind].format(error)}") from None


def _netcdf_values(file: ArrayFile, field: Field | None) -> np.ndarray:
    import xarray

    with xarray.open_dataset(file.path, engine="netcdf4", decode_times=False) as dataset:
        name, known = file.variable, list(map(str, dataset.data_vars))
        if field and field.name != field.equation and name not in known:
            name += str(field.member + 1)
        if name not in known:
            hint = suggestion(name, known) if known else "it has none"
            raise InputError(
                f'{file.path} has no variable {name!r}, so name one with variable = "...": {hint}'
            )
        return last_snapshot(dataset[name])


def _image_values(file: ArrayFile) -> np.ndarray:
    from .images import read_image

    (black, white), lightness = file.range, read_image(file.path)
    return black * (1 - lightness) + white * lightness
