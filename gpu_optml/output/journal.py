"""Snapshots: appended to a classic NetCDF file as the run goes, and NetCDF-4 at its end."""

import math
import os
import struct
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np

from .classic import COUNT_OFFSET, classic_header, count_bytes, count_bytes_in, record_bytes
from .curves import Curves
from .files import Target
from .layout import Layout, row_spans
from .migration import version_1_header
from .partial import PartialFile

_CHUNK = 2**20


class SnapshotJournal(PartialFile):
    """`definition` is the problem as JSON. It tells this run's partial file from another's."""

    def __init__(self, target: Target, layout: Layout, definition: str) -> None:
        attributes = {"": {"definition": definition}, **layout.attributes}
        super().__init__(target, classic_header(layout, count_bytes(layout), attributes))
        self._headers = (self._header, version_1_header(layout))
        self._layout, self._record_bytes = layout, record_bytes(layout)

    @property
    def count(self) -> int:
        return self.length // self._record_bytes

    def add(self, t: float, blocks: Iterable[np.ndarray]) -> None:
        self.extend(_record(t, blocks))

    def publish(self, settings: dict[str, Any], curves: Curves) -> None:
        from .netcdf import new_netcdf

        self._check_intact()
        # The attributes may differ: another release or engine may have written the same snapshots.
        self._recognise_target()
        with (
            self.target.replacing() as draft,
            new_netcdf(draft, self._layout, self._times(), settings, curves) as fields,
        ):
            self._convert(fields)
        self.close()
        self.path.unlink(missing_ok=True)

    def _times(self) -> np.ndarray:
        with self.path.open("rb") as file:
            starts = range(len(self._header), len(self._header) + self.length, self._record_bytes)
            stored = b"".join(os.pread(file.fileno(), 8, start) for start in starts)
        return np.frombuffer(stored, ">f8").astype(float)

    def _convert(self, fields: list[Any]) -> None:
        """About a megabyte at a time: many small snapshots, or some rows of a large one."""
        shape, dtype = self._layout.snapshot_shape, self._layout.dtype
        stored = dtype.newbyteorder(">")
        with self.path.open("rb") as file:
            file.seek(len(self._header))
            if together := _CHUNK // self._record_bytes:
                record = np.dtype([("t", ">f8"), ("state", stored, shape)])
                for first in range(0, self.count, together):
                    span = slice(first, min(first + together, self.count))
                    records = np.fromfile(file, record, span.stop - first)
                    for i, field in enumerate(fields):
                        field[span] = records["state"][:, i].astype(dtype)
                return
            for index in range(self.count):
                file.seek(8, os.SEEK_CUR)  # the time
                for field in fields:
                    for rows in row_spans(shape[1:]):
                        block = (rows.stop - rows.start, *shape[2:])
                        values = np.fromfile(file, stored, math.prod(block))
                        field[index, rows] = values.astype(dtype).reshape(block)

    def _announce(self) -> None:
        assert self._file is not None
        count = self.count.to_bytes(count_bytes_in(self._header))
        os.pwrite(self._file.fileno(), count, COUNT_OFFSET)

    def _header_in(self, file: IO[bytes]) -> bytes | None:
        for header in self._headers:
            # The coordinates are left out: only the start of the file says whose it is.
            first = COUNT_OFFSET + count_bytes_in(header)
            last = len(header) - 8 * sum(self._layout.shape[1:])
            if os.pread(file.fileno(), last - first, first) == header[first:last]:
                return header
        return None

    def _published_body(self, path: Path) -> Iterator[Any]:
        import h5netcdf

        with h5netcdf.File(path, "r") as file:
            yield from records_in(file, self._layout)


def records_in(file: Any, layout: Layout) -> Iterator[Any]:
    """The body of the journal from which this open NetCDF-4 file was made."""
    fields, spans = [file[name] for name in layout.variables], list(row_spans(layout.shape[1:]))
    for index, t in enumerate(file[layout.time][:]):
        yield from _record(t, (field[index, rows] for field in fields for rows in spans))


def _record(t: float, blocks: Iterable[np.ndarray]) -> Iterator[Any]:
    swapped = (block.astype(block.dtype.newbyteorder(">")) for block in blocks)
    return chain([struct.pack(">d", t)], swapped)
