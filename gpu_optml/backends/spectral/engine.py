"""Adds steps in the modes of a linear part to an engine, which takes all other steps itself."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

from ...core.arrays import Array
from ...core.engine import Engine
from ...core.plan import Log, Plan
from ...core.scheme import SLOPE, TERMS, Scheme, Stage
from ...core.spectral import SpectralMethod, SpectralStepper
from ...core.system import Growth, Method, Radius, System
from ...discrete.grid import Grid
from ...discrete.linear_part import NoTransform, linear_parts
from ..host_loop import HostLoopEngine
from .cost import spectral_cost
from .on_arrays import ArrayWorkspace
from .system import GridSystem

# Round-off in a slope reaches the result through φ(hL), which damps all but a few of its modes.
_NOISE_SHARE = 1e-3


class _NoMethod:
    """Stands for a method in the inner engine, which then holds little more than a slope."""

    scheme = Scheme(lambda count: (Stage(SLOPE, (SLOPE,)),), range(1, 2), TERMS + 1)

    def __init__(self, slope: Array | None = None) -> None:
        self.kept, self.in_single_precision = {"slope": slope}, self

    def stepper(self, system: System) -> "_NoMethod":
        return _NoMethod(system.space.zeros())


_NO_METHOD: Any = _NoMethod()


class SpectralEngine(HostLoopEngine):
    """Between runs, `inner` holds the state."""

    _system: GridSystem

    def __init__(self, inner: Engine, grid: Grid) -> None:
        super().__init__(inner.goal, inner.size, inner.fields, inner.epsilon)
        self._inner, self._grid = inner, grid
        self._stepper: SpectralStepper | None = None
        shared = "name cursor counted plan_length device_name torch_device setup_seconds"
        vars(self).update({name: getattr(inner, name) for name in shared.split()})

    @cached_property
    def misfit(self) -> str | None:
        """Why no transform applies, if none does."""
        with self.setting_up():
            try:
                self._parts = linear_parts(self._grid)
            except NoTransform as reason:
                return str(reason)
            self._cost = spectral_cost(self._inner, self._grid.program, self._parts)
        return None

    def spectral_cost(self) -> float:
        return math.inf if self.misfit else self._cost

    @property
    def state(self) -> Array:
        return self._inner.state

    def kept(self) -> dict[str, Array]:
        return {} if self._stepper else self._inner.kept()

    def modes(self) -> dict[str, Any] | None:
        return self._stepper.state_dict() if self._stepper else None

    def load_modes(self, modes: dict[str, Any]) -> None:
        assert self._stepper is not None
        self._stepper.load_state_dict(modes)

    def _switch_to(self, method: Method) -> None:
        inner, was_spectral = self._inner, self._stepper is not None
        self._drop_stepper()
        if not isinstance(method, SpectralMethod):
            if was_spectral:
                inner.refresh_slope()
            self._through(inner.use, method)
            return
        if self.misfit:
            raise NoTransform(self.misfit)
        self._through(inner.use, _NO_METHOD)
        for name, array in inner.kept().items():
            if name != SLOPE.kind:
                array[...] = 0  # the modes are float64, and leave no carry
        with self.setting_up():
            self._system = GridSystem(inner, self._parts, self._workspace())
            self._stepper = method.spectral_stepper(self._system)

    def _workspace(self) -> Any:
        workers = getattr(self._inner, "workers", None)
        if workers and all(part.is_real for part in self._parts):
            from .compiled import CompiledWorkspace

            return CompiledWorkspace(workers, self.setting_up)
        return ArrayWorkspace(self._inner.state, getattr(self._inner, "threads", 1))

    def refresh_slope(self) -> None:
        if not self._stepper:
            self._inner.refresh_slope()

    def load(self, plan: Plan) -> None:
        self.use(plan.method)
        if self._stepper:
            super().load(replace(plan, radius=_NOISE_SHARE * plan.radius))
        else:
            self._through(self._inner.load, plan)

    def run(self) -> None:
        if not self._stepper:
            self._through(self._inner.run)
            return
        self._system.take_state()
        if not self.cursor.previous_step:
            self.cursor.evaluations += 1
            self._stepper.start(self._slope_time(), self.cursor.t, self.state)
        try:
            super().run()
        finally:
            self._system.hand_back()

    def attempt(self) -> list[float]:
        assert self._stepper is not None
        return self._stepper.attempt(self.cursor)

    def commit(self) -> None:
        assert self._stepper is not None
        self._stepper.commit(self.cursor)
        self._system.commit()

    def log(self) -> Log:
        return super().log() if self._stepper else self._inner.log()

    def first_step(self, error_order: int) -> float:
        return self._through(self._inner.first_step, error_order)

    def spectral_radius(self, afresh: bool = True) -> Radius:
        return self._through(self._inner.spectral_radius, afresh)

    def estimated_radius(self) -> Radius:
        return self._through(self._inner.estimated_radius)

    def hidden_growth(self) -> Growth:
        return self._through(self._inner.hidden_growth)

    def close(self) -> None:
        self._drop_stepper()
        self._inner.close()

    def _drop_stepper(self) -> None:
        if self._stepper:
            self._stepper = None
            del self._system

    def _through(self, call: Callable[..., Any], *arguments: Any) -> Any:
        """Call the inner engine, and count its first-use work as set-up here too."""
        before = self._inner.setup_seconds
        result = call(*arguments)
        self.setup_seconds += self._inner.setup_seconds - before
        return result
