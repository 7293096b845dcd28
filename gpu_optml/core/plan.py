"""What passes between a controller and an engine: a plan one way, a log the other."""

import math
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from .arrays import Array
from .cursor import Cursor
from .error_test import MEAN
from .rules import MAX_ATTEMPTS, StepRule
from .system import Growth, Method, Radius


@dataclass(frozen=True)
class Plan:
    """`attempts` attempts with one method and one rule, or up to twice that to finish a cycle."""

    method: Method
    rule: StepRule
    attempts: int
    #: The model's say, which the rule reads: a flat float64 torch tensor on the state's device.
    #: Once ranks have agreed on it, it is an array of the state's library.
    advice: Array | None = None
    #: The spectral radius to assume. A stabilised method needs it.
    radius: float = 0.0
    longest: float = math.inf  # step
    #: The plan ends at this many rejections.
    patience: int = MAX_ATTEMPTS
    #: A kind of `error_test`. A stabilised method always gets the strictest.
    test: int = MEAN
    #: If finite, the plan ends exactly at this time, or at a switch before it.
    until: float = math.inf


class Log(NamedTuple):
    """A plan's rows, as `rules` writes them: float64 arrays, valid until the next plan."""

    attempts: Array
    #: What the rule noted for its model.
    samples: Array


class Sensors(Protocol):
    """All that a controller may ask about the problem."""

    t_start: float
    t_end: float
    #: Values in the whole state.
    size: int
    #: A pair's attempts that cost enough to hide one round of training.
    plan_length: int
    #: Where the model lives, as torch names it.
    torch_device: str
    #: Whether `spectral_radius` has a bound that costs no evaluations.
    radius_is_bound: bool

    @property
    def rtol(self) -> float:
        """The smallest, if there are several."""

    @property
    def noise_floor(self) -> float:
        """The rounding of the state, in units of the tolerance."""

    def first_step(self, error_order: int) -> float:
        """Hairer's estimate of a good first step."""

    def spectral_radius(self, afresh: bool = True) -> Radius:
        """An estimate starts `afresh` from the last attempt's error, or follows the last one."""

    def estimated_radius(self) -> Radius:
        """To check a rough bound. It takes some dozen evaluations, which are not counted."""

    def hidden_growth(self) -> Growth: ...

    def spectral_cost(self) -> float:
        """Of an exponential step, in evaluations; infinite if there can be none."""

    def components(self, count: int) -> Array:
        """A copy of `count` evenly spaced components of the state, on its device."""

    def setting_up(self) -> AbstractContextManager[None]:
        """Around first-use work, such as an import, whose time counts as set-up."""


class Controller(Protocol):
    """Makes plans. It may set `cursor.proposal`, the next step of a `Feedback` plan."""

    def plan(self, cursor: Cursor, sensors: Sensors) -> Plan: ...

    def learn(self, cursor: Cursor, log: Log) -> None:
        """Take in the plan that has just ended."""

    def state_dict(self) -> dict[str, Any]:
        """All that a resumed run needs: JSON values and NumPy arrays."""

    def load_state_dict(self, state: dict[str, Any]) -> None: ...
