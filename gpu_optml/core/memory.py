"""How much memory is free, on the host or on an array's device."""

from contextlib import suppress
from pathlib import Path

from array_api_compat import is_cupy_array, is_torch_array

from .arrays import Array

_CGROUPS = Path("/sys/fs/cgroup")


def gigabytes(count: float) -> str:
    return f"{min(count, 1e300) / 1e9:.3g} GB"


def free_bytes(like: Array) -> int:
    """What can still be allocated on this array's device."""
    if is_cupy_array(like):
        import cupy

        with like.device:
            return like.device.mem_info[0] + cupy.get_default_memory_pool().free_bytes()
    if is_torch_array(like) and like.is_cuda:
        from torch import cuda

        cached = cuda.memory_reserved(like.device) - cuda.memory_allocated(like.device)
        return cuda.mem_get_info(like.device)[0] + cached
    return free_host_memory()


def free_host_memory() -> int:
    """The least of what the machine, the container and `ulimit -v` leave."""
    import psutil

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
