"""The MPI engine: each rank steps its slab on a fused engine, and all judge the step alike."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from array_api_compat import array_namespace

from ...core.arrays import Array
from ...core.engine import spread_indices
from ...core.error_test import SQUARES
from ...core.errors import IntegrationError
from ...core.plan import Plan
from ...core.system import Growth, Method, Radius
from ..fused import FusedEngine
from ..host_loop import HostLoopEngine
from .slabs import Slabs


class SlabEngine(HostLoopEngine):
    """Every rank calls every method. `local` was made with `slabs`; `state` is its slab alone."""

    name = "fused"

    def __init__(self, local: FusedEngine, slabs: Slabs) -> None:
        super().__init__(local.goal, local.size, local.fields, local.epsilon)
        self._local, self._slabs = local, slabs
        self.cursor, self.plan_length = local.cursor, local.plan_length
        self.device_name, self.torch_device = local.device_name, local.torch_device
        self.setup_seconds, self.counted = local.setup_seconds, local.counted

    @property
    def state(self) -> Array:
        return self._local.state

    def kept(self) -> dict[str, Array]:
        return self._local.kept()

    def load(self, plan: Plan) -> None:
        # The ranks train equal models, but unlike processors may round differently.
        self.cursor.proposal = self._slabs.comm.bcast(self.cursor.proposal)
        if plan.advice is not None:
            xp = array_namespace(self.state)
            own = xp.from_dlpack(plan.advice.detach().contiguous())
            plan = replace(plan, advice=self._slabs.gather_on_device(own)[0])
        self._load_agreed(plan)

    def _load_agreed(self, plan: Plan) -> None:
        super().load(plan)

    def _switch_to(self, method: Method) -> None:
        with self._counting_setup():
            self._local.use(method)

    def refresh_slope(self) -> None:
        self._local.refresh_slope()

    def attempt(self) -> list[float]:
        return self._of_all(self._local.attempt())

    def _of_all(self, own: list[float]) -> list[float]:
        """The whole grid's measures, from this slab's."""
        rows = self._slabs.gather(np.array([*own, self.cursor.h]))
        if np.ptp(rows[:, -1]):
            raise IntegrationError(
                self.cursor.t, "the ranks chose different steps: run all on the same software"
            )
        measures = rows[:, :-1].max(axis=0).tolist()
        measures[SQUARES] = sum(rows[:, SQUARES].tolist())
        return measures

    def commit(self) -> None:
        self._local.commit()

    def first_step(self, error_order: int) -> float:
        with self._counting_setup():
            return self._local.first_step(error_order)

    def spectral_radius(self, afresh: bool = True) -> Radius:
        with self._counting_setup():
            return self._slabs.comm.bcast(self._local.spectral_radius(afresh))

    def estimated_radius(self) -> Radius:
        with self._counting_setup():
            return self._slabs.comm.bcast(self._local.estimated_radius())

    def hidden_growth(self) -> Growth:
        with self._counting_setup():
            return self._slabs.comm.bcast(self._local.hidden_growth())

    def components(self, count: int) -> Array:
        state, slab = self.state, self._local.grid.slab
        xp, shape = array_namespace(state), self._local.grid.description.shape
        flat = spread_indices(self.size, np.arange(count))
        field, row, *others = np.array(np.unravel_index(flat, shape))
        mine = (slab.start <= row) & (row < slab.stop)
        index = tuple(xp.asarray(i * mine) for i in (field, row - slab.start, *others))
        own = xp.where(xp.asarray(mine), state[index], 0)
        # Exact, since all but one term are zero.
        return xp.sum(self._slabs.gather_on_device(own), axis=0)

    def close(self) -> None:
        self._local.close()
        self._slabs.close()

    @contextmanager
    def _counting_setup(self) -> Iterator[None]:
        before = self._local.setup_seconds
        yield
        self.setup_seconds += self._local.setup_seconds - before
