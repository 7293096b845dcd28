"""From a description to its program: second-order central differences, with ghost cells."""

import sympy
from sympy import Expr, Symbol

from ..equations.description import (
    AXIS_NAMES,
    COORDINATES,
    TIME,
    Description,
    Wall,
    field_symbol,
)
from ..equations.functions import second_difference
from ..equations.hoist import Hoister
from .program import HIGH, LOW, Neighbour, Pass, Program, Table

SPACINGS = tuple(Symbol(f"d{name}") for name in AXIS_NAMES)
#: ENDS[axis][end] is the coordinate at which a wall's expression is evaluated.
ENDS = tuple((Symbol(f"{name}_low"), Symbol(f"{name}_high")) for name in AXIS_NAMES)


def lower(description: Description) -> Program:
    fixed = {*description.parameter_values, *SPACINGS, *(end for pair in ENDS for end in pair)}
    tables = Hoister("w", {*fixed, *COORDINATES}, _worth_a_table)
    constants = Hoister("c", fixed)

    def hoisted(expr: Expr) -> Expr:
        return constants(tables(expr))

    fields = tuple(map(field_symbol, range(len(description.fields))))
    rates, ghosts = [], {}
    for u, field in zip(fields, description.fields, strict=True):
        rate = hoisted(field.reaction)
        for axis, walls in enumerate(field.walls if field.diffusion != 0 else ()):
            low, high = (Neighbour(u, axis, end, None) for end in (LOW, HIGH))
            for n in (low, high):
                ghosts[n] = walls and hoisted(_ghost(u, walls[n.end], axis, n.end))
            weight = constants(field.diffusion / SPACINGS[axis] ** 2)
            rate += weight * second_difference(low.symbol, u, high.symbol)
        rates.append(rate)

    clocks = Hoister("a", {TIME, *constants.parts}, lambda part: part.has(TIME))
    results = {Symbol(f"rate{i}"): clocks(rate) for i, rate in enumerate(rates)}
    neighbours = tuple(
        Neighbour(n.array, n.axis, n.end, None if ghost is None else clocks(ghost))
        for n, ghost in ghosts.items()
    )
    return Program(
        dimensions=len(description.axes),
        fields=fields,
        passes=(Pass(results, neighbours),),
        constants=constants.parts,
        tables={symbol: Table(part, _axes(part)) for symbol, part in tables.parts.items()},
        clocks=clocks.parts,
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
