"""What the fused CPU and CUDA engines share."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from ..core.arrays import Array, namespace_of, to_host
from ..core.engine import Engine
from ..core.first_step import hairer_step
from ..core.system import Function, Goal, Growth, Radius
from ..discrete.bounds import RadiusBound
from ..discrete.grid import Grid
from ..discrete.growth import HiddenGrowth
from ..discrete.on_arrays import ArrayProgram
from .array.radius import RadiusEstimator


class WholeGrid:
    """Joins a slab to the others. This one is for a slab that is the whole grid."""

    def total(self, local: np.ndarray) -> np.ndarray:
        """A host array of this slab's sums, made into those of the whole grid."""
        return local

    def largest(self, local: np.ndarray) -> np.ndarray:
        """Likewise for maxima."""
        return local

    def exchange(self, arrays: list[Array], depth: int) -> None:
        """Fill this many rows of the arrays' halos."""


class FusedEngine(Engine):
    """Steps a program with generated kernels.

    `run` follows a whole plan in compiled code. `attempt` and `commit` offer the same attempts
    one at a time, for a slab that needs its neighbours' rows.
    """

    name = "fused"

    def __init__(self, grid: Grid, dtype: np.dtype, goal: Goal, slabs: WholeGrid | None) -> None:
        shape = grid.description.shape
        super().__init__(goal, math.prod(shape), shape[0], float(np.finfo(dtype).eps))
        self.grid, self.dtype, self.slabs = grid, np.dtype(dtype), slabs or WholeGrid()
        if grid.inside is not None:
            cells = self.slabs.total(np.array([grid.inside[grid.slab.own].sum()], float))
            self.counted = shape[0] * int(cells[0]) or 1
        self.plan_length = max(8, min(1024, 2**25 // self.size))

    @abstractmethod
    def stored(self) -> dict[str, Array]:
        """Views in `grid.shape` of the state and, once there is a method, all `lasting_arrays`."""

    @abstractmethod
    def attempt(self) -> list[float]:
        """Try the cursor's coming step. Returns the error test's measures of the slab's own cells.

        Before each sweep, it has `slabs` fill the halos of what that sweep reads.
        """

    @abstractmethod
    def commit(self) -> None:
        """Make the last attempt's result the state."""

    @property
    def state(self) -> Array:
        return self._own(self.stored()["state"])

    def kept(self) -> dict[str, Array]:
        return {name: self._own(a) for name, a in self.stored().items() if name != "state"}

    def first_step(self, error_order: int) -> float:
        y, reach = self.stored()["state"], self.halo_of(stages=1)
        self.slabs.exchange([y], min(2 * reach, self.grid.slab.halo))
        xp, rhs = self._code.xp, self._rhs

        def norm(vector: Array) -> float:
            scaled = self._own(vector) / (self.goal.atol + self.goal.rtol * xp.abs(self._own(y)))
            squares = to_host(xp.sum(scaled * scaled)).astype(float).reshape(1)
            return math.sqrt(self.slabs.total(squares)[0] / self.counted)

        self.cursor.evaluations += 2
        return hairer_step(rhs, norm, self.cursor, y, rhs(self._slope_time(), y), error_order)

    def spectral_radius(self, afresh: bool = True) -> Radius:
        y = self.stored()["state"]
        self.slabs.exchange([y], self.halo_of(stages=1))
        return self._bound(self.cursor.t, y)

    def estimated_radius(self) -> Radius:
        """Each slab's, with its halo held still; then the largest."""
        t, xp = self._slope_time(), self._code.xp
        self.slabs.exchange([self.stored()["state"]], self.halo_of(stages=1))
        y = xp.reshape(xp.asarray(self.state, copy=True), (-1,))
        with self._probing() as fun:
            radius = RadiusEstimator(fun, self.goal).estimate(t, y, fun(t, y))
        value = self.slabs.largest(np.nan_to_num([radius.value]))[0]
        # The slab with the largest radius gives the angle.
        cosine = self.slabs.largest(np.array([radius.cosine if radius.value == value else -1.0]))
        return Radius(float(value) or math.nan, False, float(cosine[0]) if value else 1.0)

    def hidden_growth(self) -> Growth:
        return self._growth(self._slope_time(), self.stored()["state"])

    def halo_of(self, stages: int) -> int:
        """The rows that this many evaluations use up."""
        program = self.grid.program
        return stages * program.reach(program.dimensions - 1)

    def stages_per_sweep(self, wanted: int) -> int:
        """As many as are wanted, if the slab's halo lasts that long."""
        halo, each = self.grid.slab.halo, self.halo_of(stages=1)
        return max(1, min(wanted, halo // each) if halo and each else wanted)

    @contextmanager
    def _probing(self) -> Iterator[Function]:
        """The slope now, at flat states in place of the own one. All is put back afterwards."""
        xp, evaluations = self._code.xp, self.cursor.evaluations
        # On a slab, the kernels would wait for the other ranks.
        by_kernels = self.method is not None and self.state.shape == self.grid.description.shape
        names = ("state", "slope") if by_kernels else ("state",)
        saved = {name: xp.asarray(self.stored()[name], copy=True) for name in names}

        def fun(t: float, y: Array) -> Array:
            self.state[...] = xp.reshape(y, self.state.shape)
            if not by_kernels:
                return xp.reshape(self._own(self._rhs(t, self.stored()["state"])), y.shape)
            self.refresh_slope()
            return xp.reshape(xp.asarray(self.stored()["slope"], copy=True), y.shape)

        try:
            yield fun
        finally:
            for name, values in saved.items():
                self.stored()[name][...] = values
            self.cursor.evaluations = evaluations

    def _own(self, array: Array) -> Array:
        return array[:, self.grid.slab.own, ...]

    @cached_property
    def _code(self) -> ArrayProgram:
        with self.setting_up():
            state = self.stored()["state"]
            return ArrayProgram(self.grid, state, namespace_of(state))

    @cached_property
    def _rhs(self) -> Function:
        with self.setting_up():
            return self._code.rhs()

    @cached_property
    def _growth(self) -> Callable[[float, Array], Growth]:
        with self.setting_up():
            return HiddenGrowth(self._code, self.slabs.total)

    @cached_property
    def _bound(self) -> Callable[[float, Array], Radius]:
        with self.setting_up():
            return RadiusBound(self._code, self.slabs.largest)
