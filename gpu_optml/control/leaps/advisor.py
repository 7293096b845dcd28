"""Learns which cycles of a ladder will be accepted, and tables the answers for the engine."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...core.arrays import Array
from ...methods.pairs import Tableau
from ..acceptance import SHARPNESS, AcceptanceModel
from ..settings import ControlSettings
from .cycles import MAX_RUNGS
from .ladder import ROUND_OFF_SHARE, ladder_for, truncation_aim

#: For each feature of a move between rungs: whether damping steps came first, a constant, the
#: rises in log truncation error and in log noise, and the crossing of each rung.
_SPREADS = (1.5, 0.2, 0.07, 0.07, *[0.3] * (MAX_RUNGS - 1))


@dataclass(frozen=True)
class Prior:
    """What is believed before any training, in log error."""

    margin: float = 0.2  # kept below the tolerance
    caution: float = 0.1  # more of it, as a share of the expected change
    pessimism: float = 0.75  # 1 expects the worse of truncation error and noise, 0 the better
    damping_gain: float = 0.0


_PRIOR = Prior()


class Advisor:
    """The model for one pair's ladder. All its tensors are on `device`."""

    def __init__(
        self,
        pair: Tableau,
        settings: ControlSettings,
        device: str,
        noise_floor: float,
        prior: Prior = _PRIOR,
    ) -> None:
        self.model = AcceptanceModel(settings, _SPREADS, device)
        tensor, damping = self.model.tensor, np.eye(len(_SPREADS))[0] + np.eye(len(_SPREADS))[1]
        features, expected = _moves(pair, prior.pessimism)
        margins = prior.margin + prior.caution * abs(expected)
        untrained = _aims(pair, noise_floor) - expected - margins
        self._untrained = tensor([*untrained.ravel(), prior.damping_gain])
        self._features = tensor([*features.reshape(MAX_RUNGS**2, -1), damping])
        self._from_bottom = tensor([*features[0], damping])
        weights = 1 / (1 + abs(expected) / 2)  # long moves are hard to foresee
        self._lessons = tensor(np.stack([expected.ravel(), weights.ravel()], axis=1))
        self._move = tensor([MAX_RUNGS, 0, 1, 0, 0])  # from a sample to its move's number

    def train(self, samples: Array) -> None:
        """Learn from the samples of `Cycles`."""
        rows = self.model.rows(samples)
        _, before, _, after, damped = rows.unbind(1)
        moves = (rows @ self._move).long()
        expected, weights = self._lessons.index_select(0, moves).unbind(1)
        features = self._features.index_select(0, moves)
        features[:, 0] = damped
        self.model.fit(features, (after / before).log_().sub_(expected), weights, after <= 1)

    def advice(self) -> Tensor:
        """As `Cycles` reads it; all 0 if the model is not trusted."""
        limits = torch.add(self._untrained, self._scores(), alpha=1 / SHARPNESS).exp_()
        return limits.mul_(self.model.trusted)

    def _scores(self) -> Tensor:
        if not self.model.is_linear:
            return self.model.score(self._features)
        # The features add up along the ladder, so a linear model's moves from rung 0 tell all.
        scores, damping = self.model.score(self._from_bottom).split(MAX_RUNGS)
        return torch.cat([(scores - (scores - scores[0]).unsqueeze_(1)).view(-1), damping])


def _padded_rungs(pair: Tableau) -> np.ndarray:
    return np.minimum(np.arange(MAX_RUNGS), len(ladder_for(pair).leaps) - 1)


def _aims(pair: Tableau, noise_floor: float) -> np.ndarray:
    """The log error to aim for on each rung. Round-off is damped, so it may take the rest."""
    round_off = ROUND_OFF_SHARE * noise_floor * np.array(ladder_for(pair).peaks)
    return np.log(np.minimum(truncation_aim(pair) + round_off, 1.0))[_padded_rungs(pair)]


def _moves(pair: Tableau, pessimism: float) -> tuple[np.ndarray, np.ndarray]:
    """For the move from rung i to rung j: its features, and its expected log factor."""
    ladder = ladder_for(pair)
    truncation = pair.error_order * np.log(ladder.leaps)
    crossed = np.tri(len(ladder.leaps), MAX_RUNGS - 1, k=-1)
    levels = np.column_stack([truncation, np.log(ladder.peaks), crossed])[_padded_rungs(pair)]
    rises = levels[None, :] - levels[:, None]
    better, worse = rises[..., :2].min(axis=-1), rises[..., :2].max(axis=-1)
    features = np.concatenate([np.broadcast_to([0, 1], (MAX_RUNGS, MAX_RUNGS, 2)), rises], axis=-1)
    return features, better + pessimism * (worse - better)
