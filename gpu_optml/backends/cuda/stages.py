"""A pair's stage sums, arranged so that each cell carries few values from stage to stage.

Early stages carry the slopes so far. Once there are fewer sums left to finish than slopes,
the cell carries those partial sums instead. That holds the built-in pairs to three carried
values, which are registers in the tiled kernel and copies of the state in the staged ones.
"""

from dataclasses import dataclass
from fractions import Fraction
from functools import cache

from ...methods.tableau import Tableau

#: Terms (weight, source), where the source is a carry's slot, or None for the stage's own slope.
Sum = tuple[tuple[Fraction, int | None], ...]


@dataclass(frozen=True)
class Stage:
    #: y + h · this is the next stage's input, or the new state. None if that is known already.
    increment: Sum | None
    #: New values by slot. After the last stage, h · slot 0 is the error estimate.
    carries: dict[int, Sum]

    @property
    def reads(self) -> list[int]:
        sums = (self.increment or (), *self.carries.values())
        return sorted({slot for terms in sums for _, slot in terms if slot is not None})


@cache
def schedule(tableau: Tableau) -> tuple[Stage, ...]:
    inputs = tableau.a[1:] if tableau.fsal else (*tableau.a[1:], tableau.b)
    rows = (*inputs, tableau.e)
    turn = next(s for s in range(tableau.stages) if len(inputs) - s <= s + 1)

    def partial(row: int, s: int) -> Sum:
        """The sum of a row as far as stage s."""
        earlier = [(Fraction(1), len(inputs) - row)]
        if s <= turn:
            earlier = [(rows[row][j], j) for j in range(s)]
        return tuple(term for term in (*earlier, (rows[row][s], None)) if term[0])

    stages = []
    for s in range(tableau.stages):
        carries: dict[int, Sum] = {s: ((Fraction(1), None),)}
        if s >= turn:
            pending = range(min(s + 1, len(inputs)), len(rows))
            carries = {len(inputs) - row: partial(row, s) for row in pending}
        stages.append(Stage(partial(s, s) if s < len(inputs) else None, carries))
    return tuple(stages)


def carry_count(tableau: Tableau) -> int:
    return 1 + max(slot for stage in schedule(tableau) for slot in stage.carries)
