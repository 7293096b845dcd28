"""SciPy's implicit solvers as `auto` runs them: held to the rules for steps past a stability limit.

Their error tests are their own, so the rules of `error_test` reach them through the tolerances.
They read those at every step, from arrays that are rewritten here as the motion fades or grows.
"""

import math
import warnings
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.arrays import Array, to_host
from ..core.cursor import Cursor
from ..core.delegation import Step, Tally
from ..core.error_test import STRICT, ErrorTest
from ..core.errors import IntegrationError
from ..core.piece import Interpolant
from ..core.precision import is_single
from ..core.system import Function, Goal, System
from .scipy_solvers import (
    HostCopies,
    ScipySolver,
    confined,
    single_precision_jacobian,
    solver_class,
)

_PULSE_OVERLAP = 0.9  # a multistep solver samples only the ends of its steps
# The next look at the motion comes before it can have faded below the tolerance.
_SHORTEST_WAIT = 4  # steps
_STEPS_PER_FOLD = 2  # that a solver takes at least, while it follows a decay by a factor of e
_LEAST_SHARE = 1e-8  # of the tolerance, as in `error_test`
# An implicit step damps a growing mode that it does not follow, where an explicit one would
# amplify it and so come to see it. This share of atol follows a seed of 1e-4 atol to 1%.
_SEED_SHARE = 1e-6
# Below this share of t, a step may be closing in on a jump in f. No tight tolerance gets across.
_JUMP_WIDTH = 1e-5
# Above this, multistep formulas mistime an ignition or a front by far more than a pair does. The
# solver's rtol lies halfway between the goal's and this, in digits.
_SOUND_RTOL = 1e-6
_LEAST_NOISE = 2e-13  # from the solver's own algebra, relative to the largest component
_UNCHECKED = 1e19  # an atol. Differences for the Jacobian would be as wide, and mean nothing
_FINEST_RTOL = 1e-13  # that SciPy takes without a warning, with some room


@dataclass(frozen=True, eq=False)
class GuardedSolver:
    """It gives up where SciPy's would fail. `fun` and `options` are in forward time."""

    name: str
    goal: Goal
    fun: Function
    options: dict[str, Any]
    #: Whether to expect the rounding of the largest component in all the others.
    is_noisy: bool = False

    def start(self, system: System, y: Array, c: Cursor, tally: Tally) -> "GuardedStepper":
        return GuardedStepper(self, system, y, c, tally)


class Tolerances:
    """`rtol` and `atol` are the solver's, and never looser than the goal's."""

    def __init__(self, method: GuardedSolver, size: int, epsilon: float) -> None:
        goal, takes_mean, is_noisy = method.goal, method.name != "LSODA", method.is_noisy
        self._rtol = float(np.min(to_host(goal.rtol)))
        atol = to_host(goal.atol).astype(float) + np.finfo(float).tiny ** 0.5
        self._atol = np.where(atol < _UNCHECKED, atol, atol.min())
        self._test = ErrorTest.make(STRICT, 0, size, 1, self._rtol, epsilon)
        # With this much less, a root mean square bounds the largest component.
        self._loosest = 1 / math.sqrt(size) if takes_mean else 1.0
        self._loosest *= min(math.sqrt(_SOUND_RTOL / self._rtol), 1.0)
        self._noise = self._test.round_off if is_noisy else _LEAST_NOISE
        self.rtol, self.atol = np.zeros(()), np.zeros(size)

    def follow(self, y: np.ndarray, change: np.ndarray, t: float, h: float) -> float:
        """Keep errors small beside the `change` in a step of h, which ended at t and y.

        Returns that change, in units of the goal's tolerance.
        """
        size = abs(y)
        motion = float((abs(change) / (self._atol + self._rtol * size)).max())
        share = self._test.share * motion + _LEAST_SHARE
        slack = 1 + (_JUMP_WIDTH * t / h) ** 2
        rtol = self._rtol * min(share * slack, 1.0) * self._loosest
        self.rtol[...] = max(rtol, min(self._test.round_off, self._rtol), _FINEST_RTOL)
        atol = self._atol * (min(min(share, _SEED_SHARE) * slack, 1.0) * self._loosest)
        np.minimum(atol + self._noise * size.max(), self._atol, out=self.atol)
        return min(motion, 1 / _FINEST_RTOL)


class GuardedStepper:
    def __init__(
        self, method: GuardedSolver, system: System, y: Array, c: Cursor, tally: Tally
    ) -> None:
        space, self._cursor, self._copies = system.space, c, HostCopies(y)
        self._users_error: Exception | None = None
        self._t, self._y, self._interval = c.t, self._copies.to_host(y), _SHORTEST_WAIT
        self._wait = self._interval
        # LSODA starts with explicit steps, which must be stable.
        first_step = min(c.proposal, 1 / c.radius if c.radius else math.inf)
        first_step = max(first_step, 100 * math.ulp(c.t))
        self._tolerances = Tolerances(method, space.length, space.epsilon)
        self._signs = np.signbit(self._y.real).tobytes()
        self._fun = fun = self._guarded(method.fun, system)
        with np.errstate(all="ignore"):
            self._tolerances.follow(self._y, first_step * fun(c.t, self._y), c.t, first_step)
        options = method.options | {
            "rtol": self._tolerances.rtol,
            "atol": self._tolerances.atol,
            "first_step": first_step,
            "max_step": min(c.max_step, _PULSE_OVERLAP * c.stiff_pulse),
            "vectorized": False,
        }
        if callable(jac := options.get("jac")):
            options["jac"] = confined(self._blaming(jac), c.earliest, c.latest)
        elif jac is None and is_single(space.epsilon):
            options["jac"] = single_precision_jacobian(fun, space.epsilon, self._tolerances.atol)
        solver = ScipySolver(solver_class(method.name), fun, options, counts_calls=False)
        self._stepper = solver.start(system, y, c, tally)

    def steps(self) -> Generator[Step, None, None]:
        is_native, signbit = self._copies.is_native, np.signbit
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.filterwarnings("ignore", module=r"scipy\.(integrate\._ivp|linalg)")
            try:
                with closing(self._stepper.steps()) as steps:
                    for step in steps:
                        y = step[1] if is_native else self._copies.to_host(step[1])
                        # `fun` has not seen this state. Most domains end where a sign changes.
                        if (signs := signbit(y.real).tobytes()) != self._signs:
                            if not np.isfinite(self._fun(step[0], y)).all():
                                return
                            self._signs = signs
                        self._wait -= 1
                        if not self._wait:
                            self._review(step[0], y)
                        yield step
            except (IntegrationError, ValueError, RuntimeError) as error:
                # SciPy raises the last two on a Jacobian with NaN, or a singular one.
                if error is self._users_error:
                    raise

    def piece(self, start: float, end: float) -> Interpolant:
        return self._stepper.piece(start, end)

    def _review(self, t: float, y: np.ndarray) -> None:
        steps = self._interval
        motion = self._tolerances.follow(y, (y - self._y) / steps, t, (t - self._t) / steps)
        self._t, self._y = t, y
        self._interval = self._wait = _SHORTEST_WAIT + int(_STEPS_PER_FOLD * math.log1p(motion))

    def _guarded(self, fun: Function, system: System) -> Function:
        """Counts its calls, and gives NaN for a trial state outside its domain."""
        c, low, high = self._cursor, self._cursor.earliest, self._cursor.latest

        def rhs(t: float, y: np.ndarray) -> np.ndarray:
            c.evaluations += 1
            if not low <= t <= high:
                t = min(max(t, low), high)
            try:
                return fun(t, y)
            except Exception as error:
                self._users_error = error
                if not system.is_outside(t, self._copies.from_host(y)):
                    raise
            return y * math.nan

        return rhs

    def _blaming(self, jac: Function) -> Function:
        def noted(t: float, y: np.ndarray) -> Any:
            try:
                return jac(t, y)
            except Exception as error:
                self._users_error = error
                raise

        return noted
