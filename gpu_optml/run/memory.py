"""Refuses a run that cannot fit, before anything is allocated."""

import math

from ..core.errors import InputError
from ..core.memory import free_host_memory, gigabytes
from ..discrete.program import Program
from .backend import Backend
from .team import Team

#: The most copies of the state that a run holds, temporaries included.
_COPIES = {"fused": 14, "array": 20}
#: For each value. Modes are float64 whatever the state is.
_SPECTRAL_BYTES = {"fused": 22 * 8, "array": 28 * 8}
#: On the host of a GPU run, while the initial state is worked out in float64.
_HOST_BYTES_PER_VALUE = 24
#: Of a table or an intermediate array: the engine's, and that of an evaluation on arrays.
_COPIES_BESIDE = 2


def check_memory(
    program: Program, shape: tuple[int, ...], itemsize: int, kept: int, backend: Backend, team: Team
) -> None:
    """For a rank whose state has this `shape`, and which keeps `kept` snapshots."""
    values, cells = math.prod(shape), math.prod(shape[1:])
    tables = sum(math.prod(shape[-1 - i] for i in table.axes) for table in program.tables.values())
    between = cells * sum(program.width(each.results) for each in program.passes[:-1])
    copies = values * (_COPIES[backend.engine] + kept) + (tables + between) * _COPIES_BESIDE
    working, on_host = copies * itemsize, values * _HOST_BYTES_PER_VALUE
    if backend.gpu_memory is None:
        on_host = max(on_host, working)
    else:
        _require(working, backend.gpu_memory, "GPU memory", kept)
    on_host += 8 * tables  # the grid keeps them in float64
    _require(on_host, free_host_memory() / team.node_size, "memory", kept)


def check_room_for_modes(shape: tuple[int, ...], kept_bytes: int, backend: Backend) -> None:
    """For exponential steps, before anything is allocated."""
    needed = math.prod(shape) * (_SPECTRAL_BYTES[backend.engine] + kept_bytes)
    if backend.gpu_memory is None:
        _require(needed, free_host_memory(), "memory for exponential steps", kept_bytes)
    else:
        _require(needed, backend.gpu_memory, "GPU memory for exponential steps", kept_bytes)


def _require(needed: int, free: float, what: str, kept: int) -> None:
    if needed > free:
        hint = "send the snapshots to a .nc file, or " * bool(kept)
        raise InputError(
            f"this grid needs about {gigabytes(needed)} of {what}, and {gigabytes(free)} is "
            f"free: {hint}use a smaller grid, float32, or more nodes with MPI"
        )
