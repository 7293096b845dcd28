"""A description on its grid, or on one slab of it: the numbers that go with the stencil."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from array_api_compat import array_namespace, device
from sympy import Add, Expr, Pow, Symbol, powsimp

from ..core.arrays import Array, to_host
from ..equations.array_code import array_function, evaluate
from ..equations.description import COORDINATES, TIME, Description, Slab
from .program import ENDS, LOW, SPACINGS, Neighbour, build_stencil

_FAIR_PART = 0.02  # of the cells: more than the zero crossings of a field ever take


class Discretisation:
    """States have the shape (fields, z, y, x), with the slab's halo along the slowest axis."""

    def __init__(self, description: Description, slab: Slab | None = None) -> None:
        self.description = description
        self.stencil = build_stencil(description)
        axes = description.axes
        self.slab = slab or Slab(0, axes[-1].cells)
        #: For x, y, z: the index in the whole grid of each stored cell.
        self.indices = [np.arange(axis.cells) for axis in axes[:-1]]
        self.indices.append(self.slab.indices(axes[-1].cells))
        self.shape = (len(description.fields), *map(len, reversed(self.indices)))

        #: Parameters, spacings, and coordinates as arrays that broadcast against a field.
        self.values: dict[Symbol, Any] = dict(description.parameter_values)
        for i, axis in enumerate(axes):
            along = [-1 if j == i else 1 for j in reversed(range(len(axes)))]
            self.values[COORDINATES[i]] = axis.centres(self.indices[i]).reshape(along)
            self.values[SPACINGS[i]] = axis.spacing
            self.values.update(zip(ENDS[i], (axis.low, axis.high), strict=True))
        #: The values of the stencil's constants and tables, in its order, in float64.
        self.constants = np.array(evaluate(list(self.stencil.constants.values()), self.values))
        self.tables = evaluate([t.expression for t in self.stencil.tables.values()], self.values)

    def array_rhs(self, like: Array) -> Callable[[float, Array], Array]:
        """The right-hand side for states of the same library, dtype and device as `like`."""
        xp, stencil = array_namespace(like), self.stencil
        reactions = self._bind(self._reactions, like)
        # Diffusion is added axis by axis, so that few shifted copies exist at a time.
        diffusions = []
        for low, high in zip(stencil.neighbours[::2], stencil.neighbours[1::2], strict=True):
            terms = Add.make_args(stencil.rates[low.field])
            term = Add(*(term for term in terms if term.has(low.symbol)))
            function = self._bind([term], like, [low.symbol, high.symbol])
            below, above = self._shifter(low, like), self._shifter(high, like)
            diffusions.append((low.field, function, below, above))

        def rhs(t: float, y: Array) -> Array:
            result = xp.empty_like(y)
            with np.errstate(all="ignore"):  # a NaN is rejected, and reported if it stays
                for i, rate in enumerate(reactions(t, y)):
                    result[i, ...] = rate
                del rate
                for i, diffusion, below, above in diffusions:
                    result[i, ...] += diffusion(t, y, below(t, y), above(t, y))[0]
            return result

        return rhs

    def array_radius(
        self, like: Array, largest: Callable[[np.ndarray], np.ndarray] = lambda local: local
    ) -> Callable[[float, Array], float]:
        """A bound on the spectral radius of the Jacobian, for states like `like`.

        It is the Perron root of the matrix that bounds each field-by-field block of the
        Jacobian, so it does not depend on the fields' units. `largest` takes an array of
        this slab's maxima to those of the whole grid.
        """
        xp, count = array_namespace(like), self.shape[0]
        derivatives = [self._bind([entry], like) for entry in self._reaction_jacobian]
        own = self.slab.own if self.slab.halo else slice(None)

        def extremes(derivative: Array) -> list[Array]:
            if derivative.ndim and derivative.shape[0] > 1:
                derivative = derivative[own, ...]
            return [xp.max(derivative), -xp.min(derivative)]

        def radius(t: float, y: Array) -> float:
            with np.errstate(all="ignore"):
                local = [value for entry in derivatives for value in extremes(entry(t, y)[0])]
            bounds = to_host(xp.stack(local)).astype(float).reshape(count, count, 2)
            bounds = largest(np.where(np.isfinite(bounds), bounds, np.inf))
            if not np.isfinite(bounds).all():
                return np.nan
            bounds[range(count), range(count), 1] += self._diffusion_radii
            blocks = bounds.max(axis=2)
            return float(blocks[0, 0] if count == 1 else abs(np.linalg.eigvals(blocks)).max())

        return radius

    def array_growth(
        self, like: Array, atol: float, total: Callable[[float], float] = lambda local: local
    ) -> Callable[[float, Array], float]:
        """The rate at which values below `atol` grow, where they fill a fair part of the grid.

        The error estimate cannot see such values, yet ahead of an invading front they decide
        the result. `total` takes a sum over this slab to that over the whole grid.
        """
        xp, count = array_namespace(like), self.shape[0]
        diagonal = enumerate(self._reaction_jacobian[:: count + 1])
        rates = {i: self._bind([entry], like) for i, entry in diagonal if not entry.is_nonpositive}
        own = self.slab.own if self.slab.halo else slice(None)
        least = _FAIR_PART * math.prod(self.description.shape[1:])

        def growth(t: float, y: Array) -> float:
            fastest = 0.0
            for i, rate_at in rates.items():
                hidden = xp.abs(y[i, ...]) < atol
                if total(float(xp.count_nonzero(hidden[own, ...]))) < least:
                    continue
                with np.errstate(all="ignore"):
                    rate = rate_at(t, y)[0]
                    hidden &= (rate > 0) & xp.isfinite(rate)
                cells = total(float(xp.count_nonzero(hidden[own, ...])))
                if cells >= least:
                    summed = xp.sum(xp.where(hidden, rate, xp.zeros_like(rate))[own, ...])
                    fastest = max(fastest, total(float(summed)) / cells)
            return fastest

        return growth

    @cached_property
    def _reactions(self) -> list[Expr]:
        # With each neighbour equal to the cell itself, only the reaction is left.
        level = {n.symbol: self.stencil.fields[n.field] for n in self.stencil.neighbours}
        return [rate.xreplace(level) for rate in self.stencil.rates]

    @cached_property
    def _reaction_jacobian(self) -> list[Expr]:
        entries = [reaction.diff(u) for reaction in self._reactions for u in self.stencil.fields]
        # SymPy derives u^p as p·u^p/u, which would be undefined at u = 0.
        return [
            powsimp(entry, combine="exp")
            if any(not p.exp.is_Number for p in entry.atoms(Pow))
            else entry
            for entry in entries
        ]

    @cached_property
    def _diffusion_radii(self) -> np.ndarray:
        diffusion = evaluate([field.diffusion for field in self.description.fields], self.values)
        return np.array(diffusion) * sum(4 / axis.spacing**2 for axis in self.description.axes)

    def _bind(
        self,
        expressions: Any,
        like: Array,
        extra: list[Symbol] | None = None,
        cells: tuple[Any, ...] = (...,),
    ) -> Callable[..., list[Array]]:
        """`expressions` as a function of (t, y, *extra), evaluated on y's `cells`."""
        xp, stencil = array_namespace(like), self.stencil
        timed = stencil.time_hoister("a")
        expressions = list(map(timed, expressions))
        clock = array_function([TIME, *stencil.constants], list(timed.parts.values()))
        used = set().union(*(expr.free_symbols for expr in expressions))
        known = {
            symbol: xp.asarray(value, dtype=like.dtype, device=device(like))
            for symbol, value in (
                *zip(stencil.constants, map(float, self.constants), strict=True),
                *zip(stencil.tables, (_cut(table, cells) for table in self.tables), strict=True),
            )
            if symbol in used
        }
        arguments = [*timed.parts, *stencil.fields, *(extra or ()), *known]
        function = array_function(arguments, expressions, xp, like.dtype, device(like))
        fields = [(i, *cells) for i in range(self.shape[0])]

        def bound(t: float, y: Array, *more: Array) -> list[Array]:
            times = map(float, clock(np.float64(t), *self.constants)) if timed.parts else ()
            return function(*times, *(y[f] for f in fields), *more, *known.values())

        return bound

    def _shifter(self, neighbour: Neighbour, like: Array) -> Callable[[float, Array], Array]:
        """A function that gives every cell's `neighbour`."""
        xp, dimensions = array_namespace(like), self.stencil.dimensions
        position = dimensions - 1 - neighbour.axis
        last = 0 if neighbour.end == LOW else self.description.axes[neighbour.axis].cells - 1
        ghosts = []
        if neighbour.ghost is not None:
            for i in np.flatnonzero(self.indices[neighbour.axis] == last).tolist():
                face = tuple(
                    slice(i, i + 1) if j == position else slice(None) for j in range(dimensions)
                )
                ghosts.append((face, self._bind([neighbour.ghost], like, cells=face)))

        def shift(t: float, y: Array) -> Array:
            shifted = xp.roll(y[neighbour.field, ...], 1 - 2 * neighbour.end, axis=position)
            for face, ghost in ghosts:
                shifted[face] = ghost(t, y)[0]
            return shifted

        return shift


def _cut(table: np.ndarray, cells: tuple[Any, ...]) -> np.ndarray:
    """The part of a table that lies on `cells`, leaving alone the axes it broadcasts along."""
    return table[
        tuple(c if n > 1 else slice(None) for c, n in zip(cells, table.shape, strict=False))
    ]
