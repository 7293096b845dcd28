"""`learned` with `--method auto`: moves between pairs and `rkc3` as the problem changes."""

import math
from dataclasses import asdict, dataclass
from typing import Any

from ..core.arrays import Array
from ..core.cursor import Cursor
from ..core.error_test import SEEDS
from ..core.plan import Log, Plan, Sensors
from ..methods.chebyshev import RKC3
from ..methods.tables import PAIRS
from .fixed_rules import OPENING_ATTEMPTS, opening_rule, pi_rule
from .learned import Learned
from .method_choice import MethodChoice, is_held_back, pace_at, stable_step
from .radius_watch import RadiusWatch
from .settings import ControlSettings

# In attempts.
_SHORT_PLAN = 16  # later plans take an eighth of those so far
_TRIAL_PLAN = 6
_DAMPING_PLAN = 3
_WORTH_CHANGING = 12  # still to go
_WORTH_PROBING = 50

_SAFETY = 0.94  # PI then aims at a third of the tolerance
#: Of the stable step. There a pair damps the noise that would hold Chebyshev steps back.
_DAMPING_STEP = 0.7
_LARGE_SYSTEM = 50  # values. Long steps would excite its fine modes before they showed
_STEADY = 1.3  # stability keeps the steps within this factor of their mean


@dataclass
class _Stint:
    """The present method's time so far."""

    began: int = 0  # in evaluations
    plans: int = 0
    damping: bool = False  # whether the pair's plan prepares for Chebyshev steps
    # Of the last plan.
    start: float = 0.0
    mean_step: float = 0.0
    rejections: float = 0.0  # their share of the attempts, with a fading memory


class Auto:
    def __init__(self, settings: ControlSettings, thrifty: bool) -> None:
        self._watch, self._choice, self._stint = RadiusWatch(), MethodChoice(), _Stint()
        self._chebyshev = Learned(RKC3, settings, thrifty, self._watch)

    @property
    def accuracy(self) -> Array | None:
        return self._chebyshev.accuracy if self._choice.name == RKC3.name else None

    def plan(self, cursor: Cursor, sensors: Sensors) -> Plan:
        if cursor.accepted + cursor.rejected:
            self._review(cursor, sensors)
        elif sensors.radius_is_bound:
            self._watch.read(cursor, sensors, afresh=False)
        self._stint.start = cursor.t
        if self._choice.name == RKC3.name:
            return self._chebyshev.plan(cursor, sensors, 0 if self._stint.plans else _TRIAL_PLAN)
        return self._pair_plan(cursor, sensors)

    def learn(self, cursor: Cursor, log: Log) -> None:
        stint = self._stint
        stint.plans += 1
        stint.mean_step = (cursor.t - stint.start) / cursor.attempts
        if self._choice.name == RKC3.name:
            self._chebyshev.learn(cursor, log)
            kept = (1 - 1 / _SHORT_PLAN) ** cursor.attempts
            stint.rejections = kept * stint.rejections + (not cursor.error <= 1) / _SHORT_PLAN

    def state_dict(self) -> dict[str, Any]:
        own = {"choice": asdict(self._choice), "stint": asdict(self._stint)}
        return own | {"chebyshev": self._chebyshev.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._choice, self._stint = MethodChoice(**state["choice"]), _Stint(**state["stint"])
        self._chebyshev.load_state_dict(state["chebyshev"])

    def _pair_plan(self, cursor: Cursor, sensors: Sensors) -> Plan:
        pair, watch = PAIRS[self._choice.name], self._watch
        done, rule = cursor.accepted + cursor.rejected, pi_rule(pair, _SAFETY)
        attempts = min(max(_SHORT_PLAN, done // 8), 4 * sensors.plan_length)
        stable = stable_step(pair.name, watch.radius, watch.cosine)
        # A state at rest lets a pair pass its limit, and with it a pulse that it would have met.
        longest = min(watch.longest_step(pair, sensors.rtol), max(stable, cursor.stiff_pulse))
        if not done:
            cursor.proposal = cursor.proposal or sensors.first_step(pair.error_order)
            rule, attempts = opening_rule(pair), OPENING_ATTEMPTS
            longest = min(longest, stable)
        elif self._stint.damping:
            attempts, longest = _DAMPING_PLAN, min(longest, _DAMPING_STEP * stable)
        elif not self._stint.plans:
            attempts = _TRIAL_PLAN
        return Plan(pair, rule, attempts, radius=watch.radius, longest=longest, test=SEEDS)

    def _review(self, cursor: Cursor, sensors: Sensors) -> None:
        choice, stint, watch = self._choice, self._stint, self._watch
        name, now = choice.name, cursor.evaluations
        step = min(cursor.proposal, cursor.max_step)
        if stint.damping:
            self._change(RKC3.name, math.inf, cursor)
            return
        if name in PAIRS and not self._reads_radius(step, cursor, sensors):
            return
        stable = stable_step(name, watch.radius, watch.cosine)
        if name in PAIRS:
            step = min(step, stable) if sensors.radius_is_bound else step
        elif not cursor.error <= 1:
            step = max(step, cursor.previous_step)  # one rejection is no verdict
        if sensors.t_end - cursor.t < _WORTH_CHANGING * step:
            return
        held_back = name in PAIRS and is_held_back(name, step, watch.radius, watch.cosine)
        pace = pace_at(name, step if stable else 0.0, watch.radius) * (1 - stint.rejections)
        best = choice.best(pace, held_back, watch.radius, watch.cosine, now)
        if best == name:
            return
        if best == RKC3.name and stint.mean_step > _DAMPING_STEP * stable:
            stint.damping = True
        else:
            self._change(best, pace, cursor)

    def _change(self, name: str, pace: float, cursor: Cursor) -> None:
        now, watch = cursor.evaluations, self._watch
        self._choice.change(name, pace, now, now - self._stint.began)
        self._stint = _Stint(began=now)
        if name == RKC3.name:
            self._chebyshev.restart()
            cursor.proposal = cursor.h
            watch.interval = _TRIAL_PLAN
        else:
            cursor.proposal = min(cursor.proposal, stable_step(name, watch.radius, watch.cosine))

    def _reads_radius(self, step: float, cursor: Cursor, sensors: Sensors) -> bool:
        """Read it after a pair's plan, unless that would cost evaluations for no likely gain."""
        watch, name, done = self._watch, self._choice.name, cursor.accepted + cursor.rejected
        if not sensors.radius_is_bound:
            if watch.read_at and done < 2 * watch.read_at + _SHORT_PLAN:
                # The last estimate stands, unless the steps now belie it.
                stable = stable_step(name, watch.radius, watch.cosine)
                if step < _STEADY * stable or watch.cosine < 1:
                    return True
            elif not self._may_be_stiff(step, cursor, sensors):
                return bool(watch.read_at) and name != MethodChoice.name
        watch.read(cursor, sensors, afresh=True)
        return True

    def _may_be_stiff(self, step: float, cursor: Cursor, sensors: Sensors) -> bool:
        is_first = cursor.accepted + cursor.rejected <= OPENING_ATTEMPTS
        if is_first and cursor.stiff_pulse < math.inf:
            return True
        if sensors.t_end - cursor.t < _WORTH_PROBING * step or step == cursor.max_step:
            return False
        if is_first:
            return sensors.size >= _LARGE_SYSTEM
        return 1 / _STEADY < self._stint.mean_step / step < _STEADY
