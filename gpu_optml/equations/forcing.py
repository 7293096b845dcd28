"""Finds the pulses in a problem's dependence on time, so that no step passes over one.

A state at rest has no error, so its steps grow without limit, and their stages can all miss a
stimulus. A step that ends inside the pulse sees it, and the error control does the rest.
It underrates the error of a step across a jump, so a jump gets a tiny step of its own.
"""

from collections.abc import Callable

import numpy as np
from sympy import Expr, preorder_traversal

from ..core.loop import Switch
from .array_code import array_function
from .description import TIME, Description
from .functions import select

_SAMPLES = 2**16
_BISECTIONS = 37  # from a sample's width to the rounding of t
_ROUNDING = 1e-12

Signal = Callable[[np.ndarray], np.ndarray]


def turning_times(description: Description) -> np.ndarray:
    """Where a smooth function of t alone turns."""
    t = np.linspace(0, description.t_end, _SAMPLES + 1)
    smooth = (part for part in _parts(description)[0] if not part.has(select))
    with np.errstate(all="ignore"):
        turns = [_turns(_signal(part, description), t) for part in smooth]
    return np.unique(np.concatenate([np.empty(0), *turns]))


def switch_times(description: Description) -> list[Switch]:
    """Where a condition on t alone switches."""
    t = np.linspace(0, description.t_end, _SAMPLES + 1)
    with np.errstate(all="ignore"):
        found = [_switches(_signal(part, description), t) for part in _parts(description)[1]]
    gap = _ROUNDING * description.t_end
    return [Switch(t - gap, t, t + gap) for t in np.unique(np.concatenate([[], *found])).tolist()]


def _parts(description: Description) -> tuple[set[Expr], set[Expr]]:
    walls = (w for field in description.fields for pair in field.walls for w in pair or ())
    expressions = [*(f.reaction for f in description.fields), *(w.expression for w in walls)]
    known = {TIME, *description.parameter_values}
    parts = {part for expr in expressions if expr.has(TIME) for part in preorder_traversal(expr)}
    timed = {part for part in parts if part.has(TIME) and part.free_symbols <= known}
    return timed, timed & {part.args[0] for part in parts if part.func is select}


def _signal(part: Expr, description: Description) -> Signal:
    used = {s: value for s, value in description.parameter_values.items() if part.has(s)}
    function = array_function([TIME, *used], [part])
    return lambda t: function(t, *map(np.float64, used.values()))[0]


def _turns(signal: Signal, t: np.ndarray) -> np.ndarray:
    values = signal(t)
    changes = np.diff(values)
    moves = np.flatnonzero(abs(changes) > _ROUNDING * abs(values[1:]))
    return t[moves[:-1][np.diff(changes[moves] > 0)] + 1]


def _switches(condition: Signal, t: np.ndarray) -> np.ndarray:
    holds = condition(t) > 0
    before = np.flatnonzero(np.diff(holds))
    low, high = t[before], t[before + 1]
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        same = (condition(middle) > 0) == holds[before]
        low, high = np.where(same, middle, low), np.where(same, high, middle)
    return high
