"""Builds the controller that a run's settings name."""

from ..core.plan import Controller
from ..methods import BY_NAME
from ..methods.exponential import EXPONENTIAL
from ..methods.pairs import Tableau
from ..methods.tables import RKF45, TSIT5
from .auto import Auto
from .change_over import ChangeOver
from .fixed_rules import FixedRule, classic_rule, pi_rule
from .learned import Learned
from .radius_watch import NoiseWatch, RadiusWatch
from .settings import ControlSettings


def make_controller(settings: ControlSettings, on_grid: bool, thrifty: bool = False) -> Controller:
    """Only `on_grid` are there leaps and exponential steps. See `Learned` for `thrifty`."""
    method = settings.method
    named = BY_NAME.get(method) if isinstance(method, str) else method
    if settings.controller == "classic":
        return FixedRule(named or RKF45, classic_rule(named or RKF45), first_step=1e-6)
    if settings.controller == "shrink":
        from .study.shrink import Shrink

        return Shrink(named or RKF45, settings)
    if settings.controller == "learned":
        if named is None:
            return ChangeOver(settings) if on_grid else Auto(settings, thrifty)
        if not isinstance(named, Tableau):
            watch = NoiseWatch() if named is EXPONENTIAL else RadiusWatch()
            return Learned(named, settings, thrifty, watch)
        if on_grid:
            from .leaps.controller import Leaps

            return Leaps(named, settings)
    return FixedRule(named or TSIT5, pi_rule(named or TSIT5))
