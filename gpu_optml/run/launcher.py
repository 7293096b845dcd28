"""What the environment says of the MPI launcher, before MPI is loaded."""

import os

_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_RANKS = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "MV2_COMM_WORLD_RANK", "SLURM_PROCID")


def launched() -> tuple[int, int]:
    """This process's rank, and how many were started."""
    for size, rank in zip(_SIZES, _RANKS, strict=True):
        if size in os.environ:
            return int(os.environ.get(rank, 0)), int(os.environ[size])
    return 0, 1


def wait_to_speak(rank: int, size: int) -> float:
    """Seconds. Where several ranks fail alike, the lowest speaks, and ends the others first."""
    return 3 * (rank / size) ** 0.5
