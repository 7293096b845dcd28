"""The Python side of `threads`: starts the helpers, and hands them tasks."""

import os
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np

from ..subset.tree import record_of
from . import threads
from .memory import aligned_zeros
from .native import native
from .records import Job


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def drivers() -> dict[str, Any]:
    job = [record_of(Job)]
    return native(
        {
            threads.sweep: job,
            threads.attempt: job,
            threads.commit: job,
            threads.assist: [],
            threads.share_out: [],
        }
    )


class Workers:
    """`count` threads, the caller among them, which divide all work into `shares`."""

    def __init__(self, count: int, shares: int) -> None:
        self.count, self.shares, self._drivers = count, shares, drivers()
        self.signals = aligned_zeros(threads.LINE * (1 + shares), np.dtype(np.int64))
        self.signals[[threads.THREADS, threads.SHARES]] = count, shares
        self.signals_at = self.signals.ctypes.data
        self._pool = ThreadPoolExecutor(max(count - 1, 1))
        self._helpers: list[Future | None] = [None] * (count - 1)

    def run(self, task: int, record: int) -> None:
        """Calls task(record, share, shares, thread) for each share. Both are addresses."""
        self.wake()
        self._drivers["share_out"](self.signals_at, task, record)

    def wake(self) -> None:
        for i, helper in enumerate(self._helpers):
            if helper is None or helper.done():
                self._helpers[i] = self._pool.submit(self._assist, i + 1)

    def close(self) -> None:
        self._pool.shutdown(wait=False)

    def _assist(self, thread: int) -> None:
        """As a method, it keeps the signals alive for as long as it polls."""
        self._drivers["assist"](self.signals_at, thread)
