"""A problem file's equation in the modes of its linear part. Another engine gives the slopes."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from ...core.arrays import Array
from ...core.engine import Engine
from ...core.spectral import Maths, Outcome
from ...discrete.linear_part import LinearPart


class FieldModes:
    """Fields with the same linear part share one."""

    def __init__(self, part: LinearPart, workspace: Any, shape: tuple[int, ...]) -> None:
        self._workspace, self._is_complex = workspace, not part.is_real
        transform = workspace.transform(part.waves, shape)
        self.forward, self.backward = transform.forward, transform.backward
        self.keep_real = transform.keep_real if self._is_complex else lambda modes: None
        eigenvalues = part.eigenvalues(shape)
        self.eigenvalues = self._workspace.zeros(eigenvalues.shape, self._is_complex)
        self.eigenvalues[...] = workspace.xp.asarray(eigenvalues, device=self.eigenvalues.device)

    def zeros(self) -> Array:
        return self._workspace.zeros(tuple(self.eigenvalues.shape), self._is_complex)


def _measure(maths: Maths, numbers: Sequence[Any], values: Sequence[Any]) -> Outcome:
    (rtol, atol), (before, predicted, error) = numbers, values
    after = predicted + error
    size = maths.maximum(abs(before), abs(after))
    unit = 1.0 / (atol + rtol * size)
    # 0 · size turns an infinite result, which would pass any test, into NaN.
    scaled, change = abs(error + 0.0 * size) * unit, abs(after - before) * unit
    return Outcome([after], [scaled], [scaled, change, size * unit])


class GridSystem:
    """`engine` must be using a method already. Its state is scratch until `hand_back`."""

    def __init__(self, engine: Engine, parts: list[LinearPart], workspace: Any) -> None:
        self._engine, self.workspace = engine, workspace
        shape = tuple(engine.state.shape[1:])
        #: Each field at the start of the attempt, and as the attempt has it.
        self._before, self._after = ([workspace.zeros(shape) for _ in parts] for _ in range(2))
        # Real modes make room for their own values.
        self._errors = [None if part.is_real else workspace.zeros(shape) for part in parts]
        self.modes = list(map(cache(lambda part: FieldModes(part, workspace, shape)), parts))

    def take_state(self) -> None:
        for i, values in enumerate(self._before):
            values[...] = self._engine.state[i, ...]

    def hand_back(self) -> None:
        for i, values in enumerate(self._before):
            self._engine.state[i, ...] = values

    def commit(self) -> None:
        self._before, self._after = self._after, self._before

    def place(self, field: int, modes: Array) -> None:
        self.modes[field].backward(modes, self._after[field])
        self.workspace.copy(self._after[field], self._engine.state[field, ...])

    def place_results(self) -> None:
        for i, values in enumerate(self._after):
            self.workspace.copy(values, self._engine.state[i, ...])

    def slopes(self, t: float) -> Array:
        cursor = self._engine.cursor
        start, count, cursor.t = cursor.t, cursor.evaluations, t
        self._engine.refresh_slope()
        cursor.t, cursor.evaluations = start, count
        return self._engine.kept()["slope"]

    def measure(self, field: int, modes: Array) -> list[float]:
        error = modes if self._errors[field] is None else self._errors[field]
        self.modes[field].backward(modes, error)
        goal, arrays = self._engine.goal, [self._before[field], self._after[field], error]
        numbers = goal.rtol, goal.atol
        squares, peak, change, size = self.workspace.apply(_measure, numbers, arrays, arrays[1:2])
        # The slope itself is mostly stiff noise, which these steps pass over.
        return [squares, peak, change, change / self._engine.cursor.h, size]
