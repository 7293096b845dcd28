"""Turns `method`, `controller` and the further options into what plans the run."""

import sys
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, fields
from difflib import get_close_matches
from functools import lru_cache, partial
from typing import Any

from ..control.auto import Auto
from ..control.factory import make_controller
from ..control.fixed_rules import FixedRule, scipy_rule
from ..control.hand_over import HandOver
from ..control.settings import METHOD_NAMES, ControlSettings
from ..core.arrays import namespace_of, to_host
from ..core.cursor import Cursor
from ..core.delegation import Delegation
from ..core.errors import InputError, suggestion
from ..core.plan import Log, Sensors
from ..core.precision import is_single
from ..core.system import Goal
from ..methods.pairs import Tableau
from ..methods.scipy_solvers import ScipySolver, single_precision_jacobian, solver_class
from ..methods.tables import PAIRS
from . import jacobian
from .arguments import FOREVER, Request
from .forcing import with_pulses
from .host_functions import host_columns, host_jacobian, host_rhs
from .user_code import on_columns

_SCIPY_PAIRS = {"RK45": "dp5", "RK23": "bs3"}
_SCIPY_SOLVERS = ("DOP853", "Radau", "BDF", "LSODA")
_SETTINGS = {field.name for field in fields(ControlSettings)}
_BATCH = 1000  # steps, whose states may be held before the memory guard counts them
_CALLER = 4  # frames from a warning here up to the call of solve_ivp


def resolve(method: Any) -> str | Tableau | type:
    """A name of ours or of SciPy's pairs, a `Tableau`, or an `OdeSolver` class."""
    if isinstance(method, Tableau):
        return method
    # Whoever has such a class has imported SciPy.
    scipy = sys.modules.get("scipy.integrate")
    if isinstance(method, type) and scipy and issubclass(method, scipy.OdeSolver):
        return method.__name__ if method in (scipy.RK45, scipy.RK23) else method
    if not isinstance(method, str):
        raise InputError(f"method must be a name, a Tableau or an OdeSolver class, not {method!r}")
    if method in _SCIPY_SOLVERS:
        return solver_class(method)
    if method == "exponential":
        raise InputError(
            "exponential steps need an equation's linear part, which a `fun` does not show: "
            "write a problem file, or leave the method to auto"
        )
    if method not in METHOD_NAMES and method not in _SCIPY_PAIRS:
        hint = suggestion(method, [*METHOD_NAMES, *_SCIPY_PAIRS, *_SCIPY_SOLVERS])
        raise InputError(f"unknown method {method!r}: {hint}")
    return method


def with_our_methods(
    method: str | Tableau,
    controller: Any,
    options: dict[str, Any],
    request: Request,
    known: Iterable[str],
) -> tuple[Any, Goal]:
    """The controller, and the goal with the pulses that it must meet.

    `known` are solve_ivp's named arguments.
    """
    settings = {name: value for name, value in options.items() if name in _SETTINGS}
    is_auto = method == "auto" and controller == "learned"
    if len(settings) < len(options):
        used = [*settings, *(jacobian.OPTIONS if is_auto else ())]
        _warn_unused([name for name in options if name not in used], [*known, *_SETTINGS])
    if isinstance(method, str) and method in _SCIPY_PAIRS:
        method = _SCIPY_PAIRS[method]
        if controller == "learned" and not settings:
            return FixedRule(PAIRS[method], scipy_rule(PAIRS[method])), request.goal
    goal = with_pulses(request.goal, request.fun)
    if not isinstance(controller, str):
        return _own_controller(controller, method, settings), goal
    chosen = (ControlSettings if settings else _plain_settings)(controller, method, **settings)
    planner = make_controller(chosen, on_grid=False, thrifty="model" not in settings)
    if isinstance(planner, Auto):
        describe = partial(jacobian.describe, options, request)
        return HandOver(planner, describe), goal
    return planner, goal


# Checking the settings anew would cost as much as a step.
_plain_settings = lru_cache(ControlSettings)


@dataclass(frozen=True)
class NamedSolver:
    """Leaves the whole run to one solver."""

    solver: ScipySolver

    def plan(self, cursor: Cursor, sensors: Sensors) -> Delegation:
        return Delegation(self.solver, _BATCH)

    def learn(self, cursor: Cursor, log: Log) -> None:
        pass


def with_solver(
    kind: type, options: dict[str, Any], request: Request, unused: list[str]
) -> NamedSolver:
    """`options` go to the solver as in SciPy, and it warns of those that it does not use."""
    _warn_unused(unused, ())
    fun, args, y0, vectorized, goal, sign = request
    rhs = (host_columns if vectorized else host_rhs)(fun, args, y0)
    options = options | {"vectorized": vectorized}
    for name in {"rtol", "atol"} & options.keys():
        tolerance = getattr(goal, name)
        options[name] = tolerance if isinstance(tolerance, float) else to_host(tolerance)
    for name in {"jac", "jac_sparsity"} & options.keys():
        options[name] = host_jacobian(options[name], args, y0)
    epsilon = float(namespace_of(y0).finfo(y0.dtype).eps)
    implicit = tuple(map(solver_class, _SCIPY_SOLVERS[1:]))
    if is_single(epsilon) and issubclass(kind, implicit) and options.get("jac") is None:
        single = host_rhs(on_columns(fun, y0), args, y0) if vectorized else rhs
        options = {name: value for name, value in options.items() if name not in jacobian.OPTIONS}
        options["jac"] = single_precision_jacobian(single, epsilon, to_host(goal.atol))
    return NamedSolver(ScipySolver(kind, rhs, options, sign, FOREVER))


def _own_controller(controller: Any, method: str | Tableau, settings: dict[str, Any]) -> Any:
    if isinstance(controller, type) or not all(hasattr(controller, m) for m in ("plan", "learn")):
        raise InputError(
            f"controller must be a name or an object with plan and learn methods, not "
            f"{controller!r}; a torch module goes in as model="
        )
    if method != "auto" or settings:
        raise InputError(
            "your own controller makes the plans, so "
            f"{next(iter(settings), 'method')} would have no effect: leave it out"
        )
    return controller


def _warn_unused(names: list[str], known: Iterable[str]) -> None:
    """In SciPy's words, which users' warning filters know."""
    if names:
        listed = ", ".join(f"`{name}`" for name in names)
        meant = [close for name in names for close in get_close_matches(name, known, 1, 0.8)]
        hint = f" Did you mean `{meant[0]}`?" if meant else ""
        message = f"The following arguments have no effect for a chosen solver: {listed}.{hint}"
        warnings.warn(message, stacklevel=_CALLER)
