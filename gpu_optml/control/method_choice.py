"""Chooses the method whose expected *pace*, the time that it covers per evaluation, is greatest.

Stability sets a ceiling on a pair's pace, which theory knows. Accuracy sets another, which only
running the method shows. So a less accurate method gets a trial when stability holds the present
one back, and the pace that it shows stands for it for a while.
"""

import math
from dataclasses import dataclass, field
from functools import cache

from ..methods.chebyshev import RKC3, stages_for
from ..methods.tables import PAIRS

#: The most accurate first. Each must promise this many times the pace of one that counts 1,
#: because at the same tolerance its errors are larger.
_HANDICAPS = {"tsit5": 1.0, "rkf45": 1.1, "bs3": 1.15, RKC3.name: 1.15}
_REAL = 0.99  # the least cosine at which Chebyshev steps stay stable
_SLOW_GROWTH = 0.01  # per step: an instability that takes longer than most runs to show
_AT_THE_LIMIT = 0.8  # of the stable step. A rule that bumps against it averages less than all
_FIRST_WAIT = 100  # evaluations before a method that has lost gets its next trial
_LONGEST_WAIT = 0.25  # of the evaluations so far


@cache
def _reach(name: str, hundredths: int) -> float:
    cosine = hundredths / 100
    return PAIRS[name].stable_reach(cosine, _SLOW_GROWTH * (1 - cosine))


def stable_step(name: str, radius: float, cosine: float) -> float:
    if name not in PAIRS:
        return math.inf if cosine >= _REAL else 0.0
    return _reach(name, round(100 * abs(cosine))) / radius if radius else math.inf


def pace_at(name: str, step: float, radius: float) -> float:
    if name in PAIRS:
        return step / PAIRS[name].cost
    return step / stages_for(step * radius, 1.0) if step < math.inf else math.inf


def is_held_back(name: str, step: float, radius: float, cosine: float) -> bool:
    """Whether stability, and not accuracy, limits this step."""
    return step > _AT_THE_LIMIT * stable_step(name, radius, cosine)


@dataclass
class MethodChoice:
    name: str = "tsit5"
    #: For each method that has lost: its pace then, the evaluation at which that lapses, and
    #: for how many it stood.
    losses: dict[str, list[float]] = field(default_factory=dict)

    def best(self, pace: float, held_back: bool, radius: float, cosine: float, now: int) -> str:
        """Given the present method's `pace`, after `now` evaluations."""
        names = list(_HANDICAPS)
        # Where accuracy limits a method, it would limit a less accurate one even more.
        rivals = names if held_back else names[: names.index(self.name) + 1]

        def expected(name: str) -> float:
            if name == self.name:
                return pace / _HANDICAPS[name]
            shown, lapses, _ = self.losses.get(name, (math.inf, 0, 0))
            ceiling = pace_at(name, stable_step(name, radius, cosine), radius)
            return min(ceiling, shown if now < lapses else math.inf) / _HANDICAPS[name]

        return max(rivals, key=expected)

    def change(self, name: str, pace: float, now: int, lasted: int) -> None:
        """The present method has lost at this `pace`, after it had `lasted` some evaluations."""
        names = list(_HANDICAPS)
        if names.index(name) < names.index(self.name):
            before = self.losses.get(self.name, (0, 0, 0))[2]
            wait = min(2 * before, _LONGEST_WAIT * now) if lasted < before else 0
            wait = max(wait, _FIRST_WAIT)
            self.losses[self.name] = [pace, now + wait, wait]
        self.name = name
