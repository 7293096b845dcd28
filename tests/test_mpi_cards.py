"""Two real ranks on emulated cards."""

import json
import sys

import numpy as np
import pytest
from run_support import ROOT, finish
from test_mpi import MPIEXEC, on

from gpu_optml import solve

pytestmark = pytest.mark.skipif(not MPIEXEC, reason="needs mpiexec")
OPTIONS = {"grid": 16, "t_end": 0.05}
# Writes each rank's summary, with the functions in which the host has read from the card.
WATCHED = f"""
import json, sys, traceback
from pathlib import Path
sys.path.insert(0, {str(ROOT / "tests")!r})
from emulator import emulated_cupy
from gpu_optml import solve
from mpi4py import MPI

with emulated_cupy() as card:
    vars(card).update(json.loads(sys.argv[2])[MPI.COMM_WORLD.rank], count=2)
    readers = set()
    card.read = lambda values: readers.update(frame.name for frame in traceback.extract_stack())
    result = solve(**json.loads(sys.argv[1]))
    run = result.summary() | {{"readers": [*readers], "card": str(result.state.device)}}
    run["sum"] = float(result.state.sum())
    Path(f"{{MPI.COMM_WORLD.rank}}.json").write_text(json.dumps(run))
"""


def on_two_cards(folder, options, switches=({}, {}), aware="1"):
    command = [sys.executable, "-c", WATCHED, json.dumps(options), json.dumps(switches)]
    done = finish(on(2, command), folder, env={"GPU_OPTML_CUDA_AWARE_MPI": aware})
    assert done.returncode == 0, done.stderr
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)], done.stderr


@pytest.mark.parametrize(
    ("control", "aware"),
    [
        ({"controller": "shrink", "samples": 2}, "1"),
        ({"method": "rkc3"}, "1"),
        ({"method": "rkf45"}, "0"),
    ],
    ids=["shrink", "learned", "leaps, through the host"],
)
def test_features_and_advice_pass_the_host_only_if_mpi_needs_that(control, aware, tmp_path):
    ranks, _ = on_two_cards(tmp_path, OPTIONS | control, aware=aware)
    serial = solve(**OPTIONS | control, backend="numpy")
    assert [run["card"] for run in ranks] == ["<CUDA Device 0>", "<CUDA Device 1>"]
    for run in ranks:
        assert "read_measures" in run["readers"]
        assert bool({"load", "components"} & {*run["readers"]}) == (aware == "0")
        assert run["accepted"] == pytest.approx(serial.accepted, rel=0.1)
    assert sum(run["sum"] for run in ranks) == pytest.approx(np.sum(serial.state), rel=1e-7)


def test_auto_takes_the_cpu_on_all_ranks_if_one_card_is_busy(tmp_path):
    ranks, errors = on_two_cards(tmp_path, OPTIONS | {"controller": "pi"}, ({}, {"busy": True}))
    assert [run["backend"] for run in ranks] == ["numpy", "numpy"]
    assert errors.count("running on the CPU, as GPU 1, Emulated GPU, is busy") == 1
