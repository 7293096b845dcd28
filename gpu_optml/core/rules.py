"""The rules that run inside a plan, between one attempt and the next.

Every engine runs this very text: the array engine calls it, Numba compiles it, and
`codegen.c_rules` prints it as CUDA. So it keeps to a small part of Python: annotated
functions, `if` and `while`, arithmetic on floats and ints, `min`, `max`, `abs`, `int`,
`float`, `**`, the integer constants of this module, and flat float64 arrays.

An engine runs a plan like this:

    begin(c, cycles, advice)
    while c.outcome == RUNNING:
        error = ...  # of one attempt from c.t to c.t_next, of size c.h
        if conclude(c, error, cycles, advice, log, trials):
            ...  # the attempt's result becomes the state
"""

from dataclasses import dataclass
from typing import Any

Floats = Any  # a flat array of float64: a list, a NumPy array or a device pointer

# Why an engine returned.
RUNNING = 0
AT_STOP = 1  # reached c.stop; the plan may go on towards the next stop
SPENT = 2  # used all the plan's attempts, or all its patience
STALLED = 3  # no cycle looks safe
UNDERFLOW = 4  # the step fell below the spacing of t
HALTED = 5  # the caller's observer asked to stop

MAX_ATTEMPTS = 2048  # in one plan
MAX_RUNGS = 44
MAX_CYCLE_FLOATS = 4096  # length of `cycles`

# `log` has a row per attempt: start time, step, error, and 1 if accepted.
LOG_COLUMNS = 4
# `trials` has a row per cycle tried: the rung and worst error that it was chosen from,
# its own rung and worst error, and 1 if damping steps came before it.
TRIAL_COLUMNS = 5
# `cycles` starts with a row per rung: where its steps begin, how many, and their sum.
RUNG_COLUMNS = 3


@dataclass(slots=True)
class Cursor:
    """Where a run stands, and the scalars of its plan. This is the engines' status record."""

    t: float = 0.0
    stop: float = 0.0
    max_step: float = float("inf")
    h: float = 0.0  # of the coming attempt
    t_next: float = 0.0  # where it ends: stages with c = 1 are evaluated exactly here
    error: float = 0.0  # of the last attempt
    accepted: int = 0
    rejected: int = 0
    evaluations: int = 0

    outcome: int = RUNNING
    attempts: int = 0  # so far in this plan
    budget: int = 0

    # The feedback rule; see plan.Feedback.
    proposal: float = 0.0
    previous_error: float = 1.0
    safety: float = 0.0
    exponent: float = 0.0
    memory: float = 0.0
    retry_exponent: float = 0.0
    growth: float = 0.0
    growth_after_retry: float = 0.0
    advised: int = 0  # 1 if advice[0] is still to scale the proposal

    # The ladder of cycles, which is in use if rungs > 0.
    rungs: int = 0
    radius: float = 0.0
    wanted: int = 0  # the rung that the advice chose
    rung: int = 0  # the rung in use: lower, if the stop is near
    position: int = 0  # in the cycle; below 0 for the damping steps before it
    damper: float = 0.0  # z of those steps
    unit: float = 0.0  # step size per unit of z
    landing: int = 0  # 1 if this cycle ends on the stop
    worst: float = 0.0
    source_rung: int = -1
    source_error: float = 0.0
    damped: int = 0  # 1 if damping steps came after that source
    trials: int = 0  # so far in this plan
    patience: int = 0  # rejected cycles that the plan still allows
    idle: int = 0  # cycles in a row that found no way up from the lowest rung


def begin(c: Cursor, cycles: Floats, advice: Floats) -> None:
    """Start or take up a plan, towards c.stop."""
    c.outcome = RUNNING
    if c.advised == 1:
        c.proposal *= advice[0]
        c.advised = 0
    propose(c, cycles)


def propose(c: Cursor, cycles: Floats) -> None:
    """Size the coming attempt, and clip it to the stop."""
    h = c.proposal
    if c.rungs > 0:
        h = cycle_step(c, cycles)
    h = min(h, c.max_step)
    if h >= c.stop - c.t:  # t + h could round up to the stop however often h shrinks
        c.t_next = c.stop
    else:
        c.t_next = c.t + h
        if h < max(1e-15 * abs(c.t), 1e-300):
            c.outcome = UNDERFLOW
    c.h = c.t_next - c.t


def conclude(
    c: Cursor, error: float, cycles: Floats, advice: Floats, log: Floats, trials: Floats
) -> bool:
    """Judge and log an attempt, and size the next. Returns whether it was accepted."""
    accepted = error <= 1.0
    row = c.attempts * LOG_COLUMNS
    log[row] = c.t
    log[row + 1] = c.h
    log[row + 2] = error
    log[row + 3] = float(int(accepted))
    c.attempts += 1

    bounded = 1e30  # which NaN becomes too
    if error < 1e30:
        bounded = error
    if c.rungs > 0:
        climb(c, bounded, cycles, advice, trials)
    else:
        feed_back(c, max(bounded, 1e-10))
    c.error = error

    if accepted:
        c.t = c.t_next
        c.accepted += 1
    else:
        c.rejected += 1
    if c.outcome == RUNNING:
        if c.attempts >= 2 * c.budget or (c.attempts >= c.budget and c.position == 0):
            c.outcome = SPENT
        elif c.t == c.stop:
            c.outcome = AT_STOP
        else:
            propose(c, cycles)
    return accepted


def feed_back(c: Cursor, error: float) -> None:
    """The classical rule: scale the step by a power of this error and of the one before."""
    if error > 1.0:
        c.proposal = c.h * max(0.2, c.safety * error**-c.retry_exponent)
    elif c.t_next < c.stop or c.h >= c.proposal:
        # A step that was cut short by a stop says little about the next.
        growth = c.growth_after_retry
        if c.error <= 1.0:
            growth = c.growth
        factor = c.safety * error**-c.exponent * c.previous_error**c.memory
        c.proposal = c.h * min(growth, max(0.2, factor))
        c.previous_error = error


def cycle_step(c: Cursor, cycles: Floats) -> float:
    """The next step of the current cycle, or the first of a new one."""
    if c.position < 0:
        return c.damper / c.radius
    if c.position == 0:
        start_cycle(c, cycles)
    row = c.rung * RUNG_COLUMNS
    if c.landing == 1 and c.position == int(cycles[row + 1]) - 1:
        return 2.0 * (c.stop - c.t)  # to be clipped, whatever the rounding so far
    return c.unit * cycles[int(cycles[row]) + c.position]


def start_cycle(c: Cursor, cycles: Floats) -> None:
    """Take the wanted rung, or the shortest that reaches the stop, scaled to end on it."""
    remaining = (c.stop - c.t) * c.radius
    c.rung = c.wanted
    while c.rung > 0 and cycles[(c.rung - 1) * RUNG_COLUMNS + 2] >= remaining:
        c.rung -= 1
    # A cycle stays stable when all its steps shrink together.
    scale = remaining / cycles[c.rung * RUNG_COLUMNS + 2]
    c.landing = int(scale <= 1.0)
    c.unit = min(scale, 1.0) / c.radius
    c.worst = 1e-30


def climb(c: Cursor, error: float, cycles: Floats, advice: Floats, trials: Floats) -> None:
    """Go on through the cycle; at its end, or at a rejection, choose the next rung."""
    c.position += 1
    if c.position <= 0:
        if error > 1.0:
            c.outcome = STALLED
        return
    c.worst = max(c.worst, error)
    if error <= 1.0 and c.position < int(cycles[c.rung * RUNG_COLUMNS + 1]):
        return
    c.position = 0
    if error <= 1.0 and c.landing == 1:
        return
    if c.source_rung >= 0 and c.rung > 0:
        row = c.trials * TRIAL_COLUMNS
        trials[row] = float(c.source_rung)
        trials[row + 1] = c.source_error
        trials[row + 2] = float(c.rung)
        trials[row + 3] = c.worst
        trials[row + 4] = float(c.damped)
        c.trials += 1
    # Damping that still brings the error down is not idle.
    if c.rung > 0 or c.worst > 0.7 * c.source_error:
        c.idle += 1
    c.source_rung = c.rung
    c.source_error = c.worst

    c.wanted = deepest_safe(c, c.worst, advice)
    relief = max(advice[0], 1.0)  # the factor by which damping steps are expected to help
    if error > 1.0 and c.damped == 1:
        relief = 1.0  # it has just failed to come
    c.damped = int(c.wanted > 0 and c.wanted < c.rung)
    if c.damped == 1:
        # What forces the descent may be a mode that the cycles barely damp, such as one off the
        # real axis.
        c.position = -2 - 2 * int(relief > 2.0)
        c.wanted = min(deepest_safe(c, c.worst / relief, advice), c.rung)
    if c.wanted > 0:
        c.idle = 0
    if error > 1.0:
        c.patience -= 1
    if c.idle > 3 or (error > 1.0 and c.rung == 0):
        c.outcome = STALLED
    elif c.patience <= 0:
        c.outcome = SPENT


def deepest_safe(c: Cursor, error: float, advice: Floats) -> int:
    """advice[i, j] is the largest error on rung i at which the model expects rung j to pass."""
    rung = c.rungs - 1
    if error > 1.0:
        rung = max(min(c.rung - 1, rung), 0)
    while rung > 0 and error >= advice[c.rung * MAX_RUNGS + rung]:
        rung -= 1
    return rung
