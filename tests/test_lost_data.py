"""No run damages another's files, and a refusal changes nothing."""

import errno
import fcntl
import os
import shutil
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
from run_support import (
    FILES,
    PLAIN,
    PROGRAM,
    assert_same_files,
    contents_of,
    files_in,
    flags,
    in_mid_run,
    interrupt,
    names_in,
    started,
    wait_until,
)

from gpu_optml import InputError, resume, solve, sweep
from gpu_optml.cli.main import main
from gpu_optml.output.checkpoint import Checkpoint
from gpu_optml.output.plot_data import PlotData

RUN = PLAIN | {"grid": 32, "t_end": 1.0, "snapshots": 10}
OTHER = RUN | {"t_end": 0.5}
OUTPUTS = [("out", "u.npy"), ("out", "u.nc"), ("steps", "steps.csv")]
PICTURES = [("plot", "run.png"), ("animation", "run.gif")]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    (folder := tmp_path / "here").mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """The files of a run that nothing disturbed."""
    folder = tmp_path_factory.mktemp("whole")
    solve(**RUN, **files_in(folder))
    return folder


@pytest.fixture(autouse=True)
def _quick_refusals(monkeypatch):
    monkeypatch.setattr("gpu_optml.output.locks._PATIENCE", 0.01)


def refused(message, run, *arguments, **options):
    """Assert that the run is refused before it has an engine, and that no file changes."""
    before = contents_of(Path.cwd())
    with pytest.MonkeyPatch.context() as patch, pytest.raises(InputError, match=message) as caught:
        patch.delattr("gpu_optml.run.runner.set_up")
        run(*arguments, **options)
    assert contents_of(Path.cwd()) == before
    return str(caught.value)


def test_a_suspended_run_holds_its_files_and_a_killed_one_does_not(here, tmp_path):
    options = RUN | {"t_end": 20.0, "snapshots": 200, "checkpoint_every": 0}
    solve(**options, **files_in(tmp_path / "whole"))
    with started([*PROGRAM, *flags(**options, **FILES)], here) as process:
        wait_until(process, (here / "run.ckpt").exists)
        process.suspend()
        wait_until(process, lambda: process.status() == psutil.STATUS_STOPPED)
        refused("in use by another run.*--resume.*afresh", resume, "run.ckpt")
        refused("in use", resume, "run.ckpt", checkpoint="other.ckpt")
        process.kill()
        process.wait()
    resume("run.ckpt")
    assert_same_files(here, tmp_path / "whole")


@pytest.mark.parametrize("option", ["steps", "checkpoint"])
def test_a_second_run_is_refused_by_any_name_of_any_file(option, here, tmp_path):
    (tmp_path / "folder").symlink_to(here)
    files, seen = FILES | dict(PICTURES[:1]), []

    def start_others():
        for name in files.values():
            (link := tmp_path / f"link to {name}").symlink_to(here / name)
            for path in (name, f"../here/{name}", f"../folder/{name}", link):
                seen.append(refused("in use", solve, **OTHER, out="free.npy", **{option: path}))

    with in_mid_run(start_others, after=2):
        solve(**RUN, **files)
    assert len(seen) == 16
    assert names_in(here) == sorted(files.values())


@pytest.mark.parametrize("failure", [None, errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
@pytest.mark.filterwarnings("ignore:flock not supported")
def test_threads_exclude_each_other_with_or_without_locks(failure, here, whole, monkeypatch):
    def no_locks(descriptor, operation):
        raise OSError(failure, os.strerror(failure))

    if failure:
        monkeypatch.setattr(fcntl, "flock", no_locks)
    errors = []

    def start_another():
        with ThreadPoolExecutor() as pool:
            errors.append(pool.submit(solve, **OTHER, out="u.nc").exception())

    with in_mid_run(start_another, after=2):
        solve(**RUN, **FILES)
    assert "in use by another run" in str(*errors)
    assert_same_files(here, whole)


KILLED_WITHOUT_LOCKS = """
import fcntl, os, gpu_optml, gpu_optml.run.runner as runner
def flock(descriptor, operation):
    raise OSError({failure}, "no locks")
fcntl.flock, runner.set_up = flock, lambda job, team: os.kill(os.getpid(), 9)
gpu_optml.solve(out="u.npy")
"""


@pytest.mark.parametrize("failure", [errno.ENOSYS, errno.ENOLCK])
@pytest.mark.filterwarnings("ignore:flock not supported")
def test_a_killed_runs_hold_ends_on_a_file_system_without_locks(failure, here, monkeypatch):
    def no_locks(descriptor, operation):
        raise OSError(failure, os.strerror(failure))

    with started([PROGRAM[0], "-c", KILLED_WITHOUT_LOCKS.format(failure=failure)], here) as process:
        assert process.wait() == -signal.SIGKILL
    assert names_in(here)
    monkeypatch.setattr(fcntl, "flock", no_locks)
    solve(**RUN, out="u.npy")
    assert names_in(here) == ["u.npy"]


STOPPED_IN_SET_UP = """
import signal, gpu_optml.cli.main as cli, gpu_optml.run.runner as runner
runner.set_up = lambda job, team: signal.raise_signal(signal.SIGTERM)
cli.main(["--out", "u.npy"])
"""


def test_a_signal_in_the_set_up_leaves_nothing(here):
    with started([PROGRAM[0], "-c", STOPPED_IN_SET_UP], here) as process:
        assert process.wait() == 128 + signal.SIGTERM
    assert names_in(here) == []


def test_a_sweep_holds_its_file_from_its_start(capsys):
    command, statuses = ["--grid", "8", "--controller", "pi", "--out", "s.csv"], []

    def start_others():
        statuses.extend([sweep.main(command), main(flags(**PLAIN, steps="s.csv"))])

    with in_mid_run(start_others):
        assert sweep.main(command) == 0
    assert statuses == [2, 2]
    assert capsys.readouterr().err.count("in use by another run") == 2
    assert names_in(Path.cwd()) == ["s.csv"]


def test_a_repeated_command_replaces_only_a_finished_checkpoint(here, whole):
    assert interrupt(solve, after=3, **RUN, **FILES)
    message = refused("holds an unfinished run", solve, **RUN, **FILES)
    assert f"--resume {here / 'run.ckpt'}; to start afresh" in message
    resume("run.ckpt")
    assert_same_files(here, whole)
    for name in ("u.nc", "steps.csv"):
        Path(name).unlink()
    assert solve(**OTHER, **FILES).t == 0.5


def test_a_run_is_unfinished_until_its_last_file_is_written(here, monkeypatch):
    files = {"out": "u.npy", "steps": "steps.csv", "plot": "run.png", "checkpoint": "run.ckpt"}
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(PlotData, "publish", lambda *arguments: 1 / 0)
        solve(**RUN, **files)
    refused("holds an unfinished run, at t = 1:", solve, **RUN, **files)
    resume("run.ckpt")
    assert names_in(here) == sorted(files.values())


def test_a_resumed_run_replaces_no_other_checkpoint():
    assert interrupt(solve, **RUN, checkpoint="mine")
    assert interrupt(solve, **OTHER, checkpoint="unfinished")
    solve(**OTHER, checkpoint="finished")
    refused("holds an unfinished run", resume, "mine", checkpoint="unfinished")
    refused("another run's result", resume, "mine", checkpoint="finished")
    Path("link").symlink_to("mine")
    assert resume("mine", checkpoint="link").t == 1


def test_a_checkpoint_replaces_no_other_kind_of_file():
    Path("notes.txt").write_text("a week's work")
    np.savez("arrays.npz", array0=np.ones(3), more=np.ones(3))
    Path("link").symlink_to("notes.txt")
    assert interrupt(solve, **RUN, checkpoint="run.ckpt")
    Path("cut.ckpt").write_bytes(Path("run.ckpt").read_bytes()[:-100])
    for name in ("notes.txt", "arrays.npz", "link", "cut.ckpt"):
        refused("no checkpoint.*delete that file", solve, **RUN, checkpoint=name)
        refused("no checkpoint", resume, "run.ckpt", checkpoint=name)
    Path("empty").touch()
    assert solve(**RUN, checkpoint="empty").t == 1


@pytest.mark.parametrize(("option", "name"), OUTPUTS + PICTURES)
def test_no_other_kind_of_file_replaces_a_checkpoint(option, name):
    solve(**RUN | {"controller": "shrink", "t_end": 1e-4}, checkpoint=name)
    refused("is a checkpoint.*--resume.*afresh", solve, **RUN, **{option: name})


@pytest.mark.parametrize("finished", [False, True])
@pytest.mark.parametrize(("option", "name"), OUTPUTS + PICTURES)
def test_a_resumed_run_replaces_no_newer_result(option, name, finished):
    options = RUN | {"snapshots": 2, option: name}
    assert interrupt(solve, after=9 if finished else 1, **options, checkpoint="c") != finished
    solve(**options | {"t_end": 0.5})
    refused(f"another run's result.*another --{option}.*afresh", resume, "c")


@pytest.mark.parametrize(("option", "name"), OUTPUTS)
def test_a_resumed_run_replaces_what_it_found_at_its_start_but_only_once(option, name):
    solve(**OTHER, **{option: name})
    older = Path(name).read_bytes()
    assert interrupt(solve, **RUN, **{option: name}, checkpoint="c")
    assert interrupt(resume, "c")
    Path(f"kept-{name}").write_bytes(older)
    refused("another run's result", resume, "c", **{option: f"kept-{name}"})
    resume("c")
    assert Path(name).read_bytes() != older
    solve(**OTHER, **{option: name})
    refused("another run's result", resume, "c")


def test_a_run_whose_output_was_taken_goes_on_under_another_name(whole):
    assert interrupt(solve, after=3, **RUN, out="u.nc", checkpoint="c")
    solve(**OTHER, out="u.nc")
    resume("c", out="mine.nc")
    assert Path("mine.nc").read_bytes() == (whole / "u.nc").read_bytes()


def test_a_newer_result_that_only_starts_alike_is_not_replaced():
    assert interrupt(solve, **RUN, steps="steps.csv", checkpoint="c")
    shutil.copy("c", "early")
    resume("c")
    solve(**RUN | {"t_end": 2.0, "snapshots": 20}, steps="steps.csv")
    newer = Path("steps.csv").read_bytes()
    with pytest.raises(InputError, match="another run's result"):
        resume("early")
    assert Path("steps.csv").read_bytes() == newer
    assert resume("early", steps="mine.csv").t == 1


def test_a_resumed_run_leaves_another_runs_partial_files_alone(here):
    solve(**RUN, **FILES)
    assert interrupt(solve, after=12, **RUN | {"t_end": 2.0, "snapshots": 20}, out="u.nc")
    theirs = Path("u.partial.nc").read_bytes()
    resume("run.ckpt")
    assert Path("u.partial.nc").read_bytes() == theirs


def test_a_partial_file_of_another_problem_is_not_taken_for_a_runs_own():
    options = RUN | {"snapshots": 1, "out": "u.nc"}
    assert interrupt(solve, **options, checkpoint="c")
    Path("u.partial.nc").unlink()
    assert interrupt(solve, **options, parameters={"gamma": 3})  # with the same first snapshot
    with pytest.raises(InputError, match="missing or damaged"):
        resume("c")


@pytest.mark.parametrize("copy", [shutil.copy, os.link, os.symlink])
def test_resuming_a_copy_leaves_the_original_as_it_was(copy, here, whole, tmp_path):
    (tmp_path / "link").symlink_to(here)
    assert interrupt(solve, after=3, **RUN, **files_in(tmp_path / "link"))
    before = contents_of(here)
    shutil.copytree(here, tmp_path / "copy", copy_function=copy)
    if copy is os.symlink:  # a run writes through a link to its checkpoint
        (tmp_path / "copy" / "run.ckpt").unlink()
        shutil.copy("run.ckpt", tmp_path / "copy")
    resume(tmp_path / "copy" / "run.ckpt")
    assert_same_files(tmp_path / "copy", whole)
    assert contents_of(here) == before


def test_a_run_keeps_to_its_files_when_a_link_is_turned_elsewhere(here):
    Path("theirs.npy").write_text("another result")
    (link := Path("latest.npy")).symlink_to("mine.npy")

    def turn():
        link.unlink()
        link.symlink_to("theirs.npy")

    with in_mid_run(turn):
        result = solve(**RUN, out=link)
    assert Path("theirs.npy").read_text() == "another result"
    np.testing.assert_array_equal(np.load("mine.npy"), result.state)


@pytest.mark.parametrize("name", ["u.partial.nc", "steps.partial.csv"])
def test_a_partial_file_that_another_program_has_cut_is_not_published(name):
    with (
        in_mid_run(lambda: os.truncate(name, 10), after=9),
        pytest.raises(OSError, match="another program has changed"),
    ):
        solve(**RUN, **FILES)
    assert not Path(name.replace(".partial", "")).exists()


def test_a_checkpoint_that_is_replaced_while_it_is_read_is_not_mixed_with_the_new_one():
    assert interrupt(solve, **RUN, checkpoint="c")
    saved = Checkpoint(Path("c"))
    resume("c")
    with pytest.raises(InputError, match="just replaced"):
        saved.read_state(0, 0, np.empty((1, 32, 32)))


def test_a_run_in_a_read_only_folder_goes_on_elsewhere(here, whole, tmp_path, monkeypatch):
    assert interrupt(solve, after=3, **RUN, **FILES)
    before, temporary_file = contents_of(here), tempfile.TemporaryFile

    def probe(dir):  # modes would not stop root
        if dir == here:
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        return temporary_file(dir=dir)

    monkeypatch.setattr(tempfile, "TemporaryFile", probe)
    refused("Read-only file system", resume, "run.ckpt")
    with in_mid_run(lambda: before.update(contents_of(here))):
        resume("run.ckpt", **files_in(tmp_path / "elsewhere"))
    assert_same_files(tmp_path / "elsewhere", whole)
    assert contents_of(here) == before
