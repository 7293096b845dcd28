"""A description's finite differences, as the expressions that every engine prints."""

from dataclasses import dataclass

import sympy
from sympy import Expr, Symbol

from ..equations.description import AXIS_NAMES, COORDINATES, TIME, Description, Wall, field_symbol
from ..equations.hoist import Hoister

LOW, HIGH = 0, 1
SPACINGS = tuple(Symbol(f"d{name}") for name in AXIS_NAMES)
#: ENDS[axis][end] is the coordinate at which a wall's expression is evaluated.
ENDS = tuple((Symbol(f"{name}_low"), Symbol(f"{name}_high")) for name in AXIS_NAMES)


@dataclass(frozen=True)
class Neighbour:
    """The value of a field in the next cell along an axis (0 is x), towards one end."""

    field: int
    axis: int
    end: int
    #: Its value when the cell is the last one before that end; None if the field is periodic.
    ghost: Expr | None

    @property
    def symbol(self) -> Symbol:
        return Symbol(f"u{self.field}_{AXIS_NAMES[self.axis]}{'mp'[self.end]}")


@dataclass(frozen=True)
class Table:
    """A function of position alone, which is worked out once, before the run."""

    expression: Expr
    axes: tuple[int, ...]  # those that it varies along


@dataclass(frozen=True)
class Stencil:
    """Rates and ghosts use the cell's fields, `neighbours`, `constants`, `tables` and TIME.

    The grid's size and the parameters' values are not in them, so kernels serve for any.
    """

    dimensions: int
    fields: tuple[Symbol, ...]
    rates: tuple[Expr, ...]
    neighbours: tuple[Neighbour, ...]
    constants: dict[Symbol, Expr]
    tables: dict[Symbol, Table]

    def wraps(self, axis: int) -> bool:
        """Whether any field is periodic along `axis`. Others then have their walls at the seam."""
        return any(n.axis == axis and n.ghost is None for n in self.neighbours)

    def time_hoister(self, stem: str) -> Hoister:
        """Takes out the parts that depend on time alone. Every engine works them out in float64."""
        return Hoister(stem, {TIME, *self.constants}, lambda part: part.has(TIME))


def build_stencil(description: Description) -> Stencil:
    """Second-order central differences, with one ghost cell beyond each wall."""
    fixed = {*description.parameter_values, *SPACINGS, *(end for pair in ENDS for end in pair)}
    tables = Hoister("w", {*fixed, *COORDINATES}, _worth_a_table)
    constants = Hoister("c", fixed)

    def lower(expr: Expr) -> Expr:
        return constants(tables(expr))

    rates, neighbours = [], []
    for index, field in enumerate(description.fields):
        u, rate = field_symbol(index), lower(field.reaction)
        for axis, walls in enumerate(field.walls if field.diffusion != 0 else ()):
            low, high = (
                Neighbour(index, axis, end, walls and lower(_ghost(u, walls[end], axis, end)))
                for end in (LOW, HIGH)
            )
            weight = constants(field.diffusion / SPACINGS[axis] ** 2)
            rate += weight * (low.symbol + high.symbol - 2 * u)
            neighbours += [low, high]
        rates.append(rate)
    return Stencil(
        dimensions=len(description.axes),
        fields=tuple(map(field_symbol, range(len(rates)))),
        rates=tuple(rates),
        neighbours=tuple(neighbours),
        constants=constants.parts,
        tables={symbol: Table(part, _axes(part)) for symbol, part in tables.parts.items()},
    )


def _ghost(u: Symbol, wall: Wall, axis: int, end: int) -> Expr:
    given = wall.expression.xreplace({COORDINATES[axis]: ENDS[axis][end]})
    if wall.kind == "value":
        return 2 * given - u
    return u + (1 if end == HIGH else -1) * SPACINGS[axis] * given


def _axes(expr: Expr) -> tuple[int, ...]:
    return tuple(axis for axis, symbol in enumerate(COORDINATES) if symbol in expr.free_symbols)


def _worth_a_table(part: Expr) -> bool:
    """A table over several axes takes real memory, so it must save more than sums and products."""
    if len(_axes(part)) <= 1:
        return len(_axes(part)) == 1
    costly = (*part.atoms(sympy.Function), *(p for p in part.atoms(sympy.Pow) if p.exp != 2))
    return any(len(_axes(term)) > 1 for term in costly)
