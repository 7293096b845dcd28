"""Learns how the error of a stabilised step departs from theory, and tables it for the engine."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..core.arrays import Array
from ..methods.exponential import HIGHEST_ORDER
from .acceptance import SHARPNESS, AcceptanceModel
from .orders import ORDER
from .predictive import ERROR, KNOTS, RETRY, STEEPEST_TREND, SURPRISE, TREND
from .settings import ControlSettings

_BOLDEST = 0.3  # in log error: more would aim above the tolerance


class Questions(NamedTuple):
    """What a step rule asks its model."""

    #: For each entry of the advice, a sample's first two columns.
    asked: np.ndarray
    #: From such columns.
    features: Callable[[Tensor], Tensor]
    spreads: tuple[float, ...]


def _trend_features(rows: Tensor) -> Tensor:
    """A constant, a rising trend, a falling trend, and whether it is a retry."""
    trend, retry = rows[:, TREND], rows[:, RETRY]
    return torch.stack([torch.ones_like(trend), trend.clamp(min=0), trend.clamp(max=0), retry], 1)


def _order_features(rows: Tensor) -> Tensor:
    """For each order from the first up, whether the step's is at least as high."""
    orders = torch.arange(1, HIGHEST_ORDER + 1, device=rows.device)
    return (rows[:, ORDER, None] >= orders).to(rows.dtype)


_KNOTS = np.linspace(-STEEPEST_TREND, STEEPEST_TREND, KNOTS)
TRENDS = Questions(
    np.array([(trend, retry) for retry in (0, 1) for trend in _KNOTS]),
    _trend_features,
    (0.05, 0.3, 0.3, 0.3),
)
ORDERS = Questions(
    np.arange(1, HIGHEST_ORDER + 1)[:, None], _order_features, (0.15,) * HIGHEST_ORDER
)


class StepAdvisor:
    """For a method whose error is of about this `order`."""

    def __init__(
        self, settings: ControlSettings, questions: Questions, order: int, device: str
    ) -> None:
        self.model = AcceptanceModel(settings, questions.spreads, device)
        self._features = questions.features
        self._asked = questions.features(self.model.tensor(questions.asked))
        # As in the study, a step that is expected to fail shrinks by f, up to m times.
        self._most_cautious = order * settings.max_shrinks * math.log(settings.shrink_factor)

    def train(self, samples: Array) -> None:
        rows = self.model.rows(samples)
        errors = rows[:, ERROR]
        self.model.fit(
            self._features(rows), rows[:, SURPRISE], torch.ones_like(errors), errors <= 1
        )

    def advice(self) -> Tensor:
        """All 0 if the model is not trusted."""
        corrections = (self.model.score(self._asked) / SHARPNESS).nan_to_num_()
        return corrections.clamp_(self._most_cautious, _BOLDEST).mul_(self.model.trusted)
