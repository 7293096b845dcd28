"""Whether an MPI launcher started this process. MPI is loaded only if one did."""

import os
from typing import Any

from ..core.errors import InputError

_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_RANKS = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "MV2_COMM_WORLD_RANK", "SLURM_PROCID")


def launched() -> tuple[int, int]:
    """This process's rank, and how many were started."""
    for size, rank in zip(_SIZES, _RANKS, strict=True):
        if size in os.environ:
            return int(os.environ.get(rank, 0)), int(os.environ[size])
    return 0, 1


def world() -> Any:
    """The communicator of all launched ranks; None if this is the only one."""
    _, size = launched()
    if size == 1:
        return None
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # the second: it found no MPI library
        raise InputError(
            f"started as {size} MPI ranks, but mpi4py cannot be loaded ({error}): "
            "install it with `pip install mpi4py`"
        ) from error
    if MPI.COMM_WORLD.size == 1:
        raise InputError(
            f"started as {size} MPI ranks, but mpi4py sees only one: "
            "use the mpiexec of the MPI library that mpi4py loads"
        )
    return MPI.COMM_WORLD


def wait_to_speak(rank: int, size: int) -> float:
    """Seconds. Where several ranks fail alike, the lowest speaks, and ends the others first."""
    return 3 * (rank / size) ** 0.5
