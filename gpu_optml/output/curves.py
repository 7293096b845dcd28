"""The monitors' values over time."""

from dataclasses import dataclass, field

import numpy as np


@dataclass
class Curves:
    names: list[str]
    #: Each holds the time, and then the monitors.
    rows: list[list[float]] = field(default_factory=list)

    def columns(self, time: str = "t") -> dict[str, np.ndarray]:
        """Empty if there are no monitors."""
        if not self.names:
            return {}
        return dict(zip([time, *self.names], np.array(self.rows).T.copy(), strict=True))
