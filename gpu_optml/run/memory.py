"""Refuses a run that cannot fit, before anything is allocated."""

from ..core.errors import InputError
from ..core.memory import free_host_memory, gigabytes
from .backend import Backend
from .team import Team

#: The most copies of the state that a run holds, temporaries included.
_COPIES = {"fused": 14, "array": 20}
#: On the host of a GPU run, while the initial state is worked out in float64.
_HOST_BYTES_PER_VALUE = 24


def check_memory(values: int, itemsize: int, kept: int, backend: Backend, team: Team) -> None:
    """For a rank that holds `values` numbers in its state, and keeps `kept` snapshots."""
    working = values * itemsize * (_COPIES[backend.engine] + kept)
    on_host = values * _HOST_BYTES_PER_VALUE
    if backend.gpu_memory is None:
        on_host = max(on_host, working)
    else:
        _require(working, backend.gpu_memory, "GPU memory", kept)
    _require(on_host, free_host_memory() / team.node_size, "memory", kept)


def _require(needed: int, free: float, what: str, kept: int) -> None:
    if needed > free:
        hint = "send the snapshots to a .nc file, or " * bool(kept)
        raise InputError(
            f"this grid needs about {gigabytes(needed)} of {what}, and {gigabytes(free)} is "
            f"free: {hint}use a smaller grid, float32, or more nodes with MPI"
        )
