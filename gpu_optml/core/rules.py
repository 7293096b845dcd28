"""The rules that run inside a plan, between one attempt and the next.

Every engine runs this very text: the array engine calls it, and `backends.subset` prints it as
LLVM and as CUDA. So it keeps to the small part of Python that is listed there, and so do the
step rules and stage rules that it calls. An engine runs a plan like this:

    stepping.begin()
    while cursor.outcome == RUNNING:
        measures = ...  # of one attempt from cursor.t to cursor.t_next
        if stepping.conclude(measures):
            ...  # the attempt's result becomes the state
"""

from dataclasses import dataclass
from typing import Protocol

from .cursor import AT_STOP, RUNNING, SPENT, UNDERFLOW, Cursor, Floats
from .error_test import ErrorTest

MAX_ATTEMPTS = 2048  # in one plan
MAX_ADVICE = 2048  # numbers
#: The log has a row per attempt: start time, step, error, and 1 if accepted.
LOG_COLUMNS = 4
SAMPLE_COLUMNS = 5

SMALLEST_FACTOR = 0.2  # on a step, however large its error
SMALLEST_ERROR = 1e-10  # that a feedback rule takes a power of
_LARGEST_ERROR = 1e30  # which NaN becomes too
_FORESEEN_AIM = 0.6
_TELLING_ERROR = 0.01  # a smaller one may be a zero of the error, and shows no trend


@dataclass(slots=True)
class ModelLink:
    """Between a rule and its model, which say what the numbers mean. Both stay on the device."""

    advice: Floats
    samples: Floats  # at most a row per attempt
    count: int = 0  # of rows


class StepRule(Protocol):
    """Sizes the steps of a plan."""

    def step(self, c: Cursor, link: ModelLink) -> float:
        """The size that it wants for the coming attempt."""

    def react(self, c: Cursor, error: float, link: ModelLink) -> None:
        """Take in an attempt, before the cursor moves on. It may end the plan."""

    def may_pause(self) -> bool:
        """Whether this is a good place for a plan to end."""


class StageRules(Protocol):
    """A method's part in sizing an attempt."""

    def fit(self, c: Cursor, h: float) -> float:
        """The step, of at most h, that suits the method."""

    def count(self, c: Cursor) -> int:
        """The evaluations that the coming attempt takes."""

    def fill(self, c: Cursor, weights: Floats) -> None:
        """Write the coming attempt's weights, as `scheme.Scheme` lays them out."""


@dataclass(frozen=True)
class Feedback:
    """After an accepted step, h *= safety · err^(-exponent) · err_prev^memory.

    The factor is kept within [0.2, growth], or [0.2, growth_after_retry] if the attempt
    before was rejected. After a rejection, h *= max(0.2, safety · err^(-retry_exponent)).
    A plan's advice, if it has any, is one factor on its first step.

    With `foresight`, which is the order of the error, it also shortens a step that would fail if
    the error's constant grew again as it has just done (Gustafsson, 1994).
    """

    safety: float
    exponent: float
    memory: float
    retry_exponent: float
    growth: float
    growth_after_retry: float
    foresight: float = 0.0

    def step(self, c: Cursor, link: ModelLink) -> float:
        if c.attempts == 0:
            c.proposal *= link.advice[0]
        return c.proposal

    def react(self, c: Cursor, error: float, link: ModelLink) -> None:
        error = max(error, SMALLEST_ERROR)
        if error > 1.0:
            c.proposal = c.h * max(SMALLEST_FACTOR, self.safety * error**-self.retry_exponent)
        elif not cut_short(c):
            growth = self.growth if c.error <= 1.0 else self.growth_after_retry
            factor = self.safety * error**-self.exponent * c.previous_error**self.memory
            if self.foresight > 0.0 and c.previous_step > 0.0:
                foreseen = error * error / max(c.previous_error, _TELLING_ERROR)
                safe = (_FORESEEN_AIM / foreseen) ** (1.0 / self.foresight)
                factor = min(factor, safe * c.h / c.previous_step)
            c.proposal = c.h * min(growth, max(SMALLEST_FACTOR, factor))
            c.previous_error = error

    def may_pause(self) -> bool:
        return True


def cut_short(c: Cursor) -> bool:
    """Whether a stop shortened the attempt, so that it says little about the next."""
    return c.t_next == c.stop and c.h < c.proposal


@dataclass(slots=True)
class Stepping:
    """A plan in progress. This is the record that compiled engines work on."""

    cursor: Cursor
    rule: StepRule
    stages: StageRules
    test: ErrorTest
    link: ModelLink
    log: Floats
    budget: int  # attempts; up to twice as many if the rule may not pause sooner
    patience: int  # rejections that it still allows
    longest: float  # step

    def begin(self) -> None:
        """Start or take up the plan, towards the cursor's stop."""
        self.cursor.outcome = RUNNING
        self._propose()

    def conclude(self, measures: Floats) -> bool:
        """Judge and log an attempt, and size the next. Returns whether it was accepted."""
        c = self.cursor
        error = self.test.error(c, measures)
        accepted = error <= 1.0
        row = c.attempts * LOG_COLUMNS
        self.log[row] = c.t
        self.log[row + 1] = c.h
        self.log[row + 2] = error
        self.log[row + 3] = 1.0 if accepted else 0.0
        c.attempts += 1
        c.evaluations += c.stages

        self.rule.react(c, error if error < _LARGEST_ERROR else _LARGEST_ERROR, self.link)
        c.error = error
        if accepted:
            c.t = c.t_next
            c.older_step, c.previous_step = c.previous_step, c.h
            c.accepted += 1
        else:
            c.rejected += 1
            self.patience -= 1
        if c.outcome == RUNNING:
            used_up = c.attempts >= self.budget and self.rule.may_pause()
            if used_up or c.attempts >= 2 * self.budget or self.patience <= 0:
                c.outcome = SPENT
            elif c.t == c.stop or c.t >= c.pause:
                c.outcome = AT_STOP
            else:
                self._propose()
        return accepted

    def _propose(self) -> None:
        c = self.cursor
        h = self.stages.fit(c, min(self.rule.step(c, self.link), self.longest))
        if h >= c.stop - c.t:  # t + h could round up to the stop however often h shrinks
            c.t_next = c.stop
        else:
            c.t_next = c.t + h
            if h < max(1e-15 * abs(c.t), 1e-300):
                c.outcome = UNDERFLOW
        c.h = c.t_next - c.t
        if c.outcome == RUNNING:
            c.stages = self.stages.count(c)
