"""What results show of a state."""

import math

from array_api_compat import array_namespace

from ..core.arrays import Array
from .setup import Placement


class View:
    def __init__(self, placement: Placement) -> None:
        grid, self.inside = placement.grid, None
        if grid.inside is not None:
            self.inside = placement.backend.to_device(grid.inside[grid.slab.own].copy())

    def masked(self, values: Array) -> Array:
        """With NaN outside the mask. The last axes are those of the rank's own cells."""
        if self.inside is None:
            return values
        return array_namespace(values).where(self.inside, values, math.nan)
