"""The emulated card's switches and counters."""

import os
from dataclasses import dataclass


class CUDARuntimeError(RuntimeError):
    pass


@dataclass
class Card:
    backwards: bool = False  # the order of blocks, and of threads between barriers
    sanitize: bool = bool(os.environ.get("EMULATOR_SANITIZE"))
    present: bool = not os.environ.get("EMULATOR_NO_CARD")
    memory: int = 80 * 2**30

    host_reads: int = 0
    values_read: int = 0
    launches: int = 0  # of kernels, whether or not from a graph
    graph_launches: int = 0
    capturing: bool = False

    def transfer(self):
        if self.capturing:
            raise CUDARuntimeError("the host may not wait for the device during capture")

    def read(self, values):
        self.transfer()
        self.host_reads += 1
        self.values_read += values


card = Card()
