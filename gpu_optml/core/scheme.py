"""A method as the fused kernels see it: stages that differ only in their weights.

A stage has a row of weights w, which arrives at run time, and works out

    slope = f(w[TIME], y + w[SCALE] · input)
    sum = w[FRESH] · slope + w[INPUT] · input + Σ w[TERMS + i] · terms[i].

w[SCALE] is 1 in all stages but the first, whose input is the slope at the state.
The last stage closes the attempt: w[SCALE] · input is the change of the state, its slope opens
the next step, and its sum is the error estimate. Any history is its first term.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

TIME, SCALE, FRESH, INPUT, TERMS = range(5)


class Operand(NamedTuple):
    """An array that lasts from step to step, or the sum or the slope of one of the stages."""

    kind: Literal["state", "slope", "history", "older history", "carry", "sum", "stage slope"]
    stage: int = 0


STATE = Operand("state")
SLOPE = Operand("slope")  # at the state
HISTORY = Operand("history")  # the change in the last accepted step
OLDER_HISTORY = Operand("older history")  # and in the one before
#: In single precision: what rounding has dropped from the changes so far.
CARRY = Operand("carry")


class Stage(NamedTuple):
    input: Operand
    terms: tuple[Operand, ...]


@dataclass(frozen=True, eq=False)
class Scheme:
    """If there are several `counts`, all stages but the first two and the last two are alike."""

    #: The stages of an attempt that has this many.
    stages: Callable[[int], tuple[Stage, ...]]
    counts: range
    #: The length of a row of weights.
    width: int

    @cached_property
    def histories(self) -> tuple[Operand, ...]:
        """Those that it keeps, the newest first."""
        terms = {term for stage in self.stages(self.counts[0]) for term in stage.terms}
        return tuple(history for history in (HISTORY, OLDER_HISTORY) if history in terms)
