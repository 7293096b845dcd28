"""The names and shapes that all of a run's files share."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np

from ..equations.description import AXIS_NAMES, Description

_BLOCK_VALUES = 2**16


@dataclass(frozen=True)
class Layout:
    description: Description
    dtype: np.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the state."""
        return self.description.shape

    @property
    def fields(self) -> list[str]:
        return [field.name for field in self.description.fields]

    @cached_property
    def groups(self) -> dict[str, tuple[str, ...]]:
        """The variables of a snapshot, by the field or the defined name that they come from."""
        if saved := self.description.study.saved:
            return {each.name: each.variables for each in saved}
        fields = groupby(self.description.fields, lambda field: field.equation)
        return {name: tuple(member.name for member in members) for name, members in fields}

    @property
    def variables(self) -> list[str]:
        return [name for group in self.groups.values() for name in group]

    @property
    def snapshot_shape(self) -> tuple[int, ...]:
        return (len(self.variables), *self.shape[1:])

    @property
    def monitors(self) -> list[str]:
        return list(self.description.study.monitors)

    @property
    def axes(self) -> tuple[str, ...]:
        """Slowest first."""
        return AXIS_NAMES[: len(self.description.axes)][::-1]

    @property
    def coordinates(self) -> dict[str, np.ndarray]:
        centres = (axis.centres() for axis in reversed(self.description.axes))
        return dict(zip(self.axes, centres, strict=True))

    @property
    def time(self) -> str:
        """A variable may be called "time", but never "t"."""
        return "t" if "time" in (*self.variables, *self.monitors) else "time"

    @property
    def monitor_group(self) -> str:
        name = "monitors"
        while name in (*self.variables, *self.monitors):
            name += "_"
        return name

    @property
    def dimensions(self) -> tuple[str, ...]:
        return (self.time, *self.axes)

    @property
    def attributes(self) -> dict[str, dict[str, str]]:
        """By variable. Without this one, VTK takes time for an axis of space."""
        return {self.time: {"axis": "T"}}


def row_spans(shape: Sequence[int]) -> Iterator[slice]:
    """Slices along the first axis, each small enough to copy at no cost in memory."""
    rows = max(1, _BLOCK_VALUES // math.prod(shape[1:]))
    return (slice(row, min(row + rows, shape[0])) for row in range(0, shape[0], rows))
