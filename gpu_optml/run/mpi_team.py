"""A team of several MPI ranks."""

import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from mpi4py import MPI

from ..core.arrays import Array
from ..core.errors import InputError, IntegrationError
from .launcher import wait_to_speak
from .signals import Interrupted
from .team import Blocks, Team, host_blocks

_BLOCK_TAG = 0


class MpiTeam(Team):
    def __init__(self, comm: MPI.Comm) -> None:
        self.comm = comm.Dup()  # so that the caller's messages and ours never meet
        self.rank, self.size = comm.rank, comm.size
        node = self.comm.Split_type(MPI.COMM_TYPE_SHARED)
        self.node_rank, self.node_size = node.rank, node.size
        cores = _allowed_cores()
        rivals = sum(bool(cores & theirs) for theirs in node.allgather(cores))
        self.threads = max(1, len(cores) // rivals)
        node.Free()
        self._shared_error: BaseException | None = None

    def gather(self, value: object) -> list:
        return self.comm.allgather(value)

    @contextmanager
    def together(self) -> Iterator[None]:
        mine = None
        try:
            yield
        except (InputError, OSError) as error:
            mine = error
        for rank, first in enumerate(self.gather(mine)):
            if first is not None:
                self._shared_error = mine if rank == self.rank and mine else first
                raise self._shared_error

    @contextmanager
    def guard(self) -> Iterator[None]:
        try:
            yield
        except (IntegrationError, Interrupted):  # every rank has come to the same conclusion
            raise
        except BaseException as error:
            if error is not self._shared_error:
                self._abort(error)
            raise
        finally:
            self.comm.Free()

    def deliver(self, states: Sequence[Array], write: Callable[[Blocks], object]) -> None:
        blocks = self._funnel(states)
        with self.together():
            try:
                if self.leads:
                    write(blocks)
            finally:
                for _ in blocks:  # the others send all of theirs, even if the disk is full
                    pass

    def _funnel(self, states: Sequence[Array]) -> Blocks:
        for field in (field for state in states for field in state):
            if self.leads:
                yield from host_blocks(field)
                for rank in range(1, self.size):
                    while (block := self.comm.recv(source=rank, tag=_BLOCK_TAG)) is not None:
                        yield block
            else:
                for block in host_blocks(field):
                    self.comm.ssend(block, 0, _BLOCK_TAG)
                self.comm.send(None, 0, _BLOCK_TAG)

    def _abort(self, error: BaseException) -> None:
        time.sleep(wait_to_speak(self.rank, self.size))
        cause = f"{type(error).__name__}: {error}"
        print(f"gpu-optml: rank {self.rank} failed: {cause}", file=sys.stderr, flush=True)
        time.sleep(0.1)  # for the launcher to pass the message on
        self.comm.Abort(1)


def _allowed_cores() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))
