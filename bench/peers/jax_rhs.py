"""The right-hand side for JAX, in float64, as padding and slices that XLA fuses."""

from collections import ChainMap

import jax
import jax.numpy as jnp
from sympy import Expr, Symbol

from gpu_optml.discrete.grid import Grid
from gpu_optml.discrete.program import LOW, Pass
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
        shifted = {}
        for pair in zip(each.neighbours[::2], each.neighbours[1::2], strict=True):
            u, axis = cells[pair[0].array], program.dimensions - 1 - pair[0].axis
            ghosts = []
            for n in pair:
                end = 0 if n.end == LOW else -1
                if n.ghost is None:
                    ghosts.append(jax.lax.index_in_dim(u, -1 - end, axis))
                else:
                    face = {s: jax.lax.index_in_dim(a, end, axis) for s, a in cells.items()}
                    ghosts += evaluate({n.symbol: n.ghost}, face, clocks).values()
            padded = jnp.concatenate([ghosts[0], u, ghosts[1]], axis)
            shifted[pair[0].symbol] = jax.lax.slice_in_dim(padded, 0, -2, axis=axis)
            shifted[pair[1].symbol] = jax.lax.slice_in_dim(padded, 2, None, axis=axis)
        return shifted

    def rhs(t: jax.Array, y: jax.Array) -> jax.Array:
        cells = dict(zip((*program.fields, *program.tables), (*y, *grid.tables), strict=True))
        clocks = evaluate(program.clocks, {TIME: t})
        for each in program.passes:
            results = evaluate(each.results, cells, neighbours(each, cells, clocks), clocks)
            cells |= {name: jnp.broadcast_to(a, grid.shape[1:]) for name, a in results.items()}
        return jnp.stack([cells[rate] for rate in program.passes[-1].results])

    return rhs
