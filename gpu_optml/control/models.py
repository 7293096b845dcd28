"""The acceptance models. Nothing here reads a tensor back to the host.

A model scores a row of features; a score above 0 predicts "accepted". It is fitted to labels
through their margins, label · score + offset. A label is +1 for accepted and -1 for rejected,
or nearer to 0 for a sample that should count less. A row of features may have several labels.
Each fit goes on from the current weights; `tensors` holds all that a model has learned.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

#: How hard each loss pushes on a sample with this margin: -d loss / d margin.
PUSHES: dict[str, Callable[[Tensor], Tensor]] = {
    "logistic": lambda margin: torch.sigmoid(-margin),
    "hinge": lambda margin: (margin < 1).to(margin.dtype),
    "perceptron": lambda margin: (margin <= 0).to(margin.dtype),
}
_PASSES = 5
_CURVATURE = 0.4  # of the logistic loss on a pair of samples that straddle the boundary


class GradientModel:
    """A linear model with an intercept, fitted as scikit-learn's SGDClassifier and Perceptron are.

    That is five passes over the shuffled samples, one at a time, at their default learning rates.
    """

    def __init__(self, loss: str, width: int, device: str) -> None:
        self._loss = loss
        self._weights = torch.zeros(width + 1, dtype=torch.float64, device=device)
        self.tensors = {"weights": self._weights}

    def score(self, features: Tensor) -> Tensor:
        return features @ self._weights[:-1] + self._weights[-1]

    def fit(self, features: Tensor, labels: Tensor, seed: int) -> None:
        samples = (labels * torch.nn.functional.pad(features, (0, 1), value=1.0)).unbind()
        push, weights, random = PUSHES[self._loss], self._weights, np.random.default_rng(seed)
        penalty = 0.0 if self._loss == "perceptron" else 1e-4
        for start in range(1000, 1000 + _PASSES * len(samples), len(samples)):
            for count, i in enumerate(random.permutation(len(samples)).tolist(), start):
                rate = 1 / (penalty * count) if penalty else 1.0
                weights.addcmul_(samples[i], push(samples[i].dot(weights)), value=rate)
            if penalty:  # the product of the pass's factors 1 - rate · penalty
                weights[:-1] *= (start - 1) / count


class OnlineModel:
    """A linear model that takes one step per fit, and slowly forgets old samples.

    `spread` says how far each weight may be expected to move from 0. A weight moves the less,
    the more it has seen, and the step's length is Newton's along its direction. A full Newton
    step would need matrix products, for which torch wakes threads that fight the engine's.
    """

    def __init__(self, loss: str, spread: Tensor, memory: float) -> None:
        self._push, self._keep = PUSHES[loss], 1 - 1 / memory
        self._prior = spread**-2
        self._weights, self._precision = torch.zeros_like(spread), self._prior.clone()
        self.tensors = {"weights": self._weights, "precision": self._precision}

    def score(self, features: Tensor) -> Tensor:
        return features @ self._weights

    def fit(self, features: Tensor, labels: Tensor, offsets: Tensor) -> None:
        margins = torch.addcmul(offsets, self.score(features).unsqueeze_(1), labels)
        gradient = torch.linalg.vecdot(self._push(margins), labels) @ features
        features = features * labels[:, :1]  # a row's labels differ only in sign
        before = self._precision.lerp(self._prior, 1 - self._keep ** len(features))
        torch.add(before, features.square().sum(0), alpha=_CURVATURE, out=self._precision)
        direction = gradient / self._precision
        change = features @ direction
        curvature = (before @ direction.square()).add_(change @ change, alpha=_CURVATURE)
        self._weights.addcmul_(direction, (gradient @ direction) / curvature.clamp_(min=1e-300))


class ModuleModel:
    """A user's torch module, from (rows, features) to one score a row, under the logistic loss."""

    @torch.inference_mode(False)
    def __init__(self, module: torch.nn.Module, width: int, device: str) -> None:
        self._module = module.to(device, torch.float64)
        self.score(torch.zeros(2, width, dtype=torch.float64, device=device))  # sizes lazy layers
        self.tensors = self._module.state_dict()

    @torch.no_grad()
    def score(self, features: Tensor) -> Tensor:
        return self._module(features).reshape(len(features))

    @torch.inference_mode(False)
    @torch.enable_grad()
    def fit(self, features: Tensor, labels: Tensor, offsets: Tensor | float = 0.0) -> None:
        # Tensors made in the caller's inference mode cannot take part in autograd.
        features, labels = features.clone(), labels.clone()
        parameters = [p for p in self._module.parameters() if p.requires_grad]
        for _ in range(_PASSES if parameters else 0):
            margins = labels * self._module(features).reshape(-1, 1) + offsets
            loss = torch.nn.functional.softplus(-margins).mean()
            gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
            with torch.no_grad():
                for parameter, gradient in zip(parameters, gradients, strict=True):
                    parameter.sub_(gradient.clamp(-1, 1), alpha=0.02)


class ValidationWindow:
    """Whether each of the last predictions was right. It starts as all wrong."""

    def __init__(self, weights: Tensor) -> None:
        self._weights, self._total = weights, weights.sum()
        self.entries = torch.zeros_like(weights)

    def record(self, right: Tensor) -> None:
        self.entries.copy_(torch.cat((self.entries, right))[-len(self.entries) :])

    def accuracy(self) -> Tensor:
        return self.entries @ self._weights / self._total


def saved(tensors: dict[str, Tensor]) -> dict[str, np.ndarray]:
    """Host copies for a checkpoint. Only this reads back, and only when one is written."""
    return {name: tensor.numpy(force=True).copy() for name, tensor in tensors.items()}


def restore(tensors: dict[str, Tensor], state: dict[str, Any]) -> None:
    for name, tensor in tensors.items():
        tensor.copy_(torch.from_numpy(np.array(state[name])))
