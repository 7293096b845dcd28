"""Where a run stands. Compiled code works on the same record: see `backends.subset`."""

import math
from dataclasses import dataclass
from typing import Annotated, Any

#: Flat arrays of float64 and of int64: a list, a NumPy array, or memory on a device.
Floats = Annotated[Any, "Floats"]
Ints = Annotated[Any, "Ints"]

# Why an engine returned.
RUNNING = 0
AT_STOP = 1  # reached `stop` or `pause`; the plan may go on towards the next one
SPENT = 2  # the plan has ended
STALLED = 3  # its rule sees no way to go on
UNDERFLOW = 4  # the step fell below the spacing of t
HALTED = 5  # the caller's observer asked to stop

#: What lasts from one plan to the next, and so what a checkpoint holds.
LASTING = (
    *("t", "accepted", "rejected", "evaluations"),
    *(
        "proposal",
        "error",
        "previous_error",
        "previous_step",
        "older_step",
        "h",
        "stages",
        "order",
        "radius",
    ),
)


@dataclass(slots=True)
class Cursor:
    t: float = 0.0
    accepted: int = 0
    rejected: int = 0
    evaluations: int = 0

    proposal: float = 0.0  # for the next step; 0 before the first
    error: float = 0.0  # of the last attempt
    previous_error: float = 1.0  # of the last accepted step that no stop cut short
    previous_step: float = 0.0  # the last accepted; 0 if a method may not build on it
    older_step: float = 0.0  # likewise the one before

    # The coming attempt, or after a plan the last one.
    h: float = 0.0
    t_next: float = 0.0
    stages: int = 0  # its evaluations
    order: int = 0  # for a method that has several; 0 leaves it to the method
    # What the orders beside it would have made of the last attempt's error, as factors.
    lower_order: float = math.inf
    higher_order: float = math.inf

    # What bounds it.
    max_step: float = math.inf
    stop: float = 0.0  # a step must end here
    pause: float = math.inf  # the engine returns after the step that reaches this
    earliest: float = -math.inf  # the right-hand side is smooth from here
    latest: float = math.inf  # to here, and no stage may leave that stretch
    pulse: float = math.inf  # see Goal
    stiff_pulse: float = math.inf
    radius: float = 0.0  # the spectral radius that the plan assumes

    outcome: int = RUNNING
    attempts: int = 0  # so far in this plan

    def time_at(self, fraction: float) -> float:
        """When a stage is evaluated that lies this far into the coming attempt."""
        t = self.t_next if fraction == 1.0 else self.t + fraction * self.h
        return min(max(t, self.earliest), self.latest)
