"""Fills the CUDA templates: the sweeps for an equation, and the rules for a kind of plan."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from sympy import Symbol

from ...core import error_test, scheme
from ...discrete.grid import Grid
from ...discrete.program import Block, Neighbour, Pass, Program, Table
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


class _BlockText(NamedTuple):
    """Arrays go by number: the fields, and then every pass's results. `member` counts from 0."""

    members: int  # 0 outside a family
    totals: list[str]  # that it adds to
    neighbours: list[tuple[str, str, int, int]]  # name, array, axis, end
    ghosts: list[tuple[str, Neighbour, str]]
    lines: list[str]


class _PassText(NamedTuple):
    shared: list[int]
    results: int
    blocks: list[_BlockText]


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
    values = cells * max(grid.shape[0], intermediates(program))
    return render(
        f"cuda_{layout.name}.cu",
        declarations=cuda_declarations(unit, exports),  # type: ignore[arg-type]
        real={"float32": "float", "float64": "double"}[dtype.name],
        index="long long" if values >= WIDE_INDEX_FROM else "int",
        compensated=compensated,
        layout=layout,
        program=program,
        fields=grid.shape[0],
        holdings=holdings,
        intermediates=intermediates(program),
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
    results = (symbol for other in program.passes for symbol in other.results)
    places = program.places([*program.fields, *results])
    numbers = {a: f"{i} + member" if a in program.families else str(i) for a, i in places.items()}
    names: dict[Symbol, str] = {
        **{symbol: f"value[{number}]" for symbol, number in numbers.items()},
        **{family.index: "real(member + 1)" for family in program.families.values()},
        **{n.symbol: f"next{i}" for i, n in enumerate(each.neighbours)},
        **{symbol: f"g.constant{i}" for i, symbol in enumerate(program.constants)},
        **{symbol: f"clocks[{i}]" for i, symbol in enumerate(program.clocks)},
    }
    for i, (symbol, table) in enumerate(program.tables.items()):
        names[symbol] = f"g.table{i}[{_table_index(table)}]"
    printer = Printer(number=lambda value: f"real({double_literal(value)})", names=names)

    def block_text(block: Block) -> _BlockText:
        own = [n for n in each.neighbours if program.families.get(n.array) == block.family]
        totals = [names[r] for r in block.results if block.family and r not in program.families]
        targets = [names[symbol] for symbol in block.results]
        stem = "each" if block.family else "common"
        assignments = printer.assignments(targets, list(block.results.values()), stem)
        return _BlockText(
            block.family.count if block.family else 0,
            totals,
            [(names[n.symbol], numbers[n.array], n.axis, n.end) for n in own],
            [(names[n.symbol], n, printer(n.ghost)) for n in own if n.ghost is not None],
            [
                f"{'const real ' * (name not in targets)}{name} {'+' * (name in totals)}= {code};"
                for name, code in assignments
            ],
        )

    shared = [places[a] + i for a in shared_arrays(each) for i in range(program.width([a]))]
    return _PassText(
        shared, program.width(each.results), list(map(block_text, program.blocks(each)))
    )


def _table_index(table: Table) -> str:
    index = "0"
    for axis in reversed(table.axes):
        index = f"({index}) * g.extent[{axis}] + place.at({axis})"
    return index
