"""Reads a finished run's NetCDF file, whose name a later run may have taken."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core.errors import InputError
from .journal import records_in
from .layout import Layout
from .partial import Mark, is_exactly

if TYPE_CHECKING:
    import xarray


@dataclass(frozen=True, eq=False)
class PublishedSnapshots:
    layout: Layout
    path: Path
    mark: Mark
    #: While this holds, the file need not be read to know it.
    stamp: tuple[int, ...]

    def open_dataset(self) -> "xarray.Dataset":
        import xarray
        from xarray.backends import CachingFileManager, H5NetCDFStore

        # xarray reads lazily, and may open the file again at any time.
        return xarray.open_dataset(H5NetCDFStore(CachingFileManager(self._open, mode="r")))

    def _open(self, mode: str) -> Any:
        import h5netcdf

        file = h5netcdf.File(self.path, mode)
        if stamp_of(self.path) == self.stamp or is_exactly(
            records_in(file, self.layout), self.mark
        ):
            return file
        file.close()
        raise InputError(
            f"{self.path} no longer holds this run's snapshots, since another run has replaced "
            "it: give each run its own out, or call to_xarray().load() before the next starts"
        )


def stamp_of(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns
