"""What the learned controller does and gains, counted in attempts and evaluations."""

import csv
import re
import warnings
from functools import partial
from itertools import groupby

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from rod_support import conduction
from run_support import ROOT

from bench import controllers, study
from gpu_optml import solve, solve_ivp, sweep
from gpu_optml.backends.array.engine import ArrayEngine
from gpu_optml.control.factory import make_controller
from gpu_optml.control.settings import ControlSettings
from gpu_optml.control.step_advisor import StepAdvisor
from gpu_optml.core.loop import integrate
from gpu_optml.core.system import Goal


class Pessimist(torch.nn.Module):
    """Predicts that every step will be rejected."""

    def forward(self, features):
        return 0 * features[:, 0] - 20


def test_the_model_trains_during_the_main_job_and_its_advice_sets_the_steps(monkeypatch):
    given, advice = [], StepAdvisor.advice
    monkeypatch.setattr(StepAdvisor, "advice", lambda a: given.append(advice(a)) or given[-1])
    trained = solve(backend="numpy", log=True)
    assert not given[0].any()
    assert len({tuple(table.tolist()) for table in given}) >= 5
    untrained = solve(backend="numpy", log=True, model=controllers.Untrained())
    rows = min(len(trained.log), len(untrained.log))
    assert np.mean(trained.log[:rows, 1] != untrained.log[:rows, 1]) > 0.5


@pytest.mark.parametrize("method", ["auto", "rkc3"])
@pytest.mark.parametrize("front_end", ["solve", "solve_ivp"])
def test_a_module_that_predicts_rejection_shortens_chebyshev_steps(front_end, method):
    def mean_step(model):
        options = {"method": method, "model": model, "log": True, "rtol": 1e-6, "atol": 1e-6}
        if front_end == "solve":
            return np.mean(solve(backend="numpy", grid=64, **options).log[:, 1])
        case = controllers.CASES["the study's"]
        return np.mean(solve_ivp(case.fun, (0, case.t_end), case.y0, **options).log.h)

    assert mean_step(Pessimist()) < 0.6 * mean_step(controllers.Untrained())


def test_the_manuals_module_runs_with_rkc3():
    page, scope = (ROOT / "docs" / "acceptance-model.md").read_text(encoding="utf-8"), {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], scope)
    assert scope["network"][0].in_features == 4


@pytest.mark.parametrize("tolerance", controllers.TOLERANCES)
@pytest.mark.parametrize("name", ["nonlinear diffusion", "driven heat", "van der Pol"])
def test_learned_rkc3_needs_no_more_than_pi(name, tolerance):
    learned, pi = (controllers.ours(name, "rkc3", c, tolerance)[0] for c in ("trained", "pi"))
    assert learned <= 1.03 * pi


def test_auto_moves_both_ways_as_stiffness_comes_and_goes():
    def fun(t, y):
        diffusion = 1e-4 + np.exp(-(((t - 5) / 1.5) ** 8))
        return np.concatenate([[3 * y[1], -3 * y[0]], diffusion * conduction(y[2:])])

    engine = ArrayEngine(fun, np.r_[1, 0, np.linspace(0, 1, 60)], Goal(0.0, 30.0, 1e-6, 1e-6))
    plans = integrate(engine, make_controller(ControlSettings(), on_grid=False))
    stints = [stabilised for stabilised, _ in groupby(p.method.stabilised for p, _ in plans)]
    assert not stints[0] and any(stints) and not stints[-1]
    assert engine.state[0] == pytest.approx(np.cos(90), abs=1e-3)


@pytest.mark.parametrize("name", ["waves", "Schrödinger", "complex diffusion", "Kepler"])
def test_auto_comes_close_to_the_best_pair(name):
    assert controllers.over_best_pair(name, 1e-4)[0] <= 1.1


def test_solve_ivp_needs_fewer_evaluations_than_rkc_at_equal_error():
    pytest.importorskip("extensisq")
    name = "nonlinear diffusion"
    runs = partial(controllers.with_rkc, name), partial(controllers.ours, name, "auto", "default")
    rkc, auto = (controllers.at_equal_error(name, run) for run in runs)
    assert (rkc / auto > [1.0, 1.6]).all()


@pytest.mark.parametrize(("preset", "gain"), [("brusselator", 1.5), ("coarsening", 1 / 1.03)])
def test_leaps_gain_on_pi_or_cost_little(preset, gain):
    run = partial(solve, preset, backend="numpy", grid=64, method="rkf45", rtol=1e-4, atol=1e-4)
    assert run(controller="pi").rhs_evals > gain * run().rhs_evals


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


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.integers(0, 999), st.floats(-3, 6), st.floats(-6, 6))
def test_the_estimate_finds_a_real_radius_at_any_scale(seed, log_radius, log_size):
    random = np.random.default_rng(seed)
    basis = np.linalg.qr(random.standard_normal((12, 12)))[0]
    jacobian = basis * (-(10**log_radius) * np.append(random.uniform(0, 0.6, 11), 1)) @ basis.T
    y0 = 10**log_size * (basis[:, -1] + 0.2 * random.standard_normal(12))
    engine = ArrayEngine(lambda t, y: jacobian @ y, y0, Goal(0.0, 1.0, 1e-6, 1e-9))
    assert engine.spectral_radius().value == pytest.approx(10**log_radius, rel=0.01)


def test_the_estimate_tells_an_oscillation_by_its_angle():
    engine = ArrayEngine(
        lambda t, y: np.array([y[1], -400 * y[0]]), np.ones(2), Goal(0.0, 1.0, 1e-6, 1e-6)
    )
    radius = engine.spectral_radius()
    assert (radius.value, radius.cosine) == pytest.approx((20, 0), abs=0.02)


def test_probes_keep_a_state_with_zeros_from_turning_negative():
    def fun(t, y):
        return 100 * np.diff(np.sqrt(np.pad(y, 1)) ** 2, 2)

    engine = ArrayEngine(fun, np.array([0.0, 1.0, 0.0, 1.0, 0.0]), Goal(0.0, 1.0, 1e-6, 1e-6))
    with warnings.catch_warnings(action="error"):
        assert engine.spectral_radius().value == pytest.approx(200 + 100 * 3**0.5, rel=0.01)


def test_the_studys_experiment_prints_both_tables_and_draws(tmp_path, capsys, monkeypatch):
    # With the slip, `shrink` would train after each of thousands of attempts.
    quick = {label: s for label, s in study.study_settings(144).items() if "shrink" not in label}
    monkeypatch.setattr(study, "study_settings", lambda cells: quick)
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
