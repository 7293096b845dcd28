"""Cuts an attempt into sweeps: runs of stages that a fused engine takes in one trip through memory.

Between two sweeps, the values that are still needed lie in a bank of spare arrays.
"""

from dataclasses import dataclass
from functools import cache, cached_property

from ..core.scheme import CARRY, SLOPE, STATE, Operand, Scheme, Stage

_OF_A_STAGE = ("sum", "stage slope")
_UNLIKE_STAGES = 2  # at either end of a scheme with several counts


def lasting_arrays(scheme: Scheme, compensated: bool) -> tuple[Operand, ...]:
    """What is kept from step to step. The closing stage makes a new one of each."""
    return (STATE, SLOPE, *[CARRY] * compensated, *scheme.histories)


@dataclass(frozen=True)
class Sweep:
    """Operands count its stages from 0, so those of earlier sweeps are negative."""

    stages: tuple[Stage, ...]
    opens: bool  # whether its first stage scales its input
    closes: bool
    #: The bank before it, and after it.
    taken: tuple[Operand, ...] = ()
    left: tuple[Operand, ...] = ()

    @cached_property
    def needed(self) -> set[Operand]:
        return {
            STATE,
            *self.left,
            *(o for stage in self.stages for o in (stage.input, *stage.terms)),
        }


#: Leaves the slope at the state, if its weights are zero.
SLOPE_ALONE = Sweep((Stage(STATE, ()),), True, False, left=(Operand("stage slope", 0),))


@dataclass(frozen=True, eq=False)
class SweepTable:
    """All the sweeps of a scheme, at `depth` stages each but for an attempt's last."""

    depth: int
    last_row: int
    #: By `sweep_key`.
    sweeps: dict[int, Sweep]

    @property
    def bank_size(self) -> int:
        return max(len(sweep.left) for sweep in self.sweeps.values())

    def at(self, done: int, count: int) -> Sweep:
        return self.sweeps[sweep_key(done, count, self.depth, self.last_row)]


def sweep_key(done: int, count: int, depth: int, last_row: int) -> int:
    """Tells apart the sweeps that follow `done` of an attempt's `count` stages. In the subset."""
    columns = depth + _UNLIKE_STAGES
    return min(done // depth, last_row) * columns + min(count - done, columns) - 1


@cache
def sweep_table(scheme: Scheme, depth: int) -> SweepTable:
    depth = min(depth, scheme.counts[-1])
    distinct = _UNLIKE_STAGES if len(scheme.counts) > 1 else scheme.counts[0]
    last_row = -(-distinct // depth)
    sweeps: dict[int, Sweep] = {}
    for count in scheme.counts[: (last_row + 1) * depth + _UNLIKE_STAGES]:
        for done in range(0, count, depth):
            if (key := sweep_key(done, count, depth, last_row)) not in sweeps:
                sweeps[key] = _cut(scheme.stages(count), done, min(done + depth, count))
    return SweepTable(depth, last_row, sweeps)


def _cut(stages: tuple[Stage, ...], start: int, stop: int) -> Sweep:
    def shifted(operand: Operand) -> Operand:
        of_a_stage = operand.kind in _OF_A_STAGE
        return Operand(operand.kind, operand.stage - start) if of_a_stage else operand

    def bank(boundary: int) -> tuple[Operand, ...]:
        later = {o for stage in stages[boundary:] for o in (stage.input, *stage.terms)}
        return tuple(
            sorted(shifted(o) for o in later if o.kind in _OF_A_STAGE and o.stage < boundary)
        )

    own = (Stage(shifted(s.input), tuple(map(shifted, s.terms))) for s in stages[start:stop])
    return Sweep(tuple(own), start == 0, stop == len(stages), bank(start), bank(stop))
