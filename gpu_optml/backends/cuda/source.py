"""Fills the CUDA templates for one stencil, pair, dtype and layout."""

import math

import numpy as np
from sympy import Symbol

from ...discrete.grid import Discretisation
from ...discrete.program import Table
from ...equations.printer import Printer
from ...methods.tableau import Tableau
from ..subset.to_cuda import cuda_rules
from .layout import Layout, Tiled
from .stages import Sum, carry_count, schedule
from .templates import render

# Below this many values, an index fits 32 bits even in a block that overhangs the grid.
WIDE_INDEX_FROM = 2**30


def kernel_names(layout: Layout, tableau: Tableau) -> list[str]:
    """The kernels of one attempt, in order."""
    if isinstance(layout, Tiled):
        return ["attempt"]
    return [f"stage_{s}" for s in range(tableau.stages)]


def cuda_source(grid: Discretisation, tableau: Tableau, dtype: np.dtype, layout: Layout) -> str:
    """A module that holds the kernel `begin_plan` and those of `kernel_names`."""
    stencil = grid.stencil
    timed = stencil.time_hoister("timed")
    rates = [timed(rate) for rate in stencil.rates]
    ghosts = {n: timed(n.ghost) for n in stencil.neighbours if n.ghost is not None}

    in_double = Printer(number=_double, names={c: f"g.{c}" for c in stencil.constants})
    names: dict[Symbol, str] = {
        **{c: f"real(g.{c})" for c in stencil.constants},
        **{w: f"g.{w}[{_table_index(table)}]" for w, table in stencil.tables.items()},
        **{symbol: f"timed[{i}]" for i, symbol in enumerate(timed.parts)},
    }
    in_real = Printer(number=_real, names=names)
    values = max(math.prod(grid.shape), math.prod(grid.description.shape))
    return render(
        f"cuda_{layout.name}.cu",
        rules=cuda_rules(),
        real={"float32": "float", "float64": "double"}[dtype.name],
        index="long long" if values >= WIDE_INDEX_FROM else "int",
        layout=layout,
        stencil=stencil,
        tableau=tableau,
        stages=schedule(tableau),
        carries=carry_count(tableau),
        fractions=[float(c) for c in tableau.c],
        weighted=_weighted,
        timed=[in_double(part) for part in timed.parts.values()],
        ghosts={neighbour: in_real(ghost) for neighbour, ghost in ghosts.items()},
        rates=in_real.assignments([f"rate{i}" for i in range(len(rates))], rates),
    )


def _double(value: float) -> str:
    if math.isfinite(value):
        return repr(value)
    return f"__longlong_as_double({np.float64(value).view(np.int64)}LL)"


def _real(value: float) -> str:
    return f"real({_double(value)})"


def _table_index(table: Table) -> str:
    *faster, slowest = table.axes
    index = f"place.at[{slowest}]"
    for axis in reversed(faster):
        index = f"({index}) * g.extent[{axis}] + place.at[{axis}]"
    return index


def _weighted(terms: Sum) -> str:
    def term(weight: float, slot: int | None) -> str:
        value = "k[f]" if slot is None else f"cell.carry[{slot}][f]"
        return value if weight == 1 else f"{_real(weight)} * {value}"

    return " + ".join(term(float(weight), slot) for weight, slot in terms) or "real(0)"
