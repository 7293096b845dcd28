"""Learns which cycles of a ladder will be accepted, and tables the answers for the engine.

A move from rung i to rung j multiplies the error by a factor that theory roughly knows. The
model's score corrects it for the problem at hand, so that the move is expected to pass if

    SHARPNESS · (-log error_i - log factor_ij) + score(i, j) > 0.

Rejections are rare, and say little by themselves. But each cycle's error also tells at which
tolerances it would have been accepted and rejected, so each gives one sample of either class.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..arrays import Array
from ..rules import MAX_RUNGS
from ..tableau import Tableau
from .ladder import ROUND_OFF_SHARE, ladder_for, truncation_aim
from .models import Model, ModuleModel, OnlineModel, ValidationWindow, restore, saved
from .settings import ControlSettings

_SHARPNESS = 4.0  # score per unit of log error
_STRADDLE = 0.25  # in log error, from a cycle's own to the tolerances of its two samples
# How far each weight may be expected to move, in log error: a constant, the two slopes, any
# descent, and then the crossing of each rung.
_SPREADS = (0.4, 0.1, 0.1, 0.3, *[0.3] * (MAX_RUNGS - 1))


@dataclass(frozen=True)
class Prior:
    """What is believed before any training, in log error."""

    margin: float = 0.1  # kept below the tolerance
    caution: float = 0.3  # more of it, as a share of the expected change
    gloom: float = 1.0  # 1 expects the worse of truncation error and noise, 0 the better


_PRIOR = Prior()


class Advisor:
    """The model for one pair's ladder. All its tensors are on `device`."""

    def __init__(
        self,
        tableau: Tableau,
        settings: ControlSettings,
        device: str,
        noise_floor: float,
        prior: Prior = _PRIOR,
    ) -> None:
        def tensor(values: Array) -> Tensor:
            return torch.from_numpy(np.array(values, float)).to(device)

        features, expected = _moves(tableau, prior)
        self._features = tensor(features)
        self._from_bottom = tensor(features[:MAX_RUNGS])
        self._descents = tensor(features[:, 3].reshape(MAX_RUNGS, MAX_RUNGS))
        self._expected = tensor(expected)
        self._untrained = tensor(
            np.tile(_aims(tableau, noise_floor), MAX_RUNGS) - expected - prior.margin
        )
        self._move = tensor([MAX_RUNGS, 0, 1, 0])  # from a row of trials to its move's number
        self._labels = tensor([1, -1])
        self._straddle = tensor(_SHARPNESS * _STRADDLE)
        self._threshold = settings.threshold
        # The newest prediction counts the most.
        self._window = ValidationWindow(tensor(1 + np.arange(settings.window)))
        self._model: Model
        if isinstance(settings.model, str):
            spread = _SHARPNESS * tensor(_SPREADS)
            self._model = OnlineModel(settings.model, spread, memory=2 * settings.samples)
        else:
            self._model = ModuleModel(settings.model, len(_SPREADS), device)
        self._tensors = {**self._model.tensors, "window": self._window.entries}

    @property
    def accuracy(self) -> Tensor:
        return self._window.accuracy()

    def pardon(self) -> None:
        """Trust the model anew. While PI ran, it made no predictions to clear its name with."""
        self._window.entries.fill_(1.0)

    def train(self, trials: Array) -> None:
        """Learn from rows of `rules`' trials, each of which it had predicted to pass."""
        rows = torch.from_dlpack(trials)
        _, before, _, after = rows.unbind(1)
        self._window.record(after <= 1)
        self._fit((rows @ self._move).long(), (after / before).log_())

    def advice(self) -> Tensor:
        """For each move, the largest error from which it should pass; all 0 if not trusted."""
        limits = torch.add(self._untrained, self._scores(), alpha=1 / _SHARPNESS).exp_()
        return limits.mul_(self.accuracy > self._threshold)

    def state_dict(self, prefix: str) -> dict[str, np.ndarray]:
        return saved(self._tensors, prefix)

    def load_state_dict(self, prefix: str, state: dict[str, Any]) -> None:
        restore(self._tensors, prefix, state)

    def _scores(self) -> Tensor:
        if not isinstance(self._model, OnlineModel):
            return self._model.score(self._features)
        # All features but a descent's add up along the ladder, so the moves from rung 0 tell all.
        weights, from_bottom = self._model.weights, self._model.score(self._from_bottom)
        scores = from_bottom - (from_bottom - weights[0]).unsqueeze(1)
        return scores.addcmul_(self._descents, weights[3]).ravel()

    def _fit(self, moves: Tensor, change: Tensor) -> None:
        surprise = change.sub_(self._expected.index_select(0, moves))
        offsets = torch.addr(self._straddle, surprise, self._labels, alpha=_SHARPNESS)
        self._model.fit(self._features.index_select(0, moves), self._labels, offsets)


def rehearse(tableau: Tableau, device: str) -> None:
    """Run each torch operation once, since a first call loads libraries and kernels."""
    advisor = Advisor(tableau, ControlSettings(), device, noise_floor=1.0)
    advisor.pardon()
    for rows in (1, 20):
        advisor.train(torch.ones(rows, 4, dtype=torch.float64, device=device))
    advisor.advice()


def _padded_rungs(tableau: Tableau) -> np.ndarray:
    return np.minimum(np.arange(MAX_RUNGS), len(ladder_for(tableau).leaps) - 1)


def _aims(tableau: Tableau, noise_floor: float) -> np.ndarray:
    """The log error to aim for on each rung. Round-off is damped, so it may take the rest."""
    round_off = ROUND_OFF_SHARE * noise_floor * np.array(ladder_for(tableau).peaks)
    return np.log(np.minimum(truncation_aim(tableau) + round_off, 1.0))[_padded_rungs(tableau)]


def _moves(tableau: Tableau, prior: Prior) -> tuple[np.ndarray, np.ndarray]:
    """For each move, in the order of `advice`: its features and its expected log factor."""
    ladder = ladder_for(tableau)
    rung = _padded_rungs(tableau)

    def rise(level: np.ndarray) -> np.ndarray:
        return (level[None, :] - level[:, None]).reshape(MAX_RUNGS**2, *level.shape[1:])

    truncation = rise(tableau.error_order * np.log(ladder.leaps)[rung])
    noise = rise(np.log(ladder.peaks)[rung])
    crossings = rise(np.tri(MAX_RUNGS, k=-1)[rung, :-1])
    features = np.column_stack([np.ones_like(noise), truncation, noise, rise(rung) < 0, crossings])
    better, worse = np.minimum(truncation, noise), np.maximum(truncation, noise)
    expected = better + prior.gloom * (worse - better)
    return features, expected + prior.caution * abs(expected)
