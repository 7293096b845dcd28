"""What a finished run gives back."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.arrays import Array, to_host
from ..core.errors import InputError
from ..output.curves import at_times
from ..output.layout import Layout
from ..output.plot_data import PlotData, panels
from ..output.published import PublishedSnapshots

if TYPE_CHECKING:
    import xarray
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Summary:
    """The fields of the command line's JSON object."""

    problem: str
    shape: tuple[int, ...]
    t: float
    #: "t_end", "stop_when" or "callback"; None if the run failed or was interrupted.
    ended_by: str | None
    rtol: float
    atol: float
    accepted: int
    rejected: int
    rhs_evals: int
    solve_seconds: float
    training_seconds: float
    setup_seconds: float
    output_seconds: float
    backend: str
    device: str
    #: Why `auto` took the CPU; None if it did not, or the backend was named.
    why_cpu: str | None
    engine: str
    dtype: str
    #: The method that did most of the work.
    method: str
    #: Attempts made with each method.
    methods: dict[str, int]
    controller: str
    ranks: int
    #: The path of each file written, by its option's name.
    files: dict[str, str]

    def summary(self) -> dict[str, Any]:
        """These fields alone, as JSON values."""
        return {name: getattr(self, name) for name in Summary.__annotations__}


@dataclass(frozen=True, repr=False, eq=False)
class Result(Summary):
    """Arrays lie on the run's device. Under MPI they hold the `rows` of the slowest axis."""

    #: At the end, indexed [z, y, x]; with several fields, [field, z, y, x].
    state: Array
    #: Of the snapshots, on the host.
    times: np.ndarray
    #: The state at each of `times`; None if none were asked for, or they went to a file.
    snapshots: Array | None
    #: Each monitor at the times under "t", on the host; empty if the problem has none.
    monitors: dict[str, np.ndarray]
    #: With `log=True`, a row per attempt: its start time, step, error, and 1 if accepted.
    log: Array | None
    rows: slice
    layout: Layout
    settings: dict[str, Any]
    #: The variables of each snapshot, or else of the final state: [time, variable, z, y, x].
    _variables: Array | PublishedSnapshots

    @property
    def fields(self) -> dict[str, Array]:
        """The final state, by field."""
        names = self.layout.fields
        return dict(zip(names, self.state if len(names) > 1 else [self.state], strict=True))

    @property
    def coordinates(self) -> dict[str, np.ndarray]:
        """The cell centres along each axis, slowest first."""
        axes = self.layout.coordinates
        slowest = next(iter(axes))
        return axes | {slowest: axes[slowest][self.rows]}

    def to_xarray(self) -> "xarray.Dataset":
        """The snapshots, or else the final state, laid out like the NetCDF file, on the host."""
        import xarray

        if isinstance(self._variables, PublishedSnapshots):
            return self._variables.open_dataset()
        layout, values = self.layout, to_host(self._variables)
        fields = {
            name: (layout.dimensions, values[:, i]) for i, name in enumerate(layout.variables)
        }
        curves = {
            name: (layout.time, v) for name, v in at_times(self.monitors, self._times).items()
        }
        time = (layout.time, self._times, layout.attributes[layout.time])
        return xarray.Dataset(
            fields | curves, {layout.time: time, **self.coordinates}, self.settings
        )

    def plot(self) -> "Figure":
        """What `to_xarray` holds, drawn as the plot option does; with `log=True`, the steps too."""
        from ..output.pictures import draw_plot

        if self.ranks > 1 and not isinstance(self._variables, PublishedSnapshots):
            raise InputError('each rank holds only its rows: solve with out="F.nc" or plot="F.png"')
        layout, times = self.layout, self._times.tolist()
        data, rows = PlotData(None, None, layout, 0), slice(0, layout.shape[1])
        with self.to_xarray() as dataset:
            for index, i in enumerate(panels(times)):
                values = np.stack([dataset[name][i].to_numpy() for name in layout.variables])
                data.add_frame(index, times[i], data.thumbnail(values, rows))
        if self.log is not None:
            data.add_plan(self.t, to_host(self.log), None)
        return draw_plot(data, self.monitors, self.settings)

    @property
    def _times(self) -> np.ndarray:
        is_kept = self.snapshots is not None or isinstance(self._variables, PublishedSnapshots)
        return self.times if is_kept else np.array([self.t])
