"""From a description to its program, in three steps: stencils, passes, and hoisting."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import sympy
from sympy import Expr, Symbol

from ..core.errors import InputError
from ..equations.description import COORDINATES, TIME, Description, Equation, Family
from ..equations.entry import Entry
from ..equations.hoist import Hoister
from .program import Neighbour, Pass, Program, Table
from .stencils import CELLS_AFTER, Stencils
from .walls import ENDS, SPACINGS


def lower(description: Description, wanted: Sequence[Expr] | None = None) -> Program:
    """The last pass gives the rates, or else the `wanted` expressions."""
    stencils = Stencils(description)
    if wanted is None:
        results = [
            (_rate(stencils, e, description.source), e.family) for e in description.equations
        ]
    else:
        results = [(expr, stencils.family_of(expr)) for expr in map(stencils, wanted)]
    last = {Symbol(f"rate{i}"): expr for i, (expr, _) in enumerate(results)}
    families = stencils.families | {s: f for s, (_, f) in zip(last, results, strict=True) if f}
    return _hoisted(description, stencils, _passes(stencils, last), families)


def _rate(stencils: Stencils, equation: Equation, source: str) -> Expr:
    try:
        return stencils(equation.rate, equation)
    except InputError as error:
        raise Entry(None, source, ("fields", equation.name)).error(str(error)) from None


def _passes(stencils: Stencils, last: dict[Symbol, Expr]) -> list[Pass]:
    """Each array goes into the last pass before all that read it. Unread ones are left out."""
    lateness: dict[Symbol, int] = {}  # in passes before the last

    def neighbours(results: dict[Symbol, Expr]) -> tuple[Neighbour, ...]:
        used = set().union(*(expr.free_symbols for expr in results.values()))
        return tuple(n for symbol, n in stencils.neighbours.items() if symbol in used)

    def place(results: dict[Symbol, Expr], before: int) -> None:
        for array in Pass(results, neighbours(results)).symbols & stencils.arrays.keys():
            if lateness.get(array, 0) < before:
                lateness[array] = before
                place({array: stencils.arrays[array]}, before + 1)

    place(last, 1)
    layers = [
        {array: expr for array, expr in stencils.arrays.items() if lateness.get(array) == before}
        for before in range(max(lateness.values(), default=0), 0, -1)
    ]
    return [Pass(results, neighbours(results)) for results in (*layers, last)]


def _hoisted(
    description: Description,
    stencils: Stencils,
    passes: list[Pass],
    families: dict[Symbol, Family],
) -> Program:
    """Takes out what depends on position, on parameters or on time alone."""
    every_axis = frozenset(range(len(description.axes)))
    stored = {data.symbol: every_axis for data in description.data}
    axes_of = stored | {s: {i} for each in (COORDINATES, CELLS_AFTER) for i, s in enumerate(each)}

    def axes(expr: Expr) -> tuple[int, ...]:
        return tuple(sorted(set().union(*(axes_of.get(s, ()) for s in expr.free_symbols))))

    for symbol, sample in stencils.samples.items():
        stored[symbol] = axes_of[symbol] = frozenset(axes(sample.expression))

    def worth_a_table(part: Expr) -> bool:
        """One over several axes takes real memory, so it must save more than sums and products."""
        if part.has(*stored) or len(axes(part)) <= 1:
            return part.has(*stored) or len(axes(part)) == 1
        costly = (*part.atoms(sympy.Function), *(p for p in part.atoms(sympy.Pow) if p.exp != 2))
        return any(len(axes(term)) > 1 for term in costly)

    fixed = {*description.parameter_values, *SPACINGS, *(end for pair in ENDS for end in pair)}
    tables, constants = Hoister("w", {*fixed, *axes_of}, worth_a_table), Hoister("c", fixed)
    passes = [_rewritten(each, lambda expr: constants(tables(expr))) for each in passes]
    clocks = Hoister("a", {TIME, *constants.parts}, lambda part: part.has(TIME))
    return Program(
        dimensions=len(description.axes),
        fields=tuple(equation.symbol for equation in description.equations),
        passes=tuple(_rewritten(each, clocks) for each in passes),
        constants=constants.parts,
        tables={symbol: Table(part, axes(part)) for symbol, part in tables.parts.items()},
        clocks=clocks.parts,
        samples=stencils.samples,
        families=families,
    )


def _rewritten(each: Pass, rewrite: Callable[[Expr], Expr]) -> Pass:
    return Pass(
        {result: rewrite(expr) for result, expr in each.results.items()},
        tuple(
            n if n.ghost is None else replace(n, ghost=rewrite(n.ghost)) for n in each.neighbours
        ),
    )
