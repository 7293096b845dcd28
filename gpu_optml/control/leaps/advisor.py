"""Learns which cycles of a ladder will be accepted, and tables the answers for the engine.

A move from rung i to rung j multiplies the error by a factor that theory roughly knows. The
model's score corrects that for the problem at hand: the move is expected to pass if

    score(i, j) / SHARPNESS - log error_i - log factor_ij > 0.

Rejections are rare, and say little by themselves. But a cycle's error also tells at which
tolerances it would have been accepted and rejected, so each gives a sample of either class.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...core.arrays import Array
from ...core.rules import MAX_RUNGS, TRIAL_COLUMNS
from ...methods.tableau import Tableau
from ..models import ModuleModel, OnlineModel, ValidationWindow, restore, saved
from ..settings import ControlSettings
from .ladder import ROUND_OFF_SHARE, ladder_for, truncation_aim

_SHARPNESS = 7.0  # score per unit of log error
_STRADDLE = 1.0  # in score, from a cycle's own error to the tolerances of its two samples
# How far each weight may be expected to move, in log error: whether damping steps came first,
# a constant, the rises in log truncation error and in log noise, and the crossing of each rung.
_SPREADS = (1.5, 0.2, 0.07, 0.07, *[0.3] * (MAX_RUNGS - 1))


@dataclass(frozen=True)
class Prior:
    """What is believed before any training, in log error."""

    margin: float = 0.2  # kept below the tolerance
    caution: float = 0.1  # more of it, as a share of the expected change
    gloom: float = 0.75  # 1 expects the worse of truncation error and noise, 0 the better
    relief: float = 0.0  # that damping steps bring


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

        features, expected = _moves(tableau, prior.gloom)
        margins = prior.margin + prior.caution * abs(expected)
        untrained = _aims(tableau, noise_floor) - expected - margins
        untrained[0, 0] = prior.relief
        self._untrained = tensor(untrained)
        features[0, 0, 0] = 1  # no cycle moves to rung 0, so this entry asks what damping does
        self._features = tensor(features.reshape(MAX_RUNGS**2, -1))
        self._from_bottom = tensor([features[1, 1], *features[0, 1:], features[0, 0]])
        weights = 1 / (1 + abs(expected) / 2)  # long moves are hard to foresee
        self._lessons = tensor(np.stack([expected.ravel(), weights.ravel()], axis=1))
        self._move = tensor([MAX_RUNGS, 0, 1, 0, 0])  # from a row of trials to its move's number
        self._labels, self._straddle = tensor([1, -1]), tensor(_STRADDLE)
        self._threshold = settings.trust_above
        # The newest prediction counts the most.
        self._window = ValidationWindow(tensor(1 + np.arange(settings.window)))
        self._model = (
            OnlineModel(settings.model, _SHARPNESS * tensor(_SPREADS), 4 * settings.samples)
            if isinstance(settings.model, str)
            else ModuleModel(settings.model, len(_SPREADS), device)
        )
        self._tensors = {**self._model.tensors, "window": self._window.entries}

    @property
    def accuracy(self) -> Tensor:
        return self._window.accuracy()

    def pardon(self) -> None:
        """Trust the model anew. While PI ran, it made no predictions to clear its name with."""
        self._window.entries.fill_(1.0)

    def train(self, trials: Array) -> None:
        """Learn from rows of `rules`' trials, each of which it had predicted to pass."""
        rows = trials if isinstance(trials, Tensor) else torch.from_dlpack(trials)
        rows = rows.to(self._move.device)  # an engine that loops in Python logs on the host
        _, before, _, after, damped = rows.unbind(1)
        self._window.record(after <= 1)
        self._fit((rows @ self._move).long(), (after / before).log_(), damped)

    def advice(self) -> Tensor:
        """For each move, the largest error from which it should pass; all 0 if not trusted."""
        limits = torch.add(self._untrained, self._scores(), alpha=1 / _SHARPNESS).exp_()
        return limits.mul_(self.accuracy > self._threshold).view(-1)

    def state_dict(self, prefix: str) -> dict[str, np.ndarray]:
        return saved(self._tensors, prefix)

    def load_state_dict(self, prefix: str, state: dict[str, Any]) -> None:
        restore(self._tensors, prefix, state)

    def _scores(self) -> Tensor:
        if isinstance(self._model, ModuleModel):
            return self._model.score(self._features).view(MAX_RUNGS, MAX_RUNGS)
        # The features add up along the ladder, so a linear model's moves from rung 0 tell all.
        scores = self._model.score(self._from_bottom)
        scores, damped = scores[:-1], scores[-1]
        table = scores - (scores - scores[0]).unsqueeze_(1)
        table[0, 0] = damped
        return table

    def _fit(self, moves: Tensor, change: Tensor, damped: Tensor) -> None:
        expected, weights = self._lessons.index_select(0, moves).unbind(1)
        surprise = change.sub_(expected).mul_(weights)
        offsets = torch.addr(self._straddle, surprise, self._labels, alpha=_SHARPNESS)
        signs = torch.outer(weights, self._labels)
        features = self._features.index_select(0, moves)
        features[:, 0] = damped
        self._model.fit(features, signs, offsets)


def rehearse(tableau: Tableau, device: str) -> None:
    """Run each torch operation once, since a first call loads libraries and kernels."""
    advisor = Advisor(tableau, ControlSettings(), device, noise_floor=1.0)
    advisor.pardon()
    for rows in (1, 20):
        advisor.train(torch.ones(rows, TRIAL_COLUMNS, dtype=torch.float64, device=device))
    advisor.advice()


def _padded_rungs(tableau: Tableau) -> np.ndarray:
    return np.minimum(np.arange(MAX_RUNGS), len(ladder_for(tableau).leaps) - 1)


def _aims(tableau: Tableau, noise_floor: float) -> np.ndarray:
    """The log error to aim for on each rung. Round-off is damped, so it may take the rest."""
    round_off = ROUND_OFF_SHARE * noise_floor * np.array(ladder_for(tableau).peaks)
    return np.log(np.minimum(truncation_aim(tableau) + round_off, 1.0))[_padded_rungs(tableau)]


def _moves(tableau: Tableau, gloom: float) -> tuple[np.ndarray, np.ndarray]:
    """For the move from rung i to rung j: its features, and its expected log factor."""
    ladder = ladder_for(tableau)
    truncation = tableau.error_order * np.log(ladder.leaps)
    crossed = np.tri(len(ladder.leaps), MAX_RUNGS - 1, k=-1)
    levels = np.column_stack([truncation, np.log(ladder.peaks), crossed])[_padded_rungs(tableau)]
    rises = levels[None, :] - levels[:, None]
    better, worse = rises[..., :2].min(axis=-1), rises[..., :2].max(axis=-1)
    features = np.concatenate([np.broadcast_to([0, 1], (MAX_RUNGS, MAX_RUNGS, 2)), rises], axis=-1)
    return features, better + gloom * (worse - better)
