"""Joins one rank's slab to those of the others."""

from collections.abc import Sequence

import numpy as np
from mpi4py import MPI

from ...core.arrays import Array, namespace_of
from ...equations.description import Slab
from ..fused import WholeGrid
from .halo import HaloExchange, for_mpi, wait_for


class Slabs(WholeGrid):
    """Every rank calls every method. `wraps` says whether the axis that is cut is periodic."""

    def __init__(self, comm: MPI.Comm, slabs: Sequence[Slab], wraps: bool) -> None:
        self.comm, self._slabs, self._wraps = comm, slabs, wraps
        self._exchanges: dict[tuple[int, int], HaloExchange] = {}

    def gather(self, local: np.ndarray) -> np.ndarray:
        """A row from each rank."""
        rows = np.empty((self.comm.size, len(local)))
        wait_for([self.comm.Iallgather(local, rows)])
        return rows

    def total(self, local: np.ndarray) -> np.ndarray:
        """In rank order, which MPI's own reductions do not promise."""
        return self.gather(local).sum(axis=0)

    def largest(self, local: np.ndarray) -> np.ndarray:
        return self.gather(local).max(axis=0)

    def gather_on_device(self, local: Array) -> Array:
        """A row from each rank. They travel as halos do.

        The call blocks, since some MPIs that are CUDA-aware are not so in non-blocking collectives.
        """
        sent = for_mpi(local)
        rows = namespace_of(sent).empty((self.comm.size, len(sent)), dtype=sent.dtype)
        self.comm.Allgather(sent, rows)
        return namespace_of(local).asarray(rows)

    def exchange(self, arrays: list[Array], depth: int) -> None:
        key = depth, len(arrays)
        if key not in self._exchanges:
            self._exchanges[key] = HaloExchange(self.comm, self._slabs, depth, self._wraps, arrays)
        self._exchanges[key](arrays)

    def close(self) -> None:
        for exchange in self._exchanges.values():
            exchange.close()
