"""Chooses the array library, the device and the engine. A named backend never falls back."""

from dataclasses import dataclass
from typing import Any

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
from .options import Options
from .team import Team


@dataclass(frozen=True)
class Backend:
    name: str
    engine: str
    #: Bytes of the GPU that this rank may use; None on the CPU.
    gpu_memory: float | None = None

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

    def to_device(self, array: np.ndarray) -> Array:
        if self.name == "cupy":
            import cupy

            return cupy.asarray(array)
        if self.name == "torch":
            import torch

            return torch.asarray(array, device="cpu" if self.gpu_memory is None else "cuda")
        return array


def choose_backend(options: Options, team: Team) -> Backend:
    engine = "array" if options.backend == "torch" or options.engine == "array" else "fused"
    if engine == "array" and team.size > 1:
        raise InputError("MPI runs need the fused engine, on the numpy or the cupy backend")
    if options.backend == "torch":
        import torch

        free = torch.cuda.mem_get_info()[0] if torch.cuda.is_available() else None
        return Backend("torch", engine, free)
    if options.backend != "numpy":
        try:
            return Backend("cupy", engine, _take_gpu(team))
        except InputError:
            if options.backend == "cupy":
                raise
    return Backend("numpy", engine)


def _take_gpu(team: Team) -> float:
    """Make this rank's GPU the current one, and return its share of the free memory."""
    cupy, count = _cupy_and_gpu_count()
    if team.size > 1:
        cupy.cuda.Device(team.node_rank % count).use()
    # A scheduler may show each rank only its own card, so a single one counts as unshared.
    sharing = -(-team.node_size // count) if count > 1 else 1
    return cupy.cuda.runtime.memGetInfo()[0] / sharing + cupy.get_default_memory_pool().free_bytes()


def _cupy_and_gpu_count() -> tuple[Any, int]:
    try:
        import cupy
    except ImportError as error:
        raise InputError(
            f"the cupy backend needs CuPy, which cannot be imported ({str(error).strip()}): "
            "install it with `pip install 'cupy-cuda13x[ctk]'`, or use the numpy backend"
        ) from error
    try:
        count, cause = cupy.cuda.runtime.getDeviceCount(), "no device"
    except RuntimeError as error:
        count, cause = 0, str(error)
    if not count:
        raise InputError(
            f"CuPy is installed, but finds no working GPU ({cause}): check the driver with "
            "`nvidia-smi`, pass `--gpus all` to Docker, or use the numpy backend"
        )
    return cupy, count
