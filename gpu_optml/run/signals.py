"""Ctrl-C and SIGTERM, held back until the run stands where it can be saved."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic
from types import FrameType

Handler = Callable[[int, FrameType | None], None]


class Interrupted(KeyboardInterrupt):
    """A signal ended the run at time `t`. Its notes say what was saved."""

    def __init__(self, t: float, number: int) -> None:
        super().__init__(t, number)
        self.t = t
        self.signal = signal.Signals(number)

    def __str__(self) -> str:
        return f"stopped at t = {self.t:.9g} by {self.signal.name}"


@contextmanager
def handling_signals(handler: Handler) -> Iterator[None]:
    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
    earlier = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, previous in earlier.items():
            signal.signal(number, signal.SIG_DFL if previous is None else previous)


class SignalLatch:
    """A handler that remembers the first signal. Another Ctrl-C does not wait."""

    def __init__(self) -> None:
        self.number = 0
        self._when = 0.0

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if not self.number:
            self.number, self._when = number, monotonic()
        elif number == signal.SIGINT and monotonic() > self._when + 1:
            # Sooner than that it is the same key press, passed on by a launcher.
            raise KeyboardInterrupt
