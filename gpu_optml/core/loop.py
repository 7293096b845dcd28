"""The one loop: a controller plans, an engine steps, the controller learns."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence

from .engine import Engine
from .errors import IntegrationError
from .plan import Controller, Log, Plan
from .rules import AT_STOP, HALTED, UNDERFLOW, Cursor


def integrate(
    engine: Engine,
    controller: Controller,
    stops: Iterable[float] = (),
    on_stop: Callable[[], None] = lambda: None,
    marks: Sequence[float] = (),
) -> Iterator[tuple[Plan, Log]]:
    """Advance `engine` to its end time, yielding after each plan.

    Steps land exactly on each of the increasing `stops` and on the end time, and `on_stop` is
    called there. Cycles also end on the increasing `marks`, as their ends are free of the noise
    that leaps amplify; other plans step across them.

    At a yield, the engine's state and cursor and the controller's `state_dict`
    are all that it takes to resume the run.
    """
    cursor, t_end = engine.cursor, engine.t_end
    ahead = (stop for stop in stops if cursor.t < stop < t_end)
    stop = next(ahead, t_end)
    while cursor.t < t_end:
        plan = controller.plan(cursor, engine)
        engine.load(plan)
        while True:
            mark = bisect_right(marks, cursor.t) if cursor.rungs else len(marks)
            cursor.stop = min(stop, marks[mark]) if mark < len(marks) else stop
            engine.run()
            if cursor.t == stop:
                on_stop()
                stop = next(ahead, t_end)
            if cursor.outcome != AT_STOP or cursor.t == t_end:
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


def _underflow_cause(cursor: Cursor) -> str:
    if math.isfinite(cursor.error):
        return (
            "the step size underflowed: no step that t can resolve meets the tolerance, "
            "so the solution may blow up here"
        )
    return "the right-hand side gives NaN or infinity, however small the step"
