"""The acceptance model of `learned`, whatever the method.

Theory roughly knows by what factor the error changes from one attempt to the next. The model's
score corrects that for the problem at hand: the next attempt is expected to pass if

    score / SHARPNESS - log error - log factor > 0.

Rejections are rare, and say little by themselves. But an attempt's error also tells at which
tolerances it would have been accepted and rejected, so each gives a sample of either class.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..core.arrays import Array
from .models import ModuleModel, OnlineModel, ValidationWindow, restore, saved
from .settings import ControlSettings

SHARPNESS = 7.0  # score per unit of log error
_STRADDLE = 1.0  # in score, from an attempt's own error to the tolerances of its two samples


class AcceptanceModel:
    """`spreads` says how far each feature's weight may be expected to move, in log error."""

    def __init__(self, settings: ControlSettings, spreads: Sequence[float], device: str) -> None:
        self._device, self._threshold = device, settings.trust_above
        self._labels, self._straddle = self.tensor([1, -1]), self.tensor(_STRADDLE)
        # The newest prediction counts the most.
        self._window = ValidationWindow(self.tensor(1 + np.arange(settings.window)))
        self.trust_anew()
        self.is_linear = isinstance(settings.model, str)
        self._model = (
            OnlineModel(settings.model, SHARPNESS * self.tensor(spreads), 4 * settings.samples)
            if self.is_linear
            else ModuleModel(settings.model, len(spreads), device)
        )
        self.score = self._model.score
        self._tensors = {**self._model.tensors, "window": self._window.entries}

    @property
    def accuracy(self) -> Tensor:
        return self._window.accuracy()

    @property
    def trusted(self) -> Tensor:
        return self.accuracy > self._threshold

    def trust_anew(self) -> None:
        self._window.entries.fill_(1.0)

    def tensor(self, values: Array) -> Tensor:
        """Host numbers, on the model's device."""
        return torch.from_numpy(np.array(values, float)).to(self._device)

    def rows(self, samples: Array) -> Tensor:
        """A log's samples. An engine that loops in Python has them on the host."""
        rows = samples if isinstance(samples, Tensor) else torch.from_dlpack(samples)
        return rows.to(self._device)

    def fit(self, features: Tensor, surprise: Tensor, weights: Tensor, passed: Tensor) -> None:
        """From attempts that it expected to pass, whose log errors lay `surprise` above theory."""
        self._window.record(passed)
        offsets = torch.addr(self._straddle, surprise * weights, self._labels, alpha=SHARPNESS)
        self._model.fit(features, torch.outer(weights, self._labels), offsets)

    def state_dict(self) -> dict[str, np.ndarray]:
        return saved(self._tensors)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        restore(self._tensors, state)
