"""Compiles functions of the subset, and holds the memory that they are given."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from ..subset.records import Packing
from ..subset.to_llvm import llvm_module
from ..subset.translate import Unit
from ..subset.tree import Record
from .cache import compiled


def native(functions: dict[Callable[..., None], list[Record]]) -> dict[str, Any]:
    """Compiles functions for these types of their records. Every argument is then a word."""

    def build() -> Any:
        unit = Unit()
        return llvm_module(unit, {f.__name__: unit.add(f, types) for f, types in functions.items()})

    address = compiled([(f.__name__, types) for f, types in functions.items()], build)
    return {
        f.__name__: ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * f.__code__.co_argcount)(
            address(f.__name__)
        )
        for f in functions
    }


def address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class Pinned:
    """Gives the addresses of arrays and records, and keeps them alive."""

    def __init__(self) -> None:
        self._held: list[Any] = []

    def __call__(self, values: Any) -> int:
        """A list of whole numbers becomes int64, and one of floats float64."""
        array = np.ascontiguousarray(values)
        self._held.append(array)
        return array.ctypes.data

    def record(self, record: Any) -> int:
        return self(Packing(record, self).pack())
