"""The interface of solvers that size and test their own steps, such as SciPy's.

No rule of ours runs between their steps, so a plan for one says only how many to take.
"""

import math
from collections.abc import Generator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from .arrays import Array
from .cursor import Cursor
from .piece import Interpolant
from .system import System

#: A step's end, and the flat state there, which is the caller's to keep.
Step = tuple[float, Array]


@dataclass(slots=True)
class Tally:
    """A run's linear algebra so far."""

    jacobians: int = 0
    factorisations: int = 0


class SolverStepper(Protocol):
    """Takes a solver's steps from one state up to the cursor's stop."""

    def steps(self) -> Generator[Step, None, None]:
        """Up to the stop, which only a run's last step may overshoot.

        It counts its work when it is closed, and a new call goes on from there. If it can take
        no further step, it ends or raises `IntegrationError`.
        """

    def piece(self, start: float, end: float) -> Interpolant:
        """The solution inside the last step."""


class Solver(Protocol):
    def start(self, system: System, y: Array, c: Cursor, tally: Tally) -> SolverStepper:
        """From the flat state y at `c.t`."""


class Delegation(NamedTuple):
    """Stands in for a `Plan`. The outcome is STALLED if the solver gives up."""

    solver: Solver
    steps: int
    until: float = math.inf  # see Plan
