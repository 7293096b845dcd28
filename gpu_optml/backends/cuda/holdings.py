"""What a cell holds from stage to stage, and where that lies between two sweeps.

A cell holds its last few sums, newest first, and then its last few slopes. Each stage shifts
them along, so all stages run the same code, and only these tables tell methods apart.
"""

from functools import cache
from itertools import count
from typing import NamedTuple

import numpy as np

from ...core.scheme import (
    FRESH,
    HISTORY,
    INPUT,
    OLDER_HISTORY,
    SCALE,
    SLOPE,
    TERMS,
    Operand,
    Scheme,
)
from ..sweeps import sweep_table

NOWHERE = -1


class Traffic(NamedTuple):
    """In copies of the state."""

    read: int
    written: int


class Holdings:
    """For a scheme in which each stage's input is the sum before it."""

    def __init__(self, scheme: Scheme) -> None:
        self.scheme = scheme
        self._stages = table = sweep_table(scheme, 1)
        self.last_row = table.last_row
        ages = {operand for stage in table.sweeps.values() for operand in stage.taken}
        self.sums = max((-o.stage for o in ages if o.kind == "sum"), default=1)
        self.slopes = max((-o.stage for o in ages if o.kind == "stage slope"), default=0)
        self.held = [
            *(Operand("sum", -age) for age in range(1, self.sums + 1)),
            *(Operand("stage slope", -age) for age in range(1, self.slopes + 1)),
        ]
        # By the stages done: what an attempt of any length may still need.
        self._needed: list[set[Operand]] = [set() for _ in range(self.last_row + 1)]
        for total in scheme.counts[: self.last_row + 3]:
            for done in range(total):
                self._needed[min(done, self.last_row)].update(table.at(done, total).taken)

    def terms(self) -> np.ndarray:
        """By a stage's `sweep_key` and the column of its weights: what that weight multiplies.

        After what is held come the slope at the state, the histories, the stage's own slope, and
        the scale on its input.
        """
        sources = [*self.held, SLOPE, HISTORY, OLDER_HISTORY]
        table = np.full((max(self._stages.sweeps) + 1, self.scheme.width), NOWHERE, np.int32)
        for key, sweep in self._stages.sweeps.items():
            (stage,) = sweep.stages
            if stage.input != (SLOPE if sweep.opens else self.held[0]):
                raise NotImplementedError("a stage's input must be the sum before it")
            table[key, [INPUT, FRESH, SCALE]] = 0, len(sources), len(sources) + 1
            table[key, TERMS : TERMS + len(stage.terms)] = list(map(sources.index, stage.terms))
        return table

    def places(self, depth: int) -> np.ndarray:
        """By the sweeps done: the array of the bank in which each held value lies.

        A value is written once, and never to an array that its own sweep reads.
        """
        sweeps = -(-self.scheme.counts[-1] // depth)
        table = np.full((sweeps + 1, len(self.held)), NOWHERE, np.int32)
        before: dict[Operand, int] = {}
        for sweep in range(1, sweeps):
            done, now = sweep * depth, {}
            unused = (i for i in count() if i not in before.values())
            for operand in sorted(self._needed_after(done)):
                value = Operand(operand.kind, done + operand.stage)
                now[value] = before[value] if value in before else next(unused)
                table[sweep, self.held.index(operand)] = now[value]
            before = now
        return table

    def traffic(self, depth: int, stages: int, lasting: int) -> Traffic:
        """Of an attempt, which renews this many `lasting` arrays."""
        starts = range(0, stages, depth)
        banks = [self._needed_after(done) for done in starts]
        history = sum(
            o in self.scheme.histories for s in self.scheme.stages(stages) for o in s.terms
        )
        carry = lasting - 2 - len(self.scheme.histories)
        read = 2 * len(starts) + sum(map(len, banks)) + history + carry
        return Traffic(read, lasting + sum(-o.stage <= depth for bank in banks for o in bank))

    def _needed_after(self, done: int) -> set[Operand]:
        return self._needed[min(done, self.last_row)]


holdings_of = cache(Holdings)
