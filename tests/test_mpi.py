"""Real ranks. They spin while they wait for each other, so the runs are few and short."""

import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray
from equation_support import every_form
from hypothesis import given, settings
from hypothesis import strategies as st
from run_support import (
    BLOW_UP,
    BOX,
    EMULATED,
    PLAIN,
    PROGRAM,
    finish,
    flags,
    size_of,
    solved,
    started,
    wait_until,
)

from gpu_optml import resume, solve
from gpu_optml.backends.mpi.routes import routes
from gpu_optml.run.setup import split

MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
pytestmark = pytest.mark.skipif(not MPIEXEC, reason="needs mpiexec")


def on(ranks, program=PROGRAM):
    return [MPIEXEC, "-n", ranks, *program]


def script(text):
    return [sys.executable, "-c", text]


def toml(value):
    if not isinstance(value, dict):
        return repr(value)
    return f"{{ {', '.join(f'{key} = {toml(each)}' for key, each in value.items())} }}"


def messages(stderr):
    assert "Traceback" not in stderr
    return [line for line in stderr.splitlines() if line.startswith("gpu-optml: ")]


def assert_close(path, expected, tolerance):
    with xarray.open_dataset(path, engine="h5netcdf") as saved:
        xarray.testing.assert_allclose(saved, expected.to_xarray(), rtol=0, atol=tolerance)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.integers(2, 9), st.integers(0, 30), st.integers(1, 7), st.booleans())
def test_routes_fill_every_halo_with_the_right_rows(ranks, spare, depth, wraps):
    cells = 2 * ranks + spare
    slabs = split(cells, ranks, halo=7)
    stored = [np.pad(np.arange(s.start, s.stop), 7, constant_values=-1) for s in slabs]
    before = [rows.copy() for rows in stored]
    for sender, source, receiver, target in routes(slabs, depth, wraps):
        stored[receiver][target] = before[sender][source]
    for slab, rows in zip(slabs, stored, strict=True):
        needed = slice(7 - depth, len(rows) - 7 + depth)
        wanted = np.arange(slab.start - depth, slab.stop + depth)
        expected = np.where(wraps | (wanted == wanted % cells), wanted % cells, -1)
        np.testing.assert_array_equal(rows[needed], expected)


@pytest.mark.parametrize(
    ("ranks", "backend", "problem", "choices"),
    [
        (1, "numpy", "allen-cahn", {}),
        (2, "numpy", "allen-cahn", {"controller": "learned", "method": "auto", "t_end": 0.3}),
        (3, "numpy", "allen-cahn", {"method": "rkf45"}),
        (2, "numpy", "box.toml", {"controller": "shrink"}),
        (3, "numpy", "box.toml", {}),
        (3, "numpy", "allen-cahn", {"method": "rkc3", "t_end": 0.3, "rtol": 1e-4, "atol": 1e-4}),
        (2, "numpy", "box.toml", {"method": "rkc3", "controller": "learned"}),
        (2, "cupy", "box.toml", {"method": "rkc3"}),
        (3, "cupy", "allen-cahn", {}),
        (2, "cupy", "box.toml", {}),
    ],
    ids=str,
)
def test_ranks_agree_with_the_serial_run(ranks, backend, problem, choices, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "box.toml").write_text(BOX)
    size = {"grid": 23, "t_end": 0.01} if problem == "allen-cahn" else {}
    options = PLAIN | size | {"snapshots": 2} | choices
    serial = solve(problem, **options)
    program = on(ranks, EMULATED if backend == "cupy" else PROGRAM)
    arguments = flags(**options | {"backend": backend}, out="u.nc", steps="steps.csv")
    # The emulated card's memory is the host's, so any MPI can play a CUDA-aware one.
    aware = {"GPU_OPTML_CUDA_AWARE_MPI": "1"} if ranks == 2 else {}
    run = solved([*program, problem, *arguments], tmp_path, env=aware)
    assert (run["ranks"], run["backend"]) == (ranks, backend)
    assert run["accepted"] == pytest.approx(serial.accepted, rel=0.1)
    assert len((tmp_path / "steps.csv").read_text().split()) == 1 + sum(run["methods"].values())
    assert_close(tmp_path / "u.nc", serial, serial.atol)


@pytest.mark.parametrize(("cells", "backend"), [((23,), "cupy"), ((5, 19), "numpy")], ids=str)
def test_ranks_agree_on_every_form_and_conserve(cells, backend, tmp_path):
    """The ranks part along an axis with walls, or along one that is periodic."""
    case = every_form(*cells, rtol=1e-4, atol=1e-4)
    np.save(tmp_path / "D.npy", case.table["define"]["D"])
    np.save(tmp_path / "mask.npy", case.table["grid"]["mask"])
    table = case.table | {"grid": case.table["grid"] | {"mask": {"file": "mask.npy"}}}
    table["define"] = table["define"] | {"D": {"file": "D.npy"}}
    (tmp_path / "all.toml").write_text("\n".join(f"{k} = {toml(v)}" for k, v in table.items()))
    options = PLAIN | {"snapshots": 1, "method": "rkc3"}
    program = on(2, EMULATED if backend == "cupy" else PROGRAM)
    solved([*program, "all.toml", *flags(**options | {"backend": backend}, out="u.nc")], tmp_path)
    assert_close(tmp_path / "u.nc", solve(case, **options), 1e-8)
    with xarray.open_dataset(tmp_path / "u.nc", engine="h5netcdf") as saved:
        first, last = saved.c.values
    assert np.nansum(abs(last - first)) > 0.1
    assert np.nansum(last) == pytest.approx(np.nansum(first), rel=1e-14)


def test_each_rank_gets_its_slab_and_the_leader_draws_the_whole(tmp_path):
    options = PLAIN | {"grid": 15, "t_end": 0.01}
    text = f"""
import numpy as np, gpu_optml
from mpi4py import MPI
shared = gpu_optml.solve(**{options}, animation="shared.gif", snapshots=2)
rank = MPI.COMM_WORLD.rank
alone = gpu_optml.solve(**{options}, animation=f"{{rank}}.gif", snapshots=2, comm=MPI.COMM_SELF)
assert shared.state.shape == (7 + rank, 15) and alone.ranks == 1
np.testing.assert_allclose(shared.snapshots, alone.snapshots[:, shared.rows], atol=1e-8)
np.testing.assert_array_equal(shared.to_xarray().y, alone.coordinates["y"][shared.rows])
try:
    gpu_optml.solve(**{options}, parameters={{"gamma": rank}})
except gpu_optml.InputError as error:
    print(error)
"""
    done = finish(on(2, script(text)), tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("the ranks ask for different runs") == 2
    assert (tmp_path / "shared.gif").read_bytes() == (tmp_path / "0.gif").read_bytes()


def test_a_signal_or_a_kill_on_one_rank_ends_all_and_any_count_resumes(tmp_path):
    options = PLAIN | {"grid": 24, "t_end": 6, "snapshots": 100}
    serial, partial = solve(**options), tmp_path / "u.partial.nc"
    arguments = flags(**options, out="u.nc", checkpoint="run.ckpt", checkpoint_every=0)
    for count, blow in ((3, signal.SIGTERM), (2, signal.SIGKILL)):
        further = size_of(partial) + 10 * serial.state.nbytes
        with started([*on(count), *arguments], tmp_path) as process:
            wait_until(process, lambda n=further: size_of(partial) > n)
            ranks = [p for p in process.children(recursive=True) if "gpu_optml" in p.cmdline()]
            ranks[-1].send_signal(blow)
            _, err = process.communicate(timeout=30)
        assert process.returncode != 0
        if blow == signal.SIGTERM:
            assert [line.split()[-1] for line in messages(err)] == ["SIGTERM"]
        arguments = ["--resume", "run.ckpt"]
    assert resume(tmp_path / "run.ckpt").ranks == 1
    assert_close(tmp_path / "u.nc", serial, 10 * serial.atol)


def failing(setup):
    return script(f"import os, sys\n{setup}\nfrom gpu_optml.cli.main import main\nsys.exit(main())")


BROKEN_ON_RANK_1 = """
from gpu_optml.backends.cpu.engine import CpuEngine
from mpi4py import MPI
if MPI.COMM_WORLD.rank == 1:
    CpuEngine.commit = lambda self: 1 / 0
"""
DISK_FULL = """
from gpu_optml.output.journal import SnapshotJournal
def add(self, t, blocks):
    raise OSError(28, "No space left on device", "u.nc")
SnapshotJournal.add = add
"""


@pytest.mark.parametrize(
    ("program", "arguments", "status", "message"),
    [
        (PROGRAM, "--grid 3", 2, "too many ranks"),
        (PROGRAM, "--grid x", 2, "--grid"),
        (PROGRAM, "--out nowhere/u.npy", 2, "does not exist"),
        (PROGRAM, "blow-up.toml", 1, "underflowed"),
        (failing("sys.modules['mpi4py'] = None"), "--out u.npy", 2, "mpi4py cannot be loaded"),
        (failing(BROKEN_ON_RANK_1), "--grid 8", 1, "rank 1 failed: ZeroDivisionError"),
        (failing(DISK_FULL), "--grid 8 --out u.nc", 1, "No space left"),
    ],
    ids=["many", "usage", "path", "blow-up", "no-mpi4py", "one-rank", "disk"],
)
def test_any_failure_ends_all_ranks_with_one_message(program, arguments, status, message, tmp_path):
    (tmp_path / "blow-up.toml").write_text(BLOW_UP)
    done = finish([*on(2, program), *flags(**PLAIN), *arguments.split()], tmp_path)
    (line,) = messages(done.stderr)
    assert message in line
    assert done.returncode == status


STUDY = """
t_end = 0.5
times = [0.01, 0.1]
stop_when = "peak < 0.85"
save = ["u", "bend"]
[grid]
x = { from = 0, to = 1, cells = 5 }
y = { from = 0, to = 1, cells = 9 }
mask = "y > 0.35 and x + y < 1.6"
[define]
bend = "laplace(laplace(u))"
[fields.u]
rate = "0.1*laplace(u)"
initial = "y"
boundary = "periodic"
[monitor]
energy = "integral(dot(grad(u), grad(u)) + bend^2)"
least = "min(u)"
peak = "max(u)"
"""


def test_a_study_on_three_ranks_of_which_one_is_masked_is_that_of_one(tmp_path):
    (problem := tmp_path / "study.toml").write_text(STUDY)
    options = flags(**PLAIN, out="u.nc", monitors="m.csv", checkpoint="c", plot="p.png")
    assert solved([*on(3), problem, *options], tmp_path)["ended_by"] == "stop_when"
    solved([*on(2), *flags(resume="c", t_end=1, stop_when="")], tmp_path)
    solve(problem, **PLAIN, checkpoint=tmp_path / "alone")
    alone = resume(tmp_path / "alone", t_end=1, stop_when="")
    table = np.loadtxt(tmp_path / "m.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(table.T, list(alone.monitors.values()), rtol=1e-7, atol=1e-7)
    xarray.testing.assert_allclose(
        xarray.load_dataset(tmp_path / "u.nc"), alone.to_xarray(), 1e-7, 1e-7
    )


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('{"grid": table["grid"] | {"mask": "x > 2"}}', "no cell lies inside"),
        (
            '{"define": table["define"] | {"k": np.full((9, 5), MPI.COMM_WORLD.rank)}}',
            "different runs",
        ),
    ],
)
def test_all_ranks_refuse_an_empty_mask_and_arrays_that_differ(keys, message, tmp_path):
    text = f"""
import tomllib, gpu_optml, numpy as np
from mpi4py import MPI
table = tomllib.loads({STUDY!r})
try:
    gpu_optml.solve(table | {keys}, **{PLAIN!r})
except gpu_optml.InputError as error:
    print(error, flush=True)
"""
    assert finish(on(2, script(text)), tmp_path).stdout.count(message) == 2
