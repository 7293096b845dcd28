"""Snapshots: appended to a classic NetCDF file as the run goes, and NetCDF-4 at its end."""

import math
import os
import struct
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from .classic import COUNT_OFFSET, classic_header, count_bytes
from .files import replacing
from .layout import Layout, row_spans
from .partial import PartialFile

_CHUNK = 2**20


class SnapshotJournal(PartialFile):
    def __init__(self, target: Path, layout: Layout) -> None:
        self._layout, self._width = layout, count_bytes(layout)
        super().__init__(target, classic_header(layout, self._width))
        self._stored = layout.dtype.newbyteorder(">")
        self._record_bytes = 8 + math.prod(layout.shape) * layout.dtype.itemsize

    @property
    def count(self) -> int:
        return self.length // self._record_bytes

    def add(self, t: float, blocks: Iterable[np.ndarray]) -> None:
        self.extend(self._record(t, blocks))

    def publish(self, settings: dict[str, Any]) -> None:
        from .netcdf import new_netcdf

        with (
            replacing(self.target) as draft,
            new_netcdf(draft, self._layout, self.count, settings) as (times, *fields),
        ):
            self._copy(times, fields)
        self.close()
        self.path.unlink()

    def _copy(self, times: Any, fields: list[Any]) -> None:
        """About a megabyte at a time: many small snapshots, or some rows of a large one."""
        shape, dtype = self._layout.shape, self._layout.dtype
        with self.path.open("rb") as file:
            file.seek(len(self._header))
            if together := _CHUNK // self._record_bytes:
                record = np.dtype([("t", ">f8"), ("state", self._stored, shape)])
                for first in range(0, self.count, together):
                    span = slice(first, min(first + together, self.count))
                    records = np.fromfile(file, record, span.stop - first)
                    times[span] = records["t"].astype(float)
                    for i, field in enumerate(fields):
                        field[span] = records["state"][:, i].astype(dtype)
                return
            for index in range(self.count):
                (times[index],) = struct.unpack(">d", file.read(8))
                for field in fields:
                    for rows in row_spans(shape[1:]):
                        block = (rows.stop - rows.start, *shape[2:])
                        values = np.fromfile(file, self._stored, math.prod(block))
                        field[index, rows] = values.astype(dtype).reshape(block)

    def _record(self, t: float, blocks: Iterable[np.ndarray]) -> Iterator[Any]:
        return chain([struct.pack(">d", t)], (block.astype(self._stored) for block in blocks))

    def _announce(self) -> None:
        assert self._file is not None
        os.pwrite(self._file.fileno(), self.count.to_bytes(self._width), COUNT_OFFSET)

    def _published_body(self, path: Path) -> Iterator[Any]:
        import h5netcdf

        with h5netcdf.File(path, "r") as file:
            fields = [file[name] for name in self._layout.fields]
            spans = list(row_spans(self._layout.shape[1:]))
            for index, t in enumerate(file[self._layout.time][:]):
                blocks = (field[index, rows] for field in fields for rows in spans)
                yield from self._record(t, blocks)
