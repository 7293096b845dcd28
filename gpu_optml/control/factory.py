"""Builds the controller that a run's settings name."""

from ..methods import METHODS, RKF45, TSIT5
from ..plan import Controller
from ..tableau import Tableau
from .classical import FixedRule, classic_rule, pi_rule
from .settings import ControlSettings


def make_controller(settings: ControlSettings) -> Controller:
    method = settings.method
    chosen = method if isinstance(method, Tableau) else METHODS.get(method)
    if settings.controller == "classic":
        tableau = chosen or RKF45
        return FixedRule(tableau, classic_rule(tableau), first_step=1e-6)
    tableau = chosen or TSIT5
    return FixedRule(tableau, pi_rule(tableau))


def warm_up(controller: Controller, sensors: object) -> None:
    """Do ahead of a run the first-use work that it is sure to need."""
