"""What a finished run gives back."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.arrays import Array, to_host
from ..output.layout import Layout
from ..output.published import PublishedSnapshots

if TYPE_CHECKING:
    import xarray


@dataclass(frozen=True)
class Summary:
    """The fields of the command line's JSON object."""

    problem: str
    shape: tuple[int, ...]
    t: float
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
    #: With `log=True`, a row per attempt: its start time, step, error, and 1 if accepted.
    log: Array | None
    rows: slice
    layout: Layout
    settings: dict[str, Any]
    _published: PublishedSnapshots | None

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

        if self._published:
            return self._published.open_dataset()
        layout, kept = self.layout, self.snapshots is not None
        times = self.times if kept else np.array([self.t])
        values = to_host(self.snapshots if kept else self.state[None, ...])
        if len(layout.fields) == 1:
            values = values[:, None]
        return xarray.Dataset(
            {name: (layout.dimensions, values[:, i]) for i, name in enumerate(layout.fields)},
            coords={
                layout.time: (layout.time, times, layout.attributes[layout.time]),
                **self.coordinates,
            },
            attrs=self.settings,
        )
