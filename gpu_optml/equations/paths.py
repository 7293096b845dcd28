"""Paths as users write them."""

import os
from pathlib import Path


def user_path(path: str | os.PathLike[str]) -> Path:
    """With ~ expanded as a shell does it. `Path.expanduser` fails on a name like ~old.npy."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def pinned_path(path: str | os.PathLike[str]) -> Path:
    """It stays in its folder, whatever becomes of the working directory or of a link to there."""
    given = user_path(path).absolute()
    return Path(os.path.realpath(given.parent), given.name)
