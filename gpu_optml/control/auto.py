"""`learned` with `--method auto`: moves between pairs and `rkc3` as the problem changes.

Once the radius is known, a pair's steps stay within its stability limit. Past it they would
excite noise, which holds back whichever method comes next.
"""

import math
from dataclasses import asdict, dataclass, replace
from functools import cache
from typing import Any

from ..core.arrays import Array
from ..core.cursor import Cursor
from ..core.error_test import SEEDS
from ..core.plan import Log, Plan, Sensors
from ..core.rules import Feedback
from ..methods import METHODS
from ..methods.chebyshev import RKC3
from ..methods.tables import PAIRS
from .fixed_rules import OPENING_ATTEMPTS, opening_rule, pi_rule
from .learned import Learned
from .method_choice import REAL, MethodChoice, Spectrum
from .radius_watch import RadiusWatch
from .settings import ControlSettings

# In attempts.
_SHORT_PLAN = 16  # later plans take an eighth of those so far
_TRIAL = 8
_DAMPING_PLAN = 3
_WORTH_CHANGING = 12  # still to go
_WORTH_PROBING = 30

_SAFETY = 0.96  # PI then aims at half the tolerance
# Shares of a pair's stable step.
_LONGEST_STEP = 0.98
_DAMPING_STEP = 0.7  # damps the noise that would hold Chebyshev steps back
_AT_THE_LIMIT = 0.9
_LARGE_SYSTEM = 50  # values. Long steps would excite its fine modes before they showed
_STEADY = 1.3  # stability keeps the mean steps of two plans within this factor
_EAGER = 1.1  # a rule that proposes this much more than it gets is held by the limit


@cache
def _rules(name: str) -> tuple[Feedback, Feedback]:
    """For a pair's first attempts, and for the others."""
    pair = PAIRS[name]
    return opening_rule(pair), replace(pi_rule(pair), safety=_SAFETY, foresight=pair.error_order)


@dataclass
class _Stint:
    """The present method's time so far."""

    began: int = 0  # in evaluations
    attempts: int = 0
    waste: float = 0.0  # the share of attempts that were rejected, with a fading memory
    damping: bool = False  # whether the pair's plan prepares for Chebyshev steps
    # Of the last plan.
    start: float = 0.0
    rejected_before: int = 0
    mean_step: float = 0.0
    is_steady: bool = False
    is_capped: bool = False


class Auto:
    def __init__(self, settings: ControlSettings, thrifty: bool) -> None:
        self._watch, self._choice, self._stint = RadiusWatch(), MethodChoice(), _Stint()
        self._chebyshev = Learned(RKC3, settings, thrifty, self._watch)

    @property
    def accuracy(self) -> Array | None:
        return self._chebyshev.accuracy if self._choice.name == RKC3.name else None

    def plan(self, cursor: Cursor, sensors: Sensors) -> Plan:
        if self._choice.name == RKC3.name:
            self._review_chebyshev(cursor, sensors)
        elif self._stint.damping:
            self._change(RKC3.name, math.inf, cursor, sensors)
        else:
            self._review_pair(cursor, sensors)
        stint = self._stint
        stint.start, stint.rejected_before = cursor.t, cursor.rejected
        if self._choice.name == RKC3.name:
            return self._chebyshev.plan(cursor, sensors, max(_TRIAL - stint.attempts, 0))
        return self._pair_plan(cursor, sensors)

    def learn(self, cursor: Cursor, log: Log) -> None:
        stint, attempts = self._stint, cursor.attempts
        rejections, before = cursor.rejected - stint.rejected_before, stint.mean_step
        stint.attempts += attempts
        stint.mean_step = (cursor.t - stint.start) / attempts
        stint.is_steady = before / _STEADY < stint.mean_step < before * _STEADY
        stint.is_capped = not rejections and cursor.proposal > _EAGER * cursor.h
        weight = 1 - (1 - 1 / _SHORT_PLAN) ** attempts
        stint.waste += weight * (rejections / attempts - stint.waste)
        if self._choice.name == RKC3.name:
            self._chebyshev.learn(cursor, log)

    def state_dict(self) -> dict[str, Any]:
        own = {"choice": asdict(self._choice), "stint": asdict(self._stint)}
        return own | {"chebyshev": self._chebyshev.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._choice, self._stint = MethodChoice(**state["choice"]), _Stint(**state["stint"])
        self._chebyshev.load_state_dict(state["chebyshev"])

    def refresh(self, cursor: Cursor, sensors: Sensors) -> None:
        """The run has gone on without it."""
        self._watch.read(cursor, sensors, afresh=False)
        self._choice, self._stint = MethodChoice(), _Stint(began=cursor.evaluations)

    def spectrum(self, sensors: Sensors) -> Spectrum:
        return Spectrum(self._watch.radius, self._watch.cosine, sensors.t_end - sensors.t_start)

    def _ceiling(self, cursor: Cursor, sensors: Sensors) -> float:
        """The longest step that the user, the forcing and hidden growth allow."""
        method = METHODS[self._choice.name]
        longest = min(cursor.max_step, self._watch.longest_step(method, sensors.rtol))
        return longest if method.stabilised else method.stage_rules.fit(cursor, longest)

    def _pair_plan(self, cursor: Cursor, sensors: Sensors) -> Plan:
        pair, watch, stint = PAIRS[self._choice.name], self._watch, self._stint
        done = cursor.accepted + cursor.rejected
        opening, rule = _rules(pair.name)
        attempts = min(max(_SHORT_PLAN, done // 8), 4 * sensors.plan_length)
        stable = self.spectrum(sensors).stable_step(pair.name)
        longest = _LONGEST_STEP * stable
        if not done:
            cursor.proposal = cursor.proposal or sensors.first_step(pair.error_order)
            rule, attempts = opening, OPENING_ATTEMPTS
        elif stint.damping:
            attempts, longest = _DAMPING_PLAN, _DAMPING_STEP * stable
        elif stint.attempts < _TRIAL and watch.radius:
            attempts = _TRIAL
        watch.renew_growth(cursor, sensors)
        longest = min(longest, watch.longest_step(pair, sensors.rtol))
        return Plan(
            pair, rule, attempts, None, watch.radius, longest, test=SEEDS, until=watch.until
        )

    def _review_chebyshev(self, cursor: Cursor, sensors: Sensors) -> None:
        self._watch.keep_up(cursor, sensors)
        if self._stint.attempts >= _TRIAL or self._watch.cosine < REAL:
            # One rejection is no verdict.
            step = max(cursor.proposal, 0.0 if cursor.error <= 1 else cursor.previous_step)
            self._choose(step, False, cursor, sensors)

    def _review_pair(self, cursor: Cursor, sensors: Sensors) -> None:
        stint, name = self._stint, self._choice.name
        if sensors.radius_is_bound:
            self._watch.keep_up(cursor, sensors)
        elif self._is_worth_probing(cursor, sensors):
            self._watch.read(cursor, sensors, afresh=not stint.is_capped)
        if self._watch.radius and stint.attempts:
            stable = self.spectrum(sensors).stable_step(name)
            step = max(cursor.proposal, stint.mean_step)
            held_back = _AT_THE_LIMIT * stable < min(step, self._ceiling(cursor, sensors))
            if held_back or name != MethodChoice.name:  # else it is the best already
                self._choose(stable if held_back else step, held_back, cursor, sensors)

    def _is_worth_probing(self, cursor: Cursor, sensors: Sensors) -> bool:
        """An estimate of the radius costs evaluations."""
        watch, stint, done = self._watch, self._stint, cursor.accepted + cursor.rejected
        if not done:
            return False
        if done <= OPENING_ATTEMPTS and cursor.stiff_pulse < math.inf:
            return True  # at rest, the pair could pass both its limit and a brief pulse
        step = min(cursor.proposal, self.spectrum(sensors).stable_step(self._choice.name))
        if sensors.t_end - cursor.t < _WORTH_PROBING * step or step > self._ceiling(
            cursor, sensors
        ):
            return False
        if done <= OPENING_ATTEMPTS:
            return sensors.size >= _LARGE_SYSTEM
        if stint.is_capped and watch.radius and watch.cosine >= REAL:
            return True  # the estimate goes on from the last, in a probe or two
        is_due = done >= 2 * watch.read_at
        return is_due and (stint.is_steady or stint.is_capped or step < cursor.proposal)

    def _choose(self, step: float, held_back: bool, cursor: Cursor, sensors: Sensors) -> None:
        """Given the `step` that accuracy allows the present method."""
        choice, stint, spectrum = self._choice, self._stint, self.spectrum(sensors)
        stable = spectrum.stable_step(choice.name)
        step = min(step, self._ceiling(cursor, sensors), stable)
        if sensors.t_end - cursor.t < _WORTH_CHANGING * step:
            return
        pace = spectrum.pace(choice.name, step) if stable else 0.0
        if choice.name == RKC3.name:
            pace *= 1 - stint.waste
        best = choice.best(pace, held_back, spectrum, cursor.evaluations)
        if best == RKC3.name != choice.name and not stint.is_capped:
            stint.damping = True
        elif best != choice.name:
            self._change(best, pace, cursor, sensors)

    def _change(self, name: str, pace: float, cursor: Cursor, sensors: Sensors) -> None:
        now, spectrum = cursor.evaluations, self.spectrum(sensors)
        self._choice.change(name, pace, spectrum, now, now - self._stint.began)
        self._stint = _Stint(began=now)
        if name == RKC3.name:
            self._chebyshev.restart()
            cursor.proposal = min(cursor.proposal, cursor.h)
            self._watch.interval = _TRIAL
        else:
            cursor.proposal = min(cursor.proposal, spectrum.stable_step(name))
