"""Work in progress that survives a kill: a file that only grows, under a name of its own."""

import errno
import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import IO, Any

from ..core.errors import InputError
from .files import Target, writing

_CHUNK = 2**20
#: A partial file's `path` (None once it is published), its `target`, and its body's `length` and
#: `checksum`.
Mark = dict[str, Any]


class PartialFile:
    """Grows beside `target`, as name.partial.suffix: first `header`, then the body.

    A checkpoint holds a `mark`. `open` goes on from one, and drops whatever was written after it.
    """

    def __init__(self, target: Target, header: bytes) -> None:
        self.target = target
        self.length = self._checksum = 0
        self._header = header
        self._file: IO[bytes] | None = None
        self._is_copy = False  # of what another file holds, and named in no checkpoint
        self.path = target.real

    def open(self, mark: Mark | None) -> None:
        with writing(self.target.path):
            if mark is None:
                self._create()
            elif not (self._take_over(mark) or self._copy_earlier(mark)):
                raise _lost(self.target, mark)
            else:
                self._recognise_target()

    def extend(self, chunks: Iterable[Any]) -> None:
        assert self._file is not None
        with writing(self.path):
            for chunk in chunks:
                self.length += self._file.write(chunk)
                self._checksum = zlib.crc32(chunk, self._checksum)
            self._file.flush()
            self._announce()

    def mark(self) -> Mark:
        """Make the body durable."""
        if self._file:
            with writing(self.path):
                os.fsync(self._file.fileno())
        self._is_copy = False
        path = self.path if self._file else None
        return {"path": path, "target": self.target.path, **self._extent}

    def close(self) -> Path | None:
        """Returns the file's path if it was open, and so is left unpublished."""
        file, self._file = self._file, None
        if file is None:
            return None
        with suppress(OSError):  # a write that failed, and was reported, fails again here
            file.close()
        if self._is_copy:
            self.path.unlink(missing_ok=True)
            return None
        return self.path

    @property
    def _extent(self) -> Mark:
        return {"length": self.length, "checksum": self._checksum}

    def _check_intact(self) -> None:
        """Before publishing: locks keep other runs away, but not other programs."""
        if not is_exactly(self._body(self.path), self._extent):
            cause = "another program has changed or removed it during the run"
            raise OSError(errno.EIO, cause, str(self.path))

    def _recognise_target(self) -> None:
        """If it holds just what this file does, to replace it loses nothing."""
        target = self.target
        if target.in_doubt and is_exactly(self._published_body(target.real), self._extent):
            target.in_doubt = False

    def _announce(self) -> None:
        """Tell readers that the body has changed its length, if the format needs that."""

    def _header_in(self, file: IO[bytes]) -> bytes | None:
        """The header of an earlier partial file, if it is one that this run could have written."""
        return self._header

    def _published_body(self, path: Path) -> Iterator[Any]:
        """The body again, from the file that was made of it."""
        return self._body(path)

    def _take_over(self, mark: Mark) -> bool:
        """Go on in the earlier file itself, if holding the target makes it ours alone."""
        if not mark["path"] or Path(os.path.realpath(mark["target"])) != self.target.real:
            return False
        path = self.target.real.with_name(mark["path"].name)
        if not _starts_with(self._body(path), mark):
            return False
        if path.is_symlink() or path.stat().st_nlink > 1:  # as in a copy made of links
            self._copy(path, self._body(path), mark)
            self.path.replace(path)
            self.path, self._is_copy = path, False
            return True
        self.path, self._file = path, path.open("r+b")
        self._header = self._header_in(self._file) or self._header
        self.length, self._checksum = mark["length"], mark["checksum"]
        self._announce()
        self._file.truncate(self._file.seek(len(self._header) + self.length))
        return True

    def _copy_earlier(self, mark: Mark) -> bool:
        """The output has a new name, or the run has since finished."""
        for read, source in ((self._body, mark["path"]), (self._published_body, mark["target"])):
            if source and _starts_with(read(source), mark):
                self._copy(source, read(source), mark)
                return True
        return False

    def _copy(self, source: Path, body: Iterator[Any], mark: Mark) -> None:
        self._is_copy = True
        self._create()
        self.extend(_first(body, mark["length"]))
        if self._checksum != mark["checksum"]:
            raise InputError(f"{source} changed while it was read: stop the run that writes it")

    def _create(self) -> None:
        # An older partial file may be all that is left of a run, so it is never overwritten.
        real = self.target.real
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
            if (header := self._header_in(file)) is None:
                raise KeyError(path)
            file.seek(len(header))
            while chunk := file.read(_CHUNK):
                yield chunk


def is_exactly(body: Iterator[Any], mark: Mark) -> bool:
    length = checksum = 0
    try:
        for chunk in body:
            length, checksum = length + memoryview(chunk).nbytes, zlib.crc32(chunk, checksum)
    except (OSError, KeyError, ValueError):  # no such file, or another run's
        return False
    return (length, checksum) == (mark["length"], mark["checksum"])


def _starts_with(body: Iterator[Any], mark: Mark) -> bool:
    return is_exactly(_first(body, mark["length"]), mark)


def _first(chunks: Iterator[Any], length: int) -> Iterator[memoryview]:
    for chunk in chunks:
        part = memoryview(chunk).cast("B")[:length]
        yield part
        length -= len(part)
        if not length:
            return


def _lost(target: Target, mark: Mark) -> InputError:
    causes = [f"{mark['path']} is missing or damaged"] if mark["path"] else []
    causes.append(f"{mark['target']} is missing or holds another run's result")
    return InputError(
        f"{target.option}: {', and '.join(causes)}. To resume, put back the file with the output "
        "up to the checkpoint; to start afresh, leave out --resume and name a new checkpoint"
    )
