import json
import resource
import shutil
import signal
import tomllib
import zipfile

import numpy as np
import pytest
import xarray
from emulator import emulated_cupy
from hypothesis import given, settings
from hypothesis import strategies as st
from run_support import (
    BOX,
    PLAIN,
    PROGRAM,
    counts,
    finish,
    flags,
    names_in,
    size_of,
    solved,
    started,
    wait_until,
)

from gpu_optml import InputError, Interrupted, Tableau, resume, solve
from gpu_optml.core.arrays import to_host
from gpu_optml.output.checkpoint import Checkpoint
from gpu_optml.run.runner import Run

FILES = {"out": "u.nc", "steps": "steps.csv", "checkpoint": "run.ckpt"}
#: Some dozens of plans, most of whose time goes on writing.
LONG = {"backend": "numpy", "grid": 24, "t_end": 20.0, "snapshots": 200, "checkpoint_every": 0}
SHORT = PLAIN | {"grid": 32, "t_end": 1.0, "snapshots": 10}


def files_in(folder):
    folder.mkdir(exist_ok=True)
    return {option: folder / name for option, name in FILES.items()}


def assert_same_files(folder, reference):
    assert names_in(folder) == names_in(reference)
    for name in set(names_in(folder)) - {"run.ckpt"}:
        assert (folder / name).read_bytes() == (reference / name).read_bytes(), name


def interrupt(run, *arguments, after=1, **options):
    """Send the run a SIGTERM once it has taken `after` snapshots. Returns whether it stopped."""
    snapshot, taken = Run._snapshot, []

    def signalling(self):
        snapshot(self)
        taken.append(None)
        if len(taken) == after:
            signal.raise_signal(signal.SIGTERM)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Run, "_snapshot", signalling)
        try:
            run(*arguments, **options)
        except Interrupted:
            return True
    return False


@pytest.mark.parametrize(
    "choices",
    [
        {},
        {"method": "rkf45", "model": "perceptron"},
        {"controller": "shrink", "t_end": 0.05},
        {"controller": "classic", "t_end": 3},
        {"controller": "pi", "method": "bs3"},
        {"engine": "array", "t_end": 0.5},
        {"engine": "array", "method": "rkf45", "t_end": 0.5},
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
    assert (tmp_path / "p.png").read_bytes() == (tmp_path / "whole.png").read_bytes()


def test_a_run_moves_from_the_gpu_to_the_cpu_and_back(tmp_path):
    options = {
        "method": "bs3",
        "grid": 16,
        "t_end": 12,
        "rtol": 1e-6,
        "atol": 1e-6,
        "snapshots": 20,
    }
    expected, checkpoint = solve(**options, backend="numpy"), tmp_path / "c"
    with emulated_cupy():
        assert interrupt(solve, **options, backend="cupy", checkpoint=checkpoint)
    assert interrupt(resume, checkpoint, backend="numpy")
    with emulated_cupy():
        result = resume(checkpoint, backend="cupy")
        assert result.backend == "cupy"
        np.testing.assert_allclose(to_host(result.snapshots), expected.snapshots, atol=2e-5)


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
    for change in ({"t_end": 2}, {"method": "dp5"}, {"out": stopped / "u.npy"}, {"plot": "p.png"}):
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
    assert json.loads(members["record.json"])["version"] == 1
    with zipfile.ZipFile(tmp_path / "future.ckpt", "w") as archive:
        archive.writestr("record.json", '{"version": 2}')
    with pytest.raises(InputError, match="format version 2"):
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
