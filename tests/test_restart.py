import json
import resource
import shutil
import signal
import tomllib
import zipfile
from itertools import pairwise

import numpy as np
import pytest
import xarray
from emulator import emulated_cupy
from hypothesis import given, settings
from hypothesis import strategies as st
from run_support import (
    BOX,
    FILES,
    PLAIN,
    PROGRAM,
    assert_same_files,
    counts,
    files_in,
    finish,
    flags,
    interrupt,
    size_of,
    solved,
    started,
    wait_until,
)

from gpu_optml import InputError, Tableau, resume, solve
from gpu_optml.core.arrays import to_host
from gpu_optml.output.checkpoint import Checkpoint
from gpu_optml.run.ledger import Ledger

#: Some dozens of plans, most of whose time goes on writing.
LONG = {"backend": "numpy", "grid": 24, "t_end": 20.0, "snapshots": 200, "checkpoint_every": 0}
SHORT = PLAIN | {"grid": 32, "t_end": 1.0, "snapshots": 10}


#: Stiff by diffusion until it has settled; then a fast source makes it a pair's work again.
CHANGING = {
    "t_end": 0.6,
    "rtol": 1e-4,
    "atol": 1e-4,
    "grid": {"x": {"from": 0, "to": 1, "cells": 48}},
    "fields": {
        "u": {
            "diffusion": 1,
            "reaction": "u - u^3 + (0.4 < t < 0.405) * 3000 * sin(9000 * t)",
            "initial": "sin(2 * pi * x) + 0.3",
            "boundary": "periodic",
        }
    },
}


def stop_after_every_plan(problem, folder, **options):
    """Returns the record of each checkpoint on the way."""
    files, plan, records = files_in(folder), (Ledger, "count"), []
    stopped = interrupt(solve, problem, event=plan, **options, **files)
    while stopped:
        records.append(Checkpoint(files["checkpoint"]).record)
        stopped = interrupt(resume, files["checkpoint"], event=plan)
    return records


@pytest.mark.parametrize(
    ("engine", "dtype"), [("fused", "float64"), ("fused", "float32"), ("array", "float32")]
)
def test_auto_resumes_bit_for_bit_from_each_phase(engine, dtype, tmp_path):
    options = {"backend": "numpy", "engine": engine, "dtype": dtype, "snapshots": 3}
    solve(CHANGING, **options, **files_in(tmp_path / "whole"))
    records = stop_after_every_plan(CHANGING, tmp_path / "pieces", **options)
    assert_same_files(tmp_path / "pieces", tmp_path / "whole")
    changes = set(pairwise(record["method"] == "rkc3" for record in records))
    assert {(False, True), (True, False)} <= changes


def test_rkc3_resumes_bit_for_bit_before_and_after_its_model_is_loaded(tmp_path):
    options = {"backend": "numpy", "grid": 32, "method": "rkc3", "rtol": 1e-6, "atol": 1e-6}
    solve(**options, **files_in(tmp_path / "whole"))
    records = stop_after_every_plan("allen-cahn", tmp_path / "pieces", **options)
    assert_same_files(tmp_path / "pieces", tmp_path / "whole")
    assert {not r["ledger"]["controller"]["model"] for r in records} == {True, False}


@pytest.mark.parametrize(
    "choices",
    [
        {"method": "exponential", "dtype": "float32"},
        {"method": "exponential", "engine": "array", "problem": "swift-hohenberg", "t_end": 20},
        {"problem": "kuramoto-sivashinsky", "grid": 4096, "t_end": 10},
    ],
)
def test_exponential_steps_resume_bit_for_bit(choices, tmp_path):
    options = {"backend": "numpy", "grid": 24, "snapshots": 3} | choices
    problem = options.pop("problem", "allen-cahn")
    assert solve(problem, **options, **files_in(tmp_path / "whole")).methods["exponential"] > 20
    stop_after_every_plan(problem, tmp_path / "pieces", **options)
    assert_same_files(tmp_path / "pieces", tmp_path / "whole")


@pytest.mark.parametrize(
    "choices",
    [
        {},
        {"method": "rkf45", "model": "perceptron"},
        {"method": "bs3", "dtype": "float32"},
        {"method": "rkc3", "dtype": "float32", "model": "hinge"},
        {"controller": "shrink", "t_end": 0.05},
        {"controller": "shrink", "method": "rkc3", "t_end": 0.05, "rtol": 1e-6, "atol": 1e-6},
        {"controller": "classic", "t_end": 3},
        {"controller": "classic", "method": "rkc3"},
        {"controller": "pi", "method": "bs3"},
        {"controller": "pi", "method": "rkc3"},
        {"engine": "array", "t_end": 0.5},
        {"engine": "array", "method": "rkf45", "t_end": 0.5},
        {"engine": "array", "method": "dp5", "dtype": "float32", "t_end": 0.5},
        {"backend": "torch", "method": "rkc3", "dtype": "float32", "t_end": 0.5},
    ],
    ids=str,
)
def test_a_run_stopped_again_and_again_ends_bit_for_bit_alike(choices, tmp_path):
    options = {"backend": "numpy", "grid": 32, "t_end": 2, "snapshots": 5} | choices
    whole = solve(**options, **files_in(tmp_path / "whole"))
    files = files_in(tmp_path / "pieces")
    assert interrupt(solve, **options, **files)
    while interrupt(resume, files["checkpoint"]):
        pass
    assert_same_files(tmp_path / "pieces", tmp_path / "whole")
    again = resume(files["checkpoint"])  # of a run that has finished
    assert counts(again.summary()) == counts(whole.summary())
    np.testing.assert_array_equal(again.state, whole.state)
    assert_same_files(tmp_path / "pieces", tmp_path / "whole")


def test_arrays_in_memory_a_users_pair_and_the_plot_survive(tmp_path):
    table = tomllib.loads(BOX)
    table["fields"]["u"]["initial"] = np.random.default_rng(0).random((8, 5, 6))
    heun = Tableau("heun", [[], [1]], ["1/2", "1/2"], [1, 0])
    options = PLAIN | {"method": heun, "engine": "array", "snapshots": 4}
    whole = solve(table, **options, plot=tmp_path / "whole.png")
    assert interrupt(
        solve, table, after=2, **options, plot=tmp_path / "p.png", checkpoint=tmp_path / "c"
    )
    np.testing.assert_array_equal(resume(tmp_path / "c").snapshots, whole.snapshots)
    assert resume(tmp_path / "c", problem=table).t == whole.t
    table["fields"]["u"]["initial"] += 1
    with pytest.raises(InputError, match="cannot add or change the initial state"):
        resume(tmp_path / "c", problem=table)
    assert (tmp_path / "p.png").read_bytes() == (tmp_path / "whole.png").read_bytes()


def test_a_run_moves_from_the_gpu_to_the_cpu_and_back(tmp_path):
    options = {"method": "bs3", "grid": 16, "t_end": 12, "snapshots": 20}
    options |= {"rtol": 1e-6, "atol": 1e-6}
    expected, checkpoint = solve(**options, backend="numpy"), tmp_path / "c"
    with emulated_cupy():
        assert interrupt(solve, **options, backend="cupy", checkpoint=checkpoint)
    assert interrupt(resume, checkpoint, backend="numpy")
    with emulated_cupy():
        result = resume(checkpoint, backend="cupy")
        assert result.backend == "cupy"
        np.testing.assert_allclose(to_host(result.snapshots), expected.snapshots, atol=2e-5)


@pytest.mark.parametrize("method", ["rkf45", "tsit5", "rkc3"])
@pytest.mark.parametrize(("first", "then"), [("fused", "array"), ("array", "fused")])
def test_a_run_moves_to_the_other_engine(method, first, then, tmp_path):
    options = SHORT | {"method": method, "dtype": "float32", "engine": first}
    assert interrupt(solve, after=2, **options, checkpoint=tmp_path / "c")
    result = resume(tmp_path / "c", engine=then)
    assert result.engine == then
    np.testing.assert_allclose(result.snapshots, solve(**options).snapshots, atol=1e-4)


def test_the_problem_may_be_given_again_with_its_fields_in_another_order(tmp_path):
    table, options = (
        tomllib.loads(BOX),
        PLAIN | {"t_end": 2, "snapshots": 2, "controller": "learned"},
    )
    whole = solve(table, **options)
    assert interrupt(solve, table, **options, checkpoint=tmp_path / "c")
    table["fields"] = dict(reversed(table["fields"].items()))
    result = resume(tmp_path / "c", problem=table, t_end=2)
    np.testing.assert_array_equal(result.fields["u"], whole.fields["u"])


@pytest.fixture
def stopped(tmp_path):
    """A folder with an interrupted run, beside one with the same run whole."""
    solve(**SHORT, **files_in(tmp_path / "whole"))
    assert interrupt(solve, after=3, **SHORT, **files_in(tmp_path / "stopped"))
    return tmp_path / "stopped"


@pytest.mark.parametrize("carry", [shutil.move, shutil.copytree])
def test_the_files_follow_a_folder_that_is_moved_or_copied(carry, stopped, tmp_path):
    carry(stopped, tmp_path / "elsewhere")
    resume(tmp_path / "elsewhere" / "run.ckpt")
    assert_same_files(tmp_path / "elsewhere", tmp_path / "whole")


def test_an_old_checkpoint_resumes_from_the_finished_files_to_a_new_name(stopped, tmp_path):
    shutil.copy(stopped / "run.ckpt", tmp_path / "old.ckpt")
    resume(stopped / "run.ckpt")
    resume(tmp_path / "old.ckpt", out=tmp_path / "new.nc")
    assert (tmp_path / "new.nc").read_bytes() == (tmp_path / "whole" / "u.nc").read_bytes()


def test_a_resumed_run_takes_its_old_options_but_no_new_ones(stopped):
    for change in (
        {"rtol": 1e-3},
        {"method": "dp5"},
        {"out": stopped / "u.npy"},
        {"plot": "p.png"},
    ):
        with pytest.raises(InputError, match="cannot add or change"):
            resume(stopped / "run.ckpt", **change)
    assert resume(stopped / "run.ckpt", problem="allen-cahn", **SHORT).t == 1


def test_damaged_snapshots_are_not_passed_on(stopped):
    with (stopped / "u.partial.nc").open("r+b") as file:
        file.seek(5000)
        file.write(b"damage")
    with pytest.raises(InputError, match=r"u\.partial\.nc is missing or damaged"):
        resume(stopped / "run.ckpt")


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    path = tmp_path_factory.mktemp("checkpoint") / "run.ckpt"
    assert interrupt(solve, backend="numpy", grid=8, t_end=50, snapshots=1, checkpoint=path)
    return path


def contents(path):
    saved, state = Checkpoint(path), np.empty((1, 8, 8))
    saved.read_state(0, 0, state)
    return repr(saved.record), state.tobytes()


@settings(derandomize=True, max_examples=200, deadline=None)
@given(place=st.integers(0, 10**6), bit=st.integers(0, 7), cut=st.booleans())
def test_a_damaged_checkpoint_is_refused_by_name_or_reads_as_before(checkpoint, place, bit, cut):
    data = bytearray(checkpoint.read_bytes())
    place %= len(data)
    data[place] ^= 1 << bit
    (damaged := checkpoint.with_name("damaged.ckpt")).write_bytes(data[:place] if cut else data)
    try:
        assert contents(damaged) == contents(checkpoint)
    except InputError as error:
        assert "damaged.ckpt: the checkpoint is damaged" in str(error)


def test_a_checkpoint_has_no_pickle_and_a_version_that_is_checked(checkpoint, tmp_path):
    with np.load(checkpoint, allow_pickle=False) as archive:
        members = dict(archive)
    assert json.loads(members["record.json"])["version"] == 2
    with zipfile.ZipFile(tmp_path / "future.ckpt", "w") as archive:
        archive.writestr("record.json", '{"version": 3}')
    with pytest.raises(InputError, match="format version 3"):
        resume(tmp_path / "future.ckpt")


def assert_snapshots_so_far(folder, reference):
    with (
        xarray.open_dataset(folder / "u.partial.nc", engine="scipy") as part,
        xarray.open_dataset(reference / "u.nc", engine="h5netcdf") as whole,
    ):
        assert part.time.size >= Checkpoint(folder / "run.ckpt").record["snapshots"]
        xarray.testing.assert_equal(part, whole.isel(time=slice(part.time.size)))


@pytest.mark.parametrize(
    ("choices", "blows"),
    [
        (PLAIN, [signal.SIGKILL, signal.SIGINT, signal.SIGKILL, signal.SIGTERM, signal.SIGKILL]),
        ({"t_end": 60.0}, [signal.SIGKILL]),
    ],
    ids=["pi", "learned"],
)
def test_real_runs_killed_at_varied_moments_resume_to_the_same_files(choices, blows, tmp_path):
    reference, folder = tmp_path / "whole", tmp_path / "killed"
    whole = solve(**LONG | choices, **files_in(reference))
    folder.mkdir()
    command, cwd = [*PROGRAM, *flags(**LONG | choices, **FILES)], folder
    partial, checkpoint = folder / "u.partial.nc", folder / "run.ckpt"
    for blow in blows:
        further = size_of(partial) + size_of(reference / "u.nc") // 11
        with started(command, cwd) as process:
            wait_until(process, lambda n=further: checkpoint.exists() and size_of(partial) > n)
            process.send_signal(blow)
            _, err = process.communicate(timeout=60)
        if blow != signal.SIGKILL:
            assert process.returncode == 128 + blow
            assert str(partial) in err
            assert f"--resume {checkpoint}" in err
        assert not (folder / "u.nc").exists()
        assert_snapshots_so_far(folder, reference)
        command, cwd = [*PROGRAM, "--resume", "killed/run.ckpt"], tmp_path
    assert counts(solved(command, cwd)) == counts(whole.summary())
    assert_same_files(folder, reference)


def test_a_full_disk_loses_nothing_in_mid_run_or_at_the_end(tmp_path):
    reference, folder = tmp_path / "whole", tmp_path / "full"
    options = SHORT | {"snapshots": 100, "checkpoint_every": 0}
    solve(**options, **files_in(reference))
    command, size = [*PROGRAM, *flags(**options, **files_in(folder))], size_of(reference / "u.nc")
    for room, victim in ((size * 3 // 4, "u.partial.nc"), (size - 2000, "u.nc")):

        def limit(room=room):
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

        done = finish(command, folder, preexec_fn=limit)
        assert done.returncode == 1
        assert done.stderr.startswith(f"gpu-optml: cannot write {folder / victim}: File too large")
        assert "Traceback" not in done.stderr
        assert_snapshots_so_far(folder, reference)
        command = [*PROGRAM, "--resume", "run.ckpt"]
    resume(folder / "run.ckpt")
    assert_same_files(folder, reference)
