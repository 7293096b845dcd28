"""What a problem's dependence on time asks of the steps, so that none passes over a pulse.

A state at rest has no error, so its steps grow without limit, and their stages can all miss a
stimulus. So steps end where a condition on t switches, and where a function of t turns. Any other
forcing is sampled densely enough.
"""

import math
from collections.abc import Iterator

import numpy as np
from sympy import Expr, Pow, preorder_traversal

from ..core.loop import Switch
from .array_code import array_function
from .description import COORDINATES, TIME, Description
from .functions import FUNCTIONS, absolute, cosh, exp, floor, maximum, minimum, select, tanh
from .intervals import Bounds, enclose
from .operators import OPERATORS
from .switches import Conditions, switches

# Of the run. Only forcing that provably changes slowly is sampled more coarsely than the first.
_BRIEFEST, _BROADEST = 1e-3, 0.05
#: Each needs its argument to move by more than _FEATURE in order to rise and fall.
_SMOOTH_NAMES = "sin cos exp sinh cosh tanh atan asinh erf erfc"
_SMOOTH = {function for name, function in FUNCTIONS.items() if name in _SMOOTH_NAMES.split()}
_FEATURE = 0.5
_GENTLE_POWER = 8  # higher ones sharpen a crest into a pulse
_SAMPLES = 2**16
_ROUNDING = 1e-12
_HALVINGS = 24  # of a sample
_SAME_TURN = 1e-7  # of the run: rounding blurs a flat crest


class Forcing:
    def __init__(self, description: Description) -> None:
        self._parameters = description.parameter_values
        self._span = (description.t_start, description.t_end)
        expressions = [*(e.rate for e in description.equations), *description.wall_expressions]
        fields = {equation.symbol for equation in description.equations}
        self._is_triggered = any(
            _is_trigger(part, equation.symbol, fields)
            for equation in description.equations
            for part in preorder_traversal(equation.rate)
        )
        self._expressions = [expr for expr in expressions if expr.has(TIME)]
        self._ranges: dict[Expr, Bounds] = {
            **{symbol: (np.float64(value),) * 2 for symbol, value in self._parameters.items()},
            **{x: (a.low, a.high) for x, a in zip(COORDINATES, description.axes, strict=False)},
            TIME: self._span,
        }
        self._parts = {part for expr in self._expressions for part in preorder_traversal(expr)}

    @property
    def pulse(self) -> float:
        """How long a pulse must last for the stages to be sure of meeting it; see `Goal`."""
        start, end = self._span
        if self._is_triggered:
            return _BRIEFEST * (end - start)
        if not any(map(self._varies, self._expressions)):
            return math.inf
        with np.errstate(all="ignore"):
            rate = math.fsum(self._rate(part) for part in self._parts if self._varies(part))
        width = _FEATURE / rate if 0 < rate < math.inf else math.inf if rate == 0 else 0.0
        return min(max(width, _BRIEFEST * (end - start)), _BROADEST * (end - start))

    def switches(self) -> Iterator[Switch]:
        """Jumps and kinks."""
        signs = {p.args[0] for p in self._parts if p.func in (select, absolute)}
        signs |= {p.args[0] - p.args[1] for p in self._parts if p.func in (maximum, minimum)}
        floors = {p.args[0] for p in self._parts if p.func is floor}
        conditions = Conditions(*(tuple(filter(self._is_clock, each)) for each in (signs, floors)))
        return switches(conditions, self._parameters, *self._span)

    def turns(self) -> np.ndarray:
        """Of the smooth functions of t alone, as far as samples show them."""
        times = np.linspace(*self._span, _SAMPLES + 1) if self._parts else np.empty(0)
        found, rough = [np.empty(0)], (select, floor, absolute, maximum, minimum)
        for part in self._parts:
            if self._is_clock(part) and (part.is_Pow or not part.has(*rough)):
                with np.errstate(all="ignore"):
                    found.append(self._turns_of(part, times))
        turns = np.unique(np.concatenate(found))
        return turns[np.diff(turns, prepend=-np.inf) > _SAME_TURN * np.ptp(self._span)]

    def _turns_of(self, part: Expr, times: np.ndarray) -> np.ndarray:
        function = array_function([TIME, *self._parameters], [part])
        parameters = [*map(np.float64, self._parameters.values())]
        (values,) = function(times, *parameters)
        changes = np.diff(values)
        moves = np.flatnonzero(abs(changes) > _ROUNDING * abs(values[1:]))
        last_moves = moves[:-1][np.diff(changes[moves] > 0)]
        turns, sign, reach = times[last_moves + 1], np.sign(changes[last_moves]), times[1]
        # A pulse may be far narrower than a sample, so close in on its crest.
        for _ in range(_HALVINGS):
            reach /= 2
            near = turns + reach * np.array([[0], [-1], [1]])
            turns = np.choose((sign * function(near, *parameters)[0]).argmax(axis=0), near)
        return turns

    def _varies(self, expr: Expr) -> bool:
        """With time, between the switches."""
        switches_only = expr.func in (select, floor) and self._is_clock(expr.args[0])
        return expr == TIME or any(map(self._varies, expr.args[switches_only:]))

    def _rate(self, part: Expr) -> float:
        """Bounds one over the time in which this operation can rise and fall, anywhere."""
        is_polynomial = part.is_Pow and part.exp.is_Integer and 0 < part.exp <= _GENTLE_POWER
        if part.is_Atom or part.is_Add or part.is_Mul or is_polynomial or part.func in OPERATORS:
            return 0.0
        if part.func is select and (self._is_clock(part.args[0]) or not part.args[0].has(TIME)):
            return 0.0
        if part.is_Pow and part.base.func is cosh and part.exp.is_Number:
            return float(abs(part.exp)) * self._rate(part.base)
        if part.func not in _SMOOTH or part.has(*OPERATORS):
            return math.inf
        change = part.args[0].diff(TIME)
        known = dict.fromkeys(change.free_symbols, (-math.inf, math.inf)) | self._ranges
        return float(np.abs(enclose(change, known)).max())

    def _is_clock(self, expr: Expr) -> bool:
        return expr.free_symbols - self._parameters.keys() == {TIME} and not expr.has(*OPERATORS)


def _is_trigger(part: Expr, own: Expr, fields: set[Expr]) -> bool:
    """Whether other fields can switch this on and off, while the field that it drives rests."""
    is_bell = part.func is exp and any(p.exp.is_even for p in part.atoms(Pow))
    if not (is_bell or part.func in (select, floor, cosh, tanh)):
        return False
    drivers = part.args[0].free_symbols & fields
    return bool(drivers) and own not in drivers
