"""The step rule that `learned` uses for a method of several orders.

Each attempt also shows the errors of the orders beside its own. The next takes the order that
allows the longest step, given the model's advice: for each order, it adds to the log error to
aim for. An order that the explicit part makes unstable keeps surprising the model, and so loses.
"""

import math
from dataclasses import dataclass

from ..core.cursor import Cursor
from ..core.rules import SAMPLE_COLUMNS, SMALLEST_ERROR, ModelLink, cut_short
from ..methods.exponential import HIGHEST_ORDER
from .predictive import ERROR, LARGEST_SURPRISE, SURPRISE

#: A sample's first column.
ORDER = 0

_AIM = 0.4  # of the tolerance. The error of a multistep method swings more than a one-step one's
_NOISE = 0.02  # at the start, smaller errors tell nothing of which order is best
_CHANGE_MARGIN = 1.03  # by which another order must promise a longer step
_SMALLEST_FACTOR, _LARGEST_RETRY = 0.01, 0.85


@dataclass(slots=True)
class VariableOrder:
    advised: bool = False
    is_starting: bool = True  # the order rises with every step, until that stops paying
    has_constant: bool = False
    log_constant: float = 0.0  # of the coming attempt's error, as the last one suggests

    def step(self, c: Cursor, link: ModelLink) -> float:
        if not c.previous_step:
            c.order, self.is_starting, self.has_constant = 1, True, False
        return c.proposal

    def react(self, c: Cursor, error: float, link: ModelLink) -> None:
        if error <= 1.0 and cut_short(c) and c.h < 0.5 * c.proposal:
            return
        error = max(error, SMALLEST_ERROR)
        self._note(c, error, link)
        ratios = {c.order: 1.0, c.order - 1: c.lower_order}
        if error <= 1.0:
            ratios[c.order + 1] = c.higher_order
        errors = {k: max(error * r, SMALLEST_ERROR) for k, r in ratios.items() if r < math.inf}
        factors = {k: self._factor(k, e, link) for k, e in errors.items()}
        order = max(factors, key=lambda k: factors[k] * (_CHANGE_MARGIN if k == c.order else 1))
        self.log_constant = math.log(errors[order]) - (order + 1) * math.log(c.h)
        factor = factors[order]
        if error > 1.0 and c.error > 1.0:  # noise in the past values hardly falls with the step
            factor = min(factor, _AIM / error)
        factor = max(factor, _SMALLEST_FACTOR)
        c.proposal = c.h * (factor if error <= 1.0 else min(factor, _LARGEST_RETRY))

        may_rise = (order >= c.order or error < _NOISE) and c.order < HIGHEST_ORDER
        self.is_starting &= may_rise and (error <= 1.0 or c.order == 1)
        is_rising = self.is_starting and error <= 1.0
        c.order, self.has_constant = c.order + 1 if is_rising else order, not is_rising

    def may_pause(self) -> bool:
        return True

    def _factor(self, order: int, error: float, link: ModelLink) -> float:
        aim = _AIM * math.exp(link.advice[order - 1] if self.advised else 0.0)
        return (aim / error) ** (1 / (order + 1))

    def _note(self, c: Cursor, error: float, link: ModelLink) -> None:
        surprise = math.log(error) - (c.order + 1) * math.log(c.h) - self.log_constant
        if self.has_constant and error > SMALLEST_ERROR:
            row = link.count * SAMPLE_COLUMNS
            link.samples[row + ORDER], link.samples[row + ERROR] = c.order, error
            link.samples[row + SURPRISE] = min(max(surprise, -LARGEST_SURPRISE), LARGEST_SURPRISE)
            link.count += 1
