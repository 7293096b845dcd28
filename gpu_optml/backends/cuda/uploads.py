"""Gives the rules' arrays their addresses on the device."""

from functools import lru_cache
from typing import Any

import numpy as np

from ...core.arrays import Array

_KEPT_TABLES = 64  # far more than the rules of one run hold


class Uploads:
    """An array of the host's is a table that the rules only read, so it is uploaded once."""

    def __init__(self, cupy: Any) -> None:
        self._cupy, self._in_use = cupy, list[Array]()

        @lru_cache(_KEPT_TABLES)
        def upload(content: bytes) -> Array:
            return cupy.asarray(np.frombuffer(content, np.int64).copy())

        self._upload = upload

    def release(self) -> None:
        """The addresses given so far are no longer in use."""
        self._in_use.clear()

    def address(self, array: Any) -> int:
        if not isinstance(array, self._cupy.ndarray):
            array = self._upload(np.asarray(array).tobytes())
        self._in_use.append(array)
        return array.data.ptr
