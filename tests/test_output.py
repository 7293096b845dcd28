import csv
import json
import os
import pickle
import tomllib
import tracemalloc

import h5py
import netCDF4
import numpy as np
import pytest
import xarray
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from run_support import BLOW_UP, BOX, PLAIN, in_mid_run, names_in

from gpu_optml import InputError, IntegrationError, Problem, resume, solve
from gpu_optml.output import classic
from gpu_optml.output.files import Target
from gpu_optml.output.journal import SnapshotJournal
from gpu_optml.output.layout import Layout
from gpu_optml.output.plot_data import PlotData, Sample

PROBLEMS = {
    "1-D": Problem(tomllib.loads(BLOW_UP)).replace(t_end=0.5),
    "2-D": Problem.load("allen-cahn").replace(grid=(12, 9), t_end=0.01),
    "3-D, two fields": Problem(tomllib.loads(BOX)),
    "larger than a chunk": Problem.load("allen-cahn").replace(grid=(500, 300), t_end=1e-6),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_netcdf_file_holds_what_a_run_in_memory_does(name, tmp_path):
    expected = solve(PROBLEMS[name], **PLAIN, snapshots=3)
    result = solve(PROBLEMS[name], **PLAIN, snapshots=3, out=tmp_path / "u.nc")
    assert names_in(tmp_path) == ["u.nc"]
    assert (tmp_path / "u.nc").read_bytes().startswith(b"\x89HDF")
    with result.to_xarray() as saved:
        xarray.testing.assert_identical(saved, expected.to_xarray())
        assert saved.attrs["accepted"] == expected.accepted
        assert json.loads(saved.attrs["definition"]) == PROBLEMS[name].table


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_npy_file_is_the_final_state(name, tmp_path):
    result = solve(PROBLEMS[name], **PLAIN, out=tmp_path / "u.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "u.npy"), result.state, strict=True)


def test_a_field_may_be_called_time_and_be_float32(tmp_path):
    table = tomllib.loads(BLOW_UP.replace("fields.u", "fields.time").replace("u^2", "time^2"))
    options = {"t_end": 0.5, "dtype": "float32", "engine": "array", "out": tmp_path / "u.nc"}
    with solve(table, **PLAIN, **options).to_xarray() as saved:
        assert (saved["time"].dims, saved["time"].dtype) == (("t", "x"), np.float32)
        np.testing.assert_allclose(saved["time"][:, 0], [1, 2], rtol=1e-4)


def test_each_failed_run_leaves_its_own_readable_snapshots(tmp_path):
    for name in ("u.partial.nc", "u.partial-2.nc"):
        with pytest.raises(IntegrationError) as caught:
            solve(tomllib.loads(BLOW_UP), **PLAIN, snapshots=5, out=tmp_path / "u.nc")
        assert name in caught.value.__notes__[0]
        with xarray.open_dataset(tmp_path / name, engine="scipy") as saved:
            np.testing.assert_allclose(saved.time, [0, 0.4, 0.8])
            np.testing.assert_allclose(saved.u[:, 0], 1 / (1 - saved.time), rtol=1e-4)


@pytest.mark.parametrize(("width", "engine"), [(4, "scipy"), (4, "netcdf4"), (8, "netcdf4")])
def test_a_journal_cut_in_mid_snapshot_shows_the_whole_ones(width, engine, tmp_path, monkeypatch):
    monkeypatch.setattr(classic, "LARGEST_RECORD", 2**31 - 1 if width == 4 else 0)
    layout = Layout(PROBLEMS["3-D, two fields"].description, np.dtype("float32"))
    states = np.random.default_rng(0).random((3, *layout.shape), np.float32)

    def cut_short():
        yield states[2, 0]
        raise KeyboardInterrupt

    file = SnapshotJournal(Target("out", tmp_path / "u.nc"), layout, "{}")
    file.open(None)
    file.add(0.0, states[0])
    file.add(0.5, states[1])
    with pytest.raises(KeyboardInterrupt):
        file.add(1.0, cut_short())
    with xarray.open_dataset(file.close(), engine=engine) as saved:
        np.testing.assert_array_equal(saved.time, [0, 0.5])
        np.testing.assert_array_equal(saved.v, states[:2, 1])
        np.testing.assert_array_equal(saved.z, layout.coordinates["z"])


@pytest.mark.parametrize(("grid", "version"), [((512, 512, 511), 2), ((512, 512, 512), 5)])
def test_xarray_reads_a_journal_on_either_side_of_2_gib_a_snapshot(grid, version, tmp_path):
    problem = PROBLEMS["3-D, two fields"].replace(grid=grid)
    layout = Layout(problem.description, np.dtype(float))
    journal = SnapshotJournal(Target("out", tmp_path / "u.nc"), layout, "{}")
    journal.open(None)
    journal.length = classic.record_bytes(layout)  # one snapshot, most of it a hole in the file
    journal.extend([])
    with (path := journal.close()).open("r+b") as file:
        assert file.read(4)[-1] == version
        file.seek(journal.length - 8, os.SEEK_END)
        file.write(np.array(0.25, ">f8").tobytes())
    for engine in [None, "scipy"] if version == 2 else [None]:
        with xarray.open_dataset(path, engine=engine) as saved:
            assert saved.v.shape == (1, *grid[::-1])
            assert (saved.u[0, -1, -1, -1], saved.v[0, -1, -1, -1]) == (0, 0.25)


def test_time_is_marked_as_such_in_the_partial_and_the_finished_file(tmp_path):
    axes = []

    def look(name):
        with netCDF4.Dataset(tmp_path / name) as file:
            axes.append(file["time"].axis)

    with in_mid_run(lambda: look("u.partial.nc")):
        solve(**PLAIN, grid=8, out=tmp_path / "u.nc")
    look("u.nc")
    assert axes == ["T", "T"]
    with h5py.File(tmp_path / "u.nc") as file:  # as characters, since VTK reads no strings
        assert file["time"].attrs.get_id("axis").dtype == "S1"


def heat(start):
    field = {"diffusion": 1, "initial": np.full(8, start), "boundary": "periodic"}
    return {"t_end": 0.1, "grid": {"x": {"from": 0, "to": 1, "cells": 8}}, "fields": {"u": field}}


def test_to_xarray_gives_a_runs_own_snapshots_or_an_error(tmp_path):
    *earlier, last = (solve(heat(start), **PLAIN, out=tmp_path / "u.nc") for start in (1, 2, 3))
    for result in earlier:
        with pytest.raises(InputError, match="no longer holds this run's snapshots"):
            result.to_xarray()
    with last.to_xarray() as data, pickle.loads(pickle.dumps(data)) as sent:
        assert (sent.u == 3).all()
    solve(**PLAIN, grid=8, out=tmp_path / "u.nc")
    with pytest.raises(InputError, match="no longer holds"):
        data.load()  # which opens the file again


def test_to_xarray_knows_its_snapshots_when_they_are_written_again(tmp_path):
    first = solve(heat(1), **PLAIN, out=tmp_path / "u.nc", checkpoint=tmp_path / "c")
    resume(tmp_path / "c")
    with first.to_xarray() as data:
        assert (data.u == 1).all()


def test_memory_does_not_grow_with_the_snapshots(tmp_path):
    options = PLAIN | {"grid": 64, "t_end": 0.001, "out": tmp_path / "u.nc"}
    solve(**options)
    tracemalloc.start()
    solve(**options, snapshots=1000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (tmp_path / "u.nc").stat().st_size / 5


def test_an_output_keeps_its_link_and_its_mode(tmp_path):
    (real := tmp_path / "real.npy").touch(0o600)
    (link := tmp_path / "link.npy").symlink_to(real)
    solve(**PLAIN, grid=8, out=link)
    assert link.is_symlink()
    assert (np.load(real).shape, real.stat().st_mode & 0o777) == ((8, 8), 0o600)


def test_the_csv_is_the_log_to_the_last_bit(tmp_path):
    result = solve(**PLAIN, grid=32, log=True, steps=tmp_path / "steps.csv")
    with (tmp_path / "steps.csv").open() as file:
        header, *rows = csv.reader(file)
    assert header == ["t", "h", "error", "accepted", "method"]
    assert len(rows) == result.accepted + result.rejected
    np.testing.assert_array_equal(np.array([row[:4] for row in rows], float), result.log)


@pytest.mark.parametrize("name", ["1-D", "2-D", "3-D, two fields"])
def test_pictures_show_a_state_that_changes(name, tmp_path):
    files = {"plot": tmp_path / "run.png", "animation": tmp_path / "run.gif"}
    solve(PROBLEMS[name], **PLAIN, snapshots=2, **files)
    with Image.open(files["plot"]) as plot, Image.open(files["animation"]) as movie:
        assert np.asarray(plot).std() > 10
        assert movie.n_frames == 3
        below_title = (0, 40, *movie.size)
        first = np.asarray(movie.convert("RGB").crop(below_title))
        movie.seek(2)
        assert (np.asarray(movie.convert("RGB").crop(below_title)) != first).any()


@pytest.mark.parametrize("name", ["run.svg", "run.pdf"])
def test_a_plot_does_not_depend_on_the_clock(name, tmp_path, monkeypatch):
    drawn = set()
    for now in ("0", "86400"):
        monkeypatch.setenv("SOURCE_DATE_EPOCH", now)  # matplotlib's clock
        solve(PROBLEMS["1-D"], **PLAIN, plot=tmp_path / name)
        drawn.add((tmp_path / name).read_bytes())
    assert len(drawn) == 1


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.sampled_from(["2-D", "3-D, two fields"]), st.integers(4, 1000), st.floats(0.3, 0.7))
def test_thumbnails_of_slabs_join_into_that_of_the_whole(name, rows, where):
    problem = PROBLEMS[name]
    grid = (*(axis.cells for axis in problem.description.axes[:-1]), rows)
    layout = Layout(problem.replace(grid=grid).description, np.dtype(float))
    data, state = PlotData(None, None, layout, 1), np.random.default_rng(0).random(layout.shape)
    cut = int(rows * where)
    parts = [data.thumbnail(state[:, s], s) for s in (slice(0, cut), slice(cut, rows))]
    whole = data.thumbnail(state, slice(0, rows))
    np.testing.assert_array_equal(np.concatenate(parts, axis=1), whole)
    assert whole.shape[1] <= 320


def test_a_long_log_is_thinned_evenly_over_time_and_over_a_cycle():
    sample = Sample(1)
    for part in np.arange(400_000).reshape(400, -1, 1):
        sample.extend(part)
    kept = sample.rows[:, 0].astype(int)
    assert 20_000 <= len(kept) <= 40_000
    for bins in (kept % 16, kept // 25_000):
        assert np.bincount(bins).min() > 0.9 * len(kept) / 16
