"""Notices a `fun` that draws random numbers. Error control would make nonsense of its noise."""

from ..backends.array.engine import ArrayEngine
from ..core.arrays import Array

COMPLAINT = (
    "fun gave different results for the same t and y, as if it drew random numbers. Error control "
    "needs a repeatable function: draw the noise beforehand, or use a stochastic solver"
)
_FIRST_CHECK, _CHECK_RATIO = 4, 3  # in rejections, which noise always brings
_ROUNDINGS = 100  # by which sums in no fixed order may differ, as on a GPU
# Noise matters if it is this share of a step's tolerance, or of the slope.
_SHARE_OF_TOLERANCE, _SHARE_OF_SLOPE = 0.1, 1e-3


class RepeatCheck:
    def __init__(self, engine: ArrayEngine) -> None:
        self._engine, self._cursor = engine, engine.cursor
        #: The count of rejections from which it is worth asking.
        self.due = _FIRST_CHECK

    def finds_noise(self, y: Array) -> bool:
        """After an accepted step, which has ended at y."""
        cursor = self._cursor
        self.due = _CHECK_RATIO * cursor.rejected
        engine, space = self._engine, self._engine.space
        slope, tolerance = space.copy(engine.slope_at(y)), space.tolerance(abs(y))
        noise, speed = (space.mean(v, tolerance) for v in (engine.slope_at(y) - slope, slope))
        rounding = _ROUNDINGS * space.epsilon * (speed + cursor.radius * space.mean(y, tolerance))
        matters = min(_SHARE_OF_TOLERANCE / cursor.h, _SHARE_OF_SLOPE * speed)
        return noise > max(rounding, matters, 1 / (engine.t_end - engine.t_start))
