"""The kernels as the installed NVRTC compiles them, which takes no card."""

import re

import numpy as np
import pytest
from cuda_cases import grid_table, prepare, study, tangle, two_passes
from equation_support import every_form

from gpu_optml.backends.cuda import source as sources
from gpu_optml.backends.cuda.cost import CostModel
from gpu_optml.backends.cuda.holdings import holdings_of
from gpu_optml.backends.cuda.rounds import Progress, Status
from gpu_optml.backends.subset.tree import record_of
from gpu_optml.control.fixed_rules import pi_rule
from gpu_optml.control.leaps.cycles import Cycles
from gpu_optml.control.predictive import Predictive
from gpu_optml.core.cursor import Cursor
from gpu_optml.core.error_test import ErrorTest
from gpu_optml.core.rules import ModelLink, Stepping
from gpu_optml.equations.file import Problem
from gpu_optml.equations.functions import FUNCTIONS
from gpu_optml.methods import METHODS
from gpu_optml.methods.chebyshev import RKC3
from gpu_optml.methods.tables import BS3, DP5, RKF45
from gpu_optml.run.gpu import TOOLKITS

pytest.importorskip("cuda.bindings", reason="NVRTC's wheels are installed on Linux only")
from cuda.bindings import nvrtc

from bench.gpu_counts import H100, compile_for

OLDEST, NEWEST = TOOLKITS[nvrtc.nvrtcVersion()[1]].oldest_card, (12, 0)
on_oldest_and_newest = pytest.mark.parametrize("card", [OLDEST, NEWEST], ids=str)


def source(case, method, dtype, variant):
    grid, dtype, holdings = prepare(case)[0], np.dtype(dtype), holdings_of(method.scheme)
    if isinstance(variant, str):
        variant = CostModel(grid, holdings, 3, dtype.itemsize).choose(variant)
    return sources.sweep_source(grid, holdings, dtype, dtype == np.float32, variant)


def compiled(text, card=H100, options=sources.SWEEP_OPTIONS):
    result = compile_for(card, text, options)
    assert "warning" not in re.sub("nvrtc: warning: Architectures prior to", "", result.log)
    assert result.registers > 0
    assert result.shared_bytes <= 48 * 1024
    return result


@pytest.mark.parametrize("variant", ["staged", "tiled"])
@pytest.mark.parametrize("method", ["rkc3", "rkf45", "bs3"])
def test_the_studys_kernels_keep_their_cells_in_registers(variant, method):
    log = compiled(source(study(4096), METHODS[method], "float64", variant)).log
    assert set(re.findall(r"(\d+) bytes stack frame", log)) == {"0"}


@pytest.mark.parametrize("cells", [(9,), (9, 9), (9, 9, 9)])
@pytest.mark.parametrize("case", [tangle, two_passes])
@pytest.mark.parametrize("variant", ["staged", "tiled"])
def test_both_variants_compile_with_wide_indices(cells, case, variant, monkeypatch):
    monkeypatch.setattr(sources, "WIDE_INDEX_FROM", 0)
    compiled(source(case(*cells), RKC3, "float32", variant))


@on_oldest_and_newest
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_function_compiles(dtype, card):
    spelt = {"select": "where(u > 1, u, 2)", "maximum": "max(u, 1)", "minimum": "min(u, 1)"}
    spelt["atan2"] = "atan2(u, 2)"
    calls = " + ".join(spelt.get(name, f"{name}(u)") for name in FUNCTIONS)
    reaction = f"{calls} + sqrt(u) + u^1.5 + (u + 1)^3"
    field = {"diffusion": 0, "reaction": f"{reaction} + {re.sub(r'(?<![a-z])u', 't', reaction)}"}
    table = {"t_end": 1, "grid": grid_table([9]), "fields": {"u": {**field, "initial": 0}}}
    assert compiled(source(Problem(table), BS3, dtype, "tiled"), card).registers <= 128


@on_oldest_and_newest
@pytest.mark.parametrize("variant", ["staged", "tiled"])
@pytest.mark.parametrize(
    ("case", "method", "dtype"),
    [
        pytest.param(every_form(9, 9, count=2), RKC3, "float32", id="passes, family and mask"),
        pytest.param(tangle(9, 9, 9), BS3, "float64", id="3-D"),
        pytest.param(two_passes(9), RKF45, "float64", id="1-D"),
    ],
)
def test_every_form_compiles_for_every_card(case, method, dtype, variant, card):
    compiled(source(case, method, dtype, variant), card)


def test_a_kernel_does_not_grow_with_its_family():
    table = Problem.load("grain-growth").replace(grid=4).table

    def lines(count):
        case = Problem(table | {"fields": {"eta": table["fields"]["eta"] | {"count": count}}})
        return compiled(source(case, RKC3, "float32", "staged")).ptx.count("\n")

    assert lines(360) < 1.2 * lines(36)


def test_float32_cells_do_no_float64_arithmetic():
    """Weights and measures are added in float64, but never multiplied."""
    ptx = compiled(source(study(64), RKC3, "float32", "tiled")).ptx
    assert "fma.rn.ftz.f32" in ptx
    assert not re.search(r"\b(mul|fma|div|rcp)\S*\.f64", ptx)


@pytest.mark.parametrize("card", [OLDEST, H100, NEWEST], ids=str)
@pytest.mark.parametrize(
    ("rule", "method"),
    [(pi_rule(RKF45), RKF45), (Cycles((), 1.0), RKF45), (Predictive(3), RKC3)],
    ids=["feedback", "cycles", "predictive"],
)
def test_the_rules_compile(rule, method, card):
    test, link = ErrorTest.make(0, 5, 1, 1, 1e-6, 1e-16), ModelLink((), ())
    status = Status(
        Progress(), Stepping(Cursor(), rule, method.stage_rules, test, link, (), 1, 1, 1)
    )
    text = sources.rule_source(record_of(status))
    assert compiled(text, card, sources.RULE_OPTIONS).spilled_bytes == 0


def test_one_kernel_serves_all_grids_parameters_and_pairs_of_a_length():
    table = Problem.load("allen-cahn").table | {"parameters": {"alpha": 3.0, "gamma": 7.0}}
    cases = (study(512), RKF45), (study(33), RKF45), (Problem(table), DP5)
    assert len({source(case, pair, "float64", "staged") for case, pair in cases}) == 1


def test_no_name_of_a_programs_reaches_the_source():
    assert not re.search(r"\b(mu|mobility)\b", source(two_passes(9, 9), RKC3, "float64", "tiled"))
