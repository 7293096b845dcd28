"""Files take their names by an atomic rename, so a reader sees the old one or the whole new one."""

import glob
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..core.errors import InputError

_LONGEST_NAME = 230  # bytes, which leaves room for the names of work in progress
#: The names of partial files, drafts and locks, which belong to the run that writes the whole.
_RESERVED = re.compile(r".*\.partial(-\d+)?(\.[^.]*)?|\..+\.(\d+\.tmp|lock|owner)", re.IGNORECASE)


class Target:
    """A file that a run writes, and the option that named it."""

    def __init__(self, option: str, path: Path) -> None:
        self.option, self.path = option, path
        #: Where a link led when the run began.
        self.real = Path(os.path.realpath(path))
        #: If so, what is there may be another run's, and only the same bytes may replace it.
        self.in_doubt = False

    @contextmanager
    def replacing(self) -> Iterator[Path]:
        """A path to write, which becomes the target if the block ends well."""
        name = self.real.name
        draft = self.real.with_name(f".{name}.{os.getpid()}.tmp")
        with writing(self.path):
            for stale in self.real.parent.glob(f".{glob.escape(name)}.*.tmp"):
                if stale.name.removeprefix(f".{name}.").removesuffix(".tmp").isdigit():
                    stale.unlink(missing_ok=True)  # left by a kill, since we hold the file
            try:
                yield draft
                self.replace_with(draft)
            finally:
                draft.unlink(missing_ok=True)

    def replace_with(self, finished: Path) -> None:
        """Durably: after a power cut too, the target is the old file or the whole new one."""
        if self.in_doubt and digest(self.real) not in (None, digest(finished)):
            raise self.foreign()
        _flush(finished)
        with suppress(OSError):  # there is no old file, or the file system has no modes
            shutil.copymode(self.real, finished)
        finished.replace(self.real)
        _flush(self.real.parent)

    def refusal(self, reason: str) -> InputError:
        return InputError(f"{self.option}: {self.path} {reason}")

    def foreign(self) -> InputError:
        return self.refusal(
            "holds another run's result, or has been changed, and a resumed run replaces neither: "
            f"resume with another --{self.option}, or move that file away; "
            "to start afresh, leave out --resume and name a new checkpoint"
        )


def digest(path: Path) -> str | None:
    """None if there is no such file, or nothing in it."""
    if not has_content(path):
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def has_content(path: Path) -> bool:
    """An empty file, such as `mktemp` makes, holds nothing that could be lost."""
    return path.is_file() and path.stat().st_size > 0


def check_targets(targets: Iterable[Target], inputs: Iterable[Path]) -> None:
    """Refuse files that cannot be written, or that would overwrite an input or each other."""
    taken = {Path(os.path.realpath(path)): "an input of the run" for path in inputs}
    for target in targets:
        if target.real in taken:
            raise target.refusal(f"is also {taken[target.real]}; choose another name")
        taken[target.real] = f"the {target.option} file"
        if obstacle := _obstacle(target.real):
            raise InputError(f"{target.option}: cannot write {target.path}: {obstacle}")


def _obstacle(path: Path) -> str | None:
    if len(os.fsencode(path.name)) > _LONGEST_NAME:
        return "the name is too long"
    if _RESERVED.fullmatch(path.name):
        return f"runs keep their work in progress under names like {path.name}; choose another"
    try:
        if not path.parent.is_dir():
            return f"the directory {path.parent} does not exist"
        if os.path.lexists(path) and not path.is_file():
            return "it is not a regular file"
        if path.exists() and not os.access(path, os.R_OK | os.W_OK):
            return "it is read-only" if os.access(path, os.R_OK) else "it cannot be read"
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


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
