"""The plan loop for engines that come back to Python after every attempt."""

from abc import abstractmethod

import numpy as np

from ..core import rules
from ..core.engine import Engine, Task
from ..core.plan import Cycles, Log, Plan
from ..methods.tableau import Tableau


class HostLoopEngine(Engine):
    """Runs `rules` in Python around `attempt` and `commit`."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._cycles: list[float] = []
        self._advice: list[float] = []
        self._log: list[float] = []
        self._trials: list[float] = []

    @abstractmethod
    def use(self, tableau: Tableau) -> None:
        """Take the coming attempts with this pair."""

    @abstractmethod
    def attempt(self, t: float, h: float, t_next: float) -> float:
        """Try one step from the current state, and return its error in units of the tolerance."""

    @abstractmethod
    def commit(self) -> None:
        """Make the last attempt's result the state. The cursor has moved on already."""

    def load(self, plan: Plan) -> None:
        self.use(plan.tableau)
        plan.install(self.cursor)
        rows = 2 * self.cursor.budget  # the most that a plan may take
        self._log = [0.0] * (rows * rules.LOG_COLUMNS)
        if isinstance(plan.rule, Cycles):
            self._trials = [0.0] * (rows * rules.TRIAL_COLUMNS)
            self._cycles = plan.rule.table.tolist()
        if plan.advice is not None:
            self._advice = plan.advice.tolist()

    def run(self) -> None:
        c, cycles, advice = self.cursor, self._cycles, self._advice
        rules.begin(c, cycles, advice)
        while c.outcome == rules.RUNNING:
            error = self.attempt(c.t, c.h, c.t_next)
            if rules.conclude(c, error, cycles, advice, self._log, self._trials):
                self.commit()

    def log(self) -> Log:
        return Log(
            _rows(self._log, self.cursor.attempts, rules.LOG_COLUMNS),
            _rows(self._trials, self.cursor.trials, rules.TRIAL_COLUMNS),
        )


def _rows(flat: list[float], count: int, columns: int) -> np.ndarray:
    return np.array(flat[: count * columns]).reshape(count, columns)
