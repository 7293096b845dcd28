"""The right-hand side as a Numba user would write it: a loop for each pass, branch-free inside."""

import hashlib
import os
import sys
from collections.abc import Callable
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from textwrap import indent
from types import ModuleType

import numpy as np
from numba import njit
from sympy import Symbol

from gpu_optml.discrete.grid import Grid
from gpu_optml.discrete.program import LOW, Block, Neighbour, Pass, Program
from gpu_optml.equations.printer import Printer

_SOURCE = """\
from math import erf, erfc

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
def rates(t, y, out, n0, {arguments}):
    _, n2, n1, _ = y.shape
    between = np.empty(({between}, n2, n1, n0))
{body}
"""
_PASS = """\
for row in prange(n2 * n1):
    k2, k1 = np.int64(row) // n1, np.int64(row) % n1
    before1, after1 = (k1 + n1 - 1) % n1, (k1 + 1) % n1
    before2, after2 = (k2 + n2 - 1) % n2, (k2 + 1) % n2
    on_wall = {on_wall}
{blocks}
"""
_BLOCK = """\
for member in range({members}):
    for k0 in range(0, n0, 1 if on_wall else max(n0 - 1, 1)):
        before0, after0 = (k0 + n0 - 1) % n0, (k0 + 1) % n0
        {edge}
    for before0 in range(0 if on_wall else n0 - 2):
        k0, after0 = before0 + 1, before0 + 2
        {inside}
"""
_INDENT = " " * 4
Rates = Callable[[float, np.ndarray, np.ndarray], None]


def solid_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """A state's, with all three axes."""
    return (shape[0], *[1] * (4 - len(shape)), *shape[1:])


def numba_rates(grid: Grid, parallel: bool) -> Rates:
    """f(t, y, out), for arrays with all three axes. Their rows may be padded."""
    program = grid.program
    clocks = Printer().assignments(map(str, program.clocks), [*program.clocks.values()], "timed")
    body = [*map(" = ".join, clocks), *(_pass(program, each) for each in program.passes)]
    source = _SOURCE.format(
        parallel=parallel,
        arguments=", ".join(symbol.name for symbol in (*program.constants, *program.tables)),
        between=program.width(_intermediates(program)),
        body=indent("\n".join(body), _INDENT),
    )
    compiled = _imported(source).rates
    padding = (1,) * (3 - program.dimensions)
    tables = (np.ascontiguousarray(table).reshape(padding + table.shape) for table in grid.tables)
    known = (grid.shape[-1], *map(float, grid.constants), *tables)
    return njit(lambda t, y, out: compiled(t, y, out, *known))


def numba_rhs(grid: Grid, parallel: bool) -> Callable[[float, np.ndarray], np.ndarray]:
    """f(t, y), for y of any shape. Other Numba functions can call it too."""
    rates, solid = numba_rates(grid, parallel), solid_shape(grid.shape)

    @njit
    def rhs(t: float, y: np.ndarray) -> np.ndarray:
        out = np.empty(solid)
        rates(t, np.ascontiguousarray(y).reshape(solid), out)
        return out.reshape(y.shape)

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
    return f"k{neighbour.axis} == " + ("0" if neighbour.end == LOW else f"n{neighbour.axis} - 1")


def _intermediates(program: Program) -> list[Symbol]:
    return [result for each in program.passes[:-1] for result in each.results]


def _pass(program: Program, each: Pass) -> str:
    walls = [_at_wall(n) for n in each.neighbours if n.axis and n.ghost is not None]
    blocks = (
        _BLOCK.format(
            members=block.family.count if block.family else 1,
            edge=f"\n{2 * _INDENT}".join(_cell(program, each, block, ghosts=True)),
            inside=f"\n{2 * _INDENT}".join(_cell(program, each, block, ghosts=False)),
        )
        for block in program.blocks(each)
        if block.results
    )
    return _PASS.format(
        on_wall=" or ".join(dict.fromkeys(walls)) or "False",
        blocks=indent("".join(blocks), _INDENT),
    )


def _cell(program: Program, each: Pass, block: Block, ghosts: bool) -> list[str]:
    """The statements that fill one cell of a block's results."""
    stacks = {"y": program.fields, "between": _intermediates(program)}
    stacks["out"] = list(program.passes[-1].results)
    starts = {
        array: f"{stack}[{place}{' + member' * (array in program.families)}"
        for stack, arrays in stacks.items()
        for array, place in program.places(arrays).items()
    }
    names = {array: f"{start}, k2, k1, k0]" for array, start in starts.items()}
    names |= {family.index: "(member + 1.0)" for family in program.families.values()}
    for symbol, table in program.tables.items():
        index = ", ".join(f"k{axis}" if axis in table.axes else "0" for axis in (2, 1, 0))
        names[symbol] = f"{symbol}[{index}]"
    printer, lines = Printer(names=names), []
    for n in each.neighbours:
        if any(expr.has(n.symbol) for expr in block.results.values()):
            step = "before" if n.end == LOW else "after"
            index = ", ".join(f"{step if axis == n.axis else 'k'}{axis}" for axis in (2, 1, 0))
            value = f"{starts[n.array]}, {index}]"
            if ghosts and n.ghost is not None:
                value = f"{printer(n.ghost)} if {_at_wall(n)} else {value}"
            lines.append(f"{n.symbol} = {value}")
    # All loads come before the first store, which might otherwise alias them.
    lines += map(
        " = ".join, printer.assignments(map(str, block.results), [*block.results.values()])
    )
    for result in block.results:
        is_sum = block.family and result not in program.families
        so_far = f"({names[result]} if member else 0.0) + " if is_sum else ""
        lines.append(f"{names[result]} = {so_far}{result}")
    return lines
