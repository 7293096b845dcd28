"""Lays a sweep out as the levels and rings that `tile` follows.

A ring holds the last few planes of one quantity. All rings turn by one slot with each plane, and
each takes the slot that the next has left.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from ...core.scheme import CARRY, STATE, Operand
from ..sweeps import Sweep


class Form(NamedTuple):
    """What a row kernel does. Its operands are rings, in this order:

    the state, the stage's input and the results of earlier passes; for the last pass, its terms
    and, if it closes, the carry; then all that it writes.
    """

    number: int  # of its pass
    scaled: bool  # whether the input has a weight
    terms: int = 0
    keeps_slope: bool = False
    #: The lasting arrays, if it closes the attempt. It writes one of each, and else its sum.
    renews: tuple[Operand, ...] = ()


class Step(NamedTuple):
    form: Form
    stage: int
    slots: tuple[int, ...]


@dataclass(frozen=True)
class Pipeline:
    #: Each is the index of an array, as in `Job.arrays`, and a slot.
    loads: list[tuple[int, int]]
    stores: list[tuple[int, int]]
    steps: list[Step]
    slots: int


@cache
def lay_out(
    sweep: Sweep, lasting: tuple[Operand, ...], bank_size: int, groups: tuple[int, ...], lag: int
) -> Pipeline:
    """`groups` has the rings that each pass but the last fills.

    `lag` is 1 if cells have neighbours along p, and else 0.
    """
    sources = {
        operand: index
        for index, operand in enumerate((*lasting, *sweep.taken))
        if operand in sweep.needed or (operand == CARRY and sweep.closes)
    }
    born: dict[Hashable, int] = dict.fromkeys(sources, 0)
    depths = dict.fromkeys(born, 1)

    def use(rings: list[Hashable], level: int, behind: int = 0) -> None:
        for ring in rings:
            age = level - born.setdefault(ring, level) + behind
            depths[ring] = max(depths.get(ring, 1), 1 + lag * age)

    levels: list[tuple[Form, int, list[Hashable]]] = []
    for index, stage in enumerate(sweep.stages):
        scaled, stencils = sweep.opens and index == 0, list[Hashable]((STATE, stage.input))
        for number, count in enumerate((*groups, 0)):
            others: list[Hashable] = [(index, number, group) for group in range(count)]
            form = Form(number, scaled)
            if number == len(groups):
                form, others = _last_pass(sweep, index, form, lasting)
            use(stencils, len(levels) + 1, behind=1)
            use(others, len(levels) + 1)
            levels.append((form, index, [*stencils, *others]))
            stencils += others
    results: list[Hashable] = [*(map(_renewed, lasting) if sweep.closes else sweep.left)]
    use(results, len(levels))

    newest, total = {}, 0
    for ring, depth in depths.items():
        total += depth
        newest[ring] = total - 1

    def slot(ring: Hashable, level: int) -> int:
        return newest[ring] - (level - born[ring]) * lag

    first_result = len(lasting) + bank_size
    return Pipeline(
        [(index, slot(operand, 0)) for operand, index in sources.items()],
        [(first_result + i, slot(ring, len(levels))) for i, ring in enumerate(results)],
        [
            Step(form, stage, tuple(slot(ring, level) for ring in rings))
            for level, (form, stage, rings) in enumerate(levels, 1)
        ],
        total,
    )


def _last_pass(
    sweep: Sweep, index: int, form: Form, lasting: tuple[Operand, ...]
) -> tuple[Form, list[Hashable]]:
    """Its form, and the operands that it uses pointwise."""
    terms = sweep.stages[index].terms
    form = form._replace(terms=len(terms))
    if sweep.closes and index == len(sweep.stages) - 1:
        carry = [CARRY] * (CARRY in lasting)
        return form._replace(renews=lasting), [*terms, *carry, *map(_renewed, lasting)]
    slope = Operand("stage slope", index)
    kept = [slope] * (slope in sweep.needed)
    return form._replace(keeps_slope=bool(kept)), [*terms, Operand("sum", index), *kept]


def _renewed(array: Operand) -> Hashable:
    return "new", array
