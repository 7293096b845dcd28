"""Creates a NetCDF-4 file, such that a full disk is an error and no crash."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5netcdf
import numpy as np

from .curves import Curves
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
    path: Path, layout: Layout, count: int, settings: dict[str, Any], curves: Curves
) -> Iterator[list[Any]]:
    """Yields the variables to fill for `count` snapshots: the times, and then each field."""
    with _DeferringFile(path, "w+") as raw:
        try:
            with h5netcdf.File(raw, "w") as file:
                file.attrs.update(settings)
                sizes = (count, *layout.shape[1:])
                file.dimensions = dict(zip(layout.dimensions, sizes, strict=True))
                for name, centres in layout.coordinates.items():
                    file.create_variable(name, (name,), data=centres)
                times = file.create_variable(layout.time, (layout.time,), np.float64)
                fields = [
                    file.create_variable(name, layout.dimensions, layout.dtype)
                    for name in layout.variables
                ]
                # After the fields: VTK shows the variables that are shaped like the first.
                for name, values in curves.columns(layout.monitor_time).items():
                    if name == layout.monitor_time:
                        file.dimensions[name] = len(values)
                    file.create_variable(name, (layout.monitor_time,), data=values)
                for name, attributes in layout.attributes.items():
                    # As characters: VTK does not read NetCDF-4's strings.
                    file[name].attrs.update({k: np.bytes_(v) for k, v in attributes.items()})
                yield [times, *fields]
        finally:
            if raw.error:
                raise raw.error
