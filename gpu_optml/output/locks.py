"""A run holds each of its files by a lock beside it, which ends with the process."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.errors import InputError

if TYPE_CHECKING:
    from filelock import BaseFileLock

    from .files import Target

_PATIENCE = 0.2  # seconds: a launcher may return while the ranks that it killed are still dying
#: From NFS without its lock service, and the like. filelock deals with ENOSYS by itself.
_NO_LOCKS = (errno.ENOLCK, errno.EOPNOTSUPP)
_held: set[str] = set()


@contextmanager
def holding(target: "Target") -> Iterator[None]:
    try:
        lock = _acquire(target.real.with_name(f".{target.real.name}.lock"))
    except TimeoutError as error:
        raise target.refusal(
            "is in use by another run, which may be suspended: let that finish, or stop it and go "
            "on with --resume; to start afresh beside it, choose other names. If no such run is "
            f"alive on any machine, delete {error.lock_file}"  # type: ignore[attr-defined]
        ) from None
    except OSError as error:
        raise InputError(f"{target.option}: cannot lock {target.path}: {error}") from None
    _held.add(lock.lock_file)
    try:
        yield
    finally:
        _remove(lock.lock_file)  # while it is still held, so that it is nobody else's
        lock.release()


def remove_lock_files() -> None:
    """For a process that is about to end without unwinding."""
    for name in list(_held):
        _remove(name)


def _acquire(path: Path) -> "BaseFileLock":
    from filelock import FileLock, SoftFileLock

    lock: BaseFileLock = FileLock(path, _PATIENCE)
    try:
        lock.acquire()
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        path.unlink(missing_ok=True)
        lock = SoftFileLock(path.with_suffix(".owner"), _PATIENCE)
        lock.acquire()
    return lock


def _remove(name: str) -> None:
    _held.discard(name)
    with suppress(OSError):  # the next run takes over a file that is left
        Path(name).unlink()
