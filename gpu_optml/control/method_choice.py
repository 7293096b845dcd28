"""Chooses the method whose expected *pace*, the time that it covers per evaluation, is greatest.

Stability sets a ceiling on a pair's pace, which theory knows. Accuracy sets another, which only
running the method shows. So a less accurate method gets a trial when stability holds the present
one back, and the pace that it shows stands for it for a while.
"""

import math
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from ..methods.chebyshev import RKC3, stages_for
from ..methods.tables import BS3, PAIRS

#: The most accurate first. Each must promise this many times the pace of one that counts 1,
#: because at the same tolerance its errors are larger.
_HANDICAPS = {"tsit5": 1.0, "rkf45": 1.06, "bs3": 1.1, RKC3.name: 1.1}
_NAMES = list(_HANDICAPS)
REAL = 0.99  # the least cosine at which Chebyshev steps stay stable
_IMAGINARY = 0.15  # an estimate's cosine is no surer than this
# Near the imaginary axis a pair turns unstable slowly, so a run may pass the limit by as much as
# raises round-off by e to this power; but by no more than some share a step.
_HARMLESS_GROWTH, _FASTEST_GROWTH = 16.0, 0.25
_FIRST_WAIT = 100  # evaluations before a method that has lost gets its next trial
_CLEAREST_LEAD = 2.5
_LONGEST_WAIT = 0.25  # of the evaluations so far


@cache
def _reach(name: str, twentieths: int, halvings: int) -> float:
    slack = 0.0 if twentieths else _FASTEST_GROWTH * 2.0**-halvings
    return PAIRS[name].stable_reach(twentieths / 20, slack)


class Spectrum(NamedTuple):
    """The dominant eigenvalue, as in `Radius`, and the length of the run."""

    radius: float
    cosine: float
    span: float

    def stable_step(self, name: str) -> float:
        if name not in PAIRS:
            return math.inf if self.cosine >= REAL else 0.0
        if not self.radius or self.cosine < -_IMAGINARY:  # accuracy limits the steps on growth
            return math.inf
        if self.cosine > _IMAGINARY:
            return _reach(name, round(20 * self.cosine), 0) / self.radius
        steps = self.span * self.radius / PAIRS[name].stability_limit
        halvings = math.log2(max(_FASTEST_GROWTH * steps / _HARMLESS_GROWTH, 1.0))
        return _reach(name, 0, min(math.ceil(halvings), 20)) / self.radius

    def pace(self, name: str, step: float) -> float:
        step = min(step, self.stable_step(name))
        if name in PAIRS:
            return step / PAIRS[name].cost
        return step / stages_for(step * self.radius, 1.0) if step < math.inf else math.inf


@dataclass
class MethodChoice:
    name: str = _NAMES[0]
    #: For each method that has lost: its pace then, the evaluation at which that lapses, and
    #: for how many it stood.
    losses: dict[str, list[float]] = field(default_factory=dict)

    def best(self, pace: float, held_back: bool, spectrum: Spectrum, now: int) -> str:
        """Given the present method's `pace` after `now` evaluations, and if stability sets it."""
        expected, by_accuracy = {}, math.inf
        for name in _NAMES:
            # Where accuracy limits a method, it limits the less accurate ones too.
            shown, lapses, _ = self.losses.get(name, (math.inf, 0, 0))
            if name == self.name:
                shown, lapses = math.inf if held_back else pace, math.inf
            by_accuracy = min(by_accuracy, shown if now < lapses else math.inf)
            ceiling = pace if name == self.name else spectrum.pace(name, math.inf)
            expected[name] = min(ceiling, by_accuracy) / _HANDICAPS[name]
        if spectrum.cosine >= REAL and self.name != BS3.name:
            del expected[BS3.name]  # there three Chebyshev stages reach further
        return max(expected, key=expected.__getitem__)

    def change(self, name: str, pace: float, spectrum: Spectrum, now: int, lasted: int) -> None:
        """The present method has lost at this `pace`, after it had `lasted` some evaluations."""
        if _NAMES.index(name) < _NAMES.index(self.name):
            before = self.losses.get(self.name, (0, 0, 0))[2]
            wait = min(2 * before, _LONGEST_WAIT * now) if lasted < before else 0
            # A clear result stays true for longer.
            lead = min(spectrum.pace(name, math.inf) / pace, _CLEAREST_LEAD) if pace else 1.0
            wait = max(wait, _FIRST_WAIT * lead**2)
            self.losses[self.name] = [pace, now + wait, wait]
        self.name = name
