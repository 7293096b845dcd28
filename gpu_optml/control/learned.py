"""The learned controller: PI until stability limits the step, then cycles that a model picks."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from ..arrays import Array
from ..plan import Cycles, Log, Plan, Sensors
from ..rules import STALLED, Cursor
from ..tableau import Tableau
from .classical import pi_rule
from .ladder import ladder_for
from .pair_choice import PairChoice
from .radius_watch import RadiusWatch
from .settings import ControlSettings

if TYPE_CHECKING:
    from .advisor import Advisor

_SHORT_PLAN = 16
_TRIAL_PLAN = 4
_LEAST_PAUSE = 8
_WORTH_LEAPING = 100  # steps still to go; fewer could not repay loading torch


@dataclass
class _Progress:
    leaping: bool = False
    pair: int = -1  # the one in use, among the leapers; -1 for the smooth pair
    plan_start: float = 0.0
    mean_step: float = 0.0  # of the last plan
    stiff_at: int = 0  # the attempt at which stability last limited the step
    pi_reach: float = 0.0  # h · radius per evaluation, when PI last ran
    evaluations_saved: float = 0.0  # since then
    pause: float = _LEAST_PAUSE  # attempts of PI after leaps have failed
    resume_at: float = 0.0
    # Where the favourite stood on its ladder when a trial began.
    wanted: int = 0
    source_rung: int = -1
    source_error: float = 0.0


class Learned:
    """Takes `smooth` where accuracy limits the step, and else the better of the `leapers`."""

    def __init__(
        self, smooth: Tableau, leapers: tuple[Tableau, ...], settings: ControlSettings
    ) -> None:
        self._pairs, self._settings = (*leapers, smooth), settings
        self._now, self._watch, self._choice = _Progress(), RadiusWatch(), PairChoice()
        self._advisors: dict[int, Advisor] = {}
        self._restored: dict[str, Any] = {}
        self._noise_floor, self._plan_length = 0.0, 0

    @property
    def accuracy(self) -> Array | None:
        advisor = self._advisors.get(self._now.pair)
        return advisor.accuracy if advisor and self._now.leaping else None

    def warm_up(self, sensors: Sensors, t: float) -> None:
        """Load torch and the ladders now, if the run is bound to need them."""
        if not sensors.radius_is_bound or not self._is_long(sensors.spectral_radius(), sensors, t):
            return
        from .advisor import rehearse

        for pair in range(len(self._pairs) - 1):
            self._advisor(pair, sensors)
        rehearse(self._pairs[0], sensors.torch_device)

    def plan(self, cursor: Cursor, sensors: Sensors) -> Plan:
        now, done = self._now, cursor.accepted + cursor.rejected
        self._plan_length = sensors.plan_length
        if not cursor.proposal:
            self._begin(cursor, sensors)
        elif now.leaping:
            self._watch.follow(done, sensors)
            if not self._watch.radius:
                self._fall_back(cursor, cursor.radius)
        elif done >= now.resume_at:
            self._review_pi(cursor, sensors)
        now.plan_start = cursor.t
        if now.leaping:
            return self._cycles(cursor, sensors)
        tableau, wait = self._pairs[now.pair], int(now.resume_at) - done
        return Plan(tableau, pi_rule(tableau), wait if wait > 0 else max(_SHORT_PLAN, done // 8))

    def learn(self, cursor: Cursor, log: Log) -> None:
        now = self._now
        now.mean_step = (cursor.t - now.plan_start) / max(cursor.attempts, 1)
        if not now.leaping:
            return
        if cursor.trials:
            self._advisors[now.pair].train(log.trials)
        tableau = self._pairs[now.pair]
        saved = cursor.attempts * (now.mean_step * cursor.radius / now.pi_reach - tableau.cost)
        now.evaluations_saved += saved
        stalled = cursor.outcome == STALLED
        if cursor.position > 0 and not stalled:
            return
        was_trial = self._choice.on_trial
        if len(self._pairs) > 2 and self._change_pair(cursor):
            return
        if stalled or (saved < 0 and not was_trial and cursor.attempts >= _SHORT_PLAN):
            self._fall_back(cursor, cursor.radius)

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

    def make_advisor(self, tableau: Tableau, device: str) -> "Advisor":
        from .advisor import Advisor

        return Advisor(tableau, self._settings, device)

    def _parts(self) -> dict[str, Any]:
        return {"progress": self._now, "radius": self._watch, "choice": self._choice}

    def _advisor(self, pair: int, sensors: Sensors) -> "Advisor":
        if pair not in self._advisors:
            advisor = self.make_advisor(self._pairs[pair], sensors.torch_device)
            if f"model{pair}.window" in self._restored:
                advisor.load_state_dict(f"model{pair}.", self._restored)
            self._advisors[pair] = advisor
        return self._advisors[pair]

    def _is_long(self, radius: float, sensors: Sensors, t: float) -> bool:
        return (sensors.t_end - t) * radius > _WORTH_LEAPING * self._pairs[-1].stability_limit

    def _begin(self, cursor: Cursor, sensors: Sensors) -> None:
        if sensors.radius_is_bound:
            self._watch.follow(0, sensors)
        if self._is_long(self._watch.radius, sensors, cursor.t):
            # Stability will soon limit the step, so the smooth pair is not worth compiling.
            self._now.pair = len(self._pairs) - 2
            cursor.proposal = 0.1 / self._watch.radius
        else:
            cursor.proposal = sensors.first_step(self._pairs[-1].error_order)

    def _review_pi(self, cursor: Cursor, sensors: Sensors) -> None:
        """Start to leap if stability limits the step; take the smooth pair if it long has not."""
        now, step, done = self._now, cursor.proposal, cursor.accepted + cursor.rejected
        if sensors.t_end - cursor.t < _WORTH_LEAPING * step and not self._advisors_used():
            return
        tableau = self._pairs[now.pair]
        # Probes cost evaluations, and a step that stability limits is a steady one.
        if step < cursor.max_step / 1.5 and (
            sensors.radius_is_bound or 0.7 < now.mean_step / step < 1.3
        ):
            self._watch.find(done, sensors)
            reach = min(step, max(now.mean_step, cursor.h)) * self._watch.radius
            if 0.8 < reach / tableau.stability_limit < (4 if sensors.radius_is_bound else 1.5):
                now.leaping, now.evaluations_saved = True, 0.0
                now.pi_reach = min(reach, self._ceiling(reach, tableau, sensors)) / tableau.cost
                now.pair = self._choice.running
                now.stiff_at = max(done, 1)
                cursor.wanted, cursor.source_rung, cursor.idle = 0, -1, 0
                return
        if (
            done - now.stiff_at
            >= (_LEAST_PAUSE if now.stiff_at else 1) * 0 + sensors.plan_length // 4
        ):
            now.pair = -1

    def _advisors_used(self) -> bool:
        return self._now.stiff_at > 0

    def _ceiling(self, reach, tableau, sensors):
        return reach if sensors.radius_is_bound else tableau.stability_limit

    def _cycles(self, cursor: Cursor, sensors: Sensors) -> Plan:
        tableau, choice = self._pairs[self._now.pair], self._choice
        ladder, radius = ladder_for(tableau), self._watch.for_cycles(sensors)
        advisor = self._advisor(self._now.pair, sensors)
        if cursor.source_rung < 0:
            advisor.pardon()
            self._noise_floor = 0.0
        self._noise_floor = sensors.noise_floor
        attempts = sensors.plan_length
        if len(self._pairs) > 2:
            until_trial = 0 if choice.on_trial else choice.next_trial - cursor.evaluations
            if choice.on_trial or not choice.next_trial:
                attempts = (
                    _TRIAL_PLAN
                    if cursor.position == 0
                    else len(ladder.cycles[cursor.rung]) - cursor.position
                )
            elif until_trial > 0:
                attempts = min(attempts, max(_SHORT_PLAN, int(until_trial / tableau.cost)))
        rungs = max(ladder.rungs_within(cursor.max_step * radius), cursor.wanted + 1)
        damper = (ladder.leaps[0] + tableau.stability_limit) / 2
        return Plan(
            tableau, Cycles(ladder.table, rungs, radius, damper), attempts, advisor.advice()
        )

    def _change_pair(self, cursor: Cursor) -> bool:
        now, choice = self._now, self._choice
        tableau, rival = self._pairs[now.pair], self._pairs[1 - now.pair]
        reach = ladder_for(tableau).reach_after(cursor.source_rung, cursor.source_error, tableau)
        ceiling = ladder_for(rival).reach_above_noise(self._noise_floor)
        choice.review(
            reach / tableau.cost, ceiling / rival.cost, cursor.evaluations, self._plan_length
        )
        choice.next_trial = choice.next_trial or 1
        if choice.running == now.pair:
            return False
        place = cursor.wanted, cursor.source_rung, cursor.source_error
        back = (0, -1, 0.0) if choice.on_trial else (now.wanted, now.source_rung, now.source_error)
        cursor.wanted, cursor.source_rung, cursor.source_error = back
        now.wanted, now.source_rung, now.source_error = place
        now.pair, cursor.position, cursor.idle = choice.running, 0, 0
        return True

    def _fall_back(self, cursor: Cursor, radius: float) -> None:
        """Hand over to PI: for twice as long as the last time, unless the leaps have paid."""
        now, tableau = self._now, self._pairs[self._now.pair]
        now.leaping, now.stiff_at = False, cursor.accepted + cursor.rejected
        now.pause = _LEAST_PAUSE if now.evaluations_saved > 4 * tableau.cost else 2 * now.pause
        now.resume_at = now.stiff_at + now.pause
        self._watch.interval = 0.0
        cursor.proposal = tableau.stability_limit / radius
        if cursor.error > 1:
            cursor.proposal = min(cursor.proposal, cursor.h / 2)
        cursor.previous_error = 0.2
