"""The initial state, on the whole grid or on one slab of it."""

import math
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import numpy as np
from sympy import Expr

from ..equations.array_code import array_function
from ..equations.description import AXIS_NAMES, COORDINATES, Description, Noise
from ..equations.entry import Entry
from ..equations.file import Problem, check_array
from .grid import Grid

# The state is filled in blocks of about this many cells, so temporaries stay small. Each block
# has its own random stream: another size would change the noise that a seed gives.
_BLOCK_CELLS = 2**16
#: Gives the values at some indices along the slowest axis, all within one block.
_Source = Callable[[np.ndarray], np.ndarray]


def initial_state(problem: Problem, grid: Grid) -> np.ndarray:
    """The state at t = 0 in `grid.shape`, in float64. A cell's value is the same in any slab."""
    description, rows = grid.description, grid.indices[-1]
    cuts = np.flatnonzero(np.diff(rows // _block_rows(description))) + 1
    state = np.empty(grid.shape)
    for index, field in enumerate(description.fields):
        entry = Entry(field.initial, problem.source, ("fields", field.name, "initial"))
        source = _source(entry, index, description)
        for start, stop in pairwise([0, *cuts, len(rows)]):
            block = state[index, start:stop]
            with np.errstate(all="ignore"):
                block[...] = source(rows[start:stop])
            _require_finite(block, rows[start:stop], entry, description)
    return state


def _block_rows(description: Description) -> int:
    return max(1, _BLOCK_CELLS // math.prod(description.shape[2:]))


def _source(entry: Entry, index: int, description: Description) -> _Source:
    initial = entry.value
    if isinstance(initial, Noise):
        return _noise(initial, index, description)
    if isinstance(initial, Path):
        initial = _map_file(initial, entry)
        check_array(initial, entry, str(entry.value), description)
    if isinstance(initial, np.ndarray):
        return (initial[index] if initial.shape == description.shape else initial).__getitem__
    return _formula(initial, description)


def _formula(expr: Expr, description: Description) -> _Source:
    *inner, outer = description.axes
    parameters = description.parameter_values
    function = array_function([*parameters, *COORDINATES[len(inner) :: -1]], [expr])
    values = list(map(np.float64, parameters.values()))
    centres = [axis.centres() for axis in reversed(inner)]
    return lambda rows: function(*values, *np.ix_(outer.centres(rows), *centres))[0]


def _noise(noise: Noise, index: int, description: Description) -> _Source:
    mean, count = _formula(noise.mean, description), _block_rows(description)

    def source(rows: np.ndarray) -> np.ndarray:
        stream = np.random.SeedSequence(noise.seed, spawn_key=(index, rows[0] // count))
        within = rows % count
        shape = (within.max() + 1, *description.shape[2:])
        normal = np.random.default_rng(stream).standard_normal(shape)
        return mean(rows) + noise.amplitude * normal[within]

    return source


def _map_file(path: Path, entry: Entry) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except OSError as error:
        raise entry.error(
            f"cannot read {path}: {error.strerror}; a relative name starts at the problem's folder"
        ) from None
    except Exception as error:  # a damaged header raises whatever Python's parser does
        raise entry.error(
            f"{path} is not a whole .npy file of numbers ({error}): write it with numpy.save"
        ) from None


def _require_finite(
    block: np.ndarray, rows: np.ndarray, entry: Entry, description: Description
) -> None:
    if np.isfinite(block).all():
        return
    row, *rest = cell = tuple(np.argwhere(~np.isfinite(block))[0])
    place = zip(AXIS_NAMES, description.axes, (*reversed(rest), rows[row]), strict=False)
    where = ", ".join(f"{name} = {axis.centres(i):g}" for name, axis, i in place)
    raise entry.error(f"must be finite everywhere, but is {block[cell]} at {where}")
