"""The learned controller: PI until stability limits the step, then cycles that a model picks."""

from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

from ..core.arrays import Array
from ..core.plan import Cycles, Log, Plan, Sensors
from ..core.rules import STALLED, Cursor
from ..methods.tableau import Tableau
from .fixed_rules import opening_rule, pi_rule
from .leaps.ladder import ladder_for
from .pair_choice import PairChoice
from .radius_watch import RadiusWatch
from .settings import ControlSettings

if TYPE_CHECKING:
    from .leaps.advisor import Advisor

# In attempts.
_SHORT_PLAN = 16
_OPENING_PLAN = 3
_TRIAL_PLAN = 4
_LEAST_PAUSE = 8
_WORTH_PROBING = 50  # steps still to go
_WORTH_LEAPING = 100  # fewer could not repay loading torch
_SMOOTH = -1  # the smooth pair's number; the leapers' count from 0


@dataclass
class _Progress:
    leaping: bool = False
    pair: int = _SMOOTH
    plan_start: float = 0.0
    mean_step: float = 0.0  # of the last plan
    stiff_at: int = 0  # the attempt at which stability last limited the step, or 0
    slack: float = 1.0  # by which PI's steps passed the limit that the radius implies
    attempts_saved: float = 0.0  # over PI, since it last ran
    pause: int = _LEAST_PAUSE  # attempts of PI after leaps have failed
    resume_at: int = 0
    # Where the favourite stood on its ladder when a trial began.
    wanted: int = 0
    source_rung: int = -1
    source_error: float = 0.0


class Learned:
    """Takes `smooth` where accuracy limits the step, and else the better of the `leapers`.

    There are one or two leapers. The last also serves for stiff modes that oscillate.
    """

    def __init__(
        self, smooth: Tableau, leapers: tuple[Tableau, ...], settings: ControlSettings
    ) -> None:
        self._pairs, self._leapers, self._settings = (*leapers, smooth), len(leapers), settings
        self._now, self._watch, self._choice = _Progress(), RadiusWatch(), PairChoice()
        self._advisors: dict[int, Advisor] = {}
        self._restored: dict[str, Any] = {}

    @property
    def accuracy(self) -> Array | None:
        advisor = self._advisors.get(self._now.pair)
        return advisor.accuracy if advisor and self._now.leaping else None

    def warm_up(self, sensors: Sensors) -> None:
        """Load torch and the ladders now, if a run from t = 0 is bound to need them."""
        if sensors.radius_is_bound and self._is_long(sensors.t_end * sensors.spectral_radius()):
            from .leaps.advisor import rehearse

            sensors.hidden_growth()
            for pair in range(self._leapers):
                self._advisor(pair, sensors)
            rehearse(self._pairs[0], sensors.torch_device)

    def plan(self, cursor: Cursor, sensors: Sensors) -> Plan:
        now, done = self._now, cursor.accepted + cursor.rejected
        self._sensors = sensors
        if not cursor.proposal:
            self._begin(cursor)
        elif now.leaping:
            self._watch.follow(done, sensors)
            if not self._watch.radius:
                self._fall_back(cursor)
        elif done >= max(now.resume_at, 1):
            self._review_pi(cursor)
        now.plan_start = cursor.t
        if now.leaping:
            return self._cycles(cursor)
        tableau, wait = self._pairs[now.pair], now.resume_at - done
        attempts = min(wait if wait > 0 else max(_SHORT_PLAN, done // 8), 4 * sensors.plan_length)
        if not done:
            return Plan(tableau, opening_rule(tableau), _OPENING_PLAN)
        if tableau not in self._pairs[:_SMOOTH]:
            # PI aims at a sixth of the tolerance. A pair that never leaps may go up to a third.
            return Plan(tableau, replace(pi_rule(tableau), safety=0.94), attempts)
        return Plan(tableau, pi_rule(tableau), attempts)

    def learn(self, cursor: Cursor, log: Log) -> None:
        now = self._now
        now.mean_step = (cursor.t - now.plan_start) / max(cursor.attempts, 1)
        if not now.leaping:
            return
        # A pair's trial is too short to repay a round of training.
        if cursor.trials and not (self._leapers > 1 and self._choice.undecided):
            self._advisors[now.pair].train(log.trials)
        pi_step = now.slack * self._pairs[now.pair].stability_limit / cursor.radius
        saved = cursor.attempts * (now.mean_step / pi_step - 1)
        now.attempts_saved += saved
        stalled = cursor.outcome == STALLED
        if cursor.position > 0 or (self._leapers > 1 and self._change_pair(cursor)):
            return
        if stalled or (saved < 0 and cursor.attempts >= _SHORT_PLAN):
            self._fall_back(cursor)

    def state_dict(self) -> dict[str, Any]:
        state = dict(self._restored)
        for name, part in self._parts().items():
            state |= {f"{name}.{key}": value for key, value in asdict(part).items()}
        for pair, advisor in self._advisors.items():
            state |= advisor.state_dict(f"model{pair}.")
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            vars(part).update({key: state[f"{name}.{key}"] for key in vars(part)})
        # A model's device is known only once there is a plan to make.
        self._advisors = {}
        self._restored = {key: value for key, value in state.items() if key.startswith("model")}

    def make_advisor(self, tableau: Tableau, sensors: Sensors) -> "Advisor":
        from .leaps.advisor import Advisor

        return Advisor(tableau, self._settings, sensors.torch_device, sensors.noise_floor)

    def _parts(self) -> dict[str, Any]:
        return {"progress": self._now, "radius": self._watch, "choice": self._choice}

    def _advisor(self, pair: int, sensors: Sensors) -> "Advisor":
        if pair not in self._advisors:
            self._advisors[pair] = self.make_advisor(self._pairs[pair], sensors)
            if f"model{pair}.window" in self._restored:
                self._advisors[pair].load_state_dict(f"model{pair}.", self._restored)
        return self._advisors[pair]

    def _is_long(self, span_times_radius: float) -> bool:
        return span_times_radius > _WORTH_LEAPING * self._pairs[_SMOOTH].stability_limit

    def _begin(self, cursor: Cursor) -> None:
        sensors, watch = self._sensors, self._watch
        if sensors.radius_is_bound:
            watch.follow(0, sensors)
        if self._is_long((sensors.t_end - cursor.t) * watch.radius):
            # Stability will soon limit the step, so the smooth pair is not worth compiling.
            self._now.pair = self._leapers - 1
            cursor.proposal = max(0.1 / watch.radius, 1e-14 * abs(cursor.t))
        else:
            cursor.proposal = sensors.first_step(self._pairs[_SMOOTH].error_order)

    def _review_pi(self, cursor: Cursor) -> None:
        """Start to leap if stability limits the step; take the smooth pair if it long has not."""
        now, sensors, watch, step = self._now, self._sensors, self._watch, cursor.proposal
        done, ahead = cursor.accepted + cursor.rejected, (sensors.t_end - cursor.t) / step
        if ahead < _WORTH_PROBING:
            return
        if self._may_be_stiff(cursor):
            watch.find(done, sensors)
            excess = watch.radius / self._pairs[now.pair].stability_limit
            loosest = 4 if sensors.radius_is_bound else 1.5  # that the radius can be, to be of use
            if watch.spin:
                self._pause(done, 2 * now.pause)  # such probes take long, and seldom find news
            if watch.spin * step > 1.8:
                now.pair, now.stiff_at = self._leapers - 1, done
            elif done > _OPENING_PLAN and 0.8 < excess * step < loosest:
                if now.stiff_at or ahead > _WORTH_LEAPING:
                    now.slack = max(1.0, excess * min(step, now.mean_step))
                    now.leaping, now.pair, now.attempts_saved = True, self._choice.running, 0.0
                    cursor.wanted, cursor.source_rung, cursor.idle = 0, -1, 0
                return
        if done - now.stiff_at >= max(sensors.plan_length // 8, 2 * _SHORT_PLAN):
            now.pair = _SMOOTH

    def _may_be_stiff(self, cursor: Cursor) -> bool:
        """Whether to ask for the radius, which may cost evaluations."""
        if cursor.proposal > cursor.max_step / 1.5:
            return False
        if self._sensors.radius_is_bound:
            return True
        if cursor.accepted + cursor.rejected <= _OPENING_PLAN:
            # A large system's fine modes may oscillate: find them before long steps excite them.
            return self._sensors.size >= 50
        return 0.7 < self._now.mean_step / cursor.proposal < 1.3  # stability holds a step steady

    def _cycles(self, cursor: Cursor) -> Plan:
        tableau, sensors, choice = self._pairs[self._now.pair], self._sensors, self._choice
        ladder, radius = ladder_for(tableau), self._watch.for_cycles(sensors)
        advisor = self._advisor(self._now.pair, sensors)
        if cursor.source_rung < 0:
            advisor.pardon()
        attempts = sensors.plan_length
        if self._leapers > 1 and choice.undecided:
            attempts = _TRIAL_PLAN
            if cursor.position > 0:  # a verdict needs the cycle's end
                attempts = len(ladder.cycles[cursor.rung]) - cursor.position
        rungs = max(ladder.rungs_within(self._longest(tableau, cursor) * radius), 1)
        cursor.wanted = min(cursor.wanted, rungs - 1)
        rule = Cycles(ladder.table, rungs, radius, ladder.damper)
        return Plan(tableau, rule, min(attempts, self._until_trial(cursor)), advisor.advice())

    def _longest(self, tableau: Tableau, cursor: Cursor) -> float:
        return min(cursor.max_step, self._watch.longest_leap(tableau, self._sensors.rtol))

    def _until_trial(self, cursor: Cursor) -> int:
        """Attempts that a plan may take without putting off the next trial."""
        evaluations = self._choice.next_trial - cursor.evaluations
        if evaluations <= 0:
            return self._sensors.plan_length
        return max(_SHORT_PLAN, int(evaluations / self._pairs[self._now.pair].cost))

    def _change_pair(self, cursor: Cursor) -> bool:
        now, choice, sensors = self._now, self._choice, self._sensors
        tableau, rival = self._pairs[now.pair], self._pairs[1 - now.pair]
        if cursor.source_rung < 0:  # only cycles cut short by stops have run
            return False
        longest = self._longest(tableau, cursor) * cursor.radius
        reach = ladder_for(tableau).reach_after(cursor.source_rung, cursor.source_error, longest)
        ceiling = ladder_for(rival).reach_above_noise(sensors.noise_floor)
        pace, rival_pace = reach / tableau.cost, ceiling / rival.cost
        choice.review(pace, rival_pace, cursor.evaluations, min(sensors.plan_length, 512))
        if choice.running == now.pair:
            return False
        place = cursor.wanted, cursor.source_rung, cursor.source_error
        back = (0, -1, 0.0) if choice.on_trial else (now.wanted, now.source_rung, now.source_error)
        cursor.wanted, cursor.source_rung, cursor.source_error = back
        now.wanted, now.source_rung, now.source_error = place
        now.pair, cursor.position, cursor.idle = choice.running, 0, 0
        return True

    def _pause(self, done: int, attempts: int) -> None:
        self._now.pause, self._now.resume_at = attempts, done + attempts

    def _fall_back(self, cursor: Cursor) -> None:
        """Hand over to PI: for twice as long as the last time, unless the leaps have paid."""
        now = self._now
        now.leaping, now.stiff_at = False, cursor.accepted + cursor.rejected
        self._pause(now.stiff_at, _LEAST_PAUSE if now.attempts_saved > 4 else 2 * now.pause)
        self._watch.interval = 0.0
        cursor.proposal = self._pairs[now.pair].stability_limit / cursor.radius
        if cursor.error > 1:
            cursor.proposal = min(cursor.proposal, cursor.h / 2)
        cursor.previous_error = 0.2
