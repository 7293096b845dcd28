"""The plan loop for engines that come back to Python after every attempt."""

from abc import abstractmethod

import numpy as np

from ..core.cursor import RUNNING
from ..core.engine import Engine, budget_of
from ..core.plan import Log, Plan
from ..core.rules import LOG_COLUMNS, SAMPLE_COLUMNS, ModelLink, Stepping


class HostLoopEngine(Engine):
    """Runs `rules` in Python around `attempt` and `commit`."""

    stepping: Stepping

    @abstractmethod
    def attempt(self) -> list[float]:
        """Try the cursor's coming step. Returns the measures for `stepping.test`."""

    @abstractmethod
    def commit(self) -> None:
        """Make the last attempt's result the state. The cursor has moved on already."""

    def load(self, plan: Plan) -> None:
        rows = 2 * budget_of(plan)
        advice = [1.0] if plan.advice is None else plan.advice.tolist()
        link = ModelLink(advice, [0.0] * (rows * SAMPLE_COLUMNS))
        self.stepping = self._stepping(plan, link, [0.0] * (rows * LOG_COLUMNS))

    def run(self) -> None:
        cursor, stepping = self.cursor, self.stepping
        stepping.begin()
        conclude, attempt, commit = stepping.conclude, self.attempt, self.commit
        while cursor.outcome == RUNNING:
            if conclude(attempt()):
                commit()

    def log(self) -> Log:
        link = self.stepping.link
        return Log(
            _rows(self.stepping.log, self.cursor.attempts, LOG_COLUMNS),
            _rows(link.samples, link.count, SAMPLE_COLUMNS),
        )


def _rows(flat: list[float], count: int, columns: int) -> np.ndarray:
    return np.fromiter(flat, float, count * columns).reshape(count, columns)
