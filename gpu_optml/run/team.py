"""The ranks that share a run. A serial run is a team of one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..core.arrays import Array, to_host
from ..output.layout import row_spans
from .launcher import world

#: Whole states as host arrays of a few rows each, in C order.
Blocks = Iterator[np.ndarray]


class Team:
    """Every rank must call each method, in the same order. Rank 0, the leader, writes the files."""

    #: Their mpi4py communicator, if there are several.
    comm: Any = None
    rank, size = 0, 1
    node_rank, node_size = 0, 1
    #: This rank's share of its node's cores; None leaves the choice to the engine.
    threads: int | None = None

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def gather(self, value: Any) -> list[Any]:
        """Every rank's `value`, in rank order."""
        return [value]

    def agreed(self, value: Any) -> Any:
        """The leader's `value`, since unlike processors may round differently."""
        return self.gather(value)[0]

    def leaders(self, values: Iterator[Any]) -> Iterator[Any]:
        """The leader's `values`, on every rank, as they are asked for."""
        return iter(lambda: self.agreed(next(values, None) if self.leads else None), None)

    @contextmanager
    def together(self) -> Iterator[None]:
        """Work with no communication in it. If it fails on any rank, it raises on all."""
        yield

    @contextmanager
    def guard(self) -> Iterator[None]:
        """Around the whole run: an error that the other ranks cannot know of ends them too."""
        yield

    def deliver(self, states: Sequence[Array], write: Callable[[Blocks], object]) -> None:
        """Call `write` on the leader with the whole of `states`, of which each rank has a slab."""
        write(block for state in states for field in state for block in host_blocks(field))

    def lead(self, work: Callable[[], object]) -> None:
        """Do `work` on the leader alone."""
        with self.together():
            if self.leads:
                work()


def host_blocks(field: Array) -> Blocks:
    return (np.ascontiguousarray(to_host(field[rows])) for rows in row_spans(field.shape))


def join_team(comm: Any) -> Team:
    """The team of `comm`, or else of all the ranks that were launched."""
    comm = world() if comm is None else comm
    if comm is None or comm.size == 1:
        return Team()
    from .mpi_team import MpiTeam

    return MpiTeam(comm)
