"""What expressions are worth in the ghost cell beyond a wall, to second order."""

import sympy
from sympy import Dummy, Expr, Symbol

from ..equations.description import AXIS_NAMES, COORDINATES, Description, Wall
from ..equations.operators import holds_derivative, member_sum
from .program import HIGH

SPACINGS = tuple(Symbol(f"d{name}") for name in AXIS_NAMES)
#: ENDS[axis][end] is the coordinate at which a wall's expression is evaluated.
ENDS = tuple((Symbol(f"{name}_low"), Symbol(f"{name}_high")) for name in AXIS_NAMES)


def outward(axis: int, end: int) -> Expr:
    """From a cell's centre to the next one's."""
    return SPACINGS[axis] if end == HIGH else -SPACINGS[axis]


def without_derivatives(expr: Expr) -> Expr:
    """The terms that would hold no derivative if `expr` were multiplied out."""
    if not holds_derivative(expr):
        return expr
    if expr.is_Pow and expr.exp.is_Integer and expr.exp > 0:
        return without_derivatives(expr.base) ** expr.exp
    if expr.is_Add or expr.is_Mul:
        return expr.func(*map(without_derivatives, expr.args))
    if expr.func is member_sum and (term := without_derivatives(expr.args[0])) != 0:
        return member_sum(term)
    return sympy.S.Zero


class Side:
    """One end of one axis. What has no wall there has no gradient."""

    def __init__(self, description: Description, axis: int, end: int) -> None:
        self._description, self._axis, self._end = description, axis, end
        self._outward = outward(axis, end)

    def ghost(self, expr: Expr) -> Expr:
        """For an expression with no derivative. It is linear in `expr`.

        Where a wall gives a value, the ghost mirrors the expression in its value on the wall:
        a field's own mirror image could lie outside a root's or a log's domain.
        """
        x, step = COORDINATES[self._axis], self._outward
        walls = self._walls(expr)
        gradients = {u: self._gradient(u) for u, wall in walls.items() if wall.kind == "gradient"}
        beyond = {x: x + step, **{u: u + step * slope for u, slope in gradients.items()}}
        on_face = {x: x + step / 2, **{u: u + step / 2 * slope for u, slope in gradients.items()}}
        values = {u: self._value(u) for u, wall in walls.items() if wall.kind == "value"}
        unchanged = {u: u for u in self._description.walled_parts(expr)}
        mirrored = expr.xreplace(unchanged | on_face | values) - expr.xreplace(unchanged | on_face)
        return expr.xreplace(unchanged | beyond) + 2 * mirrored

    def _walls(self, expr: Expr) -> dict[Expr, Wall]:
        parts = self._description.walled_parts(expr)
        walls = {part: self._description.wall(part, self._axis, self._end) for part in parts}
        return {part: wall for part, wall in walls.items() if wall}

    def _given(self, part: Expr) -> Expr:
        """Its wall's expression, in which only what has a gradient is still unknown."""
        given = self._walls(part)[part].expression
        known = {u: u for u in self._description.walled_parts(given)}
        known |= {
            u: self._given(u) for u, wall in self._walls(given).items() if wall.kind == "value"
        }
        return given.xreplace(known | {COORDINATES[self._axis]: ENDS[self._axis][self._end]})

    def _value(self, part: Expr) -> Expr:
        given = self._given(part)
        return given.xreplace(self._roughly_on_face(given))

    def _gradient(self, part: Expr) -> Expr:
        given = self._given(part)
        return self._solved(part, given.xreplace(self._roughly_on_face(given) | {part: _OWN}))

    def _roughly_on_face(self, expr: Expr) -> dict[Expr, Expr]:
        """Each gradient here takes the other fields at the cell, which is close enough."""
        return {
            u: u + self._outward / 2 * self._solved(u, self._given(u).xreplace({u: _OWN}))
            for u in self._walls(expr)
        }

    def _solved(self, part: Expr, gradient: Expr) -> Expr:
        """The gradient, where it depends on the value that it gives on the face. One Newton step
        is exact for a linear law, however stiff."""
        held = {each: Dummy() for each in gradient.atoms(member_sum)}
        change = gradient.xreplace(held).diff(_OWN).xreplace({d: each for each, d in held.items()})
        return (gradient / (1 - self._outward / 2 * change)).xreplace({_OWN: part})


_OWN = Dummy("own")
