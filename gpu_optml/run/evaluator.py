"""Works out expressions of a study from a state, on its device."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from array_api_compat import device
from sympy import Expr

from ..core.arrays import Array, namespace_of
from ..discrete.grid import Grid
from ..discrete.lowering import lower
from ..discrete.on_arrays import ArrayProgram
from .setup import Placement, split
from .team import Team

if TYPE_CHECKING:
    from ..backends.mpi.slabs import Slabs


class Evaluator:
    """Every rank calls it with its own rows. It has a halo of its own, as deep as it needs."""

    def __init__(self, expressions: Sequence[Expr], placement: Placement, team: Team) -> None:
        description, like = placement.grid.description, placement.engine.state
        self._slabs: Slabs | None = None
        with team.together():
            program = lower(description, expressions)
            cut = program.dimensions - 1
            slabs = split(description.shape[1], team.size, program.reach(cut) * (team.size > 1))
            grid = Grid(description, slabs[team.rank], program)
            self._slab, self._function = grid.slab, ArrayProgram(grid, like).rhs()
        if grid.slab.halo:
            from ..backends.mpi import slabs as mpi

            self._slabs = mpi.Slabs(team.comm, slabs, program.wraps(cut))
            xp = namespace_of(like)
            self._padded = xp.zeros(grid.shape, dtype=like.dtype, device=device(like))

    def __call__(self, t: float, state: Array) -> Array:
        """The values side by side, like the fields of a state; 0 outside the mask."""
        if self._slabs is None:
            return self._function(t, state)
        self._padded[:, self._slab.own, ...] = state
        self._slabs.exchange([self._padded], self._slab.halo)
        return self._function(t, self._padded)[:, self._slab.own, ...]

    def close(self) -> None:
        if self._slabs:
            self._slabs.close()
