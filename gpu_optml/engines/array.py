"""The array engine: any right-hand side, on NumPy, CuPy or torch arrays."""

import math
from collections.abc import Callable

from array_api_compat import array_namespace, device, is_cupy_array, is_torch_array

from ..arrays import Array
from ..tableau import Tableau
from .base import Task, hairer_step
from .host_loop import HostLoopEngine
from .radius import RadiusEstimator

Function = Callable[[float, Array], Array]


class ArrayEngine(HostLoopEngine):
    """Steps y' = fun(t, y). `radius(t, y)` bounds the spectral radius; else it is estimated."""

    name = "array"

    def __init__(
        self,
        fun: Function,
        y0: Array,
        task: Task,
        radius: Callable[[float, Array], float] | None = None,
    ) -> None:
        super().__init__(task)
        self.xp = xp = array_namespace(y0)
        self._fun, self._radius, self._shape = fun, radius, y0.shape
        self.radius_is_bound = radius is not None
        self._estimator = RadiusEstimator(self._evaluate, task)
        self._y = self._y_new = xp.reshape(xp.asarray(y0, copy=True), (-1,))
        self._tableau: Tableau | None = None
        self._k = xp.empty((1, self._y.shape[0]), dtype=y0.dtype, device=device(y0))
        self._slope_known = False
        if is_torch_array(y0):
            self.torch_device = self.device_name = str(y0.device)
        elif is_cupy_array(y0):
            self.torch_device = self.device_name = f"cuda:{y0.device.id}"

    @property
    def state(self) -> Array:
        return self.xp.reshape(self._y, self._shape)

    def use(self, tableau: Tableau) -> None:
        if tableau is self._tableau:
            return
        xp, like = self.xp, {"dtype": self._y.dtype, "device": device(self._y)}
        slope = xp.asarray(self._k[0, :], copy=True)
        del self._k
        self._k = xp.empty((tableau.stages, self._y.shape[0]), **like)
        self._k[0, :] = slope
        *self._a, self._b, self._e = (
            xp.asarray([float(x) for x in row], **like)
            for row in (*tableau.a, tableau.b, tableau.e)
        )
        self._c = [float(c) for c in tableau.c]
        self._tableau, self._fsal = tableau, tableau.fsal

    def attempt(self, t: float, h: float, t_next: float) -> float:
        xp, y, k = self.xp, self._y, self._k
        self._slope()
        for s in range(1, len(self._c)):
            stage = y + h * (self._a[s] @ k[:s, :])
            if self._fsal and s == len(self._c) - 1:
                self._y_new = xp.asarray(stage, copy=True)
            k[s, :] = self._evaluate(t_next if self._c[s] == 1 else t + self._c[s] * h, stage)
        if not self._fsal:
            self._y_new = y + h * (self._b @ k)
        size = xp.maximum(xp.abs(y), xp.abs(self._y_new))
        # The last term turns an infinite result, which would pass any test, into NaN.
        return self._norm(h * (self._e @ k) + 0 * size, size)

    def commit(self) -> None:
        self._y = self._y_new
        self._slope_known = self._fsal
        if self._fsal:
            self._k[0, :] = self._k[-1, :]

    def first_step(self, error_order: int) -> float:
        size = self.xp.abs(self._y)
        return hairer_step(
            self._evaluate,
            lambda vector: self._norm(vector, size),
            self.cursor,
            self.t_end,
            self._y,
            self._slope(),
            error_order,
        )

    def spectral_radius(self, precise: bool = True) -> float:
        if self._radius is not None:
            return self._radius(self.cursor.t, self.state)
        return self._estimator.estimate(self.cursor.t, self._y, self._slope(), precise)

    def _slope(self) -> Array:
        if not self._slope_known:
            self._k[0, :] = self._evaluate(self.cursor.t, self.xp.asarray(self._y, copy=True))
            self._slope_known = True
        return self._k[0, :]

    def _evaluate(self, t: float, y: Array) -> Array:
        self.cursor.evaluations += 1
        return self.xp.reshape(self._fun(t, self.xp.reshape(y, self._shape)), (-1,))

    def _norm(self, vector: Array, size: Array) -> float:
        scaled = self.xp.abs(vector) / (self.task.atol + self.task.rtol * size)
        return math.sqrt(float(scaled @ scaled) / scaled.shape[0])
