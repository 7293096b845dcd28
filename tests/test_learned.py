"""What the learned controller gains, counted in attempts and evaluations."""

import csv
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bench import controllers, study
from gpu_optml import solve, solve_ivp, sweep
from gpu_optml.backends.array.engine import ArrayEngine
from gpu_optml.core.engine import Task

DIFFUSIVE = list(controllers.SUITE)[:4]


def gain(name, method="rkf45", tolerance=1e-6):
    pi, learned = (controllers.solved(name, method, c, tolerance)[0] for c in ("pi", "learned"))
    return pi / learned


def test_the_diffusive_problems_gain_on_pi():
    assert controllers.geometric_mean(map(gain, DIFFUSIVE)) > 1.85


@pytest.mark.parametrize(("name", "tolerance"), [("driven heat", 1e-8), ("advection", 1e-6)])
def test_where_leaps_cannot_help_they_cost_little(name, tolerance):
    assert gain(name, tolerance=tolerance) > 1 / 1.05


def test_a_moving_radius_is_followed():
    assert gain("van der Pol") > 1.3


@pytest.mark.parametrize("name", DIFFUSIVE)
def test_saved_values_are_within_ten_times_the_tolerance(name):
    assert controllers.largest_error(name, "rkf45", "learned", 1e-6) < 10


@pytest.mark.parametrize(
    ("name", "tolerance", "best"),
    [
        ("brusselator", 1e-4, "bs3"),
        ("coarsening", 1e-8, "rkf45"),
        ("advection", 1e-4, "rkf45"),
        ("van der Pol", 1e-4, "bs3"),
    ],
)
def test_auto_comes_close_to_the_best_pair(name, tolerance, best):
    auto, single = (controllers.solved(name, m, "learned", tolerance)[0] for m in ("auto", best))
    assert auto < 1.15 * single


def test_float32_leaps_too_but_less_deeply():
    runs = {
        (dtype, controller): solve(
            grid=48, method="rkf45", rtol=1e-4, atol=1e-4, dtype=dtype, controller=controller
        )
        for dtype, controller in (("float64", "learned"), ("float32", "learned"), ("float32", "pi"))
    }
    double, single, pi = runs.values()
    assert double.accepted < single.accepted < 0.7 * pi.accepted
    np.testing.assert_allclose(single.state, double.state, rtol=0, atol=1e-4)


def test_max_step_holds_in_cycles_too():
    rates = np.linspace(1, 4000, 20)
    result = solve_ivp(lambda t, y: -rates * y, (0, 2), np.ones(20), max_step=0.01, log=True)
    assert 0.004 < result.log.h.max() <= 0.01 * (1 + 1e-12)


@pytest.mark.parametrize("bound", [300.0, 1500.0, 9000.0, 1e9])
def test_a_wrong_bound_costs_little_and_spoils_nothing(bound):
    rates = np.linspace(1, 3000, 40)
    pi, learned = (
        solve_ivp(
            lambda t, y: -rates * y, (0, 3), np.ones(40), "rkf45",
            controller=controller, spectral_radius=bound, rtol=1e-6, atol=1e-6,
        )
        for controller in ("pi", "learned")
    )  # fmt: skip
    assert learned.nfev < 1.05 * pi.nfev
    np.testing.assert_allclose(learned.y[:, -1], np.exp(-3 * rates), atol=1e-5)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.integers(0, 999), st.floats(-3, 6), st.floats(-6, 6))
def test_the_estimate_finds_a_real_radius_at_any_scale(seed, log_radius, log_size):
    random = np.random.default_rng(seed)
    basis = np.linalg.qr(random.standard_normal((12, 12)))[0]
    jacobian = basis * (-(10**log_radius) * np.append(random.uniform(0, 0.6, 11), 1)) @ basis.T
    y0 = 10**log_size * (basis[:, -1] + 0.2 * random.standard_normal(12))
    engine = ArrayEngine(lambda t, y: jacobian @ y, y0, Task(0.0, 1.0, 1e-6, 1e-9))
    assert engine.spectral_radius() == pytest.approx(10**log_radius, rel=0.01)


def test_the_estimate_tells_an_oscillation_by_its_sign():
    engine = ArrayEngine(
        lambda t, y: np.array([y[1], -400 * y[0]]), np.ones(2), Task(0.0, 1.0, 1e-6, 1e-6)
    )
    assert engine.spectral_radius() == pytest.approx(-20, rel=1e-3)


def test_probes_keep_a_state_with_zeros_from_turning_negative():
    def fun(t, y):
        return 100 * np.diff(np.sqrt(np.pad(y, 1)) ** 2, 2)

    engine = ArrayEngine(fun, np.array([0.0, 1.0, 0.0, 1.0, 0.0]), Task(0.0, 1.0, 1e-6, 1e-6))
    with warnings.catch_warnings(action="error"):
        assert engine.spectral_radius() == pytest.approx(200 + 100 * 3**0.5, rel=0.01)


def test_the_oracle_beats_pi_and_is_hardly_ever_rejected():
    case = controllers.CASES["advection-diffusion"]
    engine = controllers.OracleEngine(case.fun, case.y0, Task(0.0, 1.0, 1e-4, 1e-4))
    with np.errstate(all="ignore"):
        for _ in controllers.integrate(engine, controllers.frozen(controllers.Prior())):
            pass
    assert engine.cursor.accepted < 300  # PI takes 440
    assert engine.cursor.rejected < 6


def test_the_studys_experiment_prints_both_tables_and_draws(tmp_path, capsys):
    study.main(["--grid", "12", "--seeds", "1", "--out", str(tmp_path)])
    rows = [
        line.split(" | ") for line in capsys.readouterr().out.splitlines() if "| classic" in line
    ]
    assert float(rows[0][3]) < 1e-7 < float(rows[1][3])  # the slip shows in the error
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cycle.png", "study.png"]


def test_a_sweep_writes_a_row_for_each_combination_and_overwrites_nothing(tmp_path, capsys):
    out = tmp_path / "sweep.csv"
    command = f"--grid 16 --controller shrink --window 5 10 --samples 3 4 --out {out}".split()
    assert sweep.main([*command, "--max-shrinks", "-1"]) == 2
    assert not out.exists()
    assert sweep.main(command) == 0
    assert sweep.main(command) == 2
    assert "exists" in capsys.readouterr().err
    rows = list(csv.DictReader(out.read_text().splitlines()))
    assert [row["window"] + row["samples"] for row in rows] == ["53", "54", "103", "104"]
    assert all(int(row["accepted"]) > 100 and float(row["error"]) < 1e-7 for row in rows)


@pytest.mark.parametrize("engine", ["fused", "array"])
def test_leaps_follow_the_tail_of_a_front_that_lies_below_atol(engine):
    field = {"diffusion": 1, "reaction": "u*(1-u)", "initial": "x < 5", "boundary": {"gradient": 0}}
    front = {
        "t_end": 30,
        "grid": {"x": {"from": 0, "to": 100, "cells": 500}},
        "fields": {"u": field},
    }
    exact = solve(front, controller="pi", method="rkf45", rtol=1e-11, atol=1e-14)
    result = solve(front, engine=engine)
    assert abs(result.state - exact.state).max() < 3e-5  # 8e-4 if leaps heed only the estimate
    assert result.rhs_evals < 4000  # PI takes 5,000
