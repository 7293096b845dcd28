"""The right-hand side as the loop that a Numba user would write: one pass, branch-free inside."""

import hashlib
import os
import sys
from collections.abc import Callable
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

import numpy as np
from numba import njit
from sympy import Symbol

from gpu_optml.discrete.grid import Grid
from gpu_optml.discrete.program import LOW, Neighbour, Program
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
    {clocks}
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


def numba_rhs(grid: Grid, parallel: bool) -> Callable[[float, np.ndarray], np.ndarray]:
    """f(t, y), for y of any shape. Other Numba functions can call it too."""
    program = grid.program
    walls = [_at_wall(n) for n in program.neighbours if n.axis and n.ghost is not None]
    clocks = Printer().assignments(map(str, program.clocks), [*program.clocks.values()], "timed")
    source = _SOURCE.format(
        parallel=parallel,
        arguments=", ".join(symbol.name for symbol in (*program.constants, *program.tables)),
        clocks="\n    ".join(map(" = ".join, clocks)),
        on_wall=" or ".join(dict.fromkeys(walls)) or "False",
        edge="\n            ".join(_cell(program, ghosts=True)),
        inside="\n            ".join(_cell(program, ghosts=False)),
    )
    rates = _imported(source).rates
    padding = (1,) * (3 - program.dimensions)
    tables = (np.ascontiguousarray(table).reshape(padding + table.shape) for table in grid.tables)
    known = (*map(float, grid.constants), *tables)
    solid = (grid.shape[0], *padding, *grid.shape[1:])

    @njit
    def rhs(t: float, y: np.ndarray) -> np.ndarray:
        return rates(t, np.ascontiguousarray(y).reshape(solid), *known).reshape(y.shape)

    return rhs


def _imported(source: str) -> ModuleType:
    """From a file, since Numba keeps its compiled code only for those."""
    name = f"rates_{hashlib.sha256(source.encode()).hexdigest()[:16]}"
    path = Path(__file__).with_name("__pycache__") / f"{name}.py"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_text(source)
        draft.replace(path)
    if name not in sys.modules:
        spec = spec_from_file_location(name, path)
        sys.modules[name] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def _at_wall(neighbour: Neighbour) -> str:
    return f"i{neighbour.axis} == " + ("0" if neighbour.end == LOW else f"n{neighbour.axis} - 1")


def _cell(program: Program, ghosts: bool) -> list[str]:
    """The statements that fill one cell of `out`."""
    (only,) = program.passes
    names: dict[Symbol, str] = {
        symbol: f"{symbol}[{', '.join(f'i{a}' if a in table.axes else '0' for a in (2, 1, 0))}]"
        for symbol, table in program.tables.items()
    }
    printer = Printer(names=names)
    lines = [f"{u} = y[{i}, i2, i1, i0]" for i, u in enumerate(program.fields)]
    for n in program.neighbours:
        step = "before" if n.end == LOW else "after"
        index = ", ".join(f"{step if a == n.axis else 'i'}{a}" for a in (2, 1, 0))
        value = f"y[{program.fields.index(n.array)}, {index}]"
        if ghosts and n.ghost is not None:
            value = f"{printer(n.ghost)} if {_at_wall(n)} else {value}"
        lines.append(f"{n.symbol} = {value}")
    targets = [f"out[{i}, i2, i1, i0]" for i in range(len(program.fields))]
    return [*lines, *map(" = ".join, printer.assignments(targets, [*only.results.values()]))]
