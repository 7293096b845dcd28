"""The controllers that learn nothing."""

from typing import Any

from ..core.plan import Feedback, Log, Plan, Sensors
from ..core.rules import Cursor
from ..methods.tableau import Tableau


def classic_rule(tableau: Tableau) -> Feedback:
    exponent = 1 / tableau.error_order
    return Feedback(0.8, exponent, 0.0, exponent, growth=1.5, growth_after_retry=1.0)


def pi_rule(tableau: Tableau) -> Feedback:
    q = tableau.error_order
    return Feedback(0.9, 0.7 / q, 0.4 / q, 1 / q, growth=5.0, growth_after_retry=5.0)


def opening_rule(tableau: Tableau) -> Feedback:
    """Finds the right step in two or three attempts, where PI's memory would hold it back."""
    exponent = 1 / tableau.error_order
    return Feedback(0.8, exponent, 0.0, exponent, growth=10.0, growth_after_retry=1.0)


class FixedRule:
    """Follows one feedback rule, from `first_step` or else from Hairer's estimate."""

    def __init__(self, tableau: Tableau, rule: Feedback, first_step: float | None = None) -> None:
        self._tableau, self._rule, self._first_step = tableau, rule, first_step

    def plan(self, cursor: Cursor, sensors: Sensors) -> Plan:
        if not cursor.proposal:
            cursor.proposal = self._first_step or sensors.first_step(self._tableau.error_order)
        return Plan(self._tableau, self._rule, 4 * sensors.plan_length)

    def learn(self, cursor: Cursor, log: Log) -> None:
        pass

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass
