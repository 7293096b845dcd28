"""A pair's ladder: stable cycles of steps, each with a deeper leap than the one below."""

import json
from bisect import bisect_right
from functools import cache
from pathlib import Path

import numpy as np

from ...methods.pairs import Tableau
from ...methods.tables import PAIRS
from .cycles import RUNG_COLUMNS

STORE = Path(__file__).with_name("ladders.json")
#: The white noise that a step adds, as a share of the dtype's epsilon times the state.
ROUND_OFF_SHARE = 0.1


class Ladder:
    """Steps are in units of 1 / spectral radius. Rung 0 is one damping step, with no leap."""

    def __init__(self, tableau: Tableau, cycles: list[list[float]], peaks: list[float]) -> None:
        self.cycles, self.peaks = cycles, peaks  # see noise_peak
        self.leaps = [cycle[0] for cycle in cycles]
        #: A step that damps a wider band of modes than rung 0 does.
        self.damper = (self.leaps[0] + tableau.stability_limit) / 2
        rows, start = [], RUNG_COLUMNS * len(cycles)
        for cycle in cycles:
            rows.append([start, len(cycle), sum(cycle)])
            start += len(cycle)
        #: The ladder as `Cycles` reads it.
        self.table = tuple(np.concatenate([*rows, *cycles]).tolist())

    def rungs_within(self, longest: float) -> int:
        """How many rungs have no step longer than this."""
        return bisect_right(self.leaps, longest)


def truncation_aim(tableau: Tableau) -> float:
    """The share of the tolerance that a leap's truncation error may take.

    A pair of low order takes many steps whose true error is close to its estimate, and those
    errors add up.
    """
    return 0.45 ** max(5 - tableau.order, 0)


def noise_peak(tableau: Tableau, cycle: np.ndarray) -> float:
    """The largest error estimate in a repeated cycle, if each step adds unit white noise."""
    z = -np.outer(cycle, np.linspace(0, 1, 1001)[1:])
    growth = np.polyval(tableau.stability_polynomial, z) ** 2
    seen = np.polyval(tableau.error_polynomial, z) ** 2
    variance, peak = np.ones(z.shape[1]), 0.0
    for _ in range(4):
        for step_growth, step_seen in zip(growth, seen, strict=True):
            peak = max(peak, float(np.mean(step_seen * variance)))
            variance = step_growth * variance + 1
    return peak**0.5


@cache
def ladder_for(tableau: Tableau) -> Ladder:
    """The stored ladder of a built-in pair; any other pair's is designed now."""
    if PAIRS.get(tableau.name) == tableau:
        return Ladder(tableau, **json.loads(STORE.read_text(encoding="utf-8"))[tableau.name])
    from ..ladder_design import design_ladder

    return design_ladder(tableau, longest=48)
