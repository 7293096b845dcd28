"""The right-hand side for JAX, in float64, as padding and slices that XLA fuses."""

import jax
import jax.numpy as jnp
from sympy import Expr, Symbol

from gpu_optml.discrete.grid import Discretisation
from gpu_optml.discrete.program import LOW
from gpu_optml.equations.array_code import array_function
from gpu_optml.equations.description import TIME

from .system import Function

jax.config.update("jax_enable_x64", True)


def jax_rhs(grid: Discretisation) -> Function:
    stencil = grid.stencil
    constants = dict(zip(stencil.constants, map(float, grid.constants), strict=True))

    def evaluate(expressions: list[Expr], values: dict[Symbol, jax.Array]) -> list[jax.Array]:
        values = values | constants
        return array_function(list(values), expressions, jnp, jnp.float64, None)(*values.values())

    def rhs(t: jax.Array, y: jax.Array) -> jax.Array:
        cells = dict(zip((*stencil.fields, *stencil.tables), (*y, *grid.tables), strict=True))
        shifted = {}
        for pair in zip(stencil.neighbours[::2], stencil.neighbours[1::2], strict=True):
            u, axis = y[pair[0].field], stencil.dimensions - 1 - pair[0].axis
            ghosts = []
            for n in pair:
                end = 0 if n.end == LOW else -1
                if n.ghost is None:
                    ghosts.append(jax.lax.index_in_dim(u, -1 - end, axis))
                else:
                    face = {s: jax.lax.index_in_dim(a, end, axis) for s, a in cells.items()}
                    ghosts += evaluate([n.ghost], face | {TIME: t})
            padded = jnp.concatenate([ghosts[0], u, ghosts[1]], axis)
            shifted[pair[0].symbol] = jax.lax.slice_in_dim(padded, 0, -2, axis=axis)
            shifted[pair[1].symbol] = jax.lax.slice_in_dim(padded, 2, None, axis=axis)
        rates = evaluate(list(stencil.rates), cells | shifted | {TIME: t})
        return jnp.stack([jnp.broadcast_to(rate, grid.shape[1:]) for rate in rates])

    return rhs
