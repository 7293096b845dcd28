"""What expressions are worth in the ghost cell beyond a wall, to second order."""

from collections.abc import Mapping
from functools import cache

import sympy
from sympy import Dummy, Expr, Symbol

from ..core.errors import InputError
from ..equations.algebra import DEEPEST, LARGEST_SIZE, checked
from ..equations.description import AXIS_NAMES, COORDINATES, Description, Family, Wall
from ..equations.families import summed
from ..equations.operators import holds_derivative, member_sum, walled
from .program import HIGH

SPACINGS = tuple(Symbol(f"d{name}") for name in AXIS_NAMES)
#: ENDS[axis][end] is the coordinate at which a wall's expression is evaluated.
ENDS = tuple((Symbol(f"{name}_low"), Symbol(f"{name}_high")) for name in AXIS_NAMES)
# Walls that use each other's fields multiply in size. These leave room for any one wall.
_LARGEST_GHOST, _DEEPEST_GHOST = 4 * LARGEST_SIZE, 2 * DEEPEST
_OWN = Dummy("own")


def outward(axis: int, end: int) -> Expr:
    """From a cell's centre to the next one's."""
    return SPACINGS[axis] if end == HIGH else -SPACINGS[axis]


def without_derivatives(expr: Expr, families: Mapping[Symbol, Family]) -> Expr:
    """The terms that would hold no derivative if `expr` were multiplied out."""
    if not holds_derivative(expr):
        return expr
    if expr.is_Pow and expr.exp.is_Integer and expr.exp > 0:
        return without_derivatives(expr.base, families) ** expr.exp
    if expr.is_Add or expr.is_Mul:
        return expr.func(*(without_derivatives(part, families) for part in expr.args))
    if expr.func is member_sum:
        return summed(expr, without_derivatives(expr.args[0], families), families)
    return sympy.S.Zero


class Side:
    """One end of one axis. What has no wall there has no gradient.

    `data` gives the value in the ghost cell of each array that has one.
    """

    def __init__(
        self, description: Description, axis: int, end: int, data: Mapping[Symbol, Expr]
    ) -> None:
        self._description, self._axis, self._end = description, axis, end
        self._outward, self._families = outward(axis, end), description.families
        self._data = data
        self._data_on_face = {array: (array + ghost) / 2 for array, ghost in data.items()}
        self._given, self._on_wall = cache(self._written_out), cache(self._condition)

    def ghost(self, expr: Expr) -> Expr:
        """For an expression with no derivative. It is linear in `expr`.

        Where a wall gives a value, the ghost mirrors the expression in its value on the wall:
        a field's own mirror image could lie outside a root's or a log's domain.
        """
        x, step = COORDINATES[self._axis], self._outward
        walls = self._walls(expr)
        gradients = {u: self._on_wall(u) for u, wall in walls.items() if wall.kind == "gradient"}
        beyond = {x: x + step, **self._data}
        beyond |= {u: u + step * slope for u, slope in gradients.items()}
        on_face = {x: x + step / 2, **self._data_on_face}
        on_face |= {u: u + step / 2 * slope for u, slope in gradients.items()}
        values = {u: self._on_wall(u) for u, wall in walls.items() if wall.kind == "value"}
        mirrored = self._with(expr, on_face | values) - self._with(expr, on_face) if values else 0
        return self._with(expr, beyond) + 2 * mirrored

    def _walls(self, expr: Expr) -> dict[Expr, Wall]:
        parts = self._description.walled_parts(expr)
        walls = {part: self._description.wall(part, self._axis, self._end) for part in parts}
        return {part: wall for part, wall in walls.items() if wall}

    def _written_out(self, part: Expr) -> Expr:
        """Its wall's expression, in which only what has a gradient is still unknown."""
        given = self._walls(part)[part].expression
        known = {u: self._given(u) for u, w in self._walls(given).items() if w.kind == "value"}
        known[COORDINATES[self._axis]] = ENDS[self._axis][self._end]
        return self._with(given, {**known, **self._data_on_face})

    def _condition(self, part: Expr) -> Expr:
        """The value or the gradient that its wall gives, from the values at the cell."""
        given = self._given(part)
        others = self._roughly_on_face(given)
        is_value = self._walls(part)[part].kind == "value"
        return self._with(given, others) if is_value else self._solved(part, others)

    def _roughly_on_face(self, expr: Expr) -> dict[Expr, Expr]:
        """Each gradient here takes the other fields at the cell, which is close enough."""
        return {u: u + self._outward / 2 * self._solved(u, {}) for u in self._walls(expr)}

    def _solved(self, part: Expr, others: dict[Expr, Expr]) -> Expr:
        """The gradient, where it depends on the value that it gives on the face. One Newton step
        is exact for a linear law, however stiff. A sum over a family counts among the `others`."""
        given = self._given(part)
        held = {each: Dummy() for each in given.atoms(member_sum, walled) - {part}}
        change = given.xreplace(held | {part: _OWN}).diff(_OWN)
        values = others | {_OWN: part} | {d: self._with(each, others) for each, d in held.items()}
        step = given.xreplace(held | {part: _OWN}) / (1 - self._outward / 2 * change)
        return self._with(step, values)

    def _with(self, expr: Expr, values: Mapping[Expr, Expr]) -> Expr:
        """`expr` with these values put in, but not into a defined name that has walls."""
        if expr in values or expr.is_Atom or expr.func is walled:
            return values.get(expr, expr)
        parts = tuple(self._with(part, values) for part in expr.args)
        if parts == expr.args:
            return expr
        result = expr.func(*parts)
        try:
            checked(result, _LARGEST_GHOST, _DEEPEST_GHOST)
        except InputError as error:
            wall = ENDS[self._axis][self._end]
            raise InputError(f"on the wall {wall}, with its conditions put in, {error}") from None
        if expr.func is member_sum:
            return summed(expr, result.args[0], self._families)
        return result
