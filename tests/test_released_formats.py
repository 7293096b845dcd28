"""Checkpoints and partial files that a release wrote in mid-run still resume.

data/format-1 holds four runs of `allen-cahn` at `--grid 12 --snapshots 6`, each stopped by SIGTERM,
and two of `--grid 12 --controller pi` that have finished.
"""

import csv
import os
import shutil

import numpy as np
import pytest
import xarray
from run_support import PLAIN, ROOT, contents_of, interrupt, names_in

from gpu_optml import InputError, resume, solve


def copy_of(name, tmp_path):
    return shutil.copytree(ROOT / "tests" / "data" / "format-1" / name, tmp_path / name)


@pytest.mark.parametrize("engine", ["fused", "array"])
@pytest.mark.parametrize("name", ["auto", "leaps", "pi", "shrink"])
def test_a_format_1_run_resumes_with_all_that_it_had_written(name, engine, tmp_path):
    folder = copy_of(name, tmp_path)
    before = xarray.load_dataset(folder / "u.partial.nc", engine="scipy")
    log = folder / "steps.partial.csv"
    logged = log.read_text() if log.exists() else None

    result = resume(folder / "run.ckpt", engine=engine)

    after = xarray.load_dataset(folder / "u.nc", engine="h5netcdf")
    tight = {"rtol": 1e-12, "atol": 1e-12, "controller": "pi", "backend": "numpy"}
    exact = solve(grid=12, t_end=result.t, snapshots=6, **tight)
    assert 0 < before.time.size < after.time.size == 7
    np.testing.assert_array_equal(after.u[: before.time.size], before.u)
    np.testing.assert_allclose(after.u, exact.snapshots, rtol=0, atol=2e-7)
    assert not [file for file in names_in(folder) if "partial" in file]
    assert (folder / "run.png").exists() == (name == "auto")
    if logged:
        text = (folder / "steps.csv").read_text()
        assert text.startswith(logged)
        assert len(list(csv.DictReader(text.splitlines()))) == result.accepted + result.rejected


def test_a_format_1_partial_file_goes_on_in_its_own_width(tmp_path, monkeypatch):
    """Format 1 wrote version 2 of NetCDF for some snapshots that now take version 5."""
    monkeypatch.setattr("gpu_optml.output.classic.LARGEST_RECORD", 0)
    folder = copy_of("pi", tmp_path)
    before = xarray.load_dataset(folder / "u.partial.nc", engine="scipy")
    assert interrupt(resume, folder / "run.ckpt")
    further = xarray.load_dataset(folder / "u.partial.nc", engine="scipy")
    with resume(folder / "run.ckpt").to_xarray() as after:
        assert before.time.size < further.time.size
        np.testing.assert_array_equal(after.u[: further.time.size], further.u)


def test_an_unfinished_format_1_checkpoint_is_not_replaced(tmp_path):
    checkpoint = copy_of("pi", tmp_path) / "run.ckpt"
    with pytest.raises(InputError, match="holds an unfinished run"):
        solve(**PLAIN, grid=8, checkpoint=checkpoint)
    with pytest.raises(InputError, match="is a checkpoint"):
        solve(**PLAIN, grid=8, steps=checkpoint)


def test_a_format_1_run_replaces_an_older_result_but_no_newer_one(tmp_path):
    folder = copy_of("pi", tmp_path)
    solve(**PLAIN, grid=8, out=folder / "u.nc")
    with pytest.raises(InputError, match="another run's result"):
        resume(folder / "run.ckpt")
    os.utime(folder / "u.nc", (0, 0))
    with resume(folder / "run.ckpt").to_xarray() as data:
        assert data.x.size == 12


@pytest.mark.parametrize("name", ["finished-nc", "finished-npy"])
def test_a_finished_format_1_run_resumes_and_its_checkpoint_may_be_replaced(name, tmp_path):
    folder = copy_of(name, tmp_path / "resumed")
    names = names_in(folder)
    assert resume(folder / "run.ckpt").t == 0.3
    assert names_in(folder) == names
    assert solve(**PLAIN, grid=8, checkpoint=copy_of(name, tmp_path) / "run.ckpt").t == 0.3


@pytest.mark.parametrize("suffix", ["nc", "npy"])
def test_a_finished_format_1_run_replaces_no_newer_result(suffix, tmp_path):
    folder = copy_of(f"finished-{suffix}", tmp_path)
    solve(**PLAIN, grid=12, t_end=0.1, out=folder / f"u.{suffix}")
    before = contents_of(folder)
    with pytest.raises(InputError, match="another run's result"):
        resume(folder / "run.ckpt")
    assert contents_of(folder) == before
