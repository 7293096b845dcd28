"""Whether an MPI launcher started this process. MPI is loaded only if one did."""

import os
from typing import Any

from ..core.errors import InputError

#: The variables of each kind of launcher for the rank and the size, which some do not tell.
#: Slurm's come after those of launchers that it may have started, and would describe them.
_LAUNCHERS = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMI_ID", None),  # MPICH's mpiexec -pmi-port
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("PMIX_RANK", None),
)


def launched() -> tuple[int, int | None]:
    """This process's rank, and how many were started; None if only MPI can tell."""
    for rank, size in _LAUNCHERS:
        if (size or rank) in os.environ:
            return int(os.environ.get(rank, 0)), int(os.environ[size]) if size else None
    return 0, 1


def world() -> Any:
    """The communicator of all launched ranks; None if this is known to be the only one."""
    rank, size = launched()
    if size == 1:
        return None
    started = f"started as {size} MPI ranks" if size else f"started as MPI rank {rank}"
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # the second: it found no MPI library
        raise InputError(
            f"{started}, but mpi4py cannot be loaded ({error}): "
            "install it with `pip install mpi4py`"
        ) from error
    if MPI.COMM_WORLD.size == 1 and (size or rank):
        raise InputError(
            f"{started}, but mpi4py sees only one: "
            "use the mpiexec of the MPI library that mpi4py loads"
        )
    return MPI.COMM_WORLD


def wait_to_speak(rank: int, size: int | None) -> float:
    """Seconds. Where several ranks fail alike, the lowest speaks, and ends the others first."""
    return 3 * (rank / (size or rank + 1)) ** 0.5
