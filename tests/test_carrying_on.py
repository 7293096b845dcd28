"""A run goes on from its checkpoint to a later time, and its earlier results stay safe."""

import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import xarray
from run_support import (
    PLAIN,
    PROGRAM,
    ROOT,
    assert_same_files,
    contents_of,
    files_in,
    flags,
    interrupt,
    names_in,
    size_of,
    started,
    wait_until,
)

from gpu_optml import InputError, IntegrationError, resume, solve

#: The forcing jumps exactly at the first end.
FORCED = """
t_end = 1
rtol = 1e-8
atol = 1e-8
[grid]
x = { from = 0, to = 1, cells = 16 }
[fields.u]
diffusion = 0.1
reaction = "sin(5*t) + 3*(t > 1) - 50*(1.5 < t < 1.501) + (t > 3)*u^2"
initial = "sin(2*pi*x)"
boundary = "periodic"
[monitor]
m = "mean(u)"
"""
FILES = {"out": "u.nc", "steps": "steps.csv", "monitors": "m.csv", "checkpoint": "run.ckpt"}


@pytest.fixture(autouse=True)
def _in_a_folder_with_the_problem(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("p.toml").write_text(FORCED)


@pytest.mark.parametrize(
    "choices",
    [
        PLAIN,
        PLAIN | {"engine": "array"},
        {},
        {"method": "rkf45"},
        {"method": "rkc3"},
        {"method": "exponential"},
        {"controller": "shrink"},
    ],
    ids=str,
)
def test_a_run_carried_on_agrees_with_one_run_and_its_files_grow(choices):
    solve("p.toml", **choices, snapshots=4, **FILES)
    before, tables = (
        xarray.load_dataset("u.nc"),
        {n: Path(n).read_text() for n in ("m.csv", "steps.csv")},
    )
    result = resume("run.ckpt", t_end=2)
    after, whole = xarray.load_dataset("u.nc"), solve("p.toml", **choices, snapshots=8, t_end=2)

    np.testing.assert_array_equal(after.time, whole.times)
    np.testing.assert_array_equal(after.u[:5], before.u)
    np.testing.assert_allclose(after.u, whole.snapshots, rtol=0, atol=2e-7)
    assert after.m[-1] == pytest.approx((1 - np.cos(10)) / 5 + 3 - 0.05, abs=1e-6)
    assert all(Path(name).read_text().startswith(text) for name, text in tables.items())
    assert len(Path("steps.csv").read_text().splitlines()) == 1 + result.accepted + result.rejected
    assert len(Path("m.csv").read_text().splitlines()) == 1 + result.monitors["t"].size
    assert resume("run.ckpt", t_end=2).accepted == result.accepted
    assert names_in(Path()) == sorted(["p.toml", *FILES.values()])


@pytest.mark.parametrize(
    ("first", "then", "times"),
    [
        ({"times": [0.5]}, {}, [0, 0.5, 1, 2]),
        ({"times": [0.5]}, {"times": [0.1, 1.5]}, [0, 0.5, 1, 1.5, 2]),
        ({"snapshots": 2}, {"times": [1.1]}, [0, 0.5, 1, 1.1, 2]),
        ({"snapshots": 2, "t_end": 0.6}, {"t_end": 1.2}, [0, 0.3, 0.6, 0.9, 1.2]),
        ({"plot": "p.png", "out": "u.npy"}, {}, np.linspace(0, 2, 9)),
        ({"out": "u.nc"}, {"t_end": 2.5}, [0, 1, 2.5]),
        ({}, {"monitors": "m.csv"}, []),
    ],
)
def test_later_snapshots_follow_the_runs_own_rule(first, then, times):
    solve("p.toml", **PLAIN, **first, checkpoint="c")
    result = resume("c", **{"t_end": 2} | then)
    np.testing.assert_allclose(result.times, times, rtol=1e-15)
    assert result.snapshots is None or len(result.snapshots) == len(times)
    if "monitors" in then:
        np.testing.assert_array_equal(
            np.loadtxt("m.csv", delimiter=",", skiprows=1)[:, 1], result.monitors["m"]
        )


def test_an_unfinished_run_is_carried_on_and_then_resumes_bit_for_bit(tmp_path):
    for name in ("whole", "pieces"):
        files = files_in(tmp_path / name) | {"monitors": tmp_path / name / "m.csv"}
        assert interrupt(solve, "p.toml", **PLAIN, max_step=2e-4, snapshots=10, **files)
    assert resume("whole/run.ckpt", t_end=2).times.size == 21
    assert interrupt(resume, "pieces/run.ckpt", t_end=2)
    resume("pieces/run.ckpt")
    assert_same_files(tmp_path / "pieces", tmp_path / "whole")


def test_a_kill_while_carrying_on_loses_nothing(tmp_path):
    for name in ("whole", "killed"):
        files = files_in(tmp_path / name) | {"monitors": tmp_path / name / "m.csv"}
        solve("p.toml", **PLAIN, t_end=0.01, max_step=5e-5, snapshots=2, **files)
    before, folder = contents_of(tmp_path / "killed"), tmp_path / "killed"
    options = flags(resume="run.ckpt", t_end=2, checkpoint_every=0)
    with started([*PROGRAM, *options], folder) as process:
        wait_until(process, lambda: size_of(folder / "m.partial.csv") > 6000)
        process.send_signal(signal.SIGKILL)
        assert process.wait() == -signal.SIGKILL
    assert all(contents_of(folder)[name] == before[name] for name in ("u.nc", "m.csv", "steps.csv"))
    resume(folder / "run.ckpt")
    resume("whole/run.ckpt", t_end=2.0)
    assert_same_files(folder, tmp_path / "whole")


def test_a_failure_while_carrying_on_leaves_the_earlier_outputs():
    solve("p.toml", **PLAIN, **FILES)
    before = contents_of(Path())
    with pytest.raises(IntegrationError):
        resume("run.ckpt", t_end=9)
    assert all(Path(name).read_bytes() == before[name] for name in ("u.nc", "m.csv", "steps.csv"))


def test_what_cannot_be_carried_on_is_refused_and_nothing_changes():
    ended = solve("p.toml", **PLAIN, stop_when="m > 0.3", **FILES).t
    before = contents_of(Path())
    for options, message in (
        ({"t_end": ended / 2}, "give a later --t-end"),
        ({"t_end": 2}, "stop_when holds already"),
        ({"t_end": 2, "t_start": 0.1}, "cannot add or change the problem"),
    ):
        with pytest.raises(InputError, match=message):
            resume("run.ckpt", **options)
        assert contents_of(Path()) == before
    assert resume("run.ckpt", t_end=2, stop_when="m > 1").monitors["m"][-1] == pytest.approx(
        1, abs=5e-3
    )
    assert resume("run.ckpt", stop_when="").t == 2


def test_an_early_checkpoint_does_not_replace_what_its_run_wrote_later():
    assert interrupt(solve, "p.toml", **PLAIN, max_step=2e-4, snapshots=10, **FILES)
    shutil.copy("run.ckpt", "early.ckpt")
    resume("run.ckpt")
    before = contents_of(Path())
    with pytest.raises(InputError, match="may hold another run's result"):
        resume("early.ckpt", t_end=2)
    assert contents_of(Path()) == before


@pytest.mark.parametrize("name", ["auto", "leaps", "pi", "shrink", "finished-nc", "finished-npy"])
def test_a_format_1_run_is_carried_on(name):
    folder = Path(shutil.copytree(ROOT / "tests" / "data" / "format-1" / name, name))
    end = 2 * resume(shutil.copytree(folder, "copy") / Path("run.ckpt")).t
    result = resume(folder / "run.ckpt", t_end=end)
    exact = solve(**PLAIN | {"method": "tsit5"}, grid=12, t_end=end, rtol=1e-12, atol=1e-12)
    np.testing.assert_allclose(result.state, exact.state, rtol=0, atol=2e-7)
    last = (
        np.load(folder / "u.npy") if "npy" in name else xarray.load_dataset(folder / "u.nc").u[-1]
    )
    np.testing.assert_array_equal(last, result.state)


@pytest.mark.parametrize("suffix", ["nc", "npy"])
def test_a_format_1_run_that_is_carried_on_replaces_no_newer_result(suffix):
    folder = Path(shutil.copytree(ROOT / "tests" / "data" / "format-1" / f"finished-{suffix}", "a"))
    solve(**PLAIN, grid=12, t_end=0.1, out=folder / f"u.{suffix}")
    before = contents_of(folder)
    with pytest.raises(InputError, match="another run's result"):
        resume(folder / "run.ckpt", t_end=1)
    assert contents_of(folder) == before
