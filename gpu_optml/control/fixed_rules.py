"""The controllers that learn nothing."""

from dataclasses import asdict
from typing import Any

from ..core.cursor import Cursor
from ..core.plan import Log, Plan, Sensors
from ..core.rules import Feedback
from ..core.system import Method
from .radius_watch import RadiusWatch

OPENING_ATTEMPTS = 3


def classic_rule(method: Method) -> Feedback:
    exponent = 1 / method.error_order
    return Feedback(0.8, exponent, 0.0, exponent, growth=1.5, growth_after_retry=1.0)


def pi_rule(method: Method) -> Feedback:
    q = method.error_order
    return Feedback(0.9, 0.7 / q, 0.4 / q, 1 / q, growth=5.0, growth_after_retry=5.0)


def scipy_rule(method: Method) -> Feedback:
    """That of SciPy's Runge-Kutta solvers."""
    exponent = 1 / method.error_order
    return Feedback(0.9, exponent, 0.0, exponent, growth=10.0, growth_after_retry=1.0)


def opening_rule(method: Method) -> Feedback:
    """Finds the right step in OPENING_ATTEMPTS, where PI's memory would hold it back."""
    exponent = 1 / method.error_order
    return Feedback(0.8, exponent, 0.0, exponent, growth=10.0, growth_after_retry=1.0)


class FixedRule:
    """Follows one feedback rule, from `first_step` or else from Hairer's estimate."""

    def __init__(self, method: Method, rule: Feedback, first_step: float | None = None) -> None:
        self._method, self._rule, self._first_step = method, rule, first_step
        self._watch = RadiusWatch()

    def plan(self, cursor: Cursor, sensors: Sensors) -> Plan:
        if not cursor.proposal:
            cursor.proposal = self._first_step or sensors.first_step(self._method.error_order)
        return self._watch.plan(cursor, sensors, self._method, self._rule, 4 * sensors.plan_length)

    def learn(self, cursor: Cursor, log: Log) -> None:
        pass

    def state_dict(self) -> dict[str, Any]:
        return {"radius": asdict(self._watch)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._watch = RadiusWatch(**state["radius"])
