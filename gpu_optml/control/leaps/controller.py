"""`learned` for a named pair: PI until stability limits the step, then cycles that a model picks.

It needs a bound on the spectral radius.
"""

from dataclasses import asdict, dataclass, fields, replace
from typing import TYPE_CHECKING, Any

from ...core.arrays import Array
from ...core.cursor import STALLED, Cursor
from ...core.error_test import OUTLIERS
from ...core.plan import Log, Plan, Sensors
from ...methods.pairs import Tableau
from ..fixed_rules import OPENING_ATTEMPTS, opening_rule, pi_rule
from ..radius_watch import RadiusWatch
from ..settings import ControlSettings
from .cycles import NO_RUNG, Cycles
from .ladder import ladder_for

if TYPE_CHECKING:
    from .advisor import Advisor

# In attempts.
_SHORT_PLAN = 16
_LEAST_PAUSE = 8
_WORTH_RESUMING = 50  # steps still to go
_WORTH_LEAPING = 100  # fewer could not repay loading torch
_WORTHWHILE_SAVING = 4
_PATIENCE = 3  # a model that keeps being wrong must get to learn soon

_DRIFT = 0.002  # in the radius, through which cycles stay stable
#: Leaps start where PI's step lies between these multiples of the stable one. Above, the bound
#: is too loose to be of use.
_AT_THE_LIMIT, _LOOSEST = 0.8, 4.0
_FIRST_STEP = 0.1  # over the radius, in a run that stability will soon limit
_PI_ERROR = 0.2  # where PI settles


@dataclass
class _Progress:
    leaping: bool = False
    has_leapt: bool = False
    plan_start: float = 0.0
    mean_step: float = 0.0  # of the last plan
    slack: float = 1.0  # by which PI's steps passed the limit that the radius implies
    attempts_saved: float = 0.0  # over PI, since it last ran
    pause: int = _LEAST_PAUSE  # attempts of PI after leaps have failed
    resume_at: int = 0


class Leaps:
    def __init__(self, pair: Tableau, settings: ControlSettings) -> None:
        self._pair, self._settings = pair, settings
        self._now, self._watch = _Progress(), RadiusWatch()
        self._rule = Cycles(table=None, damper=0.0)  # a user's ladder is designed only if needed
        self._advisor: Advisor | None = None
        self._stored: dict[str, Any] | None = None

    @property
    def accuracy(self) -> Array | None:
        return self._advisor.model.accuracy if self._advisor and self._now.leaping else None

    def plan(self, cursor: Cursor, sensors: Sensors) -> Plan:
        now, done = self._now, cursor.accepted + cursor.rejected
        if not cursor.proposal:
            self._begin(cursor, sensors)
        elif now.leaping:
            self._watch.follow(cursor, sensors, _DRIFT)
            if not self._watch.radius:
                self._fall_back(cursor)
        elif done >= max(now.resume_at, 1):
            self._review_pi(cursor, sensors)
        now.plan_start = cursor.t
        self._watch.renew_growth(cursor, sensors)
        plan = self._cycles(cursor, sensors) if now.leaping else self._pi_plan(cursor, sensors)
        return replace(plan, until=self._watch.until)

    def learn(self, cursor: Cursor, log: Log) -> None:
        now = self._now
        now.mean_step = (cursor.t - now.plan_start) / max(cursor.attempts, 1)
        if not now.leaping:
            return
        if self._advisor and len(log.samples):
            self._advisor.train(log.samples)
        pi_step = now.slack * self._pair.stability_limit / cursor.radius
        saved = cursor.attempts * (now.mean_step / pi_step - 1)
        now.attempts_saved += saved
        lost = saved < 0 and cursor.attempts >= _SHORT_PLAN
        if self._rule.position == 0 and (cursor.outcome == STALLED or lost):
            self._fall_back(cursor)

    def state_dict(self) -> dict[str, Any]:
        place = {f.name: getattr(self._rule, f.name) for f in fields(Cycles) if f.name != "table"}
        return {
            "progress": asdict(self._now),
            "radius": asdict(self._watch),
            "rule": place,
            "model": self._advisor.model.state_dict() if self._advisor else self._stored,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._now, self._watch = _Progress(**state["progress"]), RadiusWatch(**state["radius"])
        self._rule = replace(self._rule, **state["rule"])
        # The model's device is known only once there is a plan to make.
        self._advisor, self._stored = None, state["model"]

    def make_advisor(self, sensors: Sensors) -> "Advisor":
        from .advisor import Advisor

        return Advisor(self._pair, self._settings, sensors.torch_device, sensors.noise_floor)

    def _begin(self, cursor: Cursor, sensors: Sensors) -> None:
        self._watch.follow(cursor, sensors, _DRIFT)
        radius = self._watch.radius
        if (sensors.t_end - cursor.t) * radius > _WORTH_LEAPING * self._pair.stability_limit:
            cursor.proposal = max(_FIRST_STEP / radius, 1e-14 * abs(cursor.t))
        else:
            cursor.proposal = sensors.first_step(self._pair.error_order)

    def _review_pi(self, cursor: Cursor, sensors: Sensors) -> None:
        """Start to leap if stability limits the step."""
        now, step = self._now, cursor.proposal
        ahead = (sensors.t_end - cursor.t) / step
        self._watch.follow(cursor, sensors, _DRIFT)
        if ahead < _WORTH_RESUMING or step > self._longest(cursor, sensors) / 1.5:
            return
        per_limit = self._watch.radius / self._pair.stability_limit
        has_opened = cursor.accepted + cursor.rejected > OPENING_ATTEMPTS
        is_stiff = has_opened and _AT_THE_LIMIT < per_limit * step < _LOOSEST
        if is_stiff and (now.has_leapt or ahead > _WORTH_LEAPING):
            now.slack = max(1.0, per_limit * min(step, now.mean_step))
            now.leaping, now.has_leapt, now.attempts_saved = True, True, 0.0
            self._rule = Cycles(table=None, damper=0.0)

    def _pi_plan(self, cursor: Cursor, sensors: Sensors) -> Plan:
        now, done = self._now, cursor.accepted + cursor.rejected
        longest = self._watch.longest_step(self._pair, sensors.rtol)
        if not done:
            return Plan(self._pair, opening_rule(self._pair), OPENING_ATTEMPTS, longest=longest)
        wait = now.resume_at - done
        attempts = min(wait if wait > 0 else max(_SHORT_PLAN, done // 8), 4 * sensors.plan_length)
        return Plan(self._pair, pi_rule(self._pair), attempts, longest=longest)

    def _cycles(self, cursor: Cursor, sensors: Sensors) -> Plan:
        if self._advisor is None:
            with sensors.setting_up():
                self._advisor = self.make_advisor(sensors)
                if self._stored:
                    self._advisor.model.load_state_dict(self._stored)
        ladder, radius, rule = ladder_for(self._pair), self._watch.expected(sensors), self._rule
        if rule.source_rung == NO_RUNG:
            # While PI ran, it made no predictions to clear its name with.
            self._advisor.model.trust_anew()
        rule.table, rule.damper = ladder.table, ladder.damper
        rule.rungs = max(ladder.rungs_within(self._longest(cursor, sensors) * radius), 1)
        rule.wanted = min(rule.wanted, rule.rungs - 1)
        advice, attempts = self._advisor.advice(), sensors.plan_length
        return Plan(self._pair, rule, attempts, advice, radius, patience=_PATIENCE, test=OUTLIERS)

    def _longest(self, cursor: Cursor, sensors: Sensors) -> float:
        longest = min(cursor.max_step, self._watch.longest_step(self._pair, sensors.rtol))
        return self._pair.stage_rules.fit(cursor, longest)

    def _fall_back(self, cursor: Cursor) -> None:
        """Hand over to PI: for twice as long as the last time, unless the leaps have paid."""
        now = self._now
        now.pause = _LEAST_PAUSE if now.attempts_saved > _WORTHWHILE_SAVING else 2 * now.pause
        now.leaping, now.resume_at = False, cursor.accepted + cursor.rejected + now.pause
        self._watch.interval = 0.0
        cursor.proposal = self._pair.stability_limit / cursor.radius
        if cursor.error > 1:
            cursor.proposal = min(cursor.proposal, cursor.h / 2)
        cursor.previous_error = _PI_ERROR
