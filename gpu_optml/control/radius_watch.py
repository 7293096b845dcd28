"""Follows the spectral radius and hidden growth, asking for them only as often as they move."""

import math
from dataclasses import dataclass

from ..core.arrays import Array
from ..core.cursor import Cursor
from ..core.plan import Plan, Sensors
from ..core.rules import StepRule
from ..core.system import Method

_ESTIMATE_MARGIN = 1.05  # power iteration comes from below, and slowly on a dense spectrum
_LARGEST_RISE = 0.2  # that is expected to go on; a larger one was a jump
_LONGEST_WAIT = 4.0  # for the next reading, over the last wait
# A stabilised step pays for a margin only by its square root, so the radius may move this much.
_STABILISED_DRIFT = 0.03
_LOOSE = 0.75  # an estimate below this share of a bound replaces it,
_CEILING_MARGIN = 1.15  # with this much room to grow
_BLOW_UP = 10.0  # an error that only an instability explains
_WORTH_ESTIMATING = 200.0  # the bound times the time to go
_WORTH_STARTING_WITH = 1e9  # likewise; as where a root meets 0
_ESTIMATE_WAIT = 3000  # evaluations
# A rough bound can cost hundreds of evaluations. One that has moved this little stands for a while.
_STEADY, _STEADY_WAIT = 0.005, 1000
_GROWTH_READINGS = 128  # in a run, where growth may set in unseen
_SHORTEST_PLAN = 4  # attempts
_PAIR_COST = 6  # the evaluations in each attempt of `Sensors.plan_length`


@dataclass
class RadiusWatch:
    radius: float = 0.0  # 0 if there is none to be had
    cosine: float = 1.0  # see Radius
    growth: float = 0.0  # see Growth
    until: float = math.inf  # the time up to which that holds
    rise: float = 0.0  # relative, since the reading before
    read_at: int = 0  # in attempts
    interval: float = 0.0
    # For a rough bound.
    ceiling: float = math.inf  # from the last estimate
    next_estimate: int = 0  # in evaluations
    steady_until: int = 0  # likewise

    def read(self, cursor: Cursor, sensors: Sensors, afresh: bool) -> None:
        """Go `afresh` after steps that have left the stiffest mode in their error."""
        self._read_radius(cursor, sensors, afresh)
        self.read_at = cursor.accepted + cursor.rejected
        self._read_growth(cursor, sensors)

    def _read_radius(self, cursor: Cursor, sensors: Sensors, afresh: bool) -> None:
        # A bound that an estimate has replaced holds no news, until the next estimate is due.
        is_replaced = self.radius == self.ceiling and cursor.evaluations < self.next_estimate
        is_steady = cursor.evaluations < self.steady_until and cursor.error < _BLOW_UP
        if is_steady or (is_replaced and cursor.error <= 1):
            return
        radius = sensors.spectral_radius(afresh)
        if radius.is_rough:
            if abs(radius.value - self.radius) < _STEADY * self.radius:
                self.steady_until = cursor.evaluations + _STEADY_WAIT
            self._check_bound(radius.value, cursor, sensors)
        else:
            self.ceiling, self.cosine = math.inf, radius.cosine
        value = min(self.ceiling, radius.value)
        self.radius = value if 0 < value < math.inf else 0.0

    def renew_growth(self, cursor: Cursor, sensors: Sensors) -> None:
        """Before each plan that heeds `longest_step`; it must end at `until`."""
        if self.until < math.inf and (cursor.t >= self.until or cursor.t <= cursor.earliest):
            self._read_growth(cursor, sensors)

    def _read_growth(self, cursor: Cursor, sensors: Sensors) -> None:
        self.growth, may_set_in = sensors.hidden_growth()
        wait = (sensors.t_end - sensors.t_start) / _GROWTH_READINGS
        # Half a wait more keeps the last plan from being a sliver.
        is_last = cursor.t + 1.5 * wait > sensors.t_end
        self.until = math.inf if not may_set_in else sensors.t_end if is_last else cursor.t + wait

    def _check_bound(self, bound: float, cursor: Cursor, sensors: Sensors) -> None:
        """Estimate the radius ever more seldom, and whenever it seems to have grown."""
        may_have_grown = self.ceiling < bound and not cursor.error <= 1
        least = self.ceiling * _CEILING_MARGIN if may_have_grown else 0.0
        # Until the first attempt there are no kernels, and an estimate is far slower.
        worth = _WORTH_ESTIMATING if cursor.accepted + cursor.rejected else _WORTH_STARTING_WITH
        is_due = cursor.evaluations >= self.next_estimate
        if (may_have_grown and not cursor.error < _BLOW_UP) or (
            is_due and bound * (sensors.t_end - cursor.t) > worth
        ):
            estimate = sensors.estimated_radius()
            is_loose = 0 < estimate.value < _LOOSE * bound
            self.ceiling = _CEILING_MARGIN * estimate.value if is_loose else math.inf
            self.cosine = estimate.cosine
            self.next_estimate = (2 if is_loose else 8) * cursor.evaluations + _ESTIMATE_WAIT
        self.ceiling = max(self.ceiling, least)

    def follow(self, cursor: Cursor, sensors: Sensors, drift: float, afresh: bool = False) -> None:
        """Read it about as often as it changes by the share `drift`."""
        elapsed = cursor.accepted + cursor.rejected - self.read_at
        if elapsed < self.interval and not afresh:
            return
        previous = self.radius
        self.read(cursor, sensors, afresh)
        change = self.radius / previous - 1 if previous else -float(self.radius > 0)
        self.interval = elapsed * min(_LONGEST_WAIT, drift / (abs(change) + 1e-9))
        self.rise = min(max(change, 0.0), _LARGEST_RISE)

    def keep_up(self, cursor: Cursor, sensors: Sensors) -> None:
        """Follow it closely enough for steps at a limit. A rejection may mean that it has grown."""
        if not self.radius or self.read_at < cursor.accepted + cursor.rejected:
            self.follow(cursor, sensors, _STABILISED_DRIFT, afresh=not cursor.error <= 1)

    def expected(self, sensors: Sensors) -> float:
        """What the radius may grow to in the next plan."""
        margin = 1.0 if sensors.radius_is_bound else _ESTIMATE_MARGIN
        return self.radius * (1 + self.rise) * margin

    def longest_step(self, method: Method, rtol: float) -> float:
        """Growth that the error estimate cannot see must still be followed to within rtol."""
        if not self.growth:
            return math.inf
        # The tail of an invading front grows at twice the local rate: diffusion adds as much.
        return (rtol / method.error_constant) ** (1 / method.error_order) / (2 * self.growth)

    def plan(
        self,
        cursor: Cursor,
        sensors: Sensors,
        method: Method,
        rule: StepRule,
        attempts: int,
        advice: Array | None = None,
    ) -> Plan:
        """A plan of at most `attempts`, with all that the method needs to stay stable."""
        if not method.stabilised:
            return Plan(method, rule, attempts, advice)
        self.keep_up(cursor, sensors)
        self.renew_growth(cursor, sensors)
        affordable = 4 * _PAIR_COST * sensors.plan_length // max(cursor.stages, _PAIR_COST)
        attempts = min(attempts, max(min(math.ceil(self.interval), affordable), _SHORTEST_PLAN))
        radius, longest = self.expected(sensors), self.longest_step(method, sensors.rtol)
        return Plan(method, rule, attempts, advice, radius, longest, patience=1, until=self.until)


class NoiseWatch(RadiusWatch):
    """For steps that the radius does not limit. It only says how large round-off can get."""

    def _read_radius(self, cursor: Cursor, sensors: Sensors, afresh: bool) -> None:
        if cursor.evaluations >= self.next_estimate:
            value = sensors.spectral_radius(afresh).value
            self.radius = value if 0 < value < math.inf else 0.0
            self.next_estimate = 2 * cursor.evaluations + _ESTIMATE_WAIT
