"""Fills a slab's halo with the rows that other ranks own."""

import ctypes
import os
import time
from collections.abc import Sequence
from itertools import count

import numpy as np
from array_api_compat import array_namespace
from mpi4py import MPI

from ...core.arrays import Array, to_host
from ...equations.description import Slab
from .routes import routes

_SPIN_SECONDS = 2e-3


def wait_for(requests: Sequence[MPI.Request]) -> None:
    """Offers its core, then naps: MPI's own spinning starves a rank that shares the core."""
    patience = time.perf_counter() + _SPIN_SECONDS
    while not MPI.Request.Testall(requests):
        if time.perf_counter() > patience:
            time.sleep(1e-6)
        else:
            os.sched_yield()


def mpi_takes_device_memory() -> bool:
    """Whether the MPI library is CUDA-aware. GPU_OPTML_CUDA_AWARE_MPI=0 or 1 overrules it."""
    if told := os.environ.get("GPU_OPTML_CUDA_AWARE_MPI"):
        return told != "0"
    vendor, version = MPI.get_vendor()
    if vendor == "Open MPI" and version < (5,):
        return False  # its answer tells only how it was built, not what its transports take
    query = getattr(ctypes.CDLL(MPI.__file__), "MPIX_Query_cuda_support", None)
    return bool(query and query())


def for_mpi(array: Array) -> Array:
    """The array itself, ready to be sent or filled, or its copy on the host if MPI needs that."""
    if isinstance(array, np.ndarray) or not mpi_takes_device_memory():
        return to_host(array)
    array.device.synchronize()  # MPI knows nothing of CUDA's streams
    return array


class HaloExchange:
    """For arrays like `arrays`, to one depth. All of them travel in one message per neighbour."""

    def __init__(
        self,
        comm: MPI.Comm,
        slabs: Sequence[Slab],
        depth: int,
        wraps: bool,
        arrays: Sequence[Array],
    ) -> None:
        like = arrays[0]
        self._xp = array_namespace(like)
        on_gpu = not isinstance(like, np.ndarray)
        self._direct = on_gpu and mpi_takes_device_memory()
        self._staged = on_gpu and not self._direct
        self._outgoing: list[tuple[slice, Array]] = []
        self._incoming: list[tuple[slice, Array]] = []
        self._requests: list[MPI.Prequest] = []

        def add(parcels: list, rows: slice) -> Array:
            shape = (len(arrays), *like[:, rows].shape)
            parcels.append(
                (rows, (self._xp if self._direct else np).empty(shape, dtype=like.dtype))
            )
            return parcels[-1][1]

        for tag, (sender, source, receiver, target) in zip(count(1), routes(slabs, depth, wraps)):
            if receiver == comm.rank:
                self._requests.append(comm.Recv_init(add(self._incoming, target), sender, tag))
            if sender == comm.rank:
                self._requests.append(comm.Send_init(add(self._outgoing, source), receiver, tag))

    def __call__(self, arrays: Sequence[Array]) -> None:
        for rows, parcel in self._outgoing:
            for i, array in enumerate(arrays):
                parcel[i] = to_host(array[:, rows]) if self._staged else array[:, rows]
        if self._direct:
            arrays[0].device.synchronize()  # MPI knows nothing of CUDA's streams
        MPI.Prequest.Startall(self._requests)
        wait_for(self._requests)
        for rows, parcel in self._incoming:
            arrived = self._xp.asarray(parcel) if self._staged else parcel
            for i, array in enumerate(arrays):
                array[:, rows] = arrived[i]

    def close(self) -> None:
        while self._requests:
            request = self._requests.pop()
            request.Free()
