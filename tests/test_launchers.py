"""However ranks are started, they make one run, and hold its files as one."""

import shutil
import sys
from pathlib import Path

import pytest
from run_support import PLAIN, PROGRAM, finish, flags, in_mid_run, names_in, solved

from gpu_optml import InputError, solve
from gpu_optml.run.launcher import launched, world

MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent)
needs_mpich = pytest.mark.skipif(not MPIEXEC, reason="needs the mpich package")
SMALL = PLAIN | {"grid": 8, "t_end": 0.01}


@needs_mpich
@pytest.mark.parametrize("ranks", [1, 2])
def test_ranks_that_learn_their_number_from_a_port_make_one_run(ranks, tmp_path):
    command = [MPIEXEC, "-pmi-port", "-n", ranks, *PROGRAM]
    assert (
        solved([*command, *flags(**SMALL, out="u.nc", checkpoint="c")], tmp_path)["ranks"] == ranks
    )
    assert names_in(tmp_path) == ["c", "u.nc"]


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"PMI_ID": "1", "PMI_PORT": "node:1"}, (1, None)),
        ({"PMI_ID": "3", "SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "1"}, (3, None)),
        ({"PMIX_RANK": "2"}, (2, None)),
        ({"PMIX_RANK": "2", "SLURM_PROCID": "2", "SLURM_STEP_NUM_TASKS": "4"}, (2, 4)),
    ],
    ids=str,
)
def test_a_rank_does_not_run_alone_for_want_of_mpi4py(variables, expected, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    assert launched() == expected
    with pytest.raises(InputError, match="mpi4py cannot be loaded"):
        world()


@needs_mpich
def test_all_ranks_are_refused_a_file_that_is_in_use(tmp_path):
    command, runs = [MPIEXEC, "-n", 2, *PROGRAM, *flags(**SMALL, out="u.nc")], []
    with in_mid_run(lambda: runs.append(finish(command, tmp_path))):
        solve(**SMALL, out=tmp_path / "u.nc")
    assert [(run.returncode, run.stderr.count("in use by another run")) for run in runs] == [(2, 1)]


UNLIKE_RANKS = f"""
import numpy as np, pytest, gpu_optml
from gpu_optml import sweep
from mpi4py import MPI

def problem(start):
    field = dict(diffusion=1, initial=np.full(8, start), boundary="periodic")
    return dict(t_end=0.1, grid=dict(x={{"from": 0, "to": 1, "cells": 8}}), fields=dict(u=field))

with pytest.raises(gpu_optml.InputError, match="the ranks ask for different runs"):
    gpu_optml.solve(problem(MPI.COMM_WORLD.rank), **{PLAIN})
assert (gpu_optml.solve(problem(2), **{PLAIN}, out="u.nc").to_xarray().u == 2).all()
assert sweep.main(["--out", "sweep.csv"]) == 2
"""


@needs_mpich
def test_ranks_share_one_initial_array_and_one_file_but_no_sweep(tmp_path):
    done = finish([MPIEXEC, "-n", 2, sys.executable, "-c", UNLIKE_RANKS], tmp_path)
    assert done.returncode == 0, done.stderr
    assert names_in(tmp_path) == ["u.nc"]
