"""The right-hand side for JAX, in float64, as padding and slices that XLA fuses."""

from collections import ChainMap
from dataclasses import replace

import jax
import jax.numpy as jnp
from sympy import Expr, Symbol

from gpu_optml.discrete.grid import Grid
from gpu_optml.discrete.program import HIGH, LOW, Neighbour, Pass
from gpu_optml.equations.array_code import array_function
from gpu_optml.equations.description import TIME

from .system import Function

jax.config.update("jax_enable_x64", True)

Values = dict[Symbol, jax.Array]


def jax_rhs(grid: Grid) -> Function:
    program = grid.program
    constants = dict(zip(program.constants, map(float, grid.constants), strict=True))

    def evaluate(expressions: dict[Symbol, Expr], *values: Values) -> Values:
        known = ChainMap(*values, constants)
        function = array_function(list(known), [*expressions.values()], jnp, jnp.float64, None)
        return dict(zip(expressions, function(*known.values()), strict=True))

    def neighbours(each: Pass, cells: Values, clocks: Values) -> Values:
        def beyond(n: Neighbour) -> jax.Array:
            u, axis, end = cells[n.array], -1 - n.axis, 0 if n.end == LOW else -1
            if n.ghost is None:
                return _layer(u, -1 - end, axis)
            face = {s: _layer(a, end, axis) for s, a in cells.items()}
            ghost = evaluate({n.symbol: n.ghost}, face, clocks)[n.symbol]
            return jnp.broadcast_to(ghost, face[n.array].shape)

        shifted, by_symbol = {}, {n.symbol: n for n in each.neighbours}
        for n in each.neighbours:
            # Both ends share one padded array.
            low, high = (by_symbol.get(replace(n, end=end).symbol, n) for end in (LOW, HIGH))
            axis = -1 - n.axis
            padded = jnp.concatenate([beyond(low), cells[n.array], beyond(high)], axis)
            ends = (0, -2) if n.end == LOW else (2, None)
            shifted[n.symbol] = jax.lax.slice_in_dim(padded, *ends, axis=padded.ndim + axis)
        return shifted

    def rhs(t: jax.Array, y: jax.Array) -> jax.Array:
        """Every array has a leading axis for a family's members."""
        places = program.places(program.fields)
        cells = {u: y[place : place + program.width([u])] for u, place in places.items()}
        cells |= {s: table[None] for s, table in zip(program.tables, grid.tables, strict=True)}
        for family in program.families.values():
            members = jnp.arange(1.0, family.count + 1)
            cells[family.index] = members.reshape(-1, *[1] * program.dimensions)
        clocks = evaluate(program.clocks, {TIME: t})
        for each in program.passes:
            shifted = neighbours(each, cells, clocks)
            for family, terms in program.blocks(each):
                for name, term in evaluate(terms, cells, shifted, clocks).items():
                    term = jnp.broadcast_to(term, (family.count if family else 1, *y.shape[1:]))
                    cells[name] = term if name in program.families else term.sum(0, keepdims=True)
        return jnp.concatenate([cells[rate] for rate in program.passes[-1].results])

    return rhs


def _layer(array: jax.Array, index: int, axis: int) -> jax.Array:
    return jax.lax.index_in_dim(array, index, array.ndim + axis)
