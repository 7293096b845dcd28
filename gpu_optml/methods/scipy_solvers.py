"""SciPy's solvers, and any other `OdeSolver`. They work on the host, in double precision."""

import math
from cmath import isfinite
from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..core.arrays import Array, namespace_of, to_host
from ..core.cursor import Cursor
from ..core.delegation import Step, Tally
from ..core.differences import difference_jacobian
from ..core.errors import IntegrationError
from ..core.system import Function, System

# LSODA goes on where t cannot resolve its steps. It may get across a jump so, but not a pole.
_MOST_IDLE_STEPS = 1000
_LSODA_CALLS = 11  # ODEPACK's IWORK(12)
_SHORT = 32  # values, up to which Python's sum is faster than a NumPy call


def solver_class(name: str) -> type:
    import scipy.integrate

    return getattr(scipy.integrate, name)


class HostCopies:
    """Between a solver's arrays and those of the library, device and precision of `like`."""

    def __init__(self, like: Array) -> None:
        self.like = namespace_of(like).asarray(like[:0], copy=True)
        own = to_host(self.like).dtype
        self.dtype = np.result_type(own, float)
        #: Whether the two kinds are the same.
        self.is_native = isinstance(like, np.ndarray) and own == self.dtype

    def to_host(self, array: Array) -> np.ndarray:
        return to_host(array).astype(self.dtype)

    def from_host(self, array: np.ndarray) -> Array:
        like = self.like
        return namespace_of(like).asarray(array, dtype=like.dtype, device=like.device, copy=True)


@dataclass(slots=True)
class ScipyPiece:
    """A solver's dense output, as an `Interpolant`."""

    start: float
    end: float
    dense: Callable[[Any], np.ndarray]
    sign: float
    copies: HostCopies
    states = 8  # DOP853's; the others hold one more than their order

    def __call__(self, t: float) -> Array:
        y = self.dense(self.sign * t)
        return y if self.copies.is_native else self.copies.from_host(y)

    def at_each(self, times: list[float] | np.ndarray) -> Array:
        rows = self.dense(np.multiply(times, self.sign)).T
        return rows if self.copies.is_native else self.copies.from_host(rows)


@dataclass(frozen=True, eq=False)
class ScipySolver:
    """Runs `kind` as SciPy would, on flat host arrays and in the time `sign` · t."""

    kind: type
    fun: Function
    options: dict[str, Any]
    sign: float = 1.0
    #: A stop from here on stands for an infinite end.
    forever: float = math.inf
    #: Whether the solver's count of evaluations is taken, or `fun` counts its own calls.
    counts_calls: bool = True

    def start(self, system: System, y: Array, c: Cursor, tally: Tally) -> "ScipyStepper":
        return ScipyStepper(self, y, c, tally)


class ScipyStepper:
    def __init__(self, method: ScipySolver, y: Array, c: Cursor, tally: Tally) -> None:
        self._tally, self._counts_calls = tally, method.counts_calls
        self._cursor, self._sign, self._copies = c, method.sign, HostCopies(y)
        fun, sign, options = method.fun, method.sign, dict(method.options)
        self._is_last = c.latest == c.stop
        if c.earliest > -math.inf or not self._is_last:
            fun = confined(fun, *sorted((sign * c.earliest, sign * c.latest)))
        if options.get("first_step") is not None:
            options["first_step"] = min(options["first_step"], c.stop - c.t)
        end = math.inf if c.stop >= method.forever else c.stop
        self._solver = method.kind(fun, sign * c.t, self._copies.to_host(y), sign * end, **options)
        self._step = partial(_step, self._solver)
        if method.kind.__module__.startswith("scipy.") and self._solver.n:
            # Its own wrappers would repeat what is done here, which shows in LSODA's time.
            self._step = self._solver._step_impl
            if not options["vectorized"]:
                self._solver.fun_single = fun
                if hasattr(self._solver, "_lsoda_solver"):
                    self._solver._lsoda_solver.f = fun
        self._counted = (0, 0, 0)

    def steps(self) -> Generator[Step, None, None]:
        solver, sign, copies = self._solver, self._sign, self._copies
        step, is_native, stop = self._step, copies.is_native, self._cursor.stop
        reached, idle, is_short = self._cursor.t, 0, solver.n <= _SHORT
        try:
            while idle < _MOST_IDLE_STEPS:
                before = solver.t
                succeeded, message = step()
                if not succeeded:
                    raise self._failure(f"failed: {str(message).rstrip('.')}")
                t, y, solver.t_old = sign * float(solver.t), solver.y, before
                if t > stop and not self._is_last:  # some take fixed steps, and overshoot
                    t, y = stop, solver.dense_output()(sign * stop)
                # LSODA would go on from NaN, and report success.
                if not (is_short and isfinite(sum(y.tolist()))) and not np.isfinite(y).all():
                    raise self._failure("reached NaN or infinity")
                if t > reached:
                    reached, idle = t, 0
                    yield t, y if is_native else copies.from_host(y)
                    if t >= stop:
                        return
                else:
                    idle += 1
            raise self._failure("takes steps too short for t, so the solution may blow up here")
        finally:
            self._count()

    def piece(self, start: float, end: float) -> ScipyPiece:
        return ScipyPiece(start, end, self._solver.dense_output(), self._sign, self._copies)

    def _failure(self, what: str) -> IntegrationError:
        return IntegrationError(self._cursor.t, f"{type(self._solver).__name__} {what}")

    def _count(self) -> None:
        c, solver, (calls, jacobians, factorisations) = self._cursor, self._solver, self._counted
        if hasattr(solver, "_lsoda_solver"):  # which may have called `fun` directly
            solver.nfev = solver._lsoda_solver._integrator.iwork[_LSODA_CALLS]
        self._counted = (int(solver.nfev), int(solver.njev), int(solver.nlu))
        if self._counts_calls:
            c.evaluations += self._counted[0] - calls
        self._tally.jacobians += self._counted[1] - jacobians
        self._tally.factorisations += self._counted[2] - factorisations


def _step(solver: Any) -> tuple[bool, str | None]:
    message = solver.step()
    return solver.status != "failed", message


def confined(fun: Function, low: float, high: float) -> Function:
    """`fun` as it is between two switches, even where a step ends on one."""
    return lambda t, y: fun(low if t < low else high if t > high else t, y)


def single_precision_jacobian(fun: Function, epsilon: float, atol: np.ndarray) -> Function:
    """For a `fun` in which SciPy's own differences would round to nothing."""

    def jacobian(t: float, y: np.ndarray) -> np.ndarray:
        shifts = math.sqrt(epsilon) * np.maximum(abs(y), atol)
        shifts[shifts < np.finfo(np.float32).tiny] = epsilon
        return difference_jacobian(fun, t, y, fun(t, y), shifts)

    return jacobian
