"""The kernels as NVRTC compiles them for an H100, which takes no card."""

import re

import numpy as np
import pytest
from cuda_cases import grid_table, study, tangle

from gpu_optml.backends.cuda import source as sources
from gpu_optml.backends.cuda.layout import Staged, choose_layout, tilings
from gpu_optml.discrete.grid import Discretisation
from gpu_optml.equations.file import Problem
from gpu_optml.equations.functions import FUNCTIONS
from gpu_optml.methods.tables import BS3, METHODS, RKF45

pytest.importorskip("cuda.bindings", reason="NVRTC's wheels are installed on Linux only")
from bench.gpu_counts import compile_for_h100


def compiled(problem, tableau, dtype, variant):
    grid, dtype = Discretisation(problem.description), np.dtype(dtype)
    if isinstance(variant, str):
        variant = choose_layout(grid, tableau, dtype.itemsize, variant)
    result = compile_for_h100(sources.cuda_source(grid, tableau, dtype, variant))
    assert "warning" not in result.log
    return result


@pytest.mark.parametrize("variant", ["staged", "tiled"])
@pytest.mark.parametrize("method", METHODS)
def test_the_studys_kernels_spill_no_registers(variant, method):
    assert compiled(study(512), METHODS[method], "float64", variant).spilled_bytes == 0


@pytest.mark.parametrize("cells", [(9,), (9, 9), (9, 9, 9)])
def test_every_layout_compiles_with_wide_indices(cells, monkeypatch):
    monkeypatch.setattr(sources, "WIDE_INDEX_FROM", 0)
    problem = tangle(*cells)
    layouts = tilings(Discretisation(problem.description).stencil, BS3, 4)
    assert layouts
    for layout in (Staged(), *layouts):
        assert compiled(problem, BS3, "float32", layout).shared_bytes <= 48 * 1024


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_function_compiles(dtype):
    spelt = {"select": "where(u > 1, u, 2)", "maximum": "max(u, 1)", "minimum": "min(u, 1)"}
    spelt["atan2"] = "atan2(u, 2)"
    calls = " + ".join(spelt.get(name, f"{name}(u)") for name in FUNCTIONS)
    reaction = f"{calls} + sqrt(u) + u^1.5 + (u + 1)^3"
    field = {"diffusion": 0, "reaction": f"{reaction} + {re.sub(r'(?<![a-z])u', 't', reaction)}"}
    table = {"t_end": 1, "grid": grid_table([9]), "fields": {"u": {**field, "initial": 0}}}
    assert compiled(Problem(table), BS3, dtype, "tiled").registers <= 128


def test_float32_cells_do_no_float64_arithmetic():
    ptx = compiled(study(64), RKF45, "float32", "staged").ptx
    stage = ptx[ptx.index(".entry stage_2") : ptx.index(".entry stage_3")]
    assert "fma.rn.ftz.f32" in stage
    assert not re.search(r"\b(add|sub|mul|fma|div)\S*\.f64", stage)
