"""Masks, arrays and families in a run's results, files and checkpoints."""

import numpy as np
import pytest
import xarray
from PIL import Image
from run_support import PLAIN, interrupt

from gpu_optml import InputError, resume, solve

ARRAYS = PLAIN | {"engine": "array"}
INSIDE = np.arange(24).reshape(4, 6) % 7 > 0
D = 1 + np.arange(24.0).reshape(4, 6) / 24


def holed(mask=INSIDE, diffusion=D):
    axes = {"x": {"from": 0, "to": 6, "cells": 6}, "y": {"from": 0, "to": 4, "cells": 4}}
    u = {"diffusion": "D", "initial": "x*y", "boundary": "no-flux"}
    grid = axes | {"mask": mask}
    return {"t_end": 40, "grid": grid, "define": {"D": diffusion}, "fields": {"u": u}}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_results_and_files_hold_nan_outside_the_mask_and_checkpoints_do_not():
    result = solve(holed(), **ARRAYS, snapshots=2, out="u.npy", checkpoint="c", plot="u.png")
    solve(holed(), **ARRAYS, out="u.nc")
    for values in (result.state, result.snapshots, np.load("u.npy"), xarray.load_dataset("u.nc").u):
        assert (np.isfinite(values) == INSIDE).all()
    assert (np.load("c")["states"][0, 0][~INSIDE] == 0).all()
    assert (np.asarray(Image.open("u.png").convert("RGB")) == 204).all(axis=2).mean() > 0.005


def test_a_mask_with_no_cell_inside_is_refused():
    with pytest.raises(InputError, match=r"grid\.mask: no cell lies inside"):
        solve(holed(mask="x > 7"), **ARRAYS)


def test_arrays_in_memory_survive_in_a_checkpoint_and_may_not_change():
    whole = solve(holed(), **ARRAYS, snapshots=9)
    assert interrupt(solve, holed(), **ARRAYS, snapshots=9, checkpoint="c")
    with pytest.raises(InputError, match=r"cannot add or change define\.D"):
        resume("c", problem=holed(diffusion=2 * D))
    np.testing.assert_array_equal(resume("c").snapshots, whole.snapshots)
    np.testing.assert_array_equal(resume("c", problem=holed()).state, whole.state)


def test_a_data_file_is_an_input_that_may_move_with_its_run_but_not_change(tmp_path):
    (old := tmp_path / "old").mkdir()
    np.save(old / "D.npy", D)
    problem = holed(diffusion={"file": old / "D.npy"})
    with pytest.raises(InputError, match="an input of the run"):
        solve(problem, **ARRAYS, out=old / "D.npy")
    assert interrupt(solve, problem, **ARRAYS, snapshots=9, out=old / "u.nc", checkpoint=old / "c")
    old.rename("new")
    np.save("new/D.npy", 2 * D)
    with pytest.raises(InputError, match=r"file of define\.D has changed"):
        resume("new/c")
    np.save("new/D.npy", D)
    np.testing.assert_array_equal(
        resume("new/c").state, solve(holed(), **ARRAYS, snapshots=9).state
    )


def test_a_large_family_takes_one_row_of_panels():
    solve(
        "grain-growth", **ARRAYS, grid=8, t_end=1, plot="many.png", animation="a.gif", snapshots=2
    )
    solve("allen-cahn", **ARRAYS, grid=8, plot="one.png")
    assert Image.open("many.png").size == Image.open("one.png").size
    assert Image.open("a.gif").n_frames == 3


def test_a_level_set_is_no_mask_until_it_is_compared():
    with pytest.raises(InputError, match=r"grid\.mask.*negative values"):
        solve(holed("x + y - 4.5"), **ARRAYS)
    faint, compared = (solve(holed(m), **ARRAYS) for m in ("1e-200*(x + y > 4.5)", "x + y > 4.5"))
    np.testing.assert_array_equal(faint.state, compared.state)
