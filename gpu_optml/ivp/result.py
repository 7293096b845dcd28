"""What `solve_ivp` returns."""

from typing import Any

import numpy as np

from ..core.arrays import Array, reshaped


class OdeResult(dict[str, Any]):
    """SciPy's result fields and a few more, as keys and as attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the result has no field {name!r}")
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def __dir__(self) -> list[str]:
        return list(self)

    def __repr__(self) -> str:
        with np.printoptions(threshold=6, edgeitems=2):
            lines = [f"{name:>10}: {value}" for name, value in self.items()]
        return "\n".join(line.replace("\n", "\n" + " " * 12) for line in lines)


class _Nothing(np.ndarray):
    """SciPy returns empty lists, and its users ask `if not result.t`, which NumPy refuses."""

    def __bool__(self) -> bool:
        return False

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array.view(np.ndarray)


def false_if_empty(array: Array) -> Array:
    return array.view(_Nothing) if type(array) is np.ndarray and not array.shape[-1] else array


def time_last(rows: Array, shape: tuple) -> Array:
    """A row per time, as states with a last axis of time. No data moves."""
    return reshaped(rows.T, (*shape, rows.shape[0]))
