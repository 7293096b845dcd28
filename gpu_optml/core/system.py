"""What a method may ask of a problem, and what it offers in return."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from .arrays import Array
from .cursor import Cursor
from .rules import StageRules
from .scheme import Scheme
from .space import Space

Function = Callable[[float, Array], Array]


@dataclass(frozen=True)
class Goal:
    """How far and how well to integrate. Time runs forwards."""

    t_start: float
    t_end: float
    rtol: float | Array
    atol: float | Array
    max_step: float = math.inf
    #: The briefest pulse in the forcing that every step must meet,
    pulse: float = math.inf
    #: and that steps past the stability limit must meet.
    stiff_pulse: float = math.inf


class Radius(NamedTuple):
    """The Jacobian's spectral radius."""

    value: float  # NaN if there is none to be had
    is_bound: bool  # or else an estimate, which comes from below
    #: Of the dominant eigenvalue's angle with the negative real axis; 1 unless more is known.
    cosine: float = 1.0
    #: Whether a bound may lie far above the radius, or come from modes that oscillate.
    is_rough: bool = False


class Growth(NamedTuple):
    """Of modes that are too faint for the error test to see."""

    rate: float = 0.0  # |λ| of the fastest that grows; 0 if none does
    #: Whether time or another field could start it, with no sign in the error.
    may_set_in: bool = False


class System(Protocol):
    space: Space

    def rhs(self, wild: bool) -> Function:
        """f(t, y) for a state in the space's shape, which it may overwrite.

        The next call may overwrite the result. With `wild`, y may lie far from the solution, and
        if that makes f fail, the result is NaN.
        """

    def is_outside(self, t: float, y: Array) -> bool:
        """After f has raised an exception at y: whether that state is to blame."""


class Attempt(NamedTuple):
    """Flat arrays. `state` is the caller's to keep."""

    state: Array
    change: Array
    slope: Array  # at the new state
    error: Array


class Stepper(Protocol):
    """Takes one method's steps on arrays."""

    #: What it carries from step to step, by the names in `scheme`. The engine may write to these,
    #: and starts it by filling in "slope".
    kept: dict[str, Array]

    def attempt(self, y: Array, c: Cursor) -> Attempt:
        """Try the cursor's coming step from the flat state y."""

    def interpolant(self, h: float) -> Array:
        """The terms of a `Piece` for the last attempt, before it is committed."""

    def commit(self) -> None:
        """Build on the last attempt from now on."""


class Method(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def error_order(self) -> int:
        """The power of h at which the error estimate falls."""

    @property
    def error_constant(self) -> float:
        """For y' = λy, the estimate is about this times |hλ|^error_order, relative to y."""

    @property
    def stabilised(self) -> bool:
        """Whether its steps pass any stability limit, given the spectral radius."""

    @property
    def stage_rules(self) -> StageRules: ...

    @property
    def scheme(self) -> Scheme: ...

    @property
    def in_single_precision(self) -> "Method":
        """The variant that an engine takes for such a state. It has the same name."""

    def stepper(self, system: System) -> Stepper: ...
