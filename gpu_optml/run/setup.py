"""From a job to an engine that holds its state. Everything that can be refused is, first."""

import math
import shutil
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from ..backends.spectral.engine import SpectralEngine
from ..core.arrays import Array
from ..core.engine import Engine
from ..core.errors import InputError
from ..core.memory import gigabytes
from ..core.system import Goal
from ..discrete.grid import Grid
from ..discrete.initial import initial_state
from ..discrete.lowering import lower
from ..equations.description import Slab
from ..equations.entry import Entry
from ..equations.forcing import Forcing
from ..methods.exponential import EXPONENTIAL
from ..output.layout import Layout
from .backend import Backend, choose_backend
from .job import Job, method_record
from .memory import check_memory, check_room_for_modes
from .team import Team

_NO_MODES = "exponential steps cannot solve this problem"
_FEWEST_ROWS = 2  # on a rank
_HALO_PASSES = 8  # between two exchanges. More would cost more in overlap than they save


@dataclass(frozen=True)
class Placement:
    """Where this rank's part of a run lives."""

    backend: Backend
    engine: Engine
    grid: Grid

    @cached_property
    def inside(self) -> Array | None:
        """Whether each of the rank's own cells lies inside the mask, on the device."""
        inside = self.grid.inside
        return None if inside is None else self.backend.to_device(inside[self.grid.slab.own].copy())


def set_up(job: Job, team: Team) -> Placement:
    options = job.options
    with team.together():
        description = job.description
        program = lower(description)
        stages = max(_HALO_PASSES // len(program.passes), 2)  # the first step takes two
        halo = stages * program.reach(program.dimensions - 1) if team.size > 1 else 0
        slabs = split(description.shape[1], team.size, halo)
        slab = slabs[team.rank]
        fields, _, *row = description.shape
        shape = (fields, slab.stop - slab.start + 2 * slab.halo, *row)
        kept = len(job.schedule.times) if job.schedule.in_memory else 0

    def check_room(backend: Backend) -> None:
        check_memory(program, shape, np.dtype(options.dtype).itemsize, kept, backend, team)
        _may_take_modes(job, backend, shape, kept, team)

    backend = choose_backend(options, team, check_room)
    with team.together():
        may_take_modes = _may_take_modes(job, backend, shape, kept, team)
        if team.leads and (job.is_carried_on or not job.saved):
            _check_disk(job)
    _check_agreement(job, backend, team)
    with team.together():
        grid = Grid(description, slab, program)
        y0 = _state(job, grid)
    _check_mask(grid, team)
    with team.together():
        engine = _engine(job, backend, grid, y0, slabs, team)
        if may_take_modes:
            engine = _with_modes(job, engine, grid)
    return Placement(backend, engine, grid)


def _engine(
    job: Job, backend: Backend, grid: Grid, y0: np.ndarray, slabs: list[Slab], team: Team
) -> Engine:
    description, threads = grid.description, job.options.threads or team.threads
    pulse = Forcing(description).pulse
    span = description.t_start, description.t_end
    goal = Goal(*span, description.rtol, description.atol, description.max_step, pulse, pulse)
    if backend.engine == "array":
        return backend.array_engine(grid, y0, goal)
    if team.size == 1:
        return backend.fused_engine(grid, y0, goal, threads, None)
    from ..backends.mpi.slabs import Slabs

    joined = Slabs(team.comm, slabs, grid.program.wraps(grid.program.dimensions - 1))
    return backend.slab_engine(grid, y0, goal, threads, joined)


def _may_take_modes(
    job: Job, backend: Backend, shape: tuple[int, ...], kept: int, team: Team
) -> bool:
    """Whether exponential steps are wanted or may be chosen, and fit."""
    control, itemsize = job.options.control, np.dtype(job.options.dtype).itemsize
    is_needed = control.method == EXPONENTIAL.name
    if is_needed and team.size > 1:
        raise InputError(f"{_NO_MODES}: the transforms need the whole grid, so run without MPI")
    if not is_needed and (
        team.size > 1 or (control.method, control.controller) != ("auto", "learned")
    ):
        return False
    try:
        check_room_for_modes(shape, kept * itemsize, backend)
    except InputError:
        if is_needed:
            raise
        return False
    return True


def _with_modes(job: Job, inner: Engine, grid: Grid) -> Engine:
    engine = SpectralEngine(inner, grid)
    if job.options.control.method == EXPONENTIAL.name and engine.misfit:
        inner.close()
        raise InputError(f"{_NO_MODES}: {engine.misfit}. Leave the method to auto")
    return engine


def split(rows: int, ranks: int, halo: int) -> list[Slab]:
    """Slabs that differ by one row at most."""
    if ranks > 1 and rows < _FEWEST_ROWS * ranks:
        raise InputError(
            f"too many ranks: the grid's last axis has {rows} cells and each of the {ranks} ranks "
            f"needs {_FEWEST_ROWS}; use at most {max(rows // _FEWEST_ROWS, 1)}, or a finer grid"
        )
    edges = (rows * rank // ranks for rank in range(ranks + 1))
    return [Slab(start, stop, halo) for start, stop in pairwise(edges)]


def _state(job: Job, grid: Grid) -> np.ndarray:
    dtype = job.options.dtype
    if job.saved:
        state = np.zeros(grid.shape, dtype)
        job.saved.read_state(0, grid.slab.start, state[:, grid.slab.own])
        return state
    with np.errstate(over="ignore"):
        state = initial_state(grid).astype(dtype, copy=False)
    if not np.isfinite(state).all():
        raise InputError(f"{job.name}: the initial state is not finite in {dtype}")
    return state


def _check_mask(grid: Grid, team: Team) -> None:
    if grid.inside is not None:
        is_empty = not any(team.gather(bool(grid.inside.any())))
        with team.together():
            if is_empty:
                raise Entry(None, grid.description.source, ("grid", "mask")).error(
                    "no cell lies inside: it must be true, or above 0, at a cell's centre"
                )


def _check_disk(job: Job) -> None:
    options = job.options
    if options.out:
        layout = Layout(job.description, np.dtype(options.dtype))
        values = math.prod(layout.shape)
        if options.writes_netcdf:
            # Snapshots lie on the disk twice while the NetCDF-4 file is made from the journal.
            values = 2 * len(job.schedule.times) * math.prod(layout.snapshot_shape)
        needed = values * layout.dtype.itemsize
        free = shutil.disk_usage(options.out.resolve().parent).free
        if needed > free:
            raise InputError(
                f"{options.out} needs {gigabytes(needed)} of disk, and {gigabytes(free)} is free: "
                "take fewer snapshots, or write elsewhere"
            )


def _check_agreement(job: Job, backend: Backend, team: Team) -> None:
    if team.size == 1:
        return
    options = job.options
    control = {**vars(options.control), "method": method_record(options.control.method)}
    start = job.saved.checksum if job.saved else (job.array_checksums, job.data_checksums)
    times = job.schedule.times.tolist(), job.schedule.in_memory
    mine = repr((job.table, start, control, options.dtype, times, list(options.files)))
    requests, backends = zip(*team.gather((mine, backend.name)), strict=True)
    with team.together():
        if len(set(backends)) > 1:
            raise InputError("the ranks ask for different backends: name one for all")
        if len(set(requests)) > 1:
            raise InputError(
                "the ranks ask for different runs: give all the same problem, arrays and "
                "options, or pass comm=MPI.COMM_SELF to let each solve its own"
            )
