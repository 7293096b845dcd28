"""The public function."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..backends.array.delegating import DelegatingEngine
from ..core.arrays import Array, on_device_of, reshaped
from ..core.errors import InputError, IntegrationError
from ..core.loop import Switch, integrate
from ..core.piece import Piece
from ..core.plan import Controller
from ..core.rules import LOG_COLUMNS
from ..core.system import Function, Radius
from ..methods.pairs import Tableau
from ..output.progress import progress_bar
from . import arguments, planner
from .events import EventFinder
from .observer import TERMINAL_EVENT, Observer
from .result import OdeResult, false_if_empty, time_last
from .saving import AtTimes, EveryStep, stack
from .small_tensors import Export, on_views, working_state
from .solution import OdeSolution
from .user_code import UserError, as_number, of_state, on_columns, right_hand_side

_RTOL, _ATOL = 1e-3, 1e-6
_LOG_ROW = np.dtype([("t", float), ("h", float), ("error", float), ("accepted", bool)])


def solve_ivp(
    fun: Callable[..., Any],
    t_span: Iterable[float],
    y0: Any,
    method: str | Tableau | type = "auto",
    t_eval: Any = None,
    dense_output: bool = False,
    events: Callable[..., Any] | Iterable[Callable[..., Any]] | None = None,
    vectorized: bool = False,
    args: Iterable[Any] | None = None,
    *,
    controller: str | Controller = "learned",
    rtol: float | Array | None = None,
    atol: float | Array | None = None,
    first_step: float | None = None,
    max_step: float = math.inf,
    t_stops: Any = None,
    max_steps: int | None = None,
    callback: Callable[[float, Array], Any] | None = None,
    progress: bool = False,
    log: bool = False,
    spectral_radius: float | Callable[..., float] | None = None,
    **options: Any,
) -> OdeResult:
    """Solve y' = fun(t, y, *args) over t_span from y0, as `scipy.integrate.solve_ivp` does.

    y0 is a list or a NumPy, CuPy or torch array of any shape, real or complex. The state keeps
    its library, device and precision. A step is accepted only if the root mean square of
    error / (atol + rtol |y|) is at most 1. rtol is 1e-3 and atol 1e-6 unless they are given.

    Beyond SciPy's arguments:

    method: "auto", "tsit5", "dp5", "rkf45", "bs3", "rkc3" or a `Tableau`, as well as SciPy's
        names and any `OdeSolver` class. "auto" goes over to an implicit solver where that costs
        less, and then uses `jac`, `jac_sparsity`, `lband` and `uband`.
    controller: "learned", "pi", "classic", "shrink", or an object that follows `Controller`.
    t_stops: times on which a step must end exactly.
    max_steps: stop with the result so far, and status -1, after this many accepted steps.
    callback: called as callback(t, y) after each step; a true result stops the run.
    progress: show a progress bar.
    log: return a record of every attempt.
    spectral_radius: an upper bound for the Jacobian's, or a function (t, y, *args) that gives
        one. Without it, the radius is estimated when it is needed.
    options: `model` (a name or a torch module), and the control variables `observations`,
        `window`, `threshold`, `shrink_factor`, `max_shrinks` and `samples`.

    The result has SciPy's fields, with `y` in y0's shape plus a last axis of time, and also
    `n_accepted`, `n_rejected`, `t_last`, `y_last` and `log`. A failed integration returns the
    result so far with status -1; a request that makes no sense raises `InputError`.
    """
    with on_device_of(y0):
        y0, args = arguments.initial_state(y0), arguments.extra_arguments(args)
        if isinstance(vectorized, tuple | list):
            raise InputError(
                f"the eighth argument is vectorized, as in SciPy: pass args={vectorized!r}"
            )
        method = planner.resolve(method)
        if isinstance(method, type):
            y0 = arguments.in_double(y0)
        state, export = working_state(y0)
        tolerances = _RTOL if rtol is None else rtol, _ATOL if atol is None else atol
        goal, sign = arguments.forward_goal(t_span, state, *tolerances, max_step)
        proposal = 0.0 if first_step is None else arguments.first_proposal(first_step, goal)
        request = arguments.Request(fun, args, y0, vectorized, goal, sign)
        if isinstance(method, type):
            # A user's solver gets only what the user gave, since it may know no other options.
            longest = None if goal.max_step == math.inf else goal.max_step
            given = {
                "rtol": rtol,
                "atol": atol,
                "first_step": proposal or None,
                "max_step": longest,
            }
            options |= {name: value for name, value in given.items() if value is not None}
            unused = ["controller"] * (controller != "learned")
            unused += ["spectral_radius"] * (spectral_radius is not None)
            plans: Any = planner.with_solver(method, options, request, unused)
        else:
            known = solve_ivp.__annotations__
            plans, goal = planner.with_our_methods(method, controller, options, request, known)
        times = None if t_eval is None else arguments.saved_times(t_eval, goal, sign)
        switches = [] if t_stops is None else arguments.switches(t_stops, goal, sign)
        limit = math.inf if max_steps is None else arguments.count(max_steps, "max_steps")
        for name, function in (("fun", fun), ("callback", callback or fun)):
            if not callable(function):
                raise InputError(f"{name} must be a function of (t, y), not {function!r}")

        rhs = right_hand_side(on_columns(fun, y0) if vectorized else fun, args, y0, sign)
        if state is not y0:
            rhs = on_views(rhs, export)
        bound = _radius_bound(spectral_radius, args, y0, sign)
        engine = DelegatingEngine(rhs, state, goal, bound, proven=False)
        engine.cursor.proposal = proposal
        try:
            end = math.inf if goal.t_end == arguments.FOREVER else goal.t_end
            with progress_bar(progress, goal.t_start, end, goal.t_start) as show:
                observer = Observer(
                    engine,
                    EveryStep() if times is None else AtTimes(times, engine.flat_state),
                    dense=dense_output,
                    finder=None if events is None else EventFinder(events, args, y0, engine, sign),
                    callback=None if callback is None else of_state(callback, (), y0, sign),
                    max_steps=limit,
                    show=show if progress else None,
                )
                attempts = _run(engine, plans, switches, observer, log)
            return _result(engine, observer, attempts, sign, export)
        except UserError as carrier:
            error = carrier.args[0]
    raise error  # out here, so that its context stays as it was


def _run(
    engine: DelegatingEngine,
    controller: Controller,
    switches: list[Switch],
    observer: Observer,
    log: bool,
) -> np.ndarray | None:
    """Integrate. Returns the engine's rows for all attempts, if `log` asks for them."""
    rows = [np.empty((0, LOG_COLUMNS))]
    engine.on_step = observer.on_step
    engine.on_steps = observer.on_steps if observer.takes_batches else None
    try:
        for _, plan_log in integrate(engine, controller, switches=switches):
            if log:
                rows.append(plan_log.attempts)
    except IntegrationError as failure:
        observer.stop(-1, failure.cause)
        if log and sum(map(len, rows)) < engine.cursor.accepted + engine.cursor.rejected:
            rows.append(engine.log().attempts)
    finally:
        engine.close()
    return np.concatenate(rows) if log else None


def _result(
    engine: DelegatingEngine,
    observer: Observer,
    attempts: np.ndarray | None,
    sign: float,
    export: Export,
) -> OdeResult:
    cursor, shape, y = engine.cursor, engine.space.shape, observer.y
    if engine.t_start == engine.t_end:
        observer.saver.save(engine.t_end, y, None)  # as the end too
    times, rows = observer.saver.collected()
    status, message = 0, "The solver successfully reached the end of the integration interval."
    if observer.verdict is not None:
        status, reason = observer.verdict
        stopped = f"Stopped at t = {sign * observer.t:.9g}: {reason}."
        message = reason if reason == TERMINAL_EVENT else stopped
    sol = t_events = y_events = log = None
    if observer.pieces is not None:
        pieces = observer.pieces or [Piece.constant(observer.t, y)]
        sol = OdeSolution(pieces, observer.t, shape, sign, export, y)
    if observer.finder is not None:
        events = observer.finder.events
        t_events = [sign * np.array(event.times) for event in events]
        y_events = [
            export(reshaped(stack(e.states, y), (len(e.states), *shape) if e.states else (0,)))
            for e in events
        ]
    if attempts is not None:
        log = np.rec.fromarrays(list((attempts * [sign, sign, 1, 1]).T), dtype=_LOG_ROW)
    return OdeResult(
        message=message,
        success=status >= 0,
        status=status,
        t=false_if_empty(sign * times),
        y=false_if_empty(export(time_last(rows, shape))),
        sol=sol,
        t_events=t_events,
        y_events=y_events,
        nfev=cursor.evaluations,
        njev=engine.tally.jacobians,
        nlu=engine.tally.factorisations,
        n_accepted=cursor.accepted,
        n_rejected=cursor.rejected,
        t_last=sign * observer.t,
        y_last=export(reshaped(y, shape)),
        log=log,
    )


def _radius_bound(bound: Any, args: tuple, y0: Array, sign: float) -> Function | None:
    if bound is None:
        return None

    def checked(value: Any) -> float:
        radius = as_number(value, "spectral_radius")
        if not 0 <= radius < math.inf:
            raise InputError(f"spectral_radius must be finite and not negative, not {radius}")
        return radius

    if not callable(bound):
        radius = checked(bound)
        return lambda t, y: Radius(radius, is_bound=True)
    function = of_state(bound, args, y0, sign)
    return lambda t, y: Radius(checked(function(t, y)), is_bound=True)
