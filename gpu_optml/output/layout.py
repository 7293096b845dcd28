"""The names and shapes that all of a run's files share."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..equations.description import AXIS_NAMES, Description

_BLOCK_VALUES = 2**16


@dataclass(frozen=True)
class Layout:
    description: Description
    dtype: np.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.description.shape

    @property
    def fields(self) -> list[str]:
        return [field.name for field in self.description.fields]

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
        """A field may be called "time", but never "t"."""
        return "t" if "time" in self.fields else "time"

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
