"""Learns how the error of a stabilised step departs from theory, and tables it for the engine."""

import math

import numpy as np
import torch
from torch import Tensor

from ..core.arrays import Array
from .acceptance import SHARPNESS, AcceptanceModel
from .predictive import ERROR, KNOTS, RETRY, STEEPEST_TREND, SURPRISE, TREND
from .settings import ControlSettings

#: For each feature: a constant, a rising trend, a falling trend, and whether it is a retry.
_SPREADS = (0.05, 0.3, 0.3, 0.3)
_BOLDEST = 0.3  # in log error: more would aim above the tolerance


class StepAdvisor:
    """For the `Predictive` rule of a method whose error is of this `order`."""

    def __init__(self, settings: ControlSettings, order: int, device: str) -> None:
        self.model = model = AcceptanceModel(settings, _SPREADS, device)
        trends = np.tile(np.linspace(-STEEPEST_TREND, STEEPEST_TREND, KNOTS), 2)
        self._knots = _features(model.tensor(trends), model.tensor(np.repeat([0, 1], KNOTS)))
        # As in the study, a step that is expected to fail shrinks by f, up to m times.
        self._most_cautious = order * settings.max_shrinks * math.log(settings.shrink_factor)

    def train(self, samples: Array) -> None:
        columns = self.model.rows(samples).unbind(1)
        features, errors = _features(columns[TREND], columns[RETRY]), columns[ERROR]
        self.model.fit(features, columns[SURPRISE], torch.ones_like(errors), errors <= 1)

    def advice(self) -> Tensor:
        """All 0 if the model is not trusted."""
        corrections = (self.model.score(self._knots) / SHARPNESS).nan_to_num_()
        return corrections.clamp_(self._most_cautious, _BOLDEST).mul_(self.model.trusted)


def _features(trend: Tensor, retry: Tensor) -> Tensor:
    return torch.stack([torch.ones_like(trend), trend.clamp(min=0), trend.clamp(max=0), retry], 1)
