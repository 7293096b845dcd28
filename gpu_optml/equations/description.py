"""A problem, as checked values and SymPy expressions.

    ∂u/∂t = rate(fields and their derivatives, parameters, arrays, x, y, z, t)

Expressions hold only numbers, the symbols made here, sums, products, powers,
`functions.FUNCTIONS` and `operators.OPERATORS`. No name that a user chose appears in one, so none
can reach generated code.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final, Literal

import numpy as np
from sympy import Expr, Symbol

from .operators import Value, outer_parts, walled

AXIS_NAMES = ("x", "y", "z")
COORDINATES = tuple(Symbol(name) for name in AXIS_NAMES)
TIME = Symbol("t")
_NETCDF = (".nc", ".nc4", ".cdf")
_IMAGES = (".png", ".tif", ".tiff", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".pgm")


def field_symbol(index: int) -> Symbol:
    return Symbol(f"u{index}")


def monitor_symbol(index: int) -> Symbol:
    return Symbol(f"m{index}")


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
    """A value, or a derivative along the axis, on an outer cell face.

    Fields in the expression stand for their values on that face.
    """

    kind: Literal["value", "gradient"]
    expression: Expr
    #: Whether no flux in the field's rate crosses it.
    is_sealed: bool = False


PERIODIC: Final = "periodic"
#: Along one axis: the low and the high wall; or None if no condition was given.
Walls = tuple[Wall, Wall] | Literal["periodic"] | None


@dataclass(frozen=True)
class Family:
    """Fields with one equation. The index counts them from 1."""

    index: Symbol
    count: int


@dataclass(frozen=True)
class Noise:
    """mean + amplitude · noise, which is standard normal, or else uniform from 0 to 1."""

    mean: Expr
    amplitude: float
    seed: int
    is_uniform: bool = False


@dataclass(frozen=True)
class ArrayFile:
    """A .npy file, a NetCDF file or an image."""

    path: Path
    #: In a NetCDF file.
    variable: str
    #: What black and white stand for in an image.
    range: tuple[float, float] = (0.0, 1.0)

    @property
    def kind(self) -> Literal["NumPy", "NetCDF", "image"]:
        suffix = self.path.suffix.lower()
        return "NetCDF" if suffix in _NETCDF else "image" if suffix in _IMAGES else "NumPy"


@dataclass(frozen=True, eq=False)
class Data:
    """An array of the user's, with a value for each cell."""

    symbol: Symbol
    source: ArrayFile | np.ndarray
    place: tuple[str, ...]  # in the problem's table


@dataclass(frozen=True, eq=False)
class Equation:
    name: str
    symbol: Symbol
    rate: Expr
    walls: tuple[Walls, ...]  # x first
    family: Family | None = None

    def is_sealed(self, axis: int, end: int) -> bool:
        walls = self.walls[axis]
        return isinstance(walls, tuple) and walls[end].is_sealed


@dataclass(frozen=True, eq=False)
class Field:
    """One component of the state: an equation's field, or a member of its family."""

    name: str
    equation: str
    initial: Expr | Noise | ArrayFile | np.ndarray
    member: int = 0


@dataclass(frozen=True)
class Reduction:
    """One number from the cells inside the mask."""

    kind: Literal["integral", "mean", "min", "max"]
    expression: Expr


@dataclass(frozen=True)
class Saved:
    """A field or a defined name, as files and pictures show it."""

    name: str
    expression: Expr
    #: The variables that it gives: itself, or one for each member of its family.
    variables: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Study:
    """What is recorded of a run, and what ends it early."""

    #: Of snapshots, increasing. A run takes those between its start and its end.
    times: tuple[float, ...] = ()
    reductions: Mapping[Symbol, Reduction] = field(default_factory=dict)
    #: In the reductions' symbols, parameters and time. The i-th is monitor_symbol(i).
    monitors: Mapping[str, Expr] = field(default_factory=dict)
    #: In the monitors' symbols, parameters and time: 1 where it holds, and else 0.
    stop_when: Expr | None = None
    #: Empty if that is all the fields.
    saved: tuple[Saved, ...] = ()

    @property
    def expressions(self) -> list[Expr]:
        """Those that have a value at each cell."""
        return [r.expression for r in self.reductions.values()] + [s.expression for s in self.saved]


@dataclass(frozen=True, eq=False)
class Description:
    axes: tuple[Axis, ...]  # x first
    equations: tuple[Equation, ...]
    fields: tuple[Field, ...]
    parameters: dict[str, float]  # the i-th is parameter_symbol(i)
    t_end: float
    rtol: float = 1e-6
    atol: float = 1e-6
    t_start: float = 0.0
    max_step: float = math.inf
    study: Study = field(default_factory=Study)
    #: Above 0 at the cells that lie inside.
    mask: Expr | None = None
    data: tuple[Data, ...] = ()
    #: The user's defined names. They are written out wherever they are used.
    defined: Mapping[str, Value] = field(default_factory=dict)
    defined_walls: tuple[tuple[Walls, ...], ...] = ()
    #: The problem's file, as messages name it.
    source: str = ""

    @property
    def families(self) -> dict[Symbol, Family]:
        """By the symbol of each field that has members, and of each index."""
        found = {each.symbol: each.family for each in self.equations if each.family}
        return found | {family.index: family for family in found.values()}

    @property
    def wall_expressions(self) -> list[Expr]:
        owners = (*(equation.walls for equation in self.equations), *self.defined_walls)
        pairs = (pair for walls in owners for pair in walls if isinstance(pair, tuple))
        return [wall.expression for pair in pairs for wall in pair]

    def walled_parts(self, expr: Expr) -> list[Expr]:
        """Those parts that may have walls: fields, and defined names that were given some."""
        symbols = {equation.symbol for equation in self.equations}
        return list(dict.fromkeys(p for p in outer_parts(expr) if p.func is walled or p in symbols))

    def walls_of(self, part: Expr) -> tuple[Walls, ...]:
        if part.func is walled:
            return self.defined_walls[int(part.args[1])]
        return next(equation.walls for equation in self.equations if equation.symbol == part)

    def wall(self, part: Expr, axis: int, end: int) -> Wall | None:
        walls = self.walls_of(part)[axis]
        return walls[end] if isinstance(walls, tuple) else None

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
