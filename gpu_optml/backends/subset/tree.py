"""The typed tree between the translator and the printers."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cache
from typing import Any

from ...core.cursor import Floats, Ints

BOOL, INT, FLOAT, FLOATS, INTS, VOID = "bool", "int", "float", "Floats", "Ints", "None"
#: The type that each annotation stands for. Any other is a record's.
ANNOTATED = {bool: BOOL, int: INT, float: FLOAT, Floats: FLOATS, Ints: INTS, None: VOID}
MATH = ("sqrt", "exp", "log", "sinh", "cosh")


@dataclass(frozen=True)
class Record:
    """Every number and address in one takes eight bytes. An inner record lies inside it."""

    cls: type
    members: tuple[tuple[str, "Type"], ...]

    @property
    def words(self) -> int:
        return sum(_words(kind) for _, kind in self.members)

    def offset(self, name: str) -> int:
        """In words."""
        names = [member for member, _ in self.members]
        return sum(_words(kind) for _, kind in self.members[: names.index(name)])


Type = str | Record


def _words(kind: Type) -> int:
    return kind.words if isinstance(kind, Record) else 1


@cache
def declared_members(cls: type) -> tuple[tuple[str, str | None], ...]:
    """A dataclass's fields with their types; None for an inner record."""
    return tuple((field.name, ANNOTATED.get(field.type)) for field in fields(cls))


def record_of(value: Any) -> Record:
    """The type of a dataclass instance; or of a dataclass, if its annotations name no protocol."""
    is_class = isinstance(value, type)
    members = (
        (f.name, ANNOTATED.get(f.type) or record_of(f.type if is_class else getattr(value, f.name)))
        for f in fields(value)
    )
    return Record(value if is_class else type(value), tuple(members))


@dataclass(frozen=True)
class Node:
    """An expression or a statement.

    | op | parts | detail |
    |---|---|---|
    | constant, variable | | the value, the name |
    | member, item | the record; the array and the index | the member's name |
    | convert, negative, not | the operand | |
    | and, or, a comparison's or an operation's sign | both operands | |
    | choose | the test and both values | |
    | builtin | the arguments | abs, min, max or one of MATH |
    | call | the arguments | a `Function` or an `Intrinsic` |
    | assign | the place and the value | |
    | block, if, while, return | statements; the test and blocks; the value, if any | |
    """

    op: str
    type: Type = VOID
    parts: tuple["Node", ...] = ()
    detail: Any = None


@dataclass(frozen=True, eq=False)
class Function:
    name: str
    parameters: dict[str, Type]
    variables: dict[str, Type]
    result: Type
    body: Node


@dataclass(frozen=True)
class Intrinsic:
    """An operation that only LLVM has. `emit` takes a builder and the arguments' values."""

    result: Type
    emit: Callable[..., Any]

    def __call__(self, *arguments: Any) -> Any:
        raise NotImplementedError("for compiled code only")


def record_at(cls: type, address: int) -> Any:
    """In compiled code: the record that lies at this address."""
    raise NotImplementedError("for compiled code only")
