"""Writes operators out as second-order differences of neighbouring cells.

Fluxes lie on the faces. There a field is the mean of its two cells, a derivative along the
face's normal is their difference, and one across it is the mean of their central differences.
What needs neighbours and is no field becomes an array of its own, for an earlier pass to fill.
"""

from dataclasses import dataclass, replace

import sympy
from sympy import Expr, Symbol

from ..core.errors import InputError
from ..equations.algebra import is_true
from ..equations.description import (
    AXIS_NAMES,
    COORDINATES,
    PERIODIC,
    TIME,
    Description,
    Equation,
    Family,
)
from ..equations.families import family_of, summed
from ..equations.functions import second_difference, select
from ..equations.operators import (
    ALONG_AN_AXIS,
    OPERATORS,
    derivative,
    divergence,
    face_mean,
    member_sum,
    size,
    walled,
)
from .program import HIGH, LOW, Beyond, Neighbour, Sample
from .walls import SPACINGS, Side, outward, without_derivatives

#: For each axis, the number of cells that come after a cell.
CELLS_AFTER = tuple(Symbol(f"{name}_after") for name in AXIS_NAMES)
# Parts of all equations, written out as differences. Set-up time grows at least in proportion.
LARGEST_PROGRAM = 100_000


@dataclass(frozen=True)
class _Face:
    axis: int
    end: int
    wraps: bool
    is_sealed: bool


class Stencils:
    """Collects the arrays, neighbours and samples that the expressions so far have needed."""

    def __init__(self, description: Description) -> None:
        self._description, self._owner = description, description.equations[0]
        self.arrays: dict[Symbol, Expr] = {}
        self._symbols: dict[Expr, Symbol] = {}  # of the arrays
        self._sides: dict[tuple[int, int, bool], Side] = {}
        self.neighbours: dict[Symbol, Neighbour] = {}
        self.samples: dict[Symbol, Sample] = {}
        self.families = description.families
        self._fields = {equation.symbol for equation in description.equations}
        self._data = [data.symbol for data in description.data]
        self._placed = {*COORDINATES, *self._data}
        self._is_rate, self._parts = False, 0
        #: For this owner. Nested operators would otherwise ask for the same cell many times.
        self._lowered: dict[Expr, Expr] = {}

    def __call__(self, expr: Expr, owner: Equation | None = None) -> Expr:
        """At a cell; 0 outside the mask. The `owner` of a rate lends it its sealed walls."""
        self._owner, self._is_rate = owner or self._description.equations[0], owner is not None
        self._lowered.clear()
        mask, lowered = self._description.mask, self._counted(self._at_cell(expr))
        return lowered if mask is None else select(is_true(mask), lowered, 0)

    def family_of(self, lowered: Expr) -> Family | None:
        return family_of(lowered, self.families)

    def _counted(self, lowered: Expr) -> Expr:
        self._parts += size(lowered)
        if self._parts > LARGEST_PROGRAM:
            raise InputError(
                f"written out as differences, the equations have more than {LARGEST_PROGRAM} parts"
            )
        if lowered.has(sympy.zoo, sympy.nan):
            raise InputError("this divides by, or takes the log of, a derivative that is always 0")
        return lowered

    def _at_cell(self, expr: Expr) -> Expr:
        if expr not in self._lowered:
            self._lowered[expr] = self._written_out(expr)
        return self._lowered[expr]

    def _written_out(self, expr: Expr) -> Expr:
        if not expr.has(*OPERATORS):
            return expr
        if expr.func is walled:
            return self._array(self._at_cell(expr.args[0]))
        if expr.func is member_sum:
            return self._array(summed(expr, self._at_cell(expr.args[0]), self.families))
        if expr.func not in ALONG_AN_AXIS:
            return expr.func(*map(self._at_cell, expr.args))
        operand, axis = expr.args[0], int(expr.args[1])
        faces = self._faces(operand, axis)
        if expr.func is divergence:
            return self._divergence(operand, *faces)
        low, high = (self._on_face(operand, face) for face in faces)
        return (low + high) / 2 if expr.func is face_mean else (high - low) * (1 / SPACINGS[axis])

    def _faces(self, operand: Expr, axis: int) -> tuple[_Face, _Face]:
        description, owner = self._description, self._owner
        owners = [*map(description.walls_of, description.walled_parts(operand)), owner.walls]
        owners += [equation.walls for equation in description.equations]
        wraps = next((walls[axis] for walls in owners if walls[axis]), None) == PERIODIC
        sealed = [self._is_rate and owner.is_sealed(axis, end) for end in (LOW, HIGH)]
        return _Face(axis, LOW, wraps, sealed[LOW]), _Face(axis, HIGH, wraps, sealed[HIGH])

    def _divergence(self, flux: Expr, low: _Face, high: _Face) -> Expr:
        spacing, total, general = SPACINGS[low.axis], sympy.S.Zero, []
        factor, flux = self._uniform_factor(flux)
        for term in sympy.Add.make_args(flux):
            weight, rest = self._uniform_factor(term)
            if rest.func is derivative and rest.args[1] == low.axis:
                before, centre, after = self._three_cells(rest.args[0], low, high)
                total += factor * weight / spacing**2 * second_difference(before, centre, after)
            else:
                general.append(term)
        if general:
            total += factor / spacing * self._flux_difference(sympy.Add(*general), low, high)
        return total

    def _three_cells(self, operand: Expr, low: _Face, high: _Face) -> tuple[Expr, Expr, Expr]:
        faces = (replace(face, wraps=face.wraps and not face.is_sealed) for face in (low, high))
        before, after = (self._beside(operand, face, face.is_sealed) for face in faces)
        return before[1], before[0], after[1]

    def _flux_difference(self, flux: Expr, low: _Face, high: _Face) -> Expr:
        """Each face's flux is worked out once, by the cell before it, so none is lost."""
        leaving = self._on_face(flux, high)
        if self._description.mask is not None:
            leaving = select(self._is_open(high), leaving, 0)
        if high.is_sealed:
            leaving = select(CELLS_AFTER[high.axis], leaving, 0)
        array, entering = self._array(leaving), None
        if low.is_sealed:
            entering = sympy.S.Zero
        elif not low.wraps:
            entering = self._on_face(flux, low)
            ghosts = {s: n.ghost for s, n in self.neighbours.items() if entering.has(s)}
            entering = entering.xreplace(ghosts)
        return array - self._neighbour(array, low, entering)

    def _on_face(self, expr: Expr, face: _Face) -> Expr:
        x, step = COORDINATES[face.axis], outward(face.axis, face.end)
        if expr.func is derivative and expr.args[1] == face.axis:
            centre, beside = self._beside(expr.args[0], face)
            return (beside - centre) * (1 / step)
        if expr.func is face_mean:
            return self._on_face(expr.args[0], face)
        if expr.func in OPERATORS or expr in self._fields or expr in self._data:
            return sympy.Add(*self._beside(expr, face, follows_wall=expr.func is derivative)) / 2
        if expr.is_Atom:
            return x + step / 2 if expr == x else expr
        return expr.func(*(self._on_face(part, face) for part in expr.args))

    def _beside(
        self, expr: Expr, face: _Face, level: bool = False, follows_wall: bool = False
    ) -> tuple[Expr, Expr]:
        """At a cell and at its neighbour. With `level`, the ghost is the cell itself."""
        factor, rest = self._uniform_factor(expr)
        if rest == 1:
            return expr, expr
        if factor != 1:
            centre, beside = self._beside(rest, face, level)
            return factor * centre, factor * beside
        if expr.is_Add and not self._is_static(expr) and all(map(self._is_plain, expr.args)):
            centres, besides = zip(*(self._beside(t, face, level) for t in expr.args), strict=True)
            return sympy.Add(*centres), sympy.Add(*besides)
        if self._is_static(expr):
            centre, beside = expr, self._sample(expr, face, "repeat" if level else "extend")
        else:
            centre = self._array(self._at_cell(expr))
            ghost = centre if level or face.wraps else self._ghost(expr, centre, face, follows_wall)
            beside = self._neighbour(centre, face, None if face.wraps else ghost)
        if self._description.mask is None:
            return centre, beside
        return centre, select(self._is_open(face), beside, centre)

    def _ghost(self, expr: Expr, centre: Symbol, face: _Face, follows_wall: bool) -> Expr:
        """A derivative across the normal that `follows_wall` is that of the operand's ghost."""
        operand = expr.args[0] if follows_wall else expr
        smooth = without_derivatives(operand, self.families)
        ghost = self._side(face, follows_wall).ghost(smooth)
        if ghost == smooth:
            return centre
        if follows_wall:
            return self._array(self._at_cell(derivative(operand - smooth + ghost, expr.args[1])))
        return self._at_cell(ghost) if smooth == expr else centre + self._at_cell(ghost - smooth)

    def _side(self, face: _Face, follows_wall: bool) -> Side:
        """A sample has no neighbours, so under a derivative an array keeps its last value."""
        if (key := (face.axis, face.end, follows_wall)) not in self._sides:
            data = {d: self._sample(d, face, "extend") for d in self._data if not follows_wall}
            self._sides[key] = Side(self._description, face.axis, face.end, data)
        return self._sides[key]

    def _is_open(self, face: _Face) -> Expr:
        """1 if both of the face's cells lie inside the mask. At a wall, one is enough."""
        mask = is_true(self._description.mask)
        return mask * self._sample(mask, face, "repeat")

    def _uniform_factor(self, expr: Expr) -> tuple[Expr, Expr]:
        """The part of a product that is the same in all cells, and the rest."""
        varying = (*self._fields, *self._placed, *OPERATORS)
        uniform, rest = sympy.sift(sympy.Mul.make_args(expr), lambda f: not f.has(*varying), True)
        return sympy.Mul(*uniform), sympy.Mul(*rest)

    def _is_plain(self, term: Expr) -> bool:
        """Whether its neighbours need no array of their own."""
        rest = self._uniform_factor(term)[1]
        return rest in self._fields or rest.func is walled or self._is_static(rest)

    def _is_static(self, expr: Expr) -> bool:
        return not expr.has(TIME, *self._fields, *self.families, *OPERATORS)

    def _array(self, lowered: Expr) -> Symbol:
        if lowered in self._fields or lowered in self.arrays:
            return lowered
        if lowered not in self._symbols:
            symbol = self._symbols[lowered] = Symbol(f"q{len(self.arrays)}")
            self.arrays[symbol] = self._counted(lowered)
            self._note_family(symbol, self.family_of(lowered))
        return self._symbols[lowered]

    def _neighbour(self, array: Symbol, face: _Face, ghost: Expr | None) -> Symbol:
        variant = 0
        while True:
            neighbour = Neighbour(array, face.axis, face.end, ghost, variant)
            if ghost is not None and neighbour.symbol not in self.neighbours:
                self._counted(ghost)
            if self.neighbours.setdefault(neighbour.symbol, neighbour) == neighbour:
                self._note_family(neighbour.symbol, self.families.get(array))
                return neighbour.symbol
            variant += 1

    def _sample(self, expr: Expr, face: _Face, at_a_wall: Beyond) -> Symbol:
        sample = Sample(expr, face.axis, face.end, "wrap" if face.wraps else at_a_wall)
        known = {each: symbol for symbol, each in self.samples.items()}
        symbol = known.get(sample, Symbol(f"n{len(self.samples)}"))
        self.samples[symbol] = sample
        return symbol

    def _note_family(self, symbol: Symbol, family: Family | None) -> None:
        if family:
            self.families[symbol] = family
