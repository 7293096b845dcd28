"""Reduces a state to its monitors, on its device. Only their numbers reach the host."""

import math
from collections.abc import Callable

import numpy as np

from ..core.arrays import Array, namespace_of, to_host
from ..equations.array_code import array_function
from ..equations.description import TIME
from .evaluator import Evaluator
from .setup import Placement
from .team import Team

_OVER_RANKS: dict[str, Callable] = {
    "integral": np.sum,
    "mean": np.sum,
    "min": np.min,
    "max": np.max,
}


class Reducer:
    """Every rank calls it, and gets the same numbers."""

    def __init__(self, placement: Placement, team: Team) -> None:
        description = placement.grid.description
        study, parameters = description.study, description.parameter_values
        self._team, self._inside = team, placement.inside
        operands = list(dict.fromkeys(each.expression for each in study.reductions.values()))
        self._evaluator = Evaluator(operands, placement, team) if operands else None
        self._wanted = [(r.kind, operands.index(r.expression)) for r in study.reductions.values()]
        weights = {
            "integral": math.prod(axis.spacing for axis in description.axes),
            "mean": len(description.fields) / placement.engine.counted,
        }
        self._weights = [weights.get(kind, 1.0) for kind, _ in self._wanted]
        self._parameters = [*map(np.float64, parameters.values())]
        self._monitors = array_function(
            [TIME, *study.reductions, *parameters], list(study.monitors.values())
        )

    def __call__(self, t: float, state: Array) -> list[float]:
        with np.errstate(all="ignore"):
            columns = zip(*self._team.gather(self._own_part(t, state)), strict=True)
            reduced = (
                weight * _OVER_RANKS[kind](column)
                for (kind, _), weight, column in zip(
                    self._wanted, self._weights, columns, strict=True
                )
            )
            monitors = self._monitors(np.float64(t), *reduced, *self._parameters)
        return self._team.agreed([*map(float, monitors)])

    def close(self) -> None:
        if self._evaluator:
            self._evaluator.close()

    def _own_part(self, t: float, state: Array) -> list[float]:
        if self._evaluator is None:
            return []
        values, xp = self._evaluator(t, state), namespace_of(state)

        def reduce(kind: str, cells: Array) -> Array:
            if kind in ("integral", "mean"):
                return xp.sum(cells, dtype=xp.float64)
            if self._inside is not None:
                cells = xp.where(self._inside, cells, math.inf if kind == "min" else -math.inf)
            return xp.asarray(getattr(xp, kind)(cells), dtype=xp.float64)

        return to_host(xp.stack([reduce(k, values[i, ...]) for k, i in self._wanted])).tolist()
