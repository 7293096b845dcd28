"""The right-hand side as the loop that a Numba user would write: one pass, branch-free inside."""

from collections.abc import Callable

import numpy as np
from numba import njit
from sympy import Symbol

from gpu_optml.backends.cpu.cache import import_source
from gpu_optml.discrete.grid import Discretisation
from gpu_optml.discrete.program import LOW, Neighbour
from gpu_optml.equations.printer import Printer

_SOURCE = """\
import numpy as np
from numba import njit, prange
from numpy import (
    abs, arccos as acos, arccosh as acosh, arcsin as asin, arcsinh as asinh, arctan as atan,
    arctan2 as atan2, arctanh as atanh, cos, cosh, exp, floor, log, maximum, minimum,
    power as pow, sin, sinh, sqrt, tan, tanh,
)

select = njit(lambda condition, above, below: above if condition > 0 else below)
ipow = njit(inline="always")(lambda base, exponent: base**exponent)


@njit(parallel={parallel}, fastmath=True, error_model="numpy", cache=True)
def rates(t, y, {arguments}):
    _, n2, n1, n0 = y.shape
    out = np.empty_like(y)
    for row in prange(n2 * n1):
        i2, i1 = np.int64(row) // n1, np.int64(row) % n1
        before1, after1 = (i1 + n1 - 1) % n1, (i1 + 1) % n1
        before2, after2 = (i2 + n2 - 1) % n2, (i2 + 1) % n2
        on_wall = {on_wall}
        for i0 in range(0, n0, 1 if on_wall else max(n0 - 1, 1)):
            before0, after0 = (i0 + n0 - 1) % n0, (i0 + 1) % n0
            {edge}
        for before0 in range(0 if on_wall else n0 - 2):
            i0, after0 = before0 + 1, before0 + 2
            {inside}
    return out
"""


def numba_rhs(grid: Discretisation, parallel: bool) -> Callable[[float, np.ndarray], np.ndarray]:
    """f(t, y), for y of any shape. Other Numba functions can call it too."""
    stencil = grid.stencil
    walls = [_at_wall(n) for n in stencil.neighbours if n.axis and n.ghost is not None]
    rates = import_source(
        _SOURCE.format(
            parallel=parallel,
            arguments=", ".join(symbol.name for symbol in (*stencil.constants, *stencil.tables)),
            on_wall=" or ".join(dict.fromkeys(walls)) or "False",
            edge="\n            ".join(_cell(grid, ghosts=True)),
            inside="\n            ".join(_cell(grid, ghosts=False)),
        )
    ).rates
    padding = (1,) * (3 - stencil.dimensions)
    tables = (np.ascontiguousarray(table).reshape(padding + table.shape) for table in grid.tables)
    known = (*map(float, grid.constants), *tables)
    solid = (grid.shape[0], *padding, *grid.shape[1:])

    @njit
    def rhs(t: float, y: np.ndarray) -> np.ndarray:
        return rates(t, np.ascontiguousarray(y).reshape(solid), *known).reshape(y.shape)

    return rhs


def _at_wall(neighbour: Neighbour) -> str:
    return f"i{neighbour.axis} == " + ("0" if neighbour.end == LOW else f"n{neighbour.axis} - 1")


def _cell(grid: Discretisation, ghosts: bool) -> list[str]:
    """The statements that fill one cell of `out`."""
    stencil = grid.stencil
    names: dict[Symbol, str] = {
        symbol: f"{symbol}[{', '.join(f'i{a}' if a in table.axes else '0' for a in (2, 1, 0))}]"
        for symbol, table in stencil.tables.items()
    }
    printer = Printer(names=names)
    lines = [f"{u} = y[{i}, i2, i1, i0]" for i, u in enumerate(stencil.fields)]
    for n in stencil.neighbours:
        step = "before" if n.end == LOW else "after"
        index = ", ".join(f"{step if a == n.axis else 'i'}{a}" for a in (2, 1, 0))
        value = f"y[{n.field}, {index}]"
        if ghosts and n.ghost is not None:
            value = f"{printer(n.ghost)} if {_at_wall(n)} else {value}"
        lines.append(f"{n.symbol} = {value}")
    targets = [f"out[{i}, i2, i1, i0]" for i in range(len(stencil.fields))]
    return lines + [" = ".join(pair) for pair in printer.assignments(targets, stencil.rates)]
