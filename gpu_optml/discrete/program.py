"""A right-hand side as a list of passes over the grid. Every backend prints the same program.

A pass is pointwise in the nearest neighbours of the fields and of earlier passes' results. The
last pass gives the rates. The grid's size and the parameters' values are not in a program, so
its kernels serve for any.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from sympy import Expr, Symbol, preorder_traversal

from ..equations.description import AXIS_NAMES, Family
from ..equations.functions import FUNCTIONS, absolute, maximum, minimum, select
from ..equations.operators import member_sum

LOW, HIGH = 0, 1
_OPERATIONS_PER_CALL = 25
_CHEAP = (select, maximum, minimum, absolute)
#: What lies past the grid's end: the other end's cell, the last cell again, or one more cell.
Beyond = Literal["wrap", "repeat", "extend"]


@dataclass(frozen=True)
class Neighbour:
    """An array's value in the next cell along an axis (0 is x), towards one end."""

    array: Symbol
    axis: int
    end: int
    #: Its value when the cell is the last one before that end; None if the array is periodic.
    #: It uses no neighbours.
    ghost: Expr | None
    #: Tells apart those that differ only in their ghosts.
    variant: int = 0

    @property
    def symbol(self) -> Symbol:
        side = f"{AXIS_NAMES[self.axis]}{'mp'[self.end]}"
        return Symbol(f"{self.array}_{side}{self.variant or ''}")


class Sample(NamedTuple):
    """A function of position alone, in the next cell towards one end of an axis."""

    expression: Expr
    axis: int
    end: int
    beyond: Beyond


@dataclass(frozen=True)
class Table:
    """A function of position alone, which is worked out once, before the run."""

    expression: Expr
    axes: tuple[int, ...]  # those that it varies along


@dataclass(frozen=True)
class Pass:
    """Expressions use arrays, `neighbours`, and the program's constants, tables and clocks.

    One may be a `member_sum` as a whole; no other operator is left.
    """

    results: dict[Symbol, Expr]
    neighbours: tuple[Neighbour, ...] = ()

    @property
    def ghosts(self) -> dict[Neighbour, Expr]:
        return {n: n.ghost for n in self.neighbours if n.ghost is not None}

    @cached_property
    def symbols(self) -> set[Symbol]:
        """All that it reads."""
        expressions = (*self.results.values(), *self.ghosts.values())
        return {n.array for n in self.neighbours}.union(*(e.free_symbols for e in expressions))


class Block(NamedTuple):
    """The part of a pass that is worked out once, or once for each member of a family."""

    family: Family | None
    #: For a result that is no member's own, the term that it sums.
    results: dict[Symbol, Expr]


def _operations(expr: Expr) -> int:
    """A part that recurs counts once."""
    parts = [part for part in set(preorder_traversal(expr)) if not part.is_Atom]
    calls = sum(part.func in FUNCTIONS.values() and part.func not in _CHEAP for part in parts)
    return sum(max(len(part.args) - 1, 1) for part in parts) + _OPERATIONS_PER_CALL * calls


@dataclass(frozen=True)
class Program:
    dimensions: int
    fields: tuple[Symbol, ...]
    passes: tuple[Pass, ...]
    #: Functions of the parameters and the grid's measures.
    constants: dict[Symbol, Expr]
    tables: dict[Symbol, Table]
    #: Functions of time and the constants. Every backend works them out in float64.
    clocks: dict[Symbol, Expr]
    #: For the tables.
    samples: dict[Symbol, Sample] = field(default_factory=dict)
    #: Of each field, result, neighbour and index that has a value for every member.
    families: dict[Symbol, Family] = field(default_factory=dict)

    @property
    def neighbours(self) -> list[Neighbour]:
        return [n for each in self.passes for n in each.neighbours]

    def couples(self, axis: int) -> bool:
        """Whether any cell looks at its neighbours along `axis`."""
        return any(n.axis == axis for n in self.neighbours)

    def wraps(self, axis: int) -> bool:
        """Whether any array is periodic along `axis`. Others then have their walls at the seam."""
        return any(n.axis == axis and n.ghost is None for n in self.neighbours)

    def reach(self, axis: int) -> int:
        """The depth of halo along `axis` that one evaluation uses up: a cell for each pass."""
        return len(self.passes) * self.couples(axis)

    def width(self, arrays: Iterable[Symbol]) -> int:
        """The values that these arrays have at a cell."""
        return sum(self.families[a].count if a in self.families else 1 for a in arrays)

    @cached_property
    def operations(self) -> int:
        """Roughly, the arithmetic of one evaluation at one cell."""
        blocks = (block for each in self.passes for block in self.blocks(each))
        return sum(
            _operations(expr) * (family.count if family else 1)
            for family, results in blocks
            for expr in results.values()
        )

    def places(self, arrays: Iterable[Symbol]) -> dict[Symbol, int]:
        """Where each array starts, if their values lie side by side."""
        places, total = {}, 0
        for array in arrays:
            places[array], total = total, total + self.width([array])
        return places

    def blocks(self, each: Pass) -> list[Block]:
        """The first has no family, and may be empty."""
        blocks: dict[Family | None, dict[Symbol, Expr]] = {None: {}}
        for result, expr in each.results.items():
            family = self.families.get(result)
            if expr.func is member_sum:
                (expr,) = expr.args
                family = next(self.families[s] for s in expr.free_symbols if s in self.families)
            blocks.setdefault(family, {})[result] = expr
        return [Block(*block) for block in blocks.items()]
