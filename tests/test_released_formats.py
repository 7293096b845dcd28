"""Checkpoints and partial files that a release wrote in mid-run still resume.

data/format-1 holds four runs of `allen-cahn` at `--grid 12 --snapshots 6`, each stopped by SIGTERM.
"""

import csv
import shutil

import numpy as np
import pytest
import xarray
from run_support import ROOT, names_in

from gpu_optml import resume, solve


@pytest.mark.parametrize("engine", ["fused", "array"])
@pytest.mark.parametrize("name", ["auto", "leaps", "pi", "shrink"])
def test_a_format_1_run_resumes_with_all_that_it_had_written(name, engine, tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "data" / "format-1" / name, tmp_path / name)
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
