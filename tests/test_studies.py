"""Monitors, chosen times, stop conditions, saved names and callbacks, against exact solutions."""

import csv
import json
import math
import pickle
from pathlib import Path

import numpy as np
import pytest
import xarray
from emulator import emulated_cupy
from run_support import PLAIN, ROOT, assert_same_files, files_in, interrupt

from gpu_optml import InputError, Problem, resume, solve
from gpu_optml.cli.main import main
from gpu_optml.core.arrays import to_host
from gpu_optml.run.ledger import Ledger

ARRAYS = PLAIN | {"engine": "array"}
CELLS = 16
#: Of sin(2πx), on this grid.
DECAY = 0.1 * (2 * CELLS * math.sin(math.pi / CELLS)) ** 2
ENERGY = {"E": "integral(u^2)"}


def wave(monitor=ENERGY, reaction="0", **keys):
    """E = exp(-2 DECAY t)."""
    u = {"diffusion": 0.1, "reaction": reaction, "initial": "sin(2*pi*x)", "boundary": "periodic"}
    grid = {"x": {"from": 0, "to": 2, "cells": 2 * CELLS}}
    return {"t_end": 1, "grid": grid, "fields": {"u": u}, "monitor": monitor} | keys


def family(**keys):
    """Member i is i x exp(-i t), on the three of six cells that lie below x = 3."""
    grid = {"x": {"from": 0, "to": 6, "cells": 6}, "mask": "x < 3"}
    eta = {"count": 3, "rate": "-i*eta", "initial": "i*x", "boundary": "no-flux"}
    define = {"total": "sum(eta)", "twice": "2*eta", "J": "grad(total)", "clock": "2*t"}
    return {"t_end": 1, "grid": grid, "define": define, "fields": {"eta": eta}} | keys


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "machine",
    [
        {},
        {"dtype": "float32"},
        {"engine": "array"},
        {"backend": "torch"},
        {"method": "exponential", "controller": "learned"},
    ],
    ids=str,
)
def test_monitors_and_the_stop_follow_the_exact_decay_on_each_engine(machine):
    monitors = ENERGY | {"steep": "integral(dot(grad(u), grad(u)))", "ratio": "0.1*steep/E"}
    result = solve(wave(monitors, stop_when="E < 0.1"), **PLAIN | machine)
    t, energy, _, ratio = result.monitors.values()
    np.testing.assert_allclose(energy, np.exp(-2 * DECAY * t), atol=1e-4)
    np.testing.assert_allclose(ratio, DECAY, rtol=1e-4)
    assert (t[0], t[-1], result.ended_by) == (0, result.t, "stop_when")
    assert energy[-1] < 0.1 < energy[-2]
    assert result.t == pytest.approx(math.log(10) / 2 / DECAY, rel=1e-3)


def test_monitors_and_the_stop_work_on_cuda():
    problem = wave(stop_when="E < 0.5", save=["u"], times=[0.01])
    expected = solve(problem, **PLAIN)
    with emulated_cupy():
        result = solve(problem, **PLAIN | {"backend": "cupy"})
        np.testing.assert_allclose(to_host(result.snapshots), expected.snapshots, atol=1e-9)
    np.testing.assert_allclose(result.monitors["E"], expected.monitors["E"], atol=1e-9)


def test_reductions_count_only_cells_inside_and_take_members_by_name():
    monitor = {"mean": "mean(eta2)", "low": "min(eta3)", "high": "max(-total)"}
    monitor |= {"area": "integral(1)", "spread": "mean(x^2) - mean(x)^2", "m": "max(clock, 1)"}
    result = solve(family(monitor=monitor), **ARRAYS)
    first = {name: values[0] for name, values in result.monitors.items()}
    expected = {"t": 0, "mean": 3, "low": 1.5, "high": -3, "area": 3, "spread": 2 / 3, "m": 1}
    assert first == pytest.approx(expected)
    assert result.monitors["mean"][-1] == pytest.approx(3 * math.exp(-2), rel=1e-4)


@pytest.mark.parametrize("method", ["bs3", "rkc3", "auto"])
def test_monitors_leave_short_steps_as_they_are(method):
    options = {"backend": "numpy", "method": method, "max_step": 0.005, "log": True}
    watched, unwatched = solve(wave(), **options), solve(wave({}), **options)
    np.testing.assert_array_equal(watched.log, unwatched.log)
    assert watched.log[:, 1].max() <= 0.005 * (1 + 1e-12)
    assert unwatched.monitors == {}


def test_monitors_are_dense_on_both_axes_and_bounded_however_many_steps_there_are():
    result = solve(wave(), **PLAIN, max_step=1e-5)
    t = result.monitors["t"]
    assert result.accepted >= 100_000
    assert len(t) < 250
    assert np.diff(t).max() < 0.011
    assert (t[1:] / t[:-1].clip(1e-3))[t[:-1] > 1e-3].max() < 1.17
    rough = solve(wave({"m": "sin(1e9*t)"}), **PLAIN, max_step=1e-5)
    assert len(rough.monitors["t"]) < 3500


def test_from_the_first_listed_time_long_steps_leave_no_gap_on_a_logarithmic_axis():
    t = solve(wave(), **ARRAYS, times=[1e-6], rtol=1e-2, atol=1e-2).monitors["t"]
    assert (t[1:] / t[:-1].clip(1e-6)).max() < 1.4


def test_monitors_get_denser_where_they_bend_and_long_steps_leave_no_wide_gap():
    curve = solve(wave({"m": "sin(200*t)"}), **PLAIN, max_step=1e-4).monitors
    t = np.linspace(0.2, 1, 999)
    assert abs(np.interp(t, curve["t"], curve["m"]) - np.sin(200 * t)).max() < 0.05
    assert (
        np.diff(solve(family(monitor={"m": "mean(total)"}), **ARRAYS, t_end=99).monitors["t"]).max()
        < 3
    )


@pytest.mark.parametrize(
    ("condition", "time"),
    [
        ("t >= 0.3", 0.3),
        ("0.499 < E < 0.5", math.log(2) / 2 / DECAY),
        ("kick > 1e-3 and t > 0.1", 0.701),
        ("t > 0", 0),
        ("E > 0.5", 0),
        ("sqrt_ >= 1", 1),
    ],
)
def test_a_run_ends_within_a_thousandth_of_when_its_condition_first_holds(condition, time):
    monitors = ENERGY | {"kick": "mean(u)", "sqrt_": "sqrt(-E)"}
    problem = wave(monitors, "0.7 < t < 0.72", stop_when=condition, times=[0.2, 0.9])
    result = solve(problem, **ARRAYS, checkpoint="c", plot="p.png" if time == 0 else None)
    assert result.t == pytest.approx(time, rel=1e-3, abs=1e-11)
    assert list(result.times) == sorted({0, result.t, *(t for t in (0.2, 0.9) if t < time)})
    assert (np.diff(result.monitors["t"]) > 0).all()
    np.testing.assert_array_equal(result.snapshots[-1], result.state)
    np.testing.assert_array_equal(resume("c").snapshots, result.snapshots)


@pytest.mark.parametrize(
    "choices",
    [PLAIN, ARRAYS | {"dtype": "float32"}, {"backend": "numpy"}, {"method": "exponential"}],
    ids=str,
)
def test_a_study_resumes_bit_for_bit_from_every_plan_of_its_search(choices, tmp_path):
    problem = wave(reaction="(t > 0.1)*u", stop_when="E < 0.02", times=[0.01, 0.1])

    def files(name):
        return files_in(tmp_path / name) | {"monitors": tmp_path / name / "m.csv"}

    solve(problem, **choices, **files("whole"))
    stops = int(interrupt(solve, problem, event=(Ledger, "count"), **choices, **files("pieces")))
    while interrupt(resume, tmp_path / "pieces" / "run.ckpt", event=(Ledger, "count")):
        stops += 1
    assert stops >= 2
    assert_same_files(tmp_path / "pieces", tmp_path / "whole")


def test_the_start_time_is_that_of_the_initial_state_and_the_forcing():
    u = {"rate": "cos(t) + 100*(-1.5 < t < -1.49)", "initial": "sin(t)"}
    problem = wave({}, fields={"u": u}, t_start=-3, t_end=-1, times=[-4, -2, 0])
    result = solve(problem, **ARRAYS)
    assert list(result.times) == [-3, -2, -1]
    np.testing.assert_allclose(
        result.snapshots[:, 0], np.sin([-3, -2, -1]) + np.array([0, 0, 1]), atol=1e-4
    )
    assert list(solve(problem, **ARRAYS, t_start=-2, snapshots=2).times) == [-2, -1.5, -1]


def test_a_parameter_may_still_be_named_like_a_new_setting():
    description = Problem(wave(parameters={"t_start": 5, "max_step": 1})).description
    assert (description.t_start, description.max_step) == (0, math.inf)


def test_files_the_result_and_the_plot_hold_the_same_saved_names_and_monitors():
    problem = family(save=["total", "eta2", "twice"], monitor={"time": "mean(total)"})
    options = ARRAYS | {"times": np.array([0.01, 0.1])}
    result = solve(problem, **options, log=True)
    filed = solve(problem, **options, out="u.nc", monitors="m.csv", plot="p.png", animation="a.gif")
    data = xarray.load_dataset("u.nc")
    xarray.testing.assert_identical(data, result.to_xarray())
    assert list(data) == ["total", "eta2", "twice1", "twice2", "twice3", "time"]
    np.testing.assert_array_equal(data.twice3, 2 * result.snapshots[:, 2])
    np.testing.assert_allclose(data.total, result.snapshots.sum(axis=1))
    assert np.isnan(data.total[:, 3:]).all()
    with Path("m.csv").open() as file:
        header, *rows = csv.reader(file)
    assert header == ["t", "time"]
    curves = xarray.load_dataset("u.nc", group="monitors")
    np.testing.assert_array_equal(np.array(rows, float).T, [curves.t, curves["time"]])
    np.testing.assert_allclose(data["time"], data.total.mean("x"))
    assert set(data.dims) == {"t", "x"}  # VTK would take any other for an axis of space
    for figure in (pickle.loads(pickle.dumps(result)).plot(), filed.plot()):
        scales = {axes.get_ylabel(): axes.get_xscale() for axes in figure.axes}
        assert (scales["total"], scales["time"]) == ("linear", "log")
    assert "step size" in [axes.get_ylabel() for axes in result.plot().axes]
    assert solve(problem, **ARRAYS, snapshots=4).plot().axes[-1].get_xscale() == "linear"


def test_a_callback_sees_copies_of_each_snapshot_and_may_end_the_run():
    seen = {}

    def callback(t, fields):
        seen[t] = fields["u"].copy()
        fields["u"][...] = 0
        return t > 0.4

    result = solve(wave(), **PLAIN, snapshots=4, callback=callback, out="u.nc", checkpoint="c")
    assert (list(seen), result.t, result.ended_by) == ([0, 0.25, 0.5], 0.5, "callback")
    np.testing.assert_array_equal(xarray.load_dataset("u.nc").u, list(seen.values()))
    assert abs(result.state).max() > 0.1
    assert resume("c").t == 0.5


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"monitor": {"m": "total"}}, r"monitor\.m: this has a value at each cell"),
        ({"monitor": {"m": "mean(eta)"}}, "each member of a family: name one member"),
        ({"monitor": {"m": "mean(J)"}}, "mean needs a number, not a vector"),
        ({"monitor": {"m": "mean((x - mean(x))^2)"}}, "cannot hold another number"),
        ({"monitor": {"a": "b", "b": "t"}}, "only those above it"),
        ({"monitor": {"total": "t"}}, "'total' is defined too"),
        ({"monitor": {"_m": "t"}}, "NetCDF reserves"),
        ({"monitor": {"=1+1": "t"}}, "a name is up to"),
        ({"monitor": {"stop_when": "t > 1"}}, "move it to the top"),
        ({"stop_when": "mean(total) < 1"}, r"under \[monitor\]"),
        ({"stop_when": "total < 1"}, r"under \[monitor\]"),
        ({"stop_when": 5}, "a condition in quotes"),
        ({"save": ["J"]}, "is a vector: define the components"),
        ({"save": ["totl"]}, "no field or defined name.*total"),
        ({"save": ["eta", "eta1"]}, "'eta1' would be in the results twice"),
        ({"save": "eta"}, "must be a list"),
        ({"times": 5}, "times: must be a list"),
        ({"times": [1, math.nan]}, "times: must be a finite number"),
        ({"t_start": 1}, "t_end: must be above 1"),
        ({"max_step": 0}, "max_step: must be above 0"),
        (
            {
                "fields": {"eta": {"count": 2, "initial": 0}},
                "save": ["d"],
                "define": {"d": "dx(eta)"},
            },
            "boundary.x: missing",
        ),
    ],
)
def test_a_bad_study_gets_a_message_with_the_cause(keys, message):
    with pytest.raises(InputError, match=message):
        Problem(family(**keys))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--monitors m.csv", "has no monitors to write"),
        ("--times 0.1,7", "7 lies outside the run"),
        ("--times 0.1;0.2", "write numbers such as"),
        ("--times 0.1 --snapshots 2 --out u.nc", "either times or a number"),
        ("--save u", "needs somewhere to go"),
    ],
)
def test_bad_options_are_refused(arguments, message, capsys):
    assert main(arguments.split()) == 2
    assert message in capsys.readouterr().err


def test_the_spinodal_example_is_short_and_gives_the_reference_energies(capsys):
    example = ROOT / "examples" / "spinodal.toml"
    assert len(example.read_text().splitlines()) <= 25
    options = "--times 5,10 --t-end 20 --monitors F.csv --backend numpy --threads 1 --json"
    assert main([str(example), *options.split()]) == 0
    assert json.loads(capsys.readouterr().out)["ended_by"] == "t_end"
    table = np.genfromtxt("F.csv", delimiter=",", names=True)
    energies = table["F"][np.isin(table["t"], [0, 5, 10, 20])]
    np.testing.assert_allclose(energies, [319.0429, 317.0277, 304.2777, 208.6290], atol=0.01)
    assert np.ptp(table["mean_c"]) < 1e-12


@pytest.mark.parametrize("name", ["pfhub1b", "pfhub1c", "pfhub2a", "pfhub8a"])
def test_a_presets_free_energy_falls(name):
    energy = solve(name, **ARRAYS, grid=20, t_end=2).monitors["F"]
    assert (np.diff(energy) <= 1e-9).all()
    assert energy[-1] < energy[0]
