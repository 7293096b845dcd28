"""What every engine offers, and what they share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from time import perf_counter
from typing import Any

from array_api_compat import device

from .arrays import Array, namespace_of
from .cursor import Cursor, Floats
from .error_test import STRICT, ErrorTest
from .plan import Log, Plan
from .precision import is_single
from .rules import MAX_ATTEMPTS, ModelLink, Stepping
from .system import Goal, Growth, Method, Radius


class Engine(ABC):
    """Holds the state, carries out plans, and serves as the controller's `Sensors`."""

    name: str
    #: The device in words, for people.
    device_name = "cpu"
    torch_device = "cpu"
    plan_length = 32
    radius_is_bound = True

    def __init__(self, goal: Goal, size: int, fields: int, epsilon: float) -> None:
        self.goal, self.t_start, self.t_end = goal, goal.t_start, goal.t_end
        self.size, self.fields, self.epsilon = size, fields, epsilon
        #: In single precision a step's change can vanish beside the state, so a carry keeps it.
        self.compensated = is_single(epsilon)
        self.cursor = Cursor(t=goal.t_start, max_step=goal.max_step, latest=goal.t_end)
        self.cursor.pulse, self.cursor.stiff_pulse = goal.pulse, goal.stiff_pulse
        #: The values that count in a mean.
        self.counted = size
        self.method: Method | None = None
        #: Time spent on first-use work, such as compiling, even in mid-run.
        self.setup_seconds = 0.0

    @property
    @abstractmethod
    def state(self) -> Array:
        """The state at `cursor.t`, on its device. It may be a view that the next run changes."""

    @abstractmethod
    def kept(self) -> dict[str, Array]:
        """Views, shaped like the state, of what else the method in use carries between steps.

        They have the names in `scheme`. To resume a run, call `use` and then write to them.
        """

    def modes(self) -> dict[str, Any] | None:
        """What a `SpectralMethod` in use carries between steps, on the host."""
        return None

    def load_modes(self, modes: dict[str, Any]) -> None:
        raise NotImplementedError("this engine takes no steps in modes")

    def spectral_cost(self) -> float:
        return math.inf

    def use(self, method: Method) -> None:
        """Take the coming attempts with this method."""
        method = method.in_single_precision if self.compensated else method
        if method is not self.method:
            self._switch_to(method)
            self.method, self.cursor.previous_step = method, 0.0

    @abstractmethod
    def _switch_to(self, method: Method) -> None:
        """`self.method` is still the one before. If that is None, the slope is needed too."""

    @abstractmethod
    def refresh_slope(self) -> None:
        """Evaluate the slope at the state, as `cursor.earliest` now sees it."""

    @abstractmethod
    def load(self, plan: Plan) -> None:
        """Make `plan` the current plan."""

    @abstractmethod
    def run(self) -> None:
        """Follow the plan towards `cursor.stop`; `cursor.outcome` then says why it returned."""

    @abstractmethod
    def log(self) -> Log:
        """The rows of the current plan so far."""

    @abstractmethod
    def first_step(self, error_order: int) -> float: ...

    @abstractmethod
    def spectral_radius(self, afresh: bool = True) -> Radius: ...

    @abstractmethod
    def estimated_radius(self) -> Radius: ...

    def hidden_growth(self) -> Growth:
        return Growth()

    def close(self) -> None:  # noqa: B027 (most engines hold nothing)
        """Release threads and other resources. The state stays readable."""

    @cached_property
    def rtol(self) -> float:
        rtol = self.goal.rtol
        return rtol if isinstance(rtol, float) else float(namespace_of(rtol).min(rtol))

    @property
    def noise_floor(self) -> float:
        return self.epsilon / self.rtol

    def components(self, count: int) -> Array:
        y = self.state
        flat = spread_indices(math.prod(y.shape), namespace_of(y).arange(count, device=device(y)))
        index = []
        for extent in reversed(y.shape):
            index.append(flat % extent)
            flat = flat // extent
        return y[tuple(reversed(index))]

    @contextmanager
    def setting_up(self) -> Iterator[None]:
        before, start = self.setup_seconds, perf_counter()
        yield
        self.setup_seconds = before + perf_counter() - start

    def _stepping(self, plan: Plan, link: ModelLink, log: Floats) -> Stepping:
        """Set the engine and its cursor up for `plan`."""
        self.use(plan.method)
        method = self.method or plan.method
        cursor, kind = self.cursor, STRICT if method.stabilised else plan.test
        cursor.attempts, cursor.radius = 0, plan.radius
        return Stepping(
            cursor,
            plan.rule,
            method.stage_rules,
            ErrorTest.make(
                kind, method.error_order, self.counted, self.fields, self.rtol, self.epsilon
            ),
            link,
            log,
            budget_of(plan),
            plan.patience,
            min(plan.longest, cursor.max_step),
        )

    def _slope_time(self) -> float:
        cursor = self.cursor
        return min(max(cursor.t, cursor.earliest), cursor.latest)


def budget_of(plan: Plan) -> int:
    """A plan may take up to twice this many attempts."""
    return max(1, min(plan.attempts, MAX_ATTEMPTS // 2))


def spread_indices(size: int, counter: Array) -> Array:
    """Evenly spaced indices into `size` items, one for each of `counter` = 0, 1, 2, ..."""
    return counter * (size - 1) // max(counter.shape[0] - 1, 1)
