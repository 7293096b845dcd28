"""A bound on the Jacobian's spectral radius, from the program's own derivatives."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from sympy import Add, Expr, Pow, Symbol, powsimp

from ..core.arrays import Array, to_host
from ..core.system import Radius
from ..equations.functions import absolute, second_difference, select
from ..equations.operators import member_sum
from .on_arrays import ArrayProgram, Arrays, Formula
from .program import Neighbour, Pass

_BLOCK_CELLS = 2**14
_PLAIN_SHARE = 0.7  # of a bound: if diffusion gives this much, the radius is real and close to it


def derivative(expr: Expr, symbol: Symbol) -> Expr:
    result = expr.diff(symbol)
    # SymPy derives u^p as p·u^p/u, which would be undefined at u = 0.
    varying_power = any(not power.exp.is_Number for power in result.atoms(Pow))
    return powsimp(result, combine="exp") if varying_power else result


class RadiusBound:
    """Gershgorin's row sums bound how much each result of a pass depends on each array.

    Chained through the passes, they bound each field-by-field block of the Jacobian. The radius
    is at most the Perron root of those bounds, which does not depend on the fields' units.

    `largest` takes a host array of this slab's maxima to those of the whole grid.
    """

    def __init__(
        self, code: ArrayProgram, largest: Callable[[np.ndarray], np.ndarray] = lambda local: local
    ) -> None:
        self._code, self._largest = code, largest
        grid, program = code.grid, code.grid.program
        self._inside = None if grid.inside is None else code.on_device(grid.inside)
        #: In order: what depends, on what, and by how much at most.
        self._links: list[tuple[Symbol, Symbol, Formula]] = []
        #: The neighbours whose ghosts may change faster than their arrays.
        self._ghosts: dict[Symbol, Symbol] = {}
        arrays = list(program.fields)
        for each in program.passes:
            for n, ghost in each.ghosts.items():
                sizes = {a: absolute(derivative(ghost, a)) for a in arrays if ghost.has(a)}
                if sizes and sizes not in ({n.array: absolute(1)}, {n.array: absolute(-1)}):
                    self._ghosts[n.symbol] = n.array
                    self._links += [(n.symbol, a, self._peak_of(size)) for a, size in sizes.items()]
            for result, expr in each.results.items():
                self._link(result, expr, each, arrays)
            arrays += each.results
        self._diffusion = self._plain_diffusion()

    def __call__(self, t: float, y: Array) -> Radius:
        code, program = self._code, self._code.grid.program
        if not self._links:
            return Radius(0.0, is_bound=True)
        with np.errstate(all="ignore"):
            arrays = code.arrays(t, y)
            local = [peak(t, arrays) for *_, peak in self._links]
        peaks = self._largest(to_host(code.xp.stack(local)).astype(float))
        blocks = dict(zip(program.fields, np.eye(len(program.fields)), strict=True))
        zero = np.zeros(len(program.fields))
        for (result, source, _), peak in zip(self._links, peaks, strict=True):
            speed = blocks.get(source, zero)
            if source in self._ghosts:  # the array's own part is counted already
                speed = np.maximum(speed - blocks.get(self._ghosts[source], zero), 0)
            blocks[result] = blocks.get(result, zero) + peak * speed
        matrix = np.array([blocks.get(rate, zero) for rate in program.passes[-1].results])
        if not np.isfinite(matrix).all():
            return Radius(np.nan, is_bound=True)
        value = float(matrix[0, 0] if len(matrix) == 1 else abs(np.linalg.eigvals(matrix)).max())
        return Radius(value, is_bound=True, is_rough=_PLAIN_SHARE * value > self._diffusion)

    def _link(self, result: Symbol, expr: Expr, each: Pass, arrays: list[Symbol]) -> None:
        is_sum = expr.func is member_sum
        term, used = expr.args[0] if is_sum else expr, expr.free_symbols
        sources = {a: [a, *(n.symbol for n in each.neighbours if n.array == a)] for a in arrays}
        sources |= {n.symbol: [n.symbol] for n in each.neighbours if n.symbol in self._ghosts}
        for source, cells in sources.items():
            if sizes := [absolute(derivative(term, cell)) for cell in cells if cell in used]:
                size = Add(*sizes)
                if is_sum:  # the index gives every member a term, even where they are all alike
                    family = next(
                        f for s, f in self._code.grid.program.families.items() if s in used
                    )
                    size = member_sum(select(family.index, size, 0))
                self._links.append((result, source, self._peak_of(size, each.neighbours)))

    def _plain_diffusion(self) -> float:
        """The radius that constant Laplacians give, if no other term has neighbours; else 0."""
        grid, (*earlier, last) = self._code.grid, self._code.grid.program.passes
        values = dict(zip(grid.program.constants, grid.constants, strict=True))
        beside, radius = {n.symbol for n in last.neighbours}, 0.0
        for u, rate in zip(grid.program.fields, last.results.values(), strict=True):
            rate = rate.args[1] if grid.inside is not None and rate.func is select else rate
            terms = [term for term in Add.make_args(rate) if term.free_symbols & beside]
            own = {d: 4 for d in rate.atoms(second_difference) if d.args[1] == u}
            total = Add(*(term.xreplace(own).xreplace(values) for term in terms))
            if any(each.neighbours for each in earlier) or not Add(total).is_Number:
                return 0.0
            radius = max(radius, float(total))
        return radius

    def _peak_of(self, size: Expr, neighbours: Sequence[Neighbour] = ()) -> Formula:
        """Where it can, it goes by blocks of rows, whose temporaries stay in cache."""
        code, grid = self._code, self._code.grid
        formula, (rows, *row) = code.formula(size, neighbours), grid.shape[1:]
        is_placed = size.has(*grid.program.tables, *(n.symbol for n in neighbours))
        if is_placed or not code.is_on_host or self._inside is not None:
            return lambda t, arrays: self._peak(formula(t, arrays))
        own, count = range(rows)[grid.slab.own], max(_BLOCK_CELLS // math.prod(row), 1)
        spans = (slice(i, min(i + count, own.stop)) for i in own[::count])
        blocks = [(..., span, *[slice(None)] * len(row)) for span in spans]
        used = size.free_symbols

        def peak(t: float, arrays: Arrays) -> Array:
            parts = ({s: arrays[s][block] for s in used & arrays.keys()} for block in blocks)
            peaks = [
                np.max(sums, where=np.isfinite(sums), initial=0)
                for sums in map(partial(formula, t), parts)
            ]
            return np.max(peaks)

        return peak

    def _peak(self, sums: Array) -> Array:
        """Cells with no derivative, as where a root meets 0, are left to the error test."""
        xp, grid = self._code.xp, self._code.grid
        counts = xp.isfinite(sums) if self._inside is None else xp.isfinite(sums) & self._inside
        sums = xp.where(counts, sums, xp.zeros_like(sums))
        rows = sums.ndim - grid.program.dimensions
        if grid.slab.halo and rows >= 0 and sums.shape[rows] > 1:
            sums = sums[(*[slice(None)] * rows, grid.slab.own, ...)]
        return xp.max(sums)
