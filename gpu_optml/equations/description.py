"""A reaction-diffusion problem, as checked values and SymPy expressions.

    ∂u/∂t = diffusion · ∇²u + reaction(fields, parameters, x, y, z, t)

Expressions hold only numbers, the symbols made here, sums, products, powers and
`functions.FUNCTIONS`. No name that a user chose appears in one, so none can reach generated code.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from sympy import Expr, Symbol

AXIS_NAMES = ("x", "y", "z")
COORDINATES = tuple(Symbol(name) for name in AXIS_NAMES)
TIME = Symbol("t")


def field_symbol(index: int) -> Symbol:
    return Symbol(f"u{index}")


def parameter_symbol(index: int) -> Symbol:
    return Symbol(f"p{index}")


@dataclass(frozen=True)
class Axis:
    """`cells` equal cells. With `on_points`, the outer cell centres lie on `low` and `high`."""

    low: float
    high: float
    cells: int
    on_points: bool = False

    @property
    def spacing(self) -> float:
        return (self.high - self.low) / (self.cells - self.on_points)

    def centres(self, indices: np.ndarray | None = None) -> np.ndarray:
        indices = np.arange(self.cells) if indices is None else indices
        return self.low + (indices + (0.0 if self.on_points else 0.5)) * self.spacing


@dataclass(frozen=True)
class Wall:
    """A value, or a derivative along the axis, on an outer cell face. It may not use fields."""

    kind: Literal["value", "gradient"]
    expression: Expr


@dataclass(frozen=True)
class Noise:
    """mean + amplitude · standard normal noise."""

    mean: Expr
    amplitude: float
    seed: int


@dataclass(frozen=True, eq=False)
class Field:
    name: str
    diffusion: Expr  # of parameters alone
    reaction: Expr
    initial: Expr | Noise | Path | np.ndarray
    #: For x, y, z: the low and the high wall, or None where the field is periodic or does
    #: not diffuse.
    walls: tuple[tuple[Wall, Wall] | None, ...]


@dataclass(frozen=True, eq=False)
class Description:
    axes: tuple[Axis, ...]  # x first
    fields: tuple[Field, ...]
    parameters: dict[str, float]  # the i-th is parameter_symbol(i)
    t_end: float
    rtol: float = 1e-6
    atol: float = 1e-6

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the state: fields, then z, y, x."""
        return (len(self.fields), *(axis.cells for axis in reversed(self.axes)))

    @property
    def parameter_values(self) -> dict[Symbol, float]:
        return {parameter_symbol(i): value for i, value in enumerate(self.parameters.values())}


@dataclass(frozen=True)
class Slab:
    """Cells start to stop along the slowest axis, stored with `halo` more on each side."""

    start: int
    stop: int
    halo: int = 0

    @property
    def own(self) -> slice:
        """The slab's own cells among the stored ones."""
        return slice(self.halo, self.halo + self.stop - self.start)

    def indices(self, cells: int) -> np.ndarray:
        """The index in the whole grid of each stored cell; halos wrap around."""
        return np.arange(self.start - self.halo, self.stop + self.halo) % cells
