"""What passes between a controller and an engine: a plan one way, a log the other."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..methods.tableau import Tableau
from .arrays import Array
from .rules import MAX_ATTEMPTS, Cursor


@dataclass(frozen=True)
class Feedback:
    """After an accepted step, h *= safety · err^(-exponent) · err_prev^memory.

    The factor is kept within [0.2, growth], or [0.2, growth_after_retry] if the attempt
    before was rejected. After a rejection, h *= max(0.2, safety · err^(-retry_exponent)).
    """

    safety: float
    exponent: float
    memory: float
    retry_exponent: float
    growth: float
    growth_after_retry: float

    def install(self, cursor: Cursor) -> None:
        cursor.rungs = cursor.position = 0
        for name, value in vars(self).items():
            setattr(cursor, name, value)


@dataclass(frozen=True)
class Cycles:
    """Run the lowest `rungs` cycles of a ladder, with steps z / radius.

    `table` is the ladder as `rules` reads it, on the host. Each descent on it starts with
    damping steps of z = `damper`.
    """

    table: np.ndarray
    rungs: int
    radius: float
    damper: float

    def install(self, cursor: Cursor) -> None:
        cursor.rungs = self.rungs
        cursor.radius = self.radius
        cursor.damper = self.damper
        cursor.patience = 3  # a model that keeps being wrong must get to learn soon


@dataclass(frozen=True)
class Plan:
    """`attempts` attempts with one pair and one rule, or up to twice that to finish a cycle.

    `advice` is the model's say, a flat float64 torch tensor on the state's device, of at most
    MAX_RUNGS² entries: one factor on the first step of a `Feedback` plan, or the table from
    which a `Cycles` plan picks its rungs.
    """

    tableau: Tableau
    rule: Feedback | Cycles
    attempts: int
    advice: Array | None = None

    def install(self, cursor: Cursor) -> None:
        self.rule.install(cursor)
        cursor.budget = max(1, min(self.attempts, MAX_ATTEMPTS // 2))
        cursor.attempts = cursor.trials = 0
        cursor.advised = int(self.advice is not None and isinstance(self.rule, Feedback))


class Log(NamedTuple):
    """A plan's rows, as `rules` writes them: float64 arrays, valid until the next plan."""

    attempts: Array
    trials: Array


class Sensors(Protocol):
    """All that a controller may ask about the problem."""

    t_end: float
    #: Values in the whole state.
    size: int
    #: Attempts that cost enough to hide one round of training.
    plan_length: int
    #: Where the model lives, as torch names it.
    torch_device: str
    #: Whether `spectral_radius` is a bound that costs no evaluations, or else an estimate.
    radius_is_bound: bool

    @property
    def rtol(self) -> float:
        """The smallest, if there are several."""

    @property
    def noise_floor(self) -> float:
        """The rounding of the state, in units of the tolerance."""

    def first_step(self, error_order: int) -> float:
        """Hairer's estimate of a good first step."""

    def spectral_radius(self, afresh: bool = True) -> float:
        """The Jacobian's spectral radius now, or NaN if there is none to be had.

        It is negated if the dominant eigenvalue is known to lie off the negative real axis.
        An estimate starts `afresh` from the last attempt's error, or else follows the last one.
        """

    def hidden_growth(self) -> float:
        """The rate at which values too small for the error estimate grow; 0 if none is known."""

    def components(self, count: int) -> Array:
        """A copy of `count` evenly spaced components of the state, on its device."""


class Controller(Protocol):
    """Makes plans. It may set `cursor.proposal`, the next step of a `Feedback` plan."""

    def plan(self, cursor: Cursor, sensors: Sensors) -> Plan: ...

    def learn(self, cursor: Cursor, log: Log) -> None:
        """Take in the plan that has just ended."""

    def state_dict(self) -> dict[str, Any]:
        """All that a resumed run needs: a flat dict of JSON values and NumPy arrays."""

    def load_state_dict(self, state: dict[str, Any]) -> None: ...
