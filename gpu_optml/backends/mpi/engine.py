"""The MPI engine: each rank steps its slab on a fused engine, and all judge the step alike."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
from array_api_compat import array_namespace
from mpi4py import MPI

from ...core.arrays import Array, to_host
from ...core.engine import spread_indices
from ...core.errors import IntegrationError
from ...core.plan import Plan
from ...equations.description import Slab
from ...methods.tableau import Tableau
from ..fused import FusedEngine
from ..host_loop import HostLoopEngine
from .halo import HaloExchange, wait_for


class SlabEngine(HostLoopEngine):
    """Every rank calls every method. `state` is this rank's slab alone."""

    name = "fused"

    def __init__(self, local: FusedEngine, slabs: Sequence[Slab], comm: MPI.Comm) -> None:
        super().__init__(local.task)
        self._local, self._slabs, self._comm = local, slabs, comm
        self.cursor, self.plan_length, self.size = local.cursor, local.plan_length, local.size
        self.device_name, self.torch_device = local.device_name, local.torch_device
        self.compile_seconds = local.compile_seconds
        local.total, local.largest = self._total, self._largest  # type: ignore[method-assign]
        self._exchanges: dict[tuple[int, int], HaloExchange] = {}
        self._tableau: Tableau | None = None
        self._stale = True
        self._mine, self._all = np.zeros(2), np.zeros((comm.size, 2))

    @property
    def state(self) -> Array:
        return self._local.state

    def load(self, plan: Plan) -> None:
        # The ranks train equal models, but unlike processors may round differently.
        advice = None if plan.advice is None else to_host(plan.advice)
        advice, self.cursor.proposal = self._comm.bcast((advice, self.cursor.proposal))
        super().load(replace(plan, advice=advice))

    def use(self, tableau: Tableau) -> None:
        if tableau is self._tableau:
            return
        self._exchange(self._local.grid.slab.halo)
        self._local.use(tableau)
        self._tableau, self._stale = tableau, True
        self._count_compilation()

    def attempt(self, t: float, h: float, t_next: float) -> float:
        assert self._tableau is not None
        if self._stale:  # a rejected attempt leaves the halo as it was
            self._exchange(self._tableau.cost)
            self._stale = False
        return math.sqrt(self._total(self._local.attempt(t, h, t_next), h) / self.size)

    def commit(self) -> None:
        self._local.commit()
        self._stale = True

    def first_step(self, error_order: int) -> float:
        self._exchange(self._local.grid.slab.halo)
        step = self._local.first_step(error_order)
        self._count_compilation()
        return step

    def spectral_radius(self, afresh: bool = True) -> float:
        radius = self._local.spectral_radius(afresh)
        self._count_compilation()
        return self._comm.bcast(radius)

    def hidden_growth(self) -> float:
        growth = self._local.hidden_growth()
        self._count_compilation()
        return growth

    def components(self, count: int) -> Array:
        state, slab = self.state, self._local.grid.slab
        xp, shape = array_namespace(state), self._local.grid.description.shape
        flat = spread_indices(self.size, np.arange(count))
        field, row, *others = np.array(np.unravel_index(flat, shape))
        mine = (slab.start <= row) & (row < slab.stop)
        index = tuple(xp.asarray(i[mine]) for i in (field, row - slab.start, *others))
        values = np.zeros(count, state.dtype)
        values[mine] = to_host(state[index])
        self._comm.Allreduce(MPI.IN_PLACE, values)  # exact: all but one term are zero
        return xp.asarray(values)

    def close(self) -> None:
        self._local.close()
        for exchange in self._exchanges.values():
            exchange.close()

    def _exchange(self, depth: int) -> None:
        arrays = self._local.stored()
        key = depth, len(arrays)
        if key not in self._exchanges:
            stencil = self._local.grid.stencil
            wraps = stencil.wraps(stencil.dimensions - 1)
            self._exchanges[key] = HaloExchange(self._comm, self._slabs, depth, wraps, arrays)
        self._exchanges[key](arrays)

    def _total(self, local: float, step: float = 0.0) -> float:
        """The sum in rank order, which MPI's own reductions do not promise."""
        self._mine[:] = local, step
        wait_for([self._comm.Iallgather(self._mine, self._all)])
        parts, steps = self._all.T.tolist()
        if min(steps) != max(steps):
            raise IntegrationError(
                self.cursor.t, "the ranks chose different steps: run all on the same software"
            )
        return sum(parts)

    def _largest(self, local: np.ndarray) -> np.ndarray:
        return reduce(np.maximum, self._comm.allgather(local))

    def _count_compilation(self) -> None:
        self.compile_seconds = self._local.compile_seconds
