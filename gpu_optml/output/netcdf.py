"""Creates a NetCDF-4 file, such that a full disk is an error and no crash."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5netcdf
import numpy as np

from .curves import Curves, at_times
from .layout import Layout


class _DeferringFile(io.FileIO):
    """Keeps a failed write from HDF5, which could then never close the file, and crashes."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        rest = whole = memoryview(data).cast("B")
        with self._deferring():
            while rest and self.error is None:
                rest = rest[super().write(rest) :]
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        with self._deferring():
            super().truncate(size)
        return size or 0

    @contextmanager
    def _deferring(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.error = self.error or error


@contextmanager
def new_netcdf(
    path: Path, layout: Layout, snapshots: np.ndarray, settings: dict[str, Any], curves: Curves
) -> Iterator[list[Any]]:
    """Yields the variables to fill for snapshots at these times."""
    with _DeferringFile(path, "w+") as raw:
        try:
            with h5netcdf.File(raw, "w") as file:
                file.attrs.update(settings)
                sizes = (len(snapshots), *layout.shape[1:])
                file.dimensions = dict(zip(layout.dimensions, sizes, strict=True))
                for name, centres in layout.coordinates.items():
                    file.create_variable(name, (name,), data=centres)
                file.create_variable(layout.time, (layout.time,), data=snapshots)
                fields = [
                    file.create_variable(name, layout.dimensions, layout.dtype)
                    for name in layout.variables
                ]
                for name, attributes in layout.attributes.items():
                    # As characters: VTK does not read NetCDF-4's strings.
                    file[name].attrs.update({k: np.bytes_(v) for k, v in attributes.items()})
                _add_monitors(file, layout, curves, snapshots)
                yield fields
        finally:
            if raw.error:
                raise raw.error


def _add_monitors(file: Any, layout: Layout, curves: Curves, snapshots: np.ndarray) -> None:
    """The whole curves get a group: beside the fields, VTK would take their times for an axis."""
    for name, values in at_times(curves.columns(), snapshots).items():
        file.create_variable(name, (layout.time,), data=values)
    if curves.names:
        group = file.create_group(layout.monitor_group)
        group.dimensions["t"] = len(curves.rows)
        for name, values in curves.columns().items():
            group.create_variable(name, ("t",), data=values)
