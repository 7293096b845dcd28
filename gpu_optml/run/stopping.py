"""Finds the time at which `stop_when` first holds.

The condition is tried wherever the monitors are worked out, and on the straight line from there
back to the last such time. If it holds somewhere, the run goes back and takes that stretch again
in pieces, until they are short enough. So a run pays nothing for precision until its end.
"""

from enum import Enum, auto
from typing import Any

import numpy as np

from ..core.arrays import Array, namespace_of
from ..equations.array_code import array_function
from ..equations.description import TIME, Description, monitor_symbol
from .team import Team

#: Of the time so far: half of the 0.1% that is promised, to leave room for the steps' error.
_PRECISION = 5e-4
_SHORTEST = 1e-12  # of the run, or of t: for a condition that holds from just after the start
_PIECES = 8
_POINTS = 1025  # on the line: together they cost little more than one


class Verdict(Enum):
    GO_ON = auto()
    GO_BACK = auto()
    STOP = auto()


class StopSearch:
    """Every rank calls `judge`. A row is the time, and then the monitors."""

    def __init__(self, description: Description, like: Array, team: Team) -> None:
        study, parameters = description.study, description.parameter_values
        symbols = [TIME, *map(monitor_symbol, range(len(study.monitors))), *parameters]
        self._condition = array_function(symbols, [study.stop_when])
        assert study.stop_when is not None
        self._used = [study.stop_when.has(symbol) for symbol in symbols[: 1 + len(study.monitors)]]
        self._parameters = [*map(np.float64, parameters.values())]
        self._description, self._team = description, team
        #: The last row at which the condition was false, and the state there.
        self.row: list[float] = []
        self.state = namespace_of(like).zeros_like(like)
        #: The ends of the pieces that are still to be taken again.
        self.pending: list[float] = []

    def judge(self, row: list[float], state: Array) -> Verdict:
        t, earlier = row[0], self.row or row
        holds = self._team.agreed(self._holds_along(earlier, row))
        self.pending = [end for end in self.pending if end > t]
        if holds.any() and t - earlier[0] > self._tolerance(earlier[0]):
            self.pending[:0] = np.linspace(earlier[0], t, _PIECES + 1)[1:].tolist()
            return Verdict.GO_BACK
        self.row, self.state[...] = row, state
        return Verdict.STOP if holds[-1] else Verdict.GO_ON

    def state_dict(self) -> dict[str, Any]:
        return {"row": self.row, "pending": self.pending}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.row, self.pending = state["row"], state["pending"]

    def _holds_along(self, first: list[float], last: list[float]) -> np.ndarray:
        with np.errstate(all="ignore"):
            line = np.linspace(first, last, _POINTS)[1:].T
            (holds,) = self._condition(*line, *self._parameters)
        # The parser takes a >= b as "not a < b", which NaN would pass.
        return np.atleast_1d(holds > 0) & ~np.isnan(line[self._used]).any(axis=0)

    def _tolerance(self, t: float) -> float:
        start, end = self._description.t_start, self._description.t_end
        return max(_PRECISION * (t - start), _SHORTEST * max(end - start, abs(t)))
