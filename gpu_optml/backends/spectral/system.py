"""A problem file's equation in the modes of its linear part. Another engine gives the slopes."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from ...core.arrays import Array
from ...core.engine import Engine
from ...core.spectral import Maths, Outcome
from ...discrete.linear_part import LinearPart
from ...discrete.transforms import Transform


class FieldModes:
    """Fields with the same linear part share one."""

    def __init__(self, part: LinearPart, workspace: Any, values: Array, threads: int) -> None:
        self._workspace, self._values = workspace, values
        self._transform = Transform(part.waves, workspace.xp, values, threads)
        self.keep_real = self._transform.keep_real
        eigenvalues = part.eigenvalues(tuple(values.shape))
        self.eigenvalues = workspace.factors(eigenvalues, self._transform.is_complex)

    def zeros(self) -> Array:
        return self._workspace.zeros(tuple(self.eigenvalues.shape), self._transform.is_complex)

    def forward(self, values: Array, into: Array) -> None:
        copy = self._values if self._transform.is_complex else into
        copy[...] = values
        _move(self._transform.forward(copy), into)

    def backward(self, modes: Array) -> Array:
        target = self._values if self._transform.is_complex else modes
        _move(self._transform.backward(modes), target)
        return target


def _move(source: Array, target: Array) -> None:
    """Unless a transform has worked in place."""
    place = getattr(source, "__array_interface__", None)
    if place is None or place["data"] != target.__array_interface__["data"]:
        target[...] = source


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

    def __init__(
        self, engine: Engine, parts: list[LinearPart], workspace: Any, threads: int
    ) -> None:
        self._engine, self.workspace = engine, workspace
        shape = tuple(engine.state.shape[1:])
        #: Each field at the start of the attempt, and as the attempt has it.
        self._before, self._after = ([workspace.zeros(shape) for _ in parts] for _ in range(2))
        is_periodic = any("periodic" in part.waves for part in parts)
        values = workspace.zeros(shape) if is_periodic else self._after[0]
        modes = cache(lambda part: FieldModes(part, workspace, values, threads))
        self.modes = list(map(modes, parts))

    def take_state(self) -> None:
        for i, values in enumerate(self._before):
            values[...] = self._engine.state[i, ...]

    def hand_back(self) -> None:
        for i, values in enumerate(self._before):
            self._engine.state[i, ...] = values

    def commit(self) -> None:
        self._before, self._after = self._after, self._before

    def place(self, field: int, values: Array) -> None:
        self._engine.state[field, ...] = self._after[field][...] = values

    def place_results(self) -> None:
        for i, values in enumerate(self._after):
            self._engine.state[i, ...] = values

    def slopes(self, t: float) -> Array:
        cursor = self._engine.cursor
        start, count, cursor.t = cursor.t, cursor.evaluations, t
        self._engine.refresh_slope()
        cursor.t, cursor.evaluations = start, count
        return self._engine.kept()["slope"]

    def measure(self, field: int, error: Array) -> list[float]:
        goal, arrays = self._engine.goal, [self._before[field], self._after[field], error]
        numbers = goal.rtol, goal.atol
        squares, peak, change, size = self.workspace.apply(_measure, numbers, arrays, arrays[1:2])
        # The slope itself is mostly stiff noise, which these steps pass over.
        return [squares, peak, change, change / self._engine.cursor.h, size]
