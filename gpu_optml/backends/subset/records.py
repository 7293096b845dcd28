"""Records as the flat words that compiled code works on."""

import struct
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .tree import BOOL, FLOAT, FLOATS, INT, INTS, declared_members

_CODES = {BOOL: "q", INT: "q", FLOAT: "d", FLOATS: "q", INTS: "q"}


def _leaves(record: Any) -> Iterator[tuple[Any, str, str]]:
    for name, kind in declared_members(record.__class__):
        if kind is None:
            yield from _leaves(getattr(record, name))
        else:
            yield record, name, kind


class Packing:
    """Copies a record, with its inner ones, to and from words of int64.

    `address` says where compiled code finds an array. It must keep that memory alive.
    """

    def __init__(self, record: Any, address: Callable[[Any], int]) -> None:
        self._leaves = leaves = list(_leaves(record))
        self._struct = struct.Struct("".join(_CODES[kind] for *_, kind in leaves))
        self._addresses = {
            i: address(getattr(owner, name))
            for i, (owner, name, kind) in enumerate(leaves)
            if kind in (FLOATS, INTS)
        }
        self._changing = [
            (i, *leaf)
            for i, leaf in enumerate(leaves)
            if i not in self._addresses and not leaf[0].__dataclass_params__.frozen
        ]

    def pack(self) -> np.ndarray:
        values = [getattr(owner, name) for owner, name, _ in self._leaves]
        for i, address in self._addresses.items():
            values[i] = address
        return np.frombuffer(bytearray(self._struct.pack(*values)), np.int64)

    def unpack(self, words: np.ndarray) -> None:
        values = self._struct.unpack_from(words.data)
        for i, owner, name, kind in self._changing:
            setattr(owner, name, bool(values[i]) if kind == BOOL else values[i])
