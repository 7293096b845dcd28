"""Collects what the pictures show, in memory that does not grow with the grid or the run."""

from collections.abc import Iterator, Sequence
from itertools import compress, islice
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from ..core.arrays import Array, to_host
from .curves import Curves
from .files import Target
from .layout import Layout

_PANELS = 5
_LOGARITHMIC_PANELS = 8  # so that no decade is left out
_CROWDED = 0.2  # of the run. Of evenly spaced snapshots, the middle one lies at 0.5
_MOVIE_FRAMES = 101
_PLOT_FRAMES = 21  # to choose the panels from, wherever the run ends
_PIXELS = {1: 2048, 2: 320, 3: 320}  # along a side of a frame, by the grid's dimensions
_MOST_ROWS = 8  # of panels
_MOST_MEMBERS = 4  # a larger family gets one row, for its largest member at each cell
_MOST_POINTS = 40_000
_GOLDEN = (5**0.5 - 1) / 2


def is_logarithmic(times: Sequence[float]) -> bool:
    """Whether snapshots crowd at the start, as they would not on a logarithmic axis."""
    if times[0] < 0 or len(times) < 3:
        return False
    return bool(np.median(times[1:-1]) - times[0] < _CROWDED * (times[-1] - times[0]))


def panels(times: Sequence[float]) -> np.ndarray:
    """Evenly spaced indices of the times that a plot shows, with the first and the last."""
    most = _LOGARITHMIC_PANELS if is_logarithmic(times) else _PANELS
    return np.linspace(0, len(times) - 1, min(len(times), most)).round().astype(int)


class Sample:
    """Rows of a growing table. When there are too many, an even share of them is dropped."""

    def __init__(self, columns: int) -> None:
        self._parts = [np.empty((0, 1 + columns))]
        self._seen, self._held, self._share = 0, 0, 1.0

    @property
    def rows(self) -> np.ndarray:
        return np.concatenate(self._parts)[:, 1:]

    def extend(self, rows: np.ndarray) -> None:
        # A stride would keep only some steps of a cycle; the golden ratio is in step with none.
        lots = np.arange(self._seen, self._seen + len(rows)) * _GOLDEN % 1
        self._seen += len(rows)
        if len(chosen := np.column_stack([lots, rows])[lots < self._share]):
            self._parts.append(chosen)
            self._held += len(chosen)
        if self._held > _MOST_POINTS:
            self._share /= 2
            whole = np.concatenate(self._parts)
            self._parts = [whole[whole[:, 0] < self._share]]
            self._held = len(self._parts[0])

    def state_dict(self) -> list[Any]:
        return [np.concatenate(self._parts), self._seen, self._share]

    def load_state_dict(self, state: list[Any]) -> None:
        whole, self._seen, self._share = state
        self._parts, self._held = [whole], len(whole)


def _panel_rows(layout: Layout) -> Iterator[tuple[str, slice]]:
    first = 0
    for name, members in layout.groups.items():
        if len(members) > _MOST_MEMBERS:
            yield f"max |{name}|", slice(first, first + len(members))
        else:
            yield from ((each, slice(i, i + 1)) for i, each in enumerate(members, first))
        first += len(members)


class PlotData:
    """Frames are thumbnails of snapshots: [row, x], or [row, y, x] in the middle plane of z.

    `snapshots` is how many there are sure to be.
    """

    def __init__(
        self, plot: Target | None, animation: Target | None, layout: Layout, snapshots: int
    ) -> None:
        self.plot, self.animation, self.layout = plot, animation, layout
        self._most_gaps = (_MOVIE_FRAMES if animation else _PLOT_FRAMES) - 1
        self._first_stride = max(1, -(-(snapshots - 1) // self._most_gaps))
        self._indices: list[int] = []
        cells = layout.shape[1:]
        self._cuts = [range(0, n, -(-n // _PIXELS[len(cells)])) for n in cells]
        if len(cells) == 3:
            self._cuts[0] = range(cells[0] // 2, cells[0] // 2 + 1)
        #: The variables that each row of panels shows, by its label.
        self.shown = dict(islice(_panel_rows(layout), _MOST_ROWS))
        self.times: list[float] = []
        self.frames: list[np.ndarray] = []
        #: Each has the columns time and value.
        self.series = {name: Sample(2) for name in ("accepted", "rejected", "accuracy")}

    @property
    def coordinates(self) -> dict[str, np.ndarray]:
        """Of the cells in a frame."""
        axes = zip(self.layout.coordinates.items(), self._cuts, strict=True)
        return {name: centres[cut] for (name, centres), cut in axes}

    def wants(self, snapshot: int) -> bool:
        return snapshot % self._stride(snapshot) == 0

    def thumbnail(self, state: Array, rows: slice) -> np.ndarray:
        """The part of a frame that lies in `state`, which holds `rows` of the slowest axis."""
        slowest, *others = self._cuts
        mine = [row - rows.start for row in slowest if rows.start <= row < rows.stop]
        own = slice(mine[0], mine[-1] + 1, slowest.step) if mine else slice(0, 0)
        part = state[(slice(None), own, *(slice(0, None, cut.step) for cut in others))]
        xp = array_namespace(part)
        groups = (part[span, ...] for span in self.shown.values())
        frame = [g[0, ...] if g.shape[0] == 1 else xp.max(abs(g), axis=0) for g in groups]
        return to_host(xp.stack(frame))

    def add_frame(self, snapshot: int, t: float, frame: np.ndarray) -> None:
        stride = self._stride(snapshot)
        kept = [index % stride == 0 for index in self._indices]
        self._indices = [*compress(self._indices, kept), snapshot]
        self.times = [*compress(self.times, kept), t]
        self.frames = [*compress(self.frames, kept), frame[:, 0] if frame.ndim == 4 else frame]

    def add_plan(self, t: float, attempts: np.ndarray, accuracy: Array | None) -> None:
        passed = attempts[:, 3] == 1
        self.series["accepted"].extend(attempts[passed, :2])
        self.series["rejected"].extend(attempts[~passed, :2])
        if accuracy is not None:
            self.series["accuracy"].extend(np.array([[t, float(accuracy)]]))

    def publish(self, settings: dict[str, Any], curves: Curves) -> None:
        from .pictures import save_animation, save_plot

        if self.plot:
            save_plot(self.plot, self, curves.columns(), settings)
        if self.animation:
            save_animation(self.animation, self, settings)

    def state_dict(self) -> dict[str, Any]:
        series = {name: sample.state_dict() for name, sample in self.series.items()}
        frames = {"indices": self._indices, "times": self.times, "frames": self.frames}
        return {"stride": self._first_stride, **frames, **series}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.times, self.frames = state["times"], state["frames"]
        self._indices, self._first_stride = state["indices"], state["stride"]
        for name, sample in self.series.items():
            sample.load_state_dict(state[name])

    def _stride(self, snapshot: int) -> int:
        """Between the frames that are kept, once the run has come to this snapshot."""
        stride = self._first_stride
        while snapshot > self._most_gaps * stride:
            stride *= 2
        return stride
