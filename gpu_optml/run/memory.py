"""Refuses a run that cannot fit, before anything is allocated."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from ..core.errors import InputError

if TYPE_CHECKING:  # solve_ivp asks for the free memory, and must not load SymPy
    from .backend import Backend
    from .team import Team

#: The most copies of the state that a run holds, temporaries included.
_COPIES = {"fused": 10, "array": 20}
#: On the host of a GPU run, while the initial state is worked out in float64.
_HOST_BYTES_PER_VALUE = 24
_CGROUPS = Path("/sys/fs/cgroup")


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
        mend = "send the snapshots to a .nc file, or " * bool(kept)
        raise InputError(
            f"this grid needs about {gigabytes(needed)} of {what}, and {gigabytes(free)} is "
            f"free: {mend}use a smaller grid, float32, or more nodes with MPI"
        )


def gigabytes(count: float) -> str:
    return f"{min(count, 1e300) / 1e9:.3g} GB"


def free_host_memory() -> float:
    """The least of what the machine, the container and `ulimit -v` leave."""
    process = psutil.Process()
    used = process.memory_info()
    free = [psutil.virtual_memory().available]
    free += [limit - used.rss for limit in cgroup_limits()]
    if hasattr(psutil, "RLIMIT_AS"):
        limit = process.rlimit(psutil.RLIMIT_AS)[0]
        if limit != psutil.RLIM_INFINITY:
            free.append(limit - used.vms)
    return max(min(free), 0)


def cgroup_limits(root: Path = _CGROUPS, membership: Path = Path("/proc/self/cgroup")) -> list[int]:
    """The memory limits of this process's control group and those above it, version 1 or 2."""
    limits = []
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, name = line.split(":", 2)
        if controllers in ("", "memory"):
            group = Path(name.lstrip("/"))
            file = "memory.limit_in_bytes" if controllers else "memory.max"
            for folder in (group, *group.parents):
                with suppress(OSError, ValueError):  # no such level here, or "max"
                    limits.append(int((root / controllers / folder / file).read_text()))
    return limits
