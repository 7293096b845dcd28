"""The initial state, on the whole grid or on one slab of it."""

import math
from collections.abc import Callable
from functools import cache
from itertools import pairwise

import numpy as np
from sympy import Expr, Symbol

from ..equations.array_code import array_function
from ..equations.description import TIME, Description, Field, Noise
from ..equations.entry import Entry
from .data import open_array, require_finite
from .grid import Grid

# The state is filled in blocks of about this many cells, so temporaries stay small. Each block
# has its own random stream: another size would change the noise that a seed gives.
_BLOCK_CELLS = 2**16
#: Gives the values at some indices along the slowest axis, all within one block.
_Source = Callable[[np.ndarray], np.ndarray]


def initial_state(grid: Grid) -> np.ndarray:
    """In `grid.shape` and float64. A cell's value is the same in any slab."""
    description, rows = grid.description, grid.indices[-1]
    cuts = np.flatnonzero(np.diff(rows // _block_rows(description))) + 1
    state, compiled = np.empty(grid.shape), cache(_compiled)
    for index, field in enumerate(description.fields):
        entry = Entry(field.initial, description.source, ("fields", field.equation, "initial"))
        source = _source(entry, field, grid, compiled)
        for start, stop in pairwise([0, *cuts, len(rows)]):
            block = state[index, start:stop]
            with np.errstate(all="ignore"):
                block[...] = source(rows[start:stop])
            if grid.inside is not None:
                block[~grid.inside[start:stop]] = 0
            require_finite(block, rows[start:stop], entry, description)
    return state


def _block_rows(description: Description) -> int:
    return max(1, _BLOCK_CELLS // math.prod(description.shape[2:]))


def _compiled(expr: Expr) -> tuple[list[Symbol], Callable[..., list[np.ndarray]]]:
    symbols = sorted(expr.free_symbols, key=str)
    return symbols, array_function(symbols, [expr])


def _source(entry: Entry, field: Field, grid: Grid, compiled: Callable) -> _Source:
    description, initial = grid.description, field.initial
    if not isinstance(initial, Expr | Noise):
        return open_array(entry, description, field).__getitem__
    symbols, function = compiled(initial.mean if isinstance(initial, Noise) else initial)
    own = {TIME: description.t_start, **dict.fromkeys(description.families, field.member + 1.0)}

    def formula(rows: np.ndarray) -> np.ndarray:
        values = own | grid.values_at(set(symbols), [*grid.indices[:-1], rows])
        return function(*(np.asarray(values[symbol], float) for symbol in symbols))[0]

    if isinstance(initial, Noise):
        return lambda rows: formula(rows) + _noise(initial, field, description, rows)
    return formula


def _noise(noise: Noise, field: Field, description: Description, rows: np.ndarray) -> np.ndarray:
    count, index = _block_rows(description), description.fields.index(field)
    stream = np.random.SeedSequence(noise.seed, spawn_key=(index, rows[0] // count))
    within, random = rows % count, np.random.default_rng(stream)
    draw = random.random if noise.is_uniform else random.standard_normal
    return noise.amplitude * draw((within.max() + 1, *description.shape[2:]))[within]
