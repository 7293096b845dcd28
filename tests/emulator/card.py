"""The emulated card's switches and counters."""

import os
from dataclasses import dataclass


class CUDARuntimeError(RuntimeError):
    pass


@dataclass
class Card:
    backwards: bool = False  # the order of blocks, and of threads between barriers
    sanitize: bool = bool(os.environ.get("EMULATOR_SANITIZE"))
    present: bool = True
    memory: int = 80 * 2**30
    count: int = 1  # of cards; they share the switches and counters
    current: int = 0
    busy: bool = False  # as when another process holds it in exclusive mode
    capability: tuple = (9, 0)
    cuda: int = 13  # that CuPy is built for
    driver: int = 13  # the newest CUDA that it runs

    host_reads: int = 0
    values_read: int = 0
    uploads: int = 0  # into new arrays
    launches: int = 0  # of kernels, whether or not from a graph
    operations: int = 0  # on arrays, but for views; each is one launch or more
    bytes_moved: int = 0  # their operands and results
    graph_launches: int = 0
    capturing: bool = False

    def transfer(self):
        if self.capturing:
            raise CUDARuntimeError("the host may not wait for the device during capture")

    def require_current(self, card_id):
        """As on cards with no peer access."""
        if card_id != self.current:
            raise ValueError(
                f"The device where the array resides ({card_id}) is different from the current "
                f"device ({self.current})"
            )

    def read(self, values):
        self.transfer()
        self.host_reads += 1
        self.values_read += values


card = Card()
