"""Problems and process handling for the tests of whole runs. Few equations, so few kernels."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from gpu_optml import Interrupted
from gpu_optml.run.observer import Observer

ROOT = Path(__file__).resolve().parents[1]
PROGRAM = [sys.executable, "-m", "gpu_optml"]
EMULATED = [sys.executable, str(ROOT / "tests" / "emulator" / "run.py")]
#: Needs no torch, so a process starts quickly.
PLAIN = {"backend": "numpy", "controller": "pi", "method": "bs3"}
COUNTS = ("t", "accepted", "rejected", "rhs_evals", "method", "methods")
FILES = {"out": "u.nc", "steps": "steps.csv", "checkpoint": "run.ckpt"}

#: u' = u², which is infinite at t = 1.
BLOW_UP = """
t_end = 2
[grid]
x = { from = 0, to = 1, cells = 8 }
[fields.u]
diffusion = 0
reaction = "u^2"
initial = 1
"""

#: Along z, which MPI splits, u is periodic and v has a moving value and a gradient.
BOX = """
t_end = 0.05
[grid]
x = { from = 0, to = 1, cells = 6 }
y = { from = 0, to = 1, cells = 5 }
z = { from = 0, to = 2, cells = 8 }
[fields.u]
diffusion = 1
reaction = "v - u"
initial = { mean = 0.5, noise = 0.1, seed = 3 }
boundary = "periodic"
[fields.v]
diffusion = 0.5
reaction = "z - u*v"
initial = "x*y + z"
[fields.v.boundary]
x = "periodic"
y = { gradient = 0 }
z_low = { value = "sin(20*t)" }
z_high = { gradient = "x" }
"""


def flags(**options):
    return [
        part
        for name, value in options.items()
        for part in (f"--{name.replace('_', '-')}", str(value))
    ]


def counts(summary):
    return {name: summary[name] for name in COUNTS}


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def contents_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def files_in(folder):
    folder.mkdir(exist_ok=True)
    return {option: folder / name for option, name in FILES.items()}


def assert_same_files(folder, reference):
    assert names_in(folder) == names_in(reference)
    for name in set(names_in(folder)) - {"run.ckpt"}:
        assert (folder / name).read_bytes() == (reference / name).read_bytes(), name


@contextmanager
def in_mid_run(action, after=1, event=(Observer, "_snapshot")):
    """Call `action` once a run has taken `after` snapshots, or met another event that often."""
    method, calls = getattr(*event), []

    def watched(*arguments):
        method(*arguments)
        calls.append(None)
        if len(calls) == after:
            action()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(*event, watched)
        yield


def interrupt(run, *arguments, after=1, event=(Observer, "_snapshot"), **options):
    """Send the run a SIGTERM in mid-run. Returns whether it stopped."""
    with in_mid_run(lambda: signal.raise_signal(signal.SIGTERM), after, event):
        try:
            run(*arguments, **options)
        except Interrupted:
            return True
    return False


@contextmanager
def started(command, cwd, env=None, **more):
    """A process that does not outlive the block, and neither do its children."""
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | (env or {})
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
    arguments = [str(part) for part in command]
    with psutil.Popen(arguments, cwd=cwd, env=environment, text=True, **(pipes | more)) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                for member in (*process.children(recursive=True), process):
                    with suppress(psutil.NoSuchProcess):
                        member.kill()


def finish(command, cwd, **more):
    with started(command, cwd, **more) as process:
        out, err = process.communicate(timeout=240)
        return subprocess.CompletedProcess(command, process.returncode, out, err)


def solved(command, cwd, **more):
    """The JSON object of a run that must succeed."""
    done = finish([*command, "--json"], cwd, **more)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def wait_until(process, condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert process.poll() is None, f"the run ended too soon: {process.communicate()}"
        assert time.monotonic() < deadline
        time.sleep(0.001)


def size_of(path):
    return path.stat().st_size if path.exists() else 0
