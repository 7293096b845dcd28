"""The monitors' values over time."""

from dataclasses import dataclass, field

import numpy as np


@dataclass
class Curves:
    names: list[str]
    #: Each holds the time, and then the monitors.
    rows: list[list[float]] = field(default_factory=list)

    def columns(self) -> dict[str, np.ndarray]:
        """Empty if there are no monitors."""
        if not self.names:
            return {}
        return dict(zip(["t", *self.names], np.array(self.rows).T.copy(), strict=True))


def at_times(columns: dict[str, np.ndarray], times: np.ndarray) -> dict[str, np.ndarray]:
    """The monitors alone, at some of the times when they were recorded."""
    monitors = (name for name in columns if name != "t")
    return {name: columns[name][np.searchsorted(columns["t"], times)] for name in monitors}
