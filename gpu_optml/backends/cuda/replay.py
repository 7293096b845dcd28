"""Launches a plan's rounds as graphs, and reads the status once for many attempts."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from ...core.arrays import Array
from ...core.cursor import RUNNING
from ..subset.records import Packing
from ..subset.tree import Record
from .rounds import Status, sweeps_per_round
from .source import RULE_OPTIONS, RULE_THREADS, rule_source
from .sweeper import Sweeper

_GRAPH_ROUNDS = (16, 4, 1)
# Of a replay. It bounds the launches that are wasted if a plan ends early.
_MOST_LAUNCHES = 1024
_BLIND_ATTEMPTS = 16  # where nothing says how many more there will be
_PACE_MARGIN = 1.1  # a few idle launches cost less than another read


class Replayer:
    """For one sweeper, and plans whose `Status` has the type `record`."""

    def __init__(
        self,
        cupy: Any,
        sweeper: Sweeper,
        record: Record,
        setting_up: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self._sweeper, self._setting_up = sweeper, setting_up
        module = cupy.RawModule(code=rule_source(record), options=RULE_OPTIONS)
        self._begin, self._end_round = map(module.get_function, ("begin", "end_round"))
        self._words = cupy.zeros(record.words, np.int64)
        # The default stream cannot be captured, but a graph can be launched on it.
        self._capture_stream = cupy.cuda.Stream(non_blocking=True)
        self._graphs: dict[tuple[int, int], Any] = {}
        self._pace = 0.0  # time gained per attempt, lately

    def run(self, status: Status, packing: Packing) -> None:
        """Follow the plan towards the cursor's stop."""
        c = status.stepping.cursor
        self._start(status, packing)
        while c.outcome == RUNNING:
            t, attempts = c.t, c.attempts
            self._replay(*self._rounds_ahead(status))
            packing.unpack(self._words.get())
            if c.attempts > attempts:
                self._pace = (c.t - t) / (c.attempts - attempts)

    def run_singly(
        self, status: Status, packing: Packing, attempt: Callable[[Array], list[float]]
    ) -> None:
        """Likewise, but `attempt` launches each attempt's sweeps, and gives its measures."""
        c, sweeper = status.stepping.cursor, self._sweeper
        self._start(status, packing)
        packing.unpack(self._words.get())
        while c.outcome == RUNNING:
            self._close_round(sweeper.sweeps(c.stages), sweeper.given(attempt(self._words)))
            packing.unpack(self._words.get())

    def _start(self, status: Status, packing: Packing) -> None:
        status.stepping.cursor.outcome = RUNNING
        self._words.set(packing.pack())
        self._begin((1,), (1,), (self._words, self._sweeper.weights))

    def _close_round(self, length: int, measuring: tuple[Any, ...]) -> None:
        covered = np.int64(length), np.int64(self._sweeper.depth)
        arguments = (self._words, self._sweeper.weights, *covered, *measuring)
        self._end_round((1,), (RULE_THREADS,), arguments)

    def _rounds_ahead(self, status: Status) -> tuple[int, int]:
        """Their length and their number: a little more than it should take to reach the stop."""
        c, budget, sweeper = status.stepping.cursor, status.stepping.budget, self._sweeper
        counts = sweeper.scheme.counts
        sweeps = sweeper.sweeps(min(max(c.stages, counts[0]), counts[-1]))
        length = sweeps_per_round(sweeps, sweeper.scheme)
        attempts: float = budget - c.attempts
        if attempts <= 0:  # the rule is finishing a cycle
            attempts = min(2 * budget - c.attempts, _BLIND_ATTEMPTS)
        needed = _PACE_MARGIN * (c.stop - c.t) / self._pace + 1 if self._pace else _BLIND_ATTEMPTS
        attempts = math.ceil(min(attempts, needed))
        rounds = attempts * -(-sweeps // length) - status.progress.sweeps // length
        return length, max(1, min(rounds, _MOST_LAUNCHES // (length * sweeper.launches + 1)))

    def _replay(self, length: int, rounds: int) -> None:
        for size in _GRAPH_ROUNDS:
            count, rounds = divmod(rounds, size)
            if count and (length, size) not in self._graphs:
                with self._setting_up():
                    self._graphs[length, size] = self._capture(length, size)
            for _ in range(count):
                self._graphs[length, size].launch()

    def _capture(self, length: int, rounds: int) -> Any:
        sweeper = self._sweeper
        with self._capture_stream as stream:
            stream.begin_capture()
            for _ in range(rounds):
                for ahead in range(length):
                    sweeper.launch(self._words, ahead)
                self._close_round(length, sweeper.measuring)
            return stream.end_capture()
