"""Places each part of a program in the outermost of the CPU's loops that can hold it."""

from dataclasses import dataclass
from functools import cached_property

from sympy import Expr, Function, Pow, Symbol

from ...discrete.program import Pass, Program
from ...equations.hoist import Hoister
from ...equations.operators import member_sum


@dataclass(frozen=True)
class LoopNest:
    program: Program
    #: Costly functions of time and x, worked out once for a level of a tile.
    columns: dict[Symbol, Expr]
    #: Costly parts that do not change along x, worked out once for a row.
    rows: dict[Symbol, Expr]
    #: The program's, in terms of those.
    passes: tuple[Pass, ...]

    @cached_property
    def homes(self) -> list[dict[Symbol, tuple[int, int]]]:
        """For each pass but the last: the ring that each result fills, and its place there.

        A ring holds as many arrays as the state has fields, and a family is never split.
        """
        program, homes = self.program, []
        for each in self.passes[:-1]:
            ring, place, found = 0, 0, {}
            for result in each.results:
                if place + program.width([result]) > program.width(program.fields):
                    ring, place = ring + 1, 0
                found[result], place = (ring, place), place + program.width([result])
            homes.append(found)
        return homes

    @property
    def groups(self) -> tuple[int, ...]:
        """The rings that each pass but the last fills."""
        return tuple(1 + max(ring for ring, _ in found.values()) for found in self.homes)


def nest_loops(program: Program) -> LoopNest:
    if program.dimensions == 1:
        return LoopNest(program, {}, {}, program.passes)
    only_x = [symbol for symbol, table in program.tables.items() if table.axes == (0,)]
    across = [symbol for symbol, table in program.tables.items() if 0 not in table.axes]
    slow = {*program.constants, *program.clocks}
    by_column = Hoister("b", {*slow, *only_x}, lambda part: _costly(part) and part.has(*only_x))
    by_row = Hoister("r", {*slow, *across}, _costly)
    passes = tuple(
        Pass({name: by_row(by_column(e)) for name, e in each.results.items()}, each.neighbours)
        for each in program.passes
    )
    return LoopNest(program, by_column.parts, by_row.parts, passes)


def _costly(part: Expr) -> bool:
    return part.has(Function, Pow) and not part.has(member_sum)
