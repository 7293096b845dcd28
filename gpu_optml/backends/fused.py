"""What the fused CPU and CUDA engines share."""

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property

from array_api_compat import array_namespace

from ..core.arrays import Array
from ..core.engine import Engine, Task, hairer_step
from ..discrete.grid import Discretisation
from ..methods.tableau import Tableau


class FusedEngine(Engine):
    """Steps a description with generated kernels.

    `run` follows a whole plan in compiled code. `use`, `attempt` and `commit` offer the same
    attempt one at a time, for a slab whose halo someone else keeps fresh.
    """

    name = "fused"

    def __init__(self, grid: Discretisation, task: Task) -> None:
        super().__init__(task)
        self.grid = grid
        #: Values in the whole problem, over which the error is averaged.
        self.size = math.prod(grid.description.shape)
        self.plan_length = max(8, min(1024, 2**25 // self.size))

    @abstractmethod
    def stored(self) -> list[Array]:
        """Views in `grid.shape` of the state and, if the pair in use is FSAL, of its slope."""

    @abstractmethod
    def use(self, tableau: Tableau) -> None:
        """Take the coming attempts with this pair.

        An FSAL pair needs the slope at the state. If that is not at hand, this gets it from
        an attempt of size zero, which gives bit for bit what the last step would have left.
        That reads the state's halo, and leaves both halos stale.
        """

    @abstractmethod
    def attempt(self, t: float, h: float, t_next: float) -> float:
        """Try one step. Returns the sum of squared scaled errors over the slab's own cells."""

    @abstractmethod
    def commit(self) -> None:
        """Make the last attempt's result the state."""

    @property
    def state(self) -> Array:
        return self.stored()[0][:, self.grid.slab.own, ...]

    def total(self, local: float) -> float:
        """A sum over this slab, made into the sum over the whole grid."""
        return local

    def largest(self, local: Array) -> Array:
        """A host array of this slab's maxima, made into those of the whole grid."""
        return local

    def first_step(self, error_order: int) -> float:
        y, own = self.stored()[0], (slice(None), self.grid.slab.own)
        with self.compiling():
            xp, rhs = array_namespace(y), self.grid.array_rhs(y)

        def norm(vector: Array) -> float:
            scaled = vector[own] / (self.task.atol + self.task.rtol * xp.abs(y[own]))
            return math.sqrt(self.total(float(xp.sum(scaled * scaled))) / self.size)

        self.cursor.evaluations += 2
        slope = rhs(self.cursor.t, y)
        return hairer_step(rhs, norm, self.cursor, self.t_end, y, slope, error_order)

    def spectral_radius(self, afresh: bool = True) -> float:
        return self._radius(self.cursor.t, self.stored()[0])

    def hidden_growth(self) -> float:
        return self._growth(self.cursor.t, self.stored()[0])

    @cached_property
    def _growth(self) -> Callable[[float, Array], float]:
        with self.compiling():
            return self.grid.array_growth(self.stored()[0], self.task.atol, self.total)

    @cached_property
    def _radius(self) -> Callable[[float, Array], float]:
        with self.compiling():
            return self.grid.array_radius(self.stored()[0], self.largest)
