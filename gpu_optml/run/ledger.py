"""Keeps account of where a run's time and work go."""

from collections import Counter
from collections.abc import Callable
from time import perf_counter
from typing import Any

from ..core.cursor import Cursor
from ..core.engine import Engine
from ..core.plan import Controller, Log, Plan, Sensors


class Ledger:
    """Stands in for the controller, to time it. Seconds and counts go on across a resume."""

    def __init__(self, controller: Controller, engine: Engine) -> None:
        self._controller, self._engine = controller, engine
        self.seconds = {"solve": 0.0, "training": 0.0, "output": 0.0}
        self.attempts: Counter[str] = Counter()
        self._evaluations: Counter[str] = Counter()
        self.start()

    @property
    def method(self) -> str:
        """The method that did most of the work."""
        return max(self._evaluations, key=self._evaluations.__getitem__, default="")

    def start(self) -> None:
        self._since = self._solving_clock()

    def settle(self) -> None:
        """Add the time since the start, or the last call, to the solve time."""
        now = self._solving_clock()
        self.seconds["solve"] += now - self._since
        self._since = now

    def output(self, write: Callable[..., object], *arguments: Any) -> None:
        """Call `write`, and keep its time out of the solve time."""
        self._timed("output", write, *arguments)

    def count(self, plan: Plan) -> None:
        name, cursor = plan.method.name, self._engine.cursor
        self.attempts[name] += cursor.attempts
        self._evaluations[name] += cursor.evaluations - self._evaluations.total()

    def plan(self, cursor: Cursor, sensors: Sensors) -> Plan:
        return self._timed("training", self._controller.plan, cursor, sensors)

    def learn(self, cursor: Cursor, log: Log) -> None:
        self._timed("training", self._controller.learn, cursor, log)

    def state_dict(self) -> dict[str, Any]:
        return {
            "controller": self._controller.state_dict(),
            "seconds": self.seconds,
            "attempts": self.attempts,
            "evaluations": self._evaluations,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["controller"] is not None:
            self._controller.load_state_dict(state["controller"])
        self.seconds = state["seconds"]
        self.attempts, self._evaluations = Counter(state["attempts"]), Counter(state["evaluations"])

    def _timed(self, account: str, work: Callable[..., Any], *arguments: Any) -> Any:
        start = self._clock()
        try:
            return work(*arguments)
        finally:
            self.seconds[account] += self._clock() - start

    def _clock(self) -> float:
        """Stands still during first-use work."""
        return perf_counter() - self._engine.setup_seconds

    def _solving_clock(self) -> float:
        return self._clock() - self.seconds["output"]
