"""Finds each field's constant-coefficient linear part L, and the transform that diagonalises it.

A pass's terms that are linear with constant coefficients make a stencil, and stencils chain
through the passes. Whatever is left out, such as wall data or other fields, stays in N = f - L u,
so the choice of L can cost steps but never accuracy.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import sympy
from sympy import Expr, Symbol

from ..equations.description import AXIS_NAMES, PERIODIC, Equation
from ..equations.operators import member_sum
from .bounds import derivative
from .grid import Grid
from .program import Neighbour, Pass
from .transforms import Waves, angles

#: A weight for each offset along x, y, z.
Stencil = dict[tuple[int, ...], float]
_ROUNDING = 1e-12  # of a stencil's largest weight


class NoTransform(Exception):
    """Says why exponential steps cannot apply."""


@dataclass(frozen=True)
class LinearPart:
    """Of one field."""

    waves: tuple[Waves, ...]  # along x, y, z
    weights: tuple[tuple[tuple[int, ...], float], ...]

    @property
    def is_real(self) -> bool:
        return "Fourier" not in self.waves

    def eigenvalues(self, shape: tuple[int, ...]) -> np.ndarray:
        """In the layout of `transforms`, for a field of this shape."""
        thetas = angles(self.waves, shape)
        level = math.fsum(weight for _, weight in self.weights)
        is_zero = abs(level) <= _ROUNDING * max((abs(w) for _, w in self.weights), default=0.0)
        total = np.full(
            np.broadcast_shapes(*(t.shape for t in thetas)), 0j if is_zero else level + 0j
        )
        for offset, weight in self.weights:
            phase = sum(step * theta for step, theta in zip(offset, thetas, strict=True) if step)
            # On a wave between walls, the sines of mirrored offsets cancel.
            total += weight * np.expm1(1j * phase)
        return total.real.copy() if self.is_real else total


def linear_parts(grid: Grid) -> list[LinearPart]:
    """One for each field of the state. Raises NoTransform."""
    description, parts = grid.description, []
    if description.mask is not None:
        raise NoTransform("no transform fits a grid with a mask")
    rates = grid.program.passes[-1].results
    for equation, rate in zip(description.equations, rates, strict=True):
        finder = _Finder(grid, equation)
        members = range(1, equation.family.count + 1) if equation.family else [1]
        parts += [finder.linear_part(rate, member) for member in members]
    if not any(any(offset) for part in parts for offset, _ in part.weights):
        raise NoTransform(
            "no field's rate has a linear derivative of it with a constant coefficient"
        )
    return parts


class _Finder:
    def __init__(self, grid: Grid, equation: Equation) -> None:
        self._program, self._equation = grid.program, equation
        self._values = dict(zip(grid.program.constants, grid.constants.tolist(), strict=True))
        self._coefficients: dict[tuple[Expr, Symbol], Expr] = {}
        self._is_linear = True

    def linear_part(self, rate: Symbol, member: int) -> LinearPart:
        program, equation = self._program, self._equation
        if equation.family:
            self._values[equation.family.index] = member
        centre = (0,) * program.dimensions
        stencils: dict[Symbol, Stencil] = {equation.symbol: {centre: 1.0}}
        for each in program.passes:
            stencils |= {
                n.symbol: _moved(stencils[n.array], n)
                for n in each.neighbours
                if n.array in stencils
            }
            wanted = [rate] if rate in each.results else each.results
            stencils |= {result: self._stencil(each.results[result], stencils) for result in wanted}
        stencil, waves = stencils[rate], []
        for axis in range(program.dimensions):
            if equation.walls[axis] != PERIODIC:  # only a symmetric stencil is diagonal there
                stencil = _sum((0.5, stencil), (0.5, _mirrored(stencil, [axis])))
            waves.append(self._waves(axis) if any(offset[axis] for offset in stencil) else "none")
        if not all(_are_equal(stencil, _mirrored(stencil, [i])) for i in range(len(waves))):
            waves = ["Fourier" if kind == "Hartley" else kind for kind in waves]
        self._check_ghosts(rate, stencils, waves)
        if (growth := math.fsum(stencil.values())) > 0 and not self._is_linear:
            # As in u - u³: what saturates the growth would be stiffer alone than with it.
            stencil = _sum((1.0, stencil), (-growth, {centre: 1.0}))
        return LinearPart(tuple(waves), tuple(sorted(stencil.items())))

    def _stencil(self, expr: Expr, stencils: dict[Symbol, Stencil]) -> Stencil:
        cells = sorted(expr.free_symbols & stencils.keys(), key=str)
        if expr.func is member_sum:
            return {}
        return _sum(*((self._coefficient(expr, c), stencils[c]) for c in cells if stencils[c]))

    def _coefficient(self, expr: Expr, cell: Symbol) -> float:
        if (expr, cell) not in self._coefficients:
            change = derivative(expr, cell)
            self._coefficients[expr, cell] = self._constant_terms(change)
            self._is_linear &= change.free_symbols <= self._values.keys()
        constant = self._coefficients[expr, cell].xreplace(self._values)
        return float(constant) if sympy.sympify(constant).is_Number else 0.0

    def _constant_terms(self, expr: Expr) -> Expr:
        if expr.free_symbols <= self._values.keys():
            return expr
        varying = [part for part in expr.args if not part.free_symbols <= self._values.keys()]
        if expr.is_Add or (expr.is_Mul and len(varying) == 1):
            return expr.func(*map(self._constant_terms, expr.args))
        return sympy.S.Zero

    def _waves(self, axis: int) -> Waves:
        walls = self._equation.walls[axis]
        if not isinstance(walls, tuple):
            return "Hartley" if self._program.wraps(axis) else ("gradient", "gradient")
        return walls[0].kind, walls[1].kind

    def _check_ghosts(
        self, rate: Symbol, stencils: dict[Symbol, Stencil], waves: list[Waves]
    ) -> None:
        """Each must mirror its cell as the waves do, or N would be as stiff as L at the wall."""
        needed = {rate}
        for each in reversed(self._program.passes):
            for n in self._linear_neighbours(each, needed, stencils):
                kinds, own = waves[n.axis], stencils[n.array]
                is_centred = _are_equal(own, _mirrored(own, [n.axis]))
                if isinstance(kinds, tuple) and n.ghost is not None and is_centred:
                    sign = 1.0 if kinds[n.end] == "gradient" else -1.0
                    mirrored = _are_equal(self._stencil(n.ghost, stencils), _sum((sign, own)))
                    if not mirrored:
                        raise self._misfit(n)

    def _linear_neighbours(
        self, each: Pass, needed: set[Symbol], stencils: dict[Symbol, Stencil]
    ) -> list[Neighbour]:
        """Those through which the `needed` results are linear. Adds what they read to `needed`."""
        used = {
            cell
            for result, expr in each.results.items()
            if result in needed and expr.func is not member_sum
            for cell in expr.free_symbols & stencils.keys()
            if stencils[cell] and self._coefficient(expr, cell)
        }
        neighbours = [n for n in each.neighbours if n.symbol in used]
        needed |= used | {n.array for n in neighbours}
        return neighbours

    def _misfit(self, n: Neighbour) -> NoTransform:
        wall = f"{AXIS_NAMES[n.axis]}_{('low', 'high')[n.end]}"
        return NoTransform(
            f"no transform fits the wall {wall} of {self._equation.name}: it must give the value, "
            "or the gradient, of the field and of its even derivatives alike, and not use the field"
        )


def _sum(*terms: tuple[float, Stencil]) -> Stencil:
    total: Stencil = defaultdict(float)
    for factor, stencil in terms:
        for offset, weight in stencil.items():
            total[offset] += factor * weight
    largest = max((abs(f * w) for f, stencil in terms for w in stencil.values()), default=0.0)
    return {offset: w for offset, w in total.items() if abs(w) > _ROUNDING * largest}


def _moved(stencil: Stencil, n: Neighbour) -> Stencil:
    step = 2 * n.end - 1
    return {
        tuple(o + step * (i == n.axis) for i, o in enumerate(offset)): weight
        for offset, weight in stencil.items()
    }


def _mirrored(stencil: Stencil, axes: Sequence[int]) -> Stencil:
    return {
        tuple(-o if i in axes else o for i, o in enumerate(offset)): weight
        for offset, weight in stencil.items()
    }


def _are_equal(a: Stencil, b: Stencil) -> bool:
    return not _sum((1.0, a), (-1.0, b))
