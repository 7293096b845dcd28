"""The one loop: a controller plans, an engine steps, the controller learns."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from .cursor import AT_STOP, HALTED, UNDERFLOW, Cursor
from .engine import Engine
from .errors import IntegrationError
from .plan import Controller, Log, Plan


class Switch(NamedTuple):
    """A time at which the right-hand side may jump, and the nearest that are safely beside it."""

    before: float
    t: float
    after: float


class Pause(NamedTuple):
    """A stop that leaves the steps as they are, if one ends between these times."""

    earliest: float = math.inf
    latest: float = math.inf


def integrate(
    engine: Engine,
    controller: Controller,
    stops: Iterable[float] = (),
    on_stop: Callable[[], None] = lambda: None,
    switches: Iterable[Switch] = (),
    next_pause: Callable[[], Pause] = Pause,
) -> Iterator[tuple[Plan, Log]]:
    """Advance `engine` to its end time, yielding after each plan.

    Steps land exactly on each of the increasing `stops` and on the end time, and `on_stop` is
    called there. They also land on the increasing `switches`, and see each from their own side.
    `on_stop` is called at the `next_pause` too, and must then move that on.

    At a yield, the engine's arrays and cursor and the controller's `state_dict` are all that it
    takes to resume the run.
    """
    cursor, t_end = engine.cursor, engine.t_end
    ahead = (stop for stop in stops if cursor.t < stop < t_end)
    stop, switches = next(ahead, t_end), iter(switches)
    switch = _pass_switches(cursor, switches, t_end)
    while cursor.t < t_end:
        plan = controller.plan(cursor, engine)
        engine.load(plan)
        while True:
            cursor.pause, latest = next_pause()
            cursor.stop = min(stop, switch.t, plan.until, latest)
            engine.run()
            if cursor.t >= min(stop, cursor.pause):
                on_stop()
            if cursor.t == stop:
                stop = next(ahead, t_end)
            if cursor.t == switch.t < t_end and cursor.outcome != HALTED:
                cursor.earliest, cursor.previous_step = switch.after, 0.0
                switch = _pass_switches(cursor, switches, t_end)
                engine.refresh_slope()
                if plan.until < math.inf:
                    break
            if cursor.outcome != AT_STOP or cursor.t in (t_end, plan.until):
                break
        log = engine.log()
        ended = cursor.t == t_end or cursor.outcome in (HALTED, UNDERFLOW)
        if not ended:
            controller.learn(cursor, log)
        yield plan, log
        if cursor.outcome == UNDERFLOW:
            raise IntegrationError(cursor.t, _underflow_cause(cursor))
        if ended:
            return


def forget_steps(engine: Engine, switches: Iterable[Switch]) -> None:
    """Build on the state and its time alone, as after they or the end time have been changed."""
    cursor = engine.cursor
    cursor.earliest, cursor.previous_step = -math.inf, 0.0
    _pass_switches(cursor, iter(switches), engine.t_end)
    if engine.method is not None:
        engine.refresh_slope()


def _pass_switches(cursor: Cursor, switches: Iterator[Switch], t_end: float) -> Switch:
    """Confine the stages to the stretch in which the cursor stands. Returns what ends it."""
    end = Switch(t_end, t_end, t_end)
    while (switch := next(switches, end)).t <= cursor.t < t_end:
        cursor.earliest = switch.after
    cursor.latest = min(switch.before, t_end)
    return switch


def _underflow_cause(cursor: Cursor) -> str:
    if math.isfinite(cursor.error):
        return (
            "the step size underflowed: no step that t can resolve meets the tolerance, "
            "so the solution may blow up here"
        )
    return "the right-hand side gives NaN or infinity, however small the step"
