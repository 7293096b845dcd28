"""`learned` for a stabilised method: a step rule, steered by the acceptance model."""

from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from ..core.arrays import Array
from ..core.cursor import Cursor
from ..core.plan import Log, Plan, Sensors
from ..core.system import Method
from .orders import VariableOrder
from .predictive import Predictive
from .radius_watch import RadiusWatch
from .settings import ControlSettings

if TYPE_CHECKING:
    from .step_advisor import StepAdvisor

_SHORT_PLAN = 16  # attempts; later plans take a quarter of those so far
_FEWEST_SAMPLES = 3  # that repay a round of training
# Loading torch takes about as long as evaluating this many values with NumPy,
_TORCH_VALUES = 2e8
_CALL_VALUES = 2000  # if each evaluation counts as this many more.


class Learned:
    """If `thrifty`, a built-in model waits until the run has cost as much as loading torch."""

    def __init__(
        self, method: Method, settings: ControlSettings, thrifty: bool, watch: RadiusWatch
    ) -> None:
        self._method, self._settings, self._thrifty, self._watch = method, settings, thrifty, watch
        self._rule = self._new_rule()
        self._advisor: StepAdvisor | None = None
        self._stored: dict[str, Any] | None = None
        self._attempts = 0

    @property
    def accuracy(self) -> Array | None:
        return self._advisor.model.accuracy if self._advisor else None

    def restart(self) -> None:
        """Another method has run meanwhile."""
        self._rule = self._new_rule()

    def plan(self, cursor: Cursor, sensors: Sensors, attempts: int = 0) -> Plan:
        if not cursor.proposal:
            cursor.proposal = sensors.first_step(self._method.error_order)
        if self._advisor is None and self._wants_model(cursor, sensors):
            self._load_advisor(sensors)
        advice = self._advisor.advice() if self._advisor else None
        self._rule.advised = advice is not None
        attempts = attempts or max(_SHORT_PLAN, self._attempts // 4)
        return self._watch.plan(cursor, sensors, self._method, self._rule, attempts, advice)

    def learn(self, cursor: Cursor, log: Log) -> None:
        self._attempts += cursor.attempts
        if self._advisor and len(log.samples) >= _FEWEST_SAMPLES:
            self._advisor.train(log.samples)

    def state_dict(self) -> dict[str, Any]:
        return {
            "rule": asdict(self._rule),
            "radius": asdict(self._watch),
            "attempts": self._attempts,
            "model": self._advisor.model.state_dict() if self._advisor else self._stored,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._rule, self._attempts = replace(self._rule, **state["rule"]), state["attempts"]
        vars(self._watch).update(state["radius"])
        # The model's device is known only once there is a plan to make.
        self._advisor, self._stored = None, state["model"]

    def _new_rule(self) -> Predictive | VariableOrder:
        # `isinstance` with a protocol would cost a short solve as much as a step.
        is_spectral = hasattr(self._method, "spectral_stepper")
        return VariableOrder() if is_spectral else Predictive(self._method.error_order)

    def _wants_model(self, cursor: Cursor, sensors: Sensors) -> bool:
        if self._stored or not isinstance(self._settings.model, str):
            return True
        work = cursor.evaluations * (sensors.size + _CALL_VALUES)
        return self._attempts >= _SHORT_PLAN and (not self._thrifty or work > _TORCH_VALUES)

    def _load_advisor(self, sensors: Sensors) -> None:
        with sensors.setting_up():
            from .step_advisor import ORDERS, TRENDS, StepAdvisor

            questions = ORDERS if isinstance(self._rule, VariableOrder) else TRENDS
            order, device = self._method.error_order, sensors.torch_device
            self._advisor = StepAdvisor(self._settings, questions, order, device)
            if self._stored:
                self._advisor.model.load_state_dict(self._stored)
