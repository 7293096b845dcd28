"""Writes the Numba source of the fused CPU engine."""

import inspect
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sympy import Expr, Function, Pow

from ...core import rules
from ...discrete.program import HIGH, Neighbour, Stencil
from ...equations.description import field_symbol
from ...equations.hoist import Hoister
from ...equations.printer import Printer
from ...methods.tableau import Tableau
from ..cuda.templates import render
from ..subset.records import CURSOR_DTYPE
from .pipeline import Pipeline
from .simd import VECTOR_BYTES

#: The kernel's names for the problem's axes, x first, by the number of dimensions.
AXIS_ROLES = {1: "x", 2: "xp", 3: "xmp"}
#: The integers that the kernel reads from `layout`, before three for each table.
LAYOUT = (
    "width",
    "plane",
    "pitch",
    *(f"{role}_{what}" for role in "pmx" for what in ("stored", "cells", "low", "high")),
)


class Reach(NamedTuple):
    reach: int  # 1 if anything diffuses along the axis
    wraps: bool


@dataclass(frozen=True)
class TileSource:
    """A tile kernel, and the scratch space that it needs."""

    text: str
    streaming: bool
    planes: int  # each of `plane` values
    rows: int  # each of `width` values, after the planes
    doubles: int  # after the rows
    x_margin: int  # columns on each side of a tile
    m_margin: int  # rows on each side of a tile


def team_source(slots: dict[str, int]) -> str:
    members = vars(rules).items()
    functions = [f for _, f in members if inspect.isfunction(f) and f.__module__ == rules.__name__]
    constants = {name: value for name, value in members if name.isupper()}
    return render(
        "cpu_team.py.jinja",
        constants=constants | slots,
        rules=map(inspect.getsource, functions),
        cursor_fields=CURSOR_DTYPE.descr,
    )


def tile_source(stencil: Stencil, tableau: Tableau, dtype: np.dtype, streaming: bool) -> TileSource:
    """With `streaming`, the kernel is one for grids that do not fit in cache."""
    roles, lanes = AXIS_ROLES[stencil.dimensions], VECTOR_BYTES // dtype.itemsize
    axes = dict.fromkeys("pmx", Reach(0, False))
    for axis, role in enumerate(roles):
        diffuses = any(n.axis == axis for n in stencil.neighbours)
        axes[role] = Reach(int(diffuses), stencil.wraps(axis))
    pipeline = Pipeline(tableau, lag=axes["p"].reach)
    physics = _physics(stencil)
    planes = pipeline.planes * len(stencil.fields)
    x_margin = lanes * (1 + -(-tableau.cost // lanes))
    text = render(
        "cpu_tile.py.jinja",
        real=dtype.name,
        lanes=lanes,
        streaming=streaming,
        dimensions=stencil.dimensions,
        axes=axes,
        fsal=tableau.fsal,
        levels=pipeline.levels,
        fractions=[level.fraction for level in pipeline.levels[1:]],
        layout=[(name, f"layout[{i}]") for i, name in enumerate(LAYOUT)],
        slots=pipeline.planes,
        slots_at=len(LAYOUT) + 3 * len(stencil.tables),
        x_margin=x_margin,
        clock_first=planes,
        clock_rows=len(physics["vector_clocks"]),
        **physics,
    )
    return TileSource(
        text,
        streaming,
        planes,
        rows=tableau.cost * len(physics["vector_clocks"]),
        doubles=tableau.cost * len(physics["scalar_clocks"]),
        x_margin=x_margin,
        m_margin=tableau.cost * axes["m"].reach,
    )


def _physics(stencil: Stencil) -> dict[str, Any]:
    """The stencil as code, each part placed in the outermost loop that can hold it."""
    along_x = [symbol for symbol, table in stencil.tables.items() if 0 in table.axes]
    only_x = [symbol for symbol in along_x if stencil.tables[symbol].axes == (0,)]
    across = [symbol for symbol in stencil.tables if symbol not in along_x]
    printer = Printer("f_", names={w: f"load(tables, {w}_row + x)" for w in along_x})

    walled = [n for n in stencil.neighbours if n.ghost is not None]
    by_time = stencil.time_hoister("a")
    timed = [by_time(expr) for expr in (*stencil.rates, *(n.ghost for n in walled))]
    rates, ghosts = (
        timed[: len(stencil.rates)],
        dict(zip(walled, timed[len(stencil.rates) :], strict=True)),
    )
    slow = {*stencil.constants, *by_time.parts}
    by_column = Hoister("b", {*slow, *only_x}, lambda part: _costly(part) and part.has(*only_x))
    by_row = Hoister("r", {*slow, *across}, _costly)
    if stencil.dimensions > 1:
        rates = [by_row(by_column(rate)) for rate in rates]

    def code(hoister: Hoister, stem: str) -> list[tuple[str, str]]:
        return printer.assignments(map(str, hoister.parts), list(hoister.parts.values()), stem)

    roles = AXIS_ROLES[stencil.dimensions]
    walls = _walls(ghosts, roles, printer)
    starts = {w: len(LAYOUT) + 3 * i for i, w in enumerate(stencil.tables)}
    rows = {
        w: f"layout[{i}]"
        + "".join(
            f" + {role} * layout[{i + 1 + 'pm'.index(role)}]"
            for role in (roles[axis] for axis in stencil.tables[w].axes if axis)
        )
        for w, i in starts.items()
    }
    return {
        "fields": stencil.fields,
        "constants": [(c, f"constants[{i}]") for i, c in enumerate(stencil.constants)],
        "table_rows": [
            *((f"{w}_row", rows[w]) for w in along_x),
            *((w, f"tables[{rows[w]}]") for w in across),
        ],
        "x_table_rows": [(f"{w}_row", f"layout[{starts[w]}]") for w in only_x],
        "scalar_clocks": list(by_time.parts),
        "scalar_clock_code": code(by_time, "sa"),
        "vector_clocks": list(by_column.parts),
        "vector_clock_code": code(by_column, "sb"),
        "row_values": code(by_row, "sr"),
        "neighbours": [(n.symbol, _neighbour_load(n, roles)) for n in stencil.neighbours],
        "walls": walls,
        "rates": printer.assignments((f"rate{i}" for i in range(len(rates))), rates),
        "located": [
            *("width", "plane", "clock", "x_low", "x_high", "x_cells"),
            *(wall["flag"] for wall in walls if wall["axis"] != "x"),
            *(f"{w}_row" for w in along_x),
            *(*stencil.constants, *across, *by_time.parts, *by_row.parts),
        ],
    }


def _walls(ghosts: dict[Neighbour, Expr], roles: str, printer: Printer) -> list[dict[str, Any]]:
    walls = []
    for axis, end in sorted({(n.axis, n.end) for n in ghosts}):
        here = [n for n in ghosts if (n.axis, n.end) == (axis, end)]
        at = f"{roles[axis]}_{('low', 'high')[end]}"
        targets = (f"ghost{i}" for i in range(len(here)))
        walls.append(
            {
                "axis": roles[axis],
                "at": at,
                "flag": f"on_{at}",
                "neighbours": [n.symbol for n in here],
                "code": printer.assignments(targets, [ghosts[n] for n in here], f"s_{at}"),
            }
        )
    return walls


def _neighbour_load(neighbour: Neighbour, roles: str) -> str:
    row = {
        "x": ("here - V", "here + V"),
        "m": ("here - width", "here + width"),
        "p": ("before", "after"),
    }[roles[neighbour.axis]][neighbour.end]
    beside, u = (
        f"load(scratch, {row} + {neighbour.field} * plane + x)",
        field_symbol(neighbour.field),
    )
    if neighbour.axis > 0:
        return beside
    # A load one cell aside would straddle two cache lines.
    return (
        f"slide({u}, {beside}, 1)" if neighbour.end == HIGH else f"slide({beside}, {u}, LAST_LANE)"
    )


def _costly(part: Expr) -> bool:
    return part.has(Function, Pow)
