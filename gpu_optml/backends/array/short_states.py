"""Measures an attempt on a few numbers in plain Python, where NumPy's calls would cost more."""

import math

import numpy as np

from ...core.space import Space
from ...core.system import Attempt


class ShortMeasures:
    """For `error_test`: the sum of the squares, and then the peaks of one real field."""

    def __init__(self, space: Space) -> None:
        self._rtol, self._atol = (
            part.tolist() if part.ndim else [part.item()] * space.length
            for part in (space.rtol, space.atol)
        )

    def __call__(self, y: np.ndarray, attempt: Attempt) -> list[float]:
        state, changes, slopes, errors = attempt
        squares = most_error = most_change = most_speed = most_size = 0.0
        for old, size, change, speed, error, rtol, atol in zip(
            y.tolist(),
            state.tolist(),
            changes.tolist(),
            slopes.tolist(),
            errors.tolist(),
            self._rtol,
            self._atol,
            strict=True,
        ):
            size = abs(size)
            if (old := abs(old)) > size:
                size = old
            tolerance = atol + rtol * size
            if (error := abs(error) / tolerance) > most_error:
                most_error = error
            if (change := abs(change) / tolerance) > most_change:
                most_change = change
            if (speed := abs(speed) / tolerance) > most_speed:
                most_speed = speed
            if (size := size / tolerance) > most_size:
                most_size = size
            # An infinite state would pass any test.
            squares += error * error if tolerance < math.inf else math.nan
        return [squares, most_error, most_change, most_speed, most_size]
