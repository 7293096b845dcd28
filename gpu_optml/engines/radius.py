"""Estimates the spectral radius of a right-hand side that offers no bound."""

import math
from collections.abc import Callable

from ..arrays import Array
from .base import Task


class RadiusEstimator:
    def __init__(self, fun: Callable[[float, Array], Array], task: Task) -> None:
        self._fun, self._task = fun, task

    def estimate(self, t: float, y: Array, slope: Array, precise: bool) -> float:
        return math.nan
