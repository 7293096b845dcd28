import json
import math
from importlib import import_module

import numpy as np
import pytest
from equation_support import every_form, problem, rates, start

from bench import run
from bench.peers import OURS, SOLVERS
from bench.peers.measure import Case, Point, measure, next_tolerance
from bench.peers.report import tables
from bench.peers.scipy_style import _jacobian
from gpu_optml import Problem
from gpu_optml.discrete.grid import Grid

# Every kind of wall, two fields, and terms in space and time.
PROBLEM = Problem(
    {
        "t_end": 0.1,
        "grid": {
            a: {"from": 0, "to": 1, "cells": n} for a, n in zip("xyz", (6, 5, 4), strict=True)
        },
        "fields": {
            name: {
                "diffusion": diffusion,
                "reaction": reaction,
                "initial": "x*y + z",
                "boundary": {"x": {"value": "y + t"}, "y": "periodic", "z": {"gradient": "x"}},
            }
            for name, diffusion, reaction in (("u", 1, "v - u^3"), ("v", 0.1, "sin(y + t) - u*v"))
        },
    }
)
NEEDS = {
    "etdrk4": "scipy",
    "scipy-bdf": "scipy",
    "cvode": "sksundae",
    "rkc": "extensisq",
    "diffrax-bosh3": "diffrax",
    "py-pde-jax": "pde",
    "torchdiffeq-dopri5": "torchdiffeq",
}


@pytest.mark.parametrize("name", NEEDS)
def test_a_peer_converges_to_our_answer(name):
    pytest.importorskip(NEEDS[name])
    ours = SOLVERS["array"].prepare(PROBLEM, 1e-11)().state
    np.testing.assert_allclose(SOLVERS[name].prepare(PROBLEM, 1e-10)().state, ours, atol=1e-6)


@pytest.mark.parametrize(("library", "module"), [("numba", "numba_rhs"), ("jax", "jax_rhs")])
def test_a_peers_right_hand_side_takes_every_form(library, module):
    pytest.importorskip(library)
    build, case = getattr(import_module(f"bench.peers.{module}"), module), every_form(5, 4)
    rhs = build(Grid(case.description), *[False] * (library == "numba"))
    np.testing.assert_allclose(rhs(0.3, start(case)), rates(case), atol=1e-12)


def test_the_sparse_jacobian_is_exact_through_passes_and_walls():
    walls = {"x": "periodic", "y_low": {"value": "v^2"}, "y_high": {"gradient": "-u*v"}}
    fields = {"u": "div(v*grad(u^3 - laplace(u)))", "v": {"rate": "laplace(u*v)"}}
    fields["v"]["boundary"] = {"x": "periodic", "y": "no-flux"}
    case = problem((4, 3), fields, boundary=walls)
    y = start(case)
    nudge = 1e-6 * np.random.default_rng(0).standard_normal(y.shape)
    expected = (rates(case, y + nudge) - rates(case, y - nudge)).ravel() / 2
    actual = _jacobian(Grid(case.description), y)(0.3, y) @ nudge.ravel()
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "library", "tolerance"), [("etd35", "rkstiff", 1e-8), ("py-pde-euler", "pde", 2e-6)]
)
def test_a_peer_solves_cahn_hilliard(name, library, tolerance):
    pytest.importorskip(library)
    spinodal = Problem.load("pfhub1b").replace(grid=(70, 6), t_end=5)
    ours = SOLVERS["array"].prepare(spinodal, 1e-9)().state
    np.testing.assert_allclose(SOLVERS[name].prepare(spinodal, tolerance)().state, ours, atol=1e-5)


def point(error, seconds, tolerance=1e-8):
    return Point(tolerance, error, seconds, 1.0, 2**27, 100, "")


def case(solver, *points, **rest):
    return Case("allen-cahn", 128, solver, 1e-8, list(points), **rest)


def test_time_at_equal_error_is_interpolated_and_never_extrapolated():
    assert case(OURS, point(1e-9, 4), point(1e-7, 1)).seconds == pytest.approx(2)
    assert case(OURS, point(1e-9, 4), point(1e-7, 5)).seconds == 4
    assert case(OURS, point(1e-6, 1), point(1e-7, 2)).seconds is None


@pytest.mark.parametrize(("factor", "order"), [(1, 1), (300, 1), (0.003, 1), (0.2, 2 / 3)])
def test_the_search_encloses_the_wanted_error(factor, order):
    points, tolerance = [], 1e-8
    while tolerance and len(points) < 4:
        points.append(point(factor * tolerance**order, 1, tolerance))
        tolerance = next_tolerance(points, 1e-8)
    assert any(1e-8 / 30 < p.error <= 1e-8 for p in points)
    assert any(1e-8 < p.error < 30e-8 for p in points)


def test_the_table_takes_a_peers_best_setting_and_says_where_it_wins():
    text = tables(
        [
            case(OURS, point(1e-8, 2)),
            case("diffrax-bosh3", point(1e-8, 9)),
            case("diffrax-tsit5", point(1e-8, 6)),
            case("etdrk4", point(1e-8, 1)),
            case("scipy-bdf", note="cut off at 60 s", exceeds=60),
        ]
    )
    assert "| 2 s | 1 s (0.5×) | 6 s (3×) | > 60 s (> 30×) |" in text
    assert [line.split()[1] for line in text.splitlines() if "wins on" in line] == ["ETDRK4"]


def test_a_solver_that_a_smaller_grid_shows_to_be_too_slow_is_skipped():
    cases = [case("scipy-rk45", point(1e-8, 10)), Case("allen-cahn", 256, "scipy-rk45", 1e-8)]
    lines = list(run.run_cases(cases, run.parse_arguments([]), deadline=0))
    assert lines[-1].endswith("skipped: grid 128 predicts 160 s or more")


def test_a_slow_solve_is_cut_off(tmp_path):
    slow = Case("allen-cahn", 512, "scipy-rk45", 1e-8)
    assert not list(measure(slow, tmp_path, 1e-2, runs=1, limit=0.1, deadline=math.inf))
    assert slow.exceeds == 0.1


def test_a_needlessly_tight_run_that_is_cut_off_proves_nothing(monkeypatch):
    def search(case, reference, tolerance, too_slow, runs, cutoff, deadline):
        if tolerance < 1e-7:
            return tolerance
        case.points.append(point(1e-3 * tolerance, 7, tolerance))
        yield case.points[-1]

    monkeypatch.setattr("bench.peers.measure._search", search)
    peer = case("etd35")
    list(measure(peer, None, 1e-8, runs=1, limit=10, deadline=math.inf))
    assert peer.seconds == 7


def test_the_command_writes_results_tables_and_a_plot(tmp_path):
    arguments = "--sections study --grids 12 --solvers etdrk4 --error 1e-6 --runs 2"
    run.main([*arguments.split(), "--out", str(tmp_path), "--references", str(tmp_path)])
    (saved,) = json.loads((tmp_path / "results.json").read_text())["cases"]
    assert min(point["error"] for point in saved["points"]) <= 1e-6
    assert "ETDRK4" in (tmp_path / "tables.md").read_text(encoding="utf-8")
    assert (tmp_path / "time-error.png").read_bytes().startswith(b"\x89PNG")
