"""A right-hand side as a list of passes over the grid. Every backend prints the same program.

A pass is pointwise in the nearest neighbours of the fields and of earlier passes' results. The
last pass gives the rates. The grid's size and the parameters' values are not in a program, so
its kernels serve for any.
"""

from dataclasses import dataclass
from functools import cached_property

from sympy import Expr, Symbol

from ..equations.description import AXIS_NAMES

LOW, HIGH = 0, 1


@dataclass(frozen=True)
class Neighbour:
    """An array's value in the next cell along an axis (0 is x), towards one end."""

    array: Symbol
    axis: int
    end: int
    #: Its value when the cell is the last one before that end; None if the array is periodic.
    #: It uses no neighbours.
    ghost: Expr | None

    @property
    def symbol(self) -> Symbol:
        return Symbol(f"{self.array}_{AXIS_NAMES[self.axis]}{'mp'[self.end]}")


@dataclass(frozen=True)
class Table:
    """A function of position alone, which is worked out once, before the run."""

    expression: Expr
    axes: tuple[int, ...]  # those that it varies along


@dataclass(frozen=True)
class Pass:
    """Expressions use arrays, `neighbours`, and the program's constants, tables and clocks."""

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
