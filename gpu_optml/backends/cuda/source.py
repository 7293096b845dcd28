"""Fills the CUDA templates: the sweeps for an equation, and the rules for a kind of plan."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from sympy import Symbol

from ...core import error_test, scheme
from ...discrete.grid import Grid
from ...discrete.program import Neighbour, Pass, Program, Table
from ...equations.printer import Printer
from ..subset.to_cuda import cuda_declarations, double_literal
from ..subset.translate import Unit
from ..subset.tree import Record, record_of
from ..sweeps import sweep_key
from . import rounds
from .holdings import NOWHERE, Holdings
from .layout import DEEPEST, Layout, intermediates, shared_arrays
from .templates import render

#: Below this many values, an index fits 32 bits even in a block that overhangs the grid.
WIDE_INDEX_FROM = 2**30
SWEEP_OPTIONS = ("--std=c++17",)
#: With no fused products, the rules round as they do in Python.
RULE_OPTIONS = (*SWEEP_OPTIONS, "--fmad=false")
#: Threads of the one block that adds up the measures and runs the rules.
RULE_THREADS = 256


class _PassText(NamedTuple):
    """Arrays go by number: the fields, and then every pass's results."""

    shared: list[int]
    neighbours: list[tuple[int, int, int]]  # array, axis, end
    ghosts: list[tuple[int, Neighbour, str]]  # by place among the neighbours
    lines: list[str]


def sweep_source(
    grid: Grid, holdings: Holdings, dtype: np.dtype, compensated: bool, layout: Layout
) -> str:
    """A module with the layout's kernels and `measure`. The grid's size, the parameters' values,
    the method's weights and the depth of a sweep are not in it."""
    program, unit = grid.program, Unit()
    exports = {"sweep_key": unit.add(sweep_key), "Progress": record_of(rounds.Progress)}
    exact = Printer(
        number=double_literal, names={c: f"exact[{i}]" for i, c in enumerate(program.constants)}
    )
    cells = max(math.prod(grid.shape[1:]), math.prod(grid.description.shape[1:]))
    values = cells * max(len(program.fields), len(intermediates(program)))
    return render(
        f"cuda_{layout.name}.cu",
        declarations=cuda_declarations(unit, exports),  # type: ignore[arg-type]
        real={"float32": "float", "float64": "double"}[dtype.name],
        index="long long" if values >= WIDE_INDEX_FROM else "int",
        compensated=compensated,
        layout=layout,
        program=program,
        holdings=holdings,
        intermediates=len(intermediates(program)),
        passes=[_pass_text(program, each) for each in program.passes],
        walled_axes=sorted({n.axis for n in program.neighbours if n.ghost is not None}),
        clocks=list(map(exact, program.clocks.values())),
        deepest=DEEPEST,
        nowhere=NOWHERE,
        time_column=scheme.TIME,
        error_test=error_test,
        rule_threads=RULE_THREADS,
    )


@cache
def rule_source(status: Record) -> str:
    """A module with the kernels `begin` and `end_round`. It serves for every equation."""
    unit = Unit()
    exports = {f.__name__: unit.add(f, [status]) for f in (rounds.begin, rounds.conclude)}
    return render(
        "cuda_rules.cu",
        declarations=cuda_declarations(unit, {**exports, "Status": status}),
        error_test=error_test,
        rule_threads=RULE_THREADS,
    )


def _pass_text(program: Program, each: Pass) -> _PassText:
    arrays = [*program.fields, *(symbol for other in program.passes for symbol in other.results)]
    names: dict[Symbol, str] = {
        **{symbol: f"value[{i}]" for i, symbol in enumerate(arrays)},
        **{n.symbol: f"next{i}" for i, n in enumerate(each.neighbours)},
        **{symbol: f"g.constant{i}" for i, symbol in enumerate(program.constants)},
        **{symbol: f"clocks[{i}]" for i, symbol in enumerate(program.clocks)},
    }
    for i, (symbol, table) in enumerate(program.tables.items()):
        names[symbol] = f"g.table{i}[{_table_index(table)}]"
    printer = Printer(number=lambda value: f"real({double_literal(value)})", names=names)
    targets = [names[symbol] for symbol in each.results]
    assignments = printer.assignments(targets, list(each.results.values()), stem="common")
    return _PassText(
        list(map(arrays.index, shared_arrays(each))),
        [(arrays.index(n.array), n.axis, n.end) for n in each.neighbours],
        [(each.neighbours.index(n), n, printer(ghost)) for n, ghost in each.ghosts.items()],
        [
            f"{'' if name in targets else 'const real '}{name} = {code};"
            for name, code in assignments
        ],
    )


def _table_index(table: Table) -> str:
    index = "0"
    for axis in reversed(table.axes):
        index = f"({index}) * g.extent[{axis}] + place.at({axis})"
    return index
