"""What results show of a state: its fields or the saved names, with NaN outside the mask."""

import math

from ..core.arrays import Array, namespace_of
from .evaluator import Evaluator
from .setup import Placement
from .team import Team


class View:
    def __init__(self, placement: Placement, team: Team) -> None:
        saved = [each.expression for each in placement.grid.description.study.saved]
        self._saved = Evaluator(saved, placement, team) if saved else None
        self._inside = placement.inside

    def masked(self, values: Array) -> Array:
        """The last axes are those of the rank's own cells."""
        if self._inside is None:
            return values
        return namespace_of(values).where(self._inside, values, math.nan)

    def variables(self, t: float, state: Array) -> Array:
        """Those of a snapshot. Every rank calls this."""
        return self.masked(self._saved(t, state) if self._saved else state)

    def close(self) -> None:
        if self._saved:
            self._saved.close()
