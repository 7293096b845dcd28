"""The study's controller: the classic rule, with a model that may shrink each step."""

from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from ...core.cursor import Cursor
from ...core.plan import Log, Plan, Sensors
from ...core.system import Method
from ..fixed_rules import classic_rule
from ..models import GradientModel, ModuleModel, ValidationWindow, restore, saved
from ..radius_watch import RadiusWatch
from ..settings import ControlSettings

_FIRST_STEP = 1e-3


class Shrink:
    """Trains after every attempt. Its features are o components of the state, then the step."""

    def __init__(self, method: Method, settings: ControlSettings) -> None:
        self._method, self._rule, self._settings = method, classic_rule(method), settings
        self._watch = RadiusWatch()
        self._counts = [0, 0]  # of the rejected and the accepted attempts stored so far
        self._tensors: dict[str, Tensor] = {}
        self._restored: dict[str, Any] = {}

    @property
    def accuracy(self) -> Tensor | None:
        return self._window.accuracy() if self._tensors else None

    def plan(self, cursor: Cursor, sensors: Sensors) -> Plan:
        if not self._tensors:
            self._allocate(sensors.torch_device)
        cursor.proposal = cursor.proposal or _FIRST_STEP
        # One candidate for each number of shrinks; the model is asked about all at once.
        candidates = self._candidates
        candidates[:, :-1] = torch.from_dlpack(sensors.components(self._settings.observations))
        candidates[:, -1] = self._factors * cursor.proposal
        if not self._fitted:
            return self._watch.plan(cursor, sensors, self._method, self._rule, 1)
        predictions = self._model.score(candidates) > 0
        trusted = self._window.accuracy() > self._settings.trust_above
        shrinks = (~predictions[:-1] & trusted).cumprod(0).sum(0, keepdim=True)
        self._prediction = predictions.index_select(0, shrinks)
        factor = self._factors.index_select(0, shrinks)
        return self._watch.plan(cursor, sensors, self._method, self._rule, 1, factor)

    def learn(self, cursor: Cursor, log: Log) -> None:
        accepted, k = cursor.error <= 1, self._settings.samples
        if self._fitted:
            self._window.record(self._prediction == accepted)
        sample = self._samples[int(accepted), self._counts[accepted] % k]
        sample[:-1] = self._candidates[0, :-1]
        sample[-1] = torch.from_dlpack(log.attempts)[0, 1]
        self._counts[accepted] += 1
        if self._fitted:
            rejections, acceptances = (min(count, k) for count in self._counts)
            features = torch.cat((self._samples[0, :rejections], self._samples[1, :acceptances]))
            labels = self._labels[k - rejections : k + acceptances]
            if isinstance(self._model, GradientModel):
                self._model.fit(features, labels, seed=sum(self._counts))
            else:
                self._model.fit(features, labels)

    def state_dict(self) -> dict[str, Any]:
        counts = dict(zip(("rejected", "accepted"), self._counts, strict=True))
        return self._restored | saved(self._tensors) | counts | {"radius": asdict(self._watch)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._counts = [state["rejected"], state["accepted"]]
        self._watch = RadiusWatch(**state["radius"])
        self._tensors, self._restored = {}, dict(state)

    @property
    def _fitted(self) -> bool:
        k = self._settings.samples
        return min(self._counts) > 0 and sum(min(count, k) for count in self._counts) > k

    def _allocate(self, device: str) -> None:
        settings, width = self._settings, self._settings.observations + 1

        def zeros(*shape: int) -> Tensor:
            return torch.zeros(shape, dtype=torch.float64, device=device)

        shrinks = torch.arange(settings.max_shrinks + 1, dtype=torch.float64, device=device)
        self._factors = settings.shrink_factor**shrinks
        self._candidates = zeros(settings.max_shrinks + 1, width)
        self._samples = zeros(2, settings.samples, width)
        self._labels = torch.cat((zeros(settings.samples, 1) - 1, zeros(settings.samples, 1) + 1))
        self._window = ValidationWindow(zeros(settings.window) + 1)
        self._model: GradientModel | ModuleModel
        if isinstance(settings.model, str):
            self._model = GradientModel(settings.model, width, device)
        else:
            self._model = ModuleModel(settings.model, width, device)
        self._tensors = {**self._model.tensors, "window": self._window.entries}
        self._tensors["samples"] = self._samples
        if "samples" in self._restored:
            restore(self._tensors, self._restored)
