"""Files take their names by an atomic rename, so a reader sees the old one or the whole new one."""

import glob
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from ..core.errors import InputError

_LONGEST_NAME = 230  # bytes, which leaves room for the names of work in progress


def check_targets(targets: Mapping[str, Path], inputs: Iterable[Path]) -> None:
    """Refuse files that cannot be written, or that would overwrite an input or each other."""
    taken = {os.path.realpath(path): "an input of the run" for path in inputs}
    for option, path in targets.items():
        real = Path(os.path.realpath(path))
        if str(real) in taken:
            raise InputError(f"{option}: {path} is also {taken[str(real)]}; choose another name")
        taken[str(real)] = f"the {option} file"
        if obstacle := _obstacle(real):
            raise InputError(f"{option}: cannot write {path}: {obstacle}")


def _obstacle(path: Path) -> str | None:
    if len(os.fsencode(path.name)) > _LONGEST_NAME:
        return "the name is too long"
    try:
        if not path.parent.is_dir():
            return f"the directory {path.parent} does not exist"
        if path.exists() and not path.is_file():
            return "it is not a regular file"
        if path.exists() and not os.access(path, os.W_OK):
            return "it is read-only"
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        return error.strerror
    return None


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name `path` in any OSError, as a failed write does not."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        raise OSError(error.errno, cause, str(path)) from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write, which becomes `path` if the block ends well."""
    real = path.resolve()
    draft = real.with_name(f".{real.name}.{os.getpid()}.tmp")
    with writing(path):
        for stale in real.parent.glob(f".{glob.escape(real.name)}.*.tmp"):
            if stale.name.removeprefix(f".{real.name}.").removesuffix(".tmp").isdigit():
                stale.unlink(missing_ok=True)  # left by a kill
        try:
            yield draft
            rename(draft, real)
        finally:
            draft.unlink(missing_ok=True)


def rename(finished: Path, path: Path) -> None:
    """Durably: after a power cut too, `path` is the old file or the whole new one."""
    _flush(finished)
    with suppress(OSError):  # there is no old file, or the file system has no modes
        shutil.copymode(path, finished)
    finished.replace(path)
    _flush(path.parent)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
