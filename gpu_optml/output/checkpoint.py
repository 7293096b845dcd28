"""Checkpoints: an uncompressed .npz archive of JSON and plain arrays, with no pickle.

`record.json` holds the format's version and all small values, and refers to the other members.
`states.npy` holds the state, the arrays that its method keeps between steps, any snapshots
that the run holds in memory, and the state to which `stop_when` may take it back.
"""

import json
import math
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.lib import format as npy

from ..core.errors import InputError
from .files import Target, has_content
from .layout import row_spans
from .migration import from_version_1
from .npy import write_npy

VERSION = 2
_RECORD, _STATES = "record.json", "states.npy"
# No problem can have these keys, as its names are identifiers.
_ARRAY, _PATH = "$array", "$path"
# What zipfile, json and NumPy raise, depending on which bytes are wrong.
_DAMAGE = (BadZipFile, EOFError, KeyError, OSError, RuntimeError, TypeError, ValueError, zlib.error)
_ZIP_MAGIC, _FIRST_NAME_AT = b"PK\x03\x04", 30
_ZIP_TICK = 2  # seconds, to which an archive rounds its times down


def save_checkpoint(
    target: Target,
    record: dict[str, Any],
    shape: tuple[int, ...],
    dtype: np.dtype,
    states: Iterable[np.ndarray],
) -> None:
    """`record` is made of JSON values, NumPy arrays and the paths of the run's files."""
    with target.replacing() as draft, ZipFile(draft, "w") as archive:

        def encode(value: Any) -> Any:
            if isinstance(value, Path):
                return {_PATH: str(value)}
            if isinstance(value, np.generic):
                return value.item()
            name = f"array{len(archive.filelist)}.npy"
            with archive.open(name, "w", force_zip64=True) as member:
                npy.write_array(member, value, allow_pickle=False)
            return {_ARRAY: name}

        head = {"version": VERSION, "folder": str(target.path.parent)}
        archive.writestr(_RECORD, json.dumps(head | record, default=encode))
        with archive.open(_STATES, "w", force_zip64=True) as member:
            write_npy(member, shape, dtype, states)


def is_checkpoint(path: Path) -> bool:
    """Whether it starts like one, of any version, and whole or not."""
    if not has_content(path):
        return False
    with path.open("rb") as file:
        start = file.read(2 * _FIRST_NAME_AT)
    first = (_RECORD.encode(), b"array0.npy")
    return start.startswith(_ZIP_MAGIC) and start.startswith(first, _FIRST_NAME_AT)


class Checkpoint:
    def __init__(self, path: Path, verify: bool = True) -> None:
        self.path = path
        if not path.is_file():
            raise InputError(f"{path}: no such checkpoint; give the file that --checkpoint named")
        with self._archive() as archive:
            text, entry = archive.read(_RECORD), archive.getinfo(_RECORD)
            #: Tells this checkpoint from the one that replaces it.
            self.checksum = entry.CRC
            # A copy has a later time of its own, and the archive's has no time zone.
            dated = time.mktime((*entry.date_time, 0, 0, -1)) + _ZIP_TICK
            self.written = min(path.stat().st_mtime, dated)
            paths: list[Path] = []
            head = json.loads(text, object_hook=lambda item: _collect(item, paths))
            version = head["version"]
            if version in (1, VERSION):
                archive.getinfo(_STATES)
                if verify and (member := archive.testzip()):
                    raise BadZipFile(f"wrong checksum in {member}")
                self._origin = Path(head["folder"])
                self._moved = self._has_moved(paths)
                self.record = json.loads(text, object_hook=lambda item: self._decode(item, archive))
                if version == 1:
                    self.record = from_version_1(
                        self.record, any(map(Path.exists, self.partial_files))
                    )
        if version not in (1, VERSION):
            raise InputError(
                f"{path}: the checkpoint has format version {version}, and this gpu-optml reads "
                f"up to version {VERSION}; resume it with the release that wrote it"
            )

    @property
    def partial_files(self) -> list[Path]:
        marks = (self.record["recorders"].get(option) for option in ("out", "steps", "monitors"))
        return [mark["path"] for mark in marks if mark and mark["path"]]

    def read_state(self, index: int, first_row: int, into: np.ndarray) -> None:
        """Fill `into` with some rows of every field of one state."""
        with self._archive() as archive, archive.open(_STATES) as member:
            if self.checksum != archive.getinfo(_RECORD).CRC:
                raise InputError(
                    f"{self.path}: another run has just replaced the checkpoint; "
                    "let that run finish, or stop it, and resume then"
                )
            npy.read_magic(member)
            (_, fields, rows, *row), _, dtype = npy.read_array_header_1_0(member)
            start, row_bytes = member.tell(), math.prod(row) * dtype.itemsize
            for i, field in enumerate(into):
                member.seek(start + ((index * fields + i) * rows + first_row) * row_bytes)
                for span in row_spans(field.shape):
                    data = member.read((span.stop - span.start) * row_bytes)
                    field[span] = np.frombuffer(data, dtype).reshape(-1, *row)

    def _has_moved(self, paths: list[Path]) -> bool:
        """Whether the run's folder was moved or copied, and not just this one file."""
        others = (self._beside(path) for path in paths if path.is_relative_to(self._origin))
        return not self._origin.is_dir() or any(p != self.path and p.exists() for p in others)

    def _beside(self, path: Path) -> Path:
        return self.path.parent / path.relative_to(self._origin)

    def _decode(self, item: dict[str, Any], archive: ZipFile) -> Any:
        if _ARRAY in item:
            with archive.open(item[_ARRAY]) as member:
                return npy.read_array(member, allow_pickle=False)
        if _PATH in item:
            path = Path(item[_PATH])
            return self._beside(path) if self._moved and path.is_relative_to(self._origin) else path
        return item

    @contextmanager
    def _archive(self) -> Iterator[ZipFile]:
        try:
            with ZipFile(self.path) as archive:
                yield archive
        except InputError:
            raise
        except PermissionError as error:
            raise InputError(
                f"{self.path}: cannot read the checkpoint: {error.strerror}"
            ) from error
        except _DAMAGE as error:
            raise InputError(
                f"{self.path}: the checkpoint is damaged, or is no checkpoint ({error}); "
                "copy it again from where it was written, or start a new run"
            ) from error


def _collect(item: dict[str, Any], paths: list[Path]) -> dict[str, Any]:
    if _PATH in item:
        paths.append(Path(item[_PATH]))
    return item
