"""Lets `auto` change over to exponential steps where they are cheaper, and back.

Their cost is known, in evaluations, but not their length. So they get a trial when even a guess
at their length promises a gain, and stay for as long as they beat the pace that they replaced.
"""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any

from ..core.arrays import Array
from ..core.cursor import Cursor
from ..core.plan import Log, Plan, Sensors
from ..methods.exponential import EXPONENTIAL
from .auto import Auto
from .learned import Learned
from .radius_watch import NoiseWatch
from .settings import ControlSettings

# In attempts.
_TRIAL = 16  # the order and the step take about this many to rise
_SHORTEST_STAY = 150  # before the other methods get a trial of their own
_REJECTION_WEIGHT = 24  # towards that: it hints at a stiff N, which Chebyshev steps do not mind
_FIRST_REVIEW, _SHORTEST_RETURN = 8, 16
_WATCHFUL_PLAN = 4  # while the gain is at least _NEAR, and the steps' cost is _RISING
_NEAR, _RISING = 0.3, 1.15
_RISK = 2 * _TRIAL  # that the promise must outweigh, as the trial may fail
_PROMISE = 1.2  # the least gain that is worth a trial
_STILL_GROWING = 1.3  # from step to step
_PATIENCE = 0.8  # of the pace to beat, early in a trial
# To repay loading the transforms, a change must save as much as this many steps of one value,
_LEAST_SAVING = 4e5
_STEP_VALUES = 12_000  # where each step counts as this many values more.
_LEAST_COST = 8  # of a step, in evaluations
_FIRST_STEP = 0.03  # of the last one, since the first is of first order


def _length_ratio(rtol: float) -> float:
    """Of an exponential step to a Chebyshev step, whose error falls more slowly with h."""
    return max(1.0, 0.42 * rtol**-0.15)


@dataclass
class _Stay:
    is_exponential: bool = False
    attempts: int = 0
    work: float = 0.0  # of the whole run, in evaluations
    pace_to_beat: float = 0.0
    next_trial: float = 0.0  # of the other side, in work
    # Of the last plan.
    start: float = 0.0
    evaluations_before: int = 0
    pace: float = 0.0
    step_cost: float = 0.0


class ChangeOver:
    def __init__(self, settings: ControlSettings) -> None:
        self._stay, self._explicit = _Stay(), Auto(settings, thrifty=False)
        self._exponential = Learned(EXPONENTIAL, settings, False, NoiseWatch())
        self._cost = math.inf

    @property
    def accuracy(self) -> Array | None:
        return self._running.accuracy

    def plan(self, cursor: Cursor, sensors: Sensors) -> Plan:
        gain = 0.0
        if self._stay.is_exponential:
            self._review_exponential(cursor, sensors)
        elif self._stay.attempts >= (
            _SHORTEST_RETURN if self._stay.pace_to_beat else _FIRST_REVIEW
        ):
            gain = self._review_explicit(cursor, sensors)
        stay = self._stay
        stay.start, stay.evaluations_before = cursor.t, cursor.evaluations
        if not stay.is_exponential:
            plan = self._explicit.plan(cursor, sensors)
            is_near = gain > _NEAR and cursor.stages > _RISING * stay.step_cost
            return replace(plan, attempts=min(plan.attempts, _WATCHFUL_PLAN)) if is_near else plan
        self._cost = sensors.spectral_cost()
        return self._exponential.plan(cursor, sensors, max(_TRIAL - stay.attempts, 0))

    def learn(self, cursor: Cursor, log: Log) -> None:
        stay = self._stay
        evaluations = cursor.evaluations - stay.evaluations_before
        work = cursor.attempts * self._cost if stay.is_exponential else float(evaluations)
        # A plan that a rejection has cut short counts for little.
        weight = 1.0 if not stay.attempts else min(cursor.attempts / _TRIAL, 1.0)
        stay.pace += weight * ((cursor.t - stay.start) / work - stay.pace)
        stay.step_cost += weight * (work / cursor.attempts - stay.step_cost)
        stay.attempts, stay.work = stay.attempts + cursor.attempts, stay.work + work
        if stay.is_exponential and not cursor.error <= 1:
            stay.next_trial -= _REJECTION_WEIGHT * self._cost
        self._running.learn(cursor, log)

    def state_dict(self) -> dict[str, Any]:
        return {
            "stay": asdict(self._stay),
            "explicit": self._explicit.state_dict(),
            "exponential": self._exponential.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._stay = _Stay(**state["stay"])
        self._explicit.load_state_dict(state["explicit"])
        self._exponential.load_state_dict(state["exponential"])

    @property
    def _running(self) -> Auto | Learned:
        return self._exponential if self._stay.is_exponential else self._explicit

    def _review_explicit(self, cursor: Cursor, sensors: Sensors) -> float:
        """Returns the gain that exponential steps promise; 0 if they are out of the question."""
        stay = self._stay
        # Most runs quicken as they go, so the present pace overrates the work that is left.
        left = (sensors.t_end - cursor.t) / stay.pace / 2 if stay.pace else 0.0
        size = sensors.size + _STEP_VALUES
        if stay.work < stay.next_trial or left * size < _LEAST_COST * _LEAST_SAVING:
            return 0.0
        cost = sensors.spectral_cost()
        gain = max(stay.step_cost, cursor.stages) * _length_ratio(sensors.rtol) / cost
        if gain > _PROMISE and (left / cost * (1 - 1 / gain) - _RISK) * size > _LEAST_SAVING:
            self._exponential.restart()
            cursor.proposal = _FIRST_STEP * cursor.h
            self._change(wait=max(3 * stay.work, _SHORTEST_STAY * cost))
        return gain

    def _review_exponential(self, cursor: Cursor, sensors: Sensors) -> None:
        stay, cost = self._stay, sensors.spectral_cost()
        step = max(cursor.previous_step, cursor.proposal if cursor.error <= 1 else 0.0)
        if stay.attempts < _TRIAL or sensors.t_end - cursor.t < 2 * _TRIAL * step:
            return
        is_young = stay.attempts < 3 * _TRIAL
        if is_young and step > _STILL_GROWING * cursor.previous_step:
            return
        pace = step / cost / _PATIENCE if is_young else stay.pace
        is_long = sensors.t_end - cursor.t > _SHORTEST_STAY * step
        if pace < stay.pace_to_beat:
            self._change(wait=max(2 * stay.work, 10 * _TRIAL * cost))
        elif stay.work > stay.next_trial and is_long:
            self._change(wait=0.0)

    def _change(self, wait: float) -> None:
        stay = self._stay
        self._stay = _Stay(not stay.is_exponential, 0, stay.work, stay.pace, stay.work + wait)
