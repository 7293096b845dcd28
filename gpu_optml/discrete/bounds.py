"""A bound on the Jacobian's spectral radius, from the program's own derivatives."""

from collections.abc import Callable

import numpy as np
from sympy import Add, Expr, Pow, Symbol, powsimp

from ..core.arrays import Array, to_host
from ..core.system import Radius
from ..equations.functions import absolute
from .on_arrays import ArrayProgram, Formula


def derivative(expr: Expr, symbol: Symbol) -> Expr:
    result = expr.diff(symbol)
    # SymPy derives u^p as p·u^p/u, which would be undefined at u = 0.
    varying_power = any(not power.exp.is_Number for power in result.atoms(Pow))
    return powsimp(result, combine="exp") if varying_power else result


class RadiusBound:
    """Gershgorin's row sums bound how much each result of a pass depends on each array.

    Chained through the passes, they bound each field-by-field block of the Jacobian. The radius
    is at most the Perron root of those bounds, which does not depend on the fields' units.
    A ghost changes no faster than its cell, so walls add nothing.

    `largest` takes a host array of this slab's maxima to those of the whole grid.
    """

    def __init__(
        self, code: ArrayProgram, largest: Callable[[np.ndarray], np.ndarray] = lambda local: local
    ) -> None:
        self._code, self._largest = code, largest
        program = code.grid.program
        self._row_sums: dict[tuple[Symbol, Symbol], Formula] = {}
        arrays = list(program.fields)
        for each in program.passes:
            for result, expr in each.results.items():
                for array in arrays:
                    cells = (array, *(n.symbol for n in each.neighbours if n.array == array))
                    if sizes := [absolute(derivative(expr, c)) for c in cells if expr.has(c)]:
                        self._row_sums[result, array] = code.formula(Add(*sizes), each.neighbours)
            arrays += each.results

    def __call__(self, t: float, y: Array) -> Radius:
        code, program = self._code, self._code.grid.program
        if not self._row_sums:
            return Radius(0.0, True)
        with np.errstate(all="ignore"):
            arrays = code.arrays(t, y)
            local = [self._peak(row_sum(t, arrays)) for row_sum in self._row_sums.values()]
        peaks = self._largest(to_host(code.xp.stack(local)).astype(float))
        blocks = dict(zip(program.fields, np.eye(len(program.fields)), strict=True))
        zero = np.zeros(len(program.fields))
        for (result, array), peak in zip(self._row_sums, peaks, strict=True):
            blocks[result] = blocks.get(result, zero) + peak * blocks.get(array, zero)
        matrix = np.array([blocks.get(rate, zero) for rate in program.passes[-1].results])
        if not np.isfinite(matrix).all():
            return Radius(np.nan, True)
        return Radius(
            float(matrix[0, 0] if len(matrix) == 1 else abs(np.linalg.eigvals(matrix)).max()), True
        )

    def _peak(self, sums: Array) -> Array:
        """Cells with no derivative, as where a root meets 0, are left to the error test."""
        xp, slab = self._code.xp, self._code.grid.slab
        if slab.halo and sums.ndim and sums.shape[0] > 1:
            sums = sums[slab.own, ...]
        return xp.max(xp.where(xp.isfinite(sums), sums, xp.zeros_like(sums)))
