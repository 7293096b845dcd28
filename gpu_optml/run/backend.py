"""Chooses the array library, the device and the engine. A named backend never falls back."""

import logging
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..backends.fused import FusedEngine, WholeGrid
from ..core.arrays import Array
from ..core.engine import Engine
from ..core.errors import InputError
from ..core.system import Goal
from ..discrete.bounds import RadiusBound
from ..discrete.grid import Grid
from ..discrete.growth import HiddenGrowth
from ..discrete.on_arrays import ArrayProgram
from .gpu import free_for_torch, take_gpu
from .options import Options
from .team import Team

if TYPE_CHECKING:
    from ..backends.mpi.slabs import Slabs


@dataclass(frozen=True)
class Backend:
    name: str
    engine: str
    #: Bytes of the GPU that this rank may use; None on the CPU.
    gpu_memory: float | None = None
    #: If `auto` has passed the GPU over: the cause and the remedy, in one line.
    why_cpu: str | None = None

    def array_engine(self, grid: Grid, y0: np.ndarray, goal: Goal) -> Engine:
        from ..backends.array.engine import ArrayEngine

        y = self.to_device(y0)
        code = ArrayProgram(grid, y)
        growth = HiddenGrowth(code)
        engine = ArrayEngine(code.rhs(), y, goal, RadiusBound(code), growth, fields=len(y0))
        if grid.inside is not None:
            engine.counted = len(y0) * int(grid.inside.sum())
        return engine

    def fused_engine(
        self, grid: Grid, y0: np.ndarray, goal: Goal, threads: int | None, slabs: WholeGrid | None
    ) -> FusedEngine:
        if self.name == "cupy":
            from ..backends.cuda.engine import CudaEngine

            return CudaEngine(grid, y0, goal, slabs)
        from ..backends.cpu.engine import CpuEngine

        return CpuEngine(grid, y0, goal, threads, slabs)

    def slab_engine(
        self, grid: Grid, y0: np.ndarray, goal: Goal, threads: int | None, slabs: "Slabs"
    ) -> Engine:
        local = self.fused_engine(grid, y0, goal, threads, slabs)
        if self.name == "cupy":
            from ..backends.mpi.on_cards import CudaSlabEngine

            return CudaSlabEngine(local, slabs)
        from ..backends.mpi.engine import SlabEngine

        return SlabEngine(local, slabs)

    def to_device(self, array: np.ndarray) -> Array:
        if self.name == "cupy":
            import cupy

            return cupy.asarray(array)
        if self.name == "torch":
            import torch

            return torch.asarray(array, device="cpu" if self.gpu_memory is None else "cuda")
        return array


def choose_backend(
    options: Options, team: Team, check_room: Callable[[Backend], object]
) -> Backend:
    """Every rank calls it, and takes the same. `check_room` raises if the job does not fit one."""
    engine = "array" if options.backend == "torch" or options.engine == "array" else "fused"
    with team.together():
        if engine == "array" and team.size > 1:
            raise InputError("MPI runs need the fused engine, on the numpy or the cupy backend")

    def checked(backend: Backend) -> Backend:
        with team.together():
            check_room(backend)
        return backend

    if options.backend == "numpy":
        return checked(Backend("numpy", engine))
    if options.backend == "torch":
        return checked(Backend("torch", engine, free_for_torch()))
    try:
        return checked(Backend("cupy", engine, _share_of_gpu(options, team)))
    except InputError as refusal:
        if options.backend == "cupy":
            raise
        why_cpu = str(refusal)
    backend = checked(Backend("numpy", engine, why_cpu=why_cpu))
    # Whoever has installed CuPy expects the GPU, and should not learn otherwise hours later.
    if team.leads and "cupy" in sys.modules:
        logging.getLogger("gpu_optml").warning("running on the CPU, as %s", why_cpu)
    return backend


def _share_of_gpu(options: Options, team: Team) -> float:
    """Make this rank's GPU the current one, and return its share of the free memory."""
    has_model = options.control.controller not in ("pi", "classic")
    with team.together():
        gpu = take_gpu(team.node_rank if team.size > 1 else None, with_torch=has_model)
    return gpu.free_bytes / team.gather(gpu.uuid).count(gpu.uuid)
