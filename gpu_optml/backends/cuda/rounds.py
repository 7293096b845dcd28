"""How the device follows a plan by itself: in rounds of some sweeps and one launch of the rules.

An attempt takes as many rounds as its stages need, which only the device knows. Sweeps past its
end do nothing, and so do rounds past the plan's end. `begin` and `conclude` are in the subset.
"""

from dataclasses import dataclass

from ...core.cursor import RUNNING, Floats
from ...core.rules import Stepping
from ...core.scheme import Scheme

# Each length of round needs graphs of its own, so there are few.
_ROUND_LENGTHS = (1, 2, 3, 4, 6, 8, 12, 16)


@dataclass(slots=True)
class Progress:
    """All that a sweep needs to know of the plan."""

    current: int = 0  # which of its two copies holds each lasting array
    stages: int = 0  # of the attempt under way; 0 if there is none
    sweeps: int = 0  # of that attempt, in earlier rounds


@dataclass(slots=True)
class Status:
    progress: Progress
    stepping: Stepping


def sweeps_per_round(sweeps: int, scheme: Scheme) -> int:
    """The length that wastes the fewest launches, for attempts of this many sweeps or one more."""
    if len(scheme.counts) == 1:
        return sweeps
    return min(_ROUND_LENGTHS, key=lambda n: launches(sweeps, n) + launches(sweeps + 1, n))


def launches(sweeps: int, length: int, kernels: int = 1) -> int:
    """For an attempt, in rounds of `length` sweeps of this many kernels each."""
    return -(-sweeps // length) * (length * kernels + 1)


def begin(status: Status, weights: Floats) -> None:
    status.stepping.begin()
    _open_attempt(status, weights)


def conclude(status: Status, measures: Floats, weights: Floats) -> None:
    if status.stepping.conclude(measures):
        status.progress.current = 1 - status.progress.current
    _open_attempt(status, weights)


def _open_attempt(status: Status, weights: Floats) -> None:
    c, progress = status.stepping.cursor, status.progress
    progress.stages, progress.sweeps = 0, 0
    if c.outcome == RUNNING:
        status.stepping.stages.fill(c, weights)
        progress.stages = c.stages
