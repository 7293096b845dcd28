"""Builds the controller that a run's settings name."""

from ..core.plan import Controller, Sensors
from ..methods.tableau import Tableau
from ..methods.tables import BS3, METHODS, RKF45, TSIT5
from .fixed_rules import FixedRule, classic_rule, pi_rule
from .learned import Learned
from .settings import ControlSettings


def make_controller(settings: ControlSettings) -> Controller:
    method = settings.method
    chosen = method if isinstance(method, Tableau) else METHODS.get(method)
    if settings.controller == "learned":
        return Learned(chosen or TSIT5, (chosen,) if chosen else (BS3, RKF45), settings)
    if settings.controller == "pi":
        return FixedRule(chosen or TSIT5, pi_rule(chosen or TSIT5))
    tableau = chosen or RKF45
    if settings.controller == "classic":
        return FixedRule(tableau, classic_rule(tableau), first_step=1e-6)
    from .study.shrink import Shrink

    return Shrink(tableau, settings)


def warm_up(controller: Controller, sensors: Sensors) -> None:
    """Do ahead of a run the first-use work that it is sure to need."""
    if isinstance(controller, Learned):
        controller.warm_up(sensors)
