"""Follows the spectral radius, asking for it only as often as it moves."""

import math
from dataclasses import dataclass

import numpy as np

from ..core.plan import Sensors
from ..methods.tableau import Tableau

_ESTIMATE_MARGIN = 1.015  # power iteration comes from below
_TOLERATED_CHANGE = 0.002  # between two readings; cycles stay stable through this much


@dataclass
class RadiusWatch:
    radius: float = 0.0  # 0 if leaps cannot use it
    spin: float = 0.0  # the radius, if the dominant mode oscillates
    growth: float = 0.0  # see Sensors.hidden_growth
    rise: float = 0.0  # relative, since the reading before
    read_at: int = 0  # in attempts
    interval: float = 0.0

    def follow(self, attempts: int, sensors: Sensors) -> None:
        elapsed = attempts - self.read_at
        if elapsed < self.interval:
            return
        previous = self.radius
        self._read(attempts, sensors, afresh=False)
        change = self.radius / previous - 1 if previous else -1.0
        self.interval = elapsed * min(4.0, _TOLERATED_CHANGE / (abs(change) + 1e-9))
        self.rise = min(max(change, 0.0), 0.2)

    def find(self, attempts: int, sensors: Sensors) -> None:
        """For use after PI steps, which leave the stiffest mode in the error."""
        if sensors.radius_is_bound:
            self.follow(attempts, sensors)
        else:
            self._read(attempts, sensors, afresh=True)
            self.rise = self.interval = 0.0

    def for_cycles(self, sensors: Sensors) -> float:
        """What the radius may grow to in the next plan."""
        return (
            self.radius * (1 + self.rise) * (1.0 if sensors.radius_is_bound else _ESTIMATE_MARGIN)
        )

    def longest_leap(self, tableau: Tableau, rtol: float) -> float:
        """Growth that the error estimate cannot see must still be followed to within rtol."""
        if not self.growth:
            return math.inf
        q = tableau.error_order
        constant = abs(float(np.polyval(tableau.error_polynomial, 0.1))) / 0.1**q
        # The tail of an invading front grows at twice the local rate: diffusion adds as much.
        return (rtol / constant) ** (1 / q) / (2 * self.growth)

    def _read(self, attempts: int, sensors: Sensors, afresh: bool) -> None:
        radius = float(sensors.spectral_radius(afresh))
        self.radius = radius if 0 < radius < math.inf else 0.0
        self.spin = -radius if -math.inf < radius < 0 else 0.0
        self.growth, self.read_at = sensors.hidden_growth(), attempts
