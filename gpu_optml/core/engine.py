"""What every engine offers, and what they share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from time import perf_counter

from array_api_compat import array_namespace, device

from .arrays import Array
from .errors import IntegrationError
from .plan import Log, Plan
from .rules import Cursor


@dataclass(frozen=True)
class Task:
    """How far and how well to integrate. Time runs forwards."""

    t_start: float
    t_end: float
    rtol: float | Array
    atol: float | Array
    max_step: float = math.inf


class Engine(ABC):
    """Holds the state, carries out plans, and serves as the controller's `Sensors`."""

    name: str
    size: int
    #: The device in words, for people.
    device_name = "cpu"
    torch_device = "cpu"
    plan_length = 32
    radius_is_bound = True

    def __init__(self, task: Task) -> None:
        self.task = task
        self.t_end = task.t_end
        self.cursor = Cursor(t=task.t_start, max_step=task.max_step)
        #: Time spent on kernels that were first needed in mid-run. It counts as set-up.
        self.compile_seconds = 0.0

    @property
    @abstractmethod
    def state(self) -> Array:
        """The state at `cursor.t`, on its device. It may be a view that the next run changes."""

    @abstractmethod
    def load(self, plan: Plan) -> None:
        """Make `plan` the current plan, and install it in the cursor."""

    @abstractmethod
    def run(self) -> None:
        """Follow the plan towards `cursor.stop`; `cursor.outcome` then says why it returned."""

    @abstractmethod
    def log(self) -> Log:
        """The rows of the current plan so far."""

    @abstractmethod
    def first_step(self, error_order: int) -> float: ...

    @abstractmethod
    def spectral_radius(self, afresh: bool = True) -> float: ...

    def hidden_growth(self) -> float:
        return 0.0

    def close(self) -> None:  # noqa: B027 (most engines hold nothing)
        """Release threads and other resources. The state stays readable."""

    @cached_property
    def rtol(self) -> float:
        return _smallest(self.task.rtol)

    @cached_property
    def noise_floor(self) -> float:
        y = self.state
        return float(array_namespace(y).finfo(y.dtype).eps) / self.rtol

    def components(self, count: int) -> Array:
        y = self.state
        xp = array_namespace(y)
        flat = spread_indices(math.prod(y.shape), xp.arange(count, device=device(y)))
        index = []
        for extent in reversed(y.shape):
            index.append(flat % extent)
            flat = flat // extent
        return y[tuple(reversed(index))]

    @contextmanager
    def compiling(self) -> Iterator[None]:
        start = perf_counter()
        yield
        self.compile_seconds += perf_counter() - start


def spread_indices(size: int, counter: Array) -> Array:
    """Evenly spaced indices into `size` items, one for each of `counter` = 0, 1, 2, ..."""
    return counter * (size - 1) // max(counter.shape[0] - 1, 1)


def _smallest(tolerance: float | Array) -> float:
    if isinstance(tolerance, int | float):
        return max(tolerance, 1e-300)
    return max(float(array_namespace(tolerance).min(tolerance)), 1e-300)


def hairer_step(
    fun: Callable[[float, Array], Array],
    norm: Callable[[Array], float],
    cursor: Cursor,
    t_end: float,
    y: Array,
    slope: Array,
    error_order: int,
) -> float:
    """A first step, from the sizes of y, y' and y'' (Hairer, Nørsett and Wanner, II.4).

    `norm` measures in units of the tolerance. Calls `fun` once, within the span.
    """
    t, span = cursor.t, min(t_end - cursor.t, cursor.max_step)
    size, speed = norm(y), norm(slope)
    if math.isnan(speed):
        raise IntegrationError(t, "the right-hand side gives NaN at the initial state")
    trial = min(0.01 * size / speed if 1e-5 <= min(size, speed) <= speed < math.inf else 1e-6, span)
    bend = norm(fun(min(t + trial, t_end), y + trial * slope) - slope) / trial
    fastest = max(speed, bend)
    if 1e-15 < fastest < math.inf:
        step = (0.01 / fastest) ** (1 / error_order)
    else:
        step = max(1e-6, 1e-3 * trial)
    # Far from t = 0, the estimate may lie below what t can resolve.
    return max(min(100 * trial, step, span), 1e-14 * abs(t))
