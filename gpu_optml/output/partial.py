"""Work in progress that survives a kill: a file that only grows, under a name of its own."""

import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import IO, Any

from ..core.errors import InputError
from .files import writing

_CHUNK = 2**20


class PartialFile:
    """Grows beside `target`, as name.partial.suffix: first `header`, then the body.

    A checkpoint holds a `mark`, the body's length and checksum. `open` goes on from one, and
    drops whatever was written after it.
    """

    def __init__(self, target: Path, header: bytes) -> None:
        self.target = target
        self.length = self._checksum = 0
        self._header = header
        self._file: IO[bytes] | None = None
        self.path = target

    def open(self, mark: dict[str, Any] | None) -> None:
        with writing(self.target):
            if mark is None:
                self._create()
                return
            earlier, finished = Path(mark["path"]), Path(mark["target"])
            if finished == self.target and self._holds(self._body(earlier), mark):
                self.path, self._file = earlier, earlier.open("r+b")
                self.length, self._checksum = mark["length"], mark["checksum"]
                self._announce()
                self._file.truncate(self._file.seek(len(self._header) + self.length))
                return
            # The output has a new name, or the run has since finished.
            for read, source in ((self._body, earlier), (self._published_body, finished)):
                if self._holds(read(source), mark):
                    self._create()
                    self.extend(_first(read(source), mark["length"]))
                    return
        raise InputError(
            f"{earlier} is missing or damaged, and it holds the output up to the checkpoint: "
            "put it back, or start a new run"
        )

    def extend(self, chunks: Iterable[Any]) -> None:
        assert self._file is not None
        with writing(self.path):
            for chunk in chunks:
                self.length += self._file.write(chunk)
                self._checksum = zlib.crc32(chunk, self._checksum)
            self._file.flush()
            self._announce()

    def mark(self) -> dict[str, Any]:
        assert self._file is not None
        with writing(self.path):
            os.fsync(self._file.fileno())
        return {
            "path": self.path,
            "target": self.target,
            "length": self.length,
            "checksum": self._checksum,
        }

    def close(self) -> Path | None:
        """Returns the file's path if it was open, and so is left unpublished."""
        file, self._file = self._file, None
        if file is None:
            return None
        with suppress(OSError):  # a write that failed, and was reported, fails again here
            file.close()
        return self.path

    def _announce(self) -> None:
        """Tell readers that the body has changed its length, if the format needs that."""

    def _published_body(self, path: Path) -> Iterator[Any]:
        """The body again, from the file that was made of it."""
        return self._body(path)

    def _create(self) -> None:
        # An older partial file may be all that is left of a run, so it is never overwritten.
        real = self.target.resolve()
        for number in count(1):
            tag = "partial" if number == 1 else f"partial-{number}"
            self.path = real.with_name(f"{real.stem}.{tag}{real.suffix}")
            with suppress(FileExistsError):
                self._file = self.path.open("xb")
                self._file.write(self._header)
                self._file.flush()
                return

    def _body(self, path: Path) -> Iterator[bytes]:
        with path.open("rb") as file:
            file.seek(len(self._header))
            while chunk := file.read(_CHUNK):
                yield chunk

    @staticmethod
    def _holds(body: Iterator[Any], mark: dict[str, Any]) -> bool:
        length = checksum = 0
        with suppress(OSError, KeyError):  # no such file, or another run's
            for chunk in _first(body, mark["length"]):
                length, checksum = length + len(chunk), zlib.crc32(chunk, checksum)
        return (length, checksum) == (mark["length"], mark["checksum"])


def _first(chunks: Iterator[Any], length: int) -> Iterator[memoryview]:
    for chunk in chunks:
        part = memoryview(chunk).cast("B")[:length]
        yield part
        length -= len(part)
        if not length:
            return
