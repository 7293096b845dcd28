import json
import os
import pty
import sys
import termios
import tomllib
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytest
from run_support import BLOW_UP, PLAIN, PROGRAM, finish, flags, names_in, started

from gpu_optml import solve
from gpu_optml.cli.main import main
from gpu_optml.equations.presets import preset_names

SMALL = flags(**PLAIN, grid=16)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def imported_by(arguments, cwd):
    done = finish([sys.executable, "-X", "importtime", *PROGRAM[1:], *arguments], cwd)
    assert done.returncode == 0
    return {line.split("|")[-1].strip() for line in done.stderr.splitlines()}


def test_help_imports_no_numerical_library(tmp_path):
    assert not {"numpy", "sympy", "torch", "numba"} & imported_by(["--help"], tmp_path)


def test_a_run_imports_only_what_it_uses(tmp_path):
    unused = {"torch", "matplotlib", "xarray", "mpi4py", "h5py", "tqdm"}
    assert not unused & imported_by([*SMALL, "--out", "u.npy"], tmp_path)


def test_json_is_one_object_and_the_file_is_the_final_state(capsys):
    assert main([*SMALL, "--set", "gamma=1/2", "--out", "u.npy", "--json"]) == 0
    out, err = capsys.readouterr()
    run = json.loads(out)
    expected = solve(**PLAIN, grid=16, parameters={"gamma": 0.5})
    promised = "t accepted rejected rhs_evals backend device engine method controller ranks"
    for name in promised.split():
        assert run[name] == getattr(expected, name)
    assert min(run["solve_seconds"], run["setup_seconds"]) > 0
    assert err == ""
    np.testing.assert_array_equal(np.load("u.npy"), expected.state)


def test_the_summary_is_short_and_names_the_files(capsys):
    assert main([*SMALL, "--steps", "log.csv"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == "allen-cahn: reached t = 0.3"
    assert lines[-1].endswith("log.csv")
    assert len(lines) < 10


def test_a_terminal_gets_a_progress_bar(tmp_path):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    shown = b""
    with started([*PROGRAM, *SMALL, "--json"], tmp_path, stderr=theirs) as process:
        os.close(theirs)
        with suppress(OSError):  # the end of a terminal's output
            while part := os.read(ours, 4096):
                shown += part
        assert json.loads(process.communicate()[0])["t"] == 0.3
    os.close(ours)
    assert b"0 of 0.3 time units" in shown


def test_presets_are_listed_and_print_as_problem_files(capsys):
    assert main(["--list-presets"]) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == preset_names()
    assert main(["--print-preset", "gray-scott"]) == 0
    assert list(tomllib.loads(capsys.readouterr().out)["fields"]) == ["u", "v"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--grid 0", "grid"),
        ("--grid 1.5", "--grid"),
        ("--grid 1000000", "of memory"),
        ("--t-end -1", "t_end"),
        ("--t-end inf", "t_end"),
        ("--rtol nan", "rtol"),
        ("--rtol 1e-20", "cannot reach"),
        ("--dtype float32 --rtol 1e-8", "cannot reach"),
        ("--threads 0", "threads"),
        ("--threshold 2", "threshold"),
        ("--backend torch --engine fused", "no fused engine"),
        ("--set gama=1", "did you mean 'gamma'"),
        ("--set gamma", "NAME=VALUE"),
        ("alen-cahn", "did you mean 'allen-cahn'"),
        ("--print-preset grey-scott", "did you mean 'gray-scott'"),
        ("--out u.txt", ".npy or .nc"),
        ("--out nowhere/u.npy", "does not exist"),
        ("--checkpoint .", "not a regular file"),
        (f"--steps {'x' * 300}", "too long"),
        ("--out u.npy --checkpoint ./u.npy", "also the out file"),
        ("--out u.nc --checkpoint u.partial.nc", "work in progress"),
        ("--steps log.partial-2.csv", "work in progress"),
        ("--out u.nc --steps .u.nc.lock", "work in progress"),
        ("--out u.nc --checkpoint .u.nc.123.tmp", "work in progress"),
        ("--out u.npy --snapshots 3", "somewhere to go"),
        ("--out u.nc --snapshots 0", "snapshots"),
        ("--grid 2000 --out u.nc --snapshots 1000000", "of disk"),
        ("--checkpoint-every 5", "needs --checkpoint"),
        ("--checkpoint c --checkpoint-every -1", "checkpoint_every"),
        ("--resume c", "no such checkpoint"),
    ],
)
def test_bad_input_is_refused_in_one_line_and_leaves_no_file(arguments, message, capsys, tmp_path):
    assert main(["--backend", "numpy", "--json", *arguments.split()]) == 2
    out, err = capsys.readouterr()
    assert message in err
    assert (out, err.count("\n"), names_in(tmp_path)) == ("", 1, [])


def test_cupy_asked_for_by_name_never_falls_back(monkeypatch, capsys):
    def find_spec(name, *_):
        if name == "cupy":
            raise ModuleNotFoundError(name=name)

    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    monkeypatch.setattr(sys, "meta_path", [SimpleNamespace(find_spec=find_spec), *sys.meta_path])
    assert main(["--backend", "cupy"]) == 2
    assert "pip install" in capsys.readouterr().err


def test_the_problem_file_is_never_overwritten(tmp_path, capsys):
    (tmp_path / "p.toml").write_text(BLOW_UP)
    (tmp_path / "link").symlink_to("p.toml")
    assert main(["p.toml", "--steps", "link"]) == 2
    assert "an input of the run" in capsys.readouterr().err


def test_a_failed_run_gives_its_time_and_cause_and_spares_the_old_result(tmp_path, capsys):
    (tmp_path / "p.toml").write_text(BLOW_UP)
    (tmp_path / "u.nc").write_text("an older result")
    assert main(["p.toml", *flags(**PLAIN, out="u.nc", snapshots=5), "--json"]) == 1
    out, err = capsys.readouterr()
    run = json.loads(out)
    assert (run["status"], run["t"]) == ("failed", pytest.approx(1, abs=1e-3))
    assert "underflowed" in err
    assert str(tmp_path / "u.partial.nc") in err
    assert (tmp_path / "u.nc").read_text() == "an older result"


def test_an_unforeseen_error_is_a_message_too(monkeypatch, capsys):
    monkeypatch.setattr("gpu_optml.run.runner.integrate", lambda *arguments: 1 / 0)
    assert main(SMALL) == 1
    assert capsys.readouterr().err.startswith("gpu-optml: ZeroDivisionError")
