"""The study's problem, on every engine, method and controller, and from an installed copy."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from run_support import ROOT

from gpu_optml import solve
from gpu_optml.control.settings import CONTROLLER_NAMES, METHOD_NAMES

#: u[0, 0], u[0, 1], u[-1, -1] and the mean at t = 0.3.
KNOWN = {
    32: (0.806190057728, 0.817719154970, 1.214044941866, 0.998383214802),
    64: (0.800172519180, 0.806181590988, 1.223337845587, 0.998540785478),
    128: (0.797185026442, 0.800250045529, 1.228042798706, 0.998625494806),
}


def error(u):
    return abs(np.array([u[0, 0], u[0, 1], u[-1, -1], u.mean()]) - KNOWN[len(u)]).max()


@pytest.mark.parametrize("controller", CONTROLLER_NAMES)
@pytest.mark.parametrize("method", METHOD_NAMES)
@pytest.mark.parametrize("engine", ["fused", "array"])
def test_every_combination_gives_the_known_values(engine, method, controller):
    result = solve(grid=32, backend="numpy", engine=engine, method=method, controller=controller)
    assert result.t == 0.3
    assert error(result.state) < 1e-7


def test_classic_takes_the_studys_steps():
    result = solve(backend="numpy", controller="classic")
    assert (result.method, result.accepted) == ("rkf45", pytest.approx(10_528, abs=25))
    assert result.rejected <= 10
    assert result.state[1, 0] == pytest.approx(0.800249779522, abs=1e-7)


@pytest.mark.parametrize(("tolerance", "most"), [(1e-8, 4200), (1e-4, 2800)])
def test_learned_rkf45_passes_the_stability_limit(tolerance, most):
    result = solve(backend="numpy", method="rkf45", rtol=tolerance, atol=tolerance)
    assert result.accepted + result.rejected <= most
    assert result.rejected <= 20
    assert error(result.state) < tolerance


def test_the_default_meets_its_count_on_a_fine_grid():
    assert solve(backend="numpy", grid=512).rhs_evals <= 30_000


def test_bs3_leaps_deeper_on_a_finer_grid():
    assert solve(backend="numpy", grid=256, method="bs3").rhs_evals <= 39_000


@pytest.mark.parametrize("grid", [64, 128])
def test_the_default_run_is_fused_learned_and_within_its_tolerance(grid):
    result = solve(backend="numpy", grid=grid)
    assert (result.engine, result.controller, result.method) == ("fused", "learned", "rkc3")
    assert result.rhs_evals <= 8000
    assert error(result.state) < 1e-8


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_main_job_and_writes_nothing_into_itself(source, tmp_path):
    def run(*command, **more):
        return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, **more)

    project, site = tmp_path / "project", tmp_path / "site"
    for name in ("gpu_optml", "kernels"):
        shutil.copytree(ROOT / name, project / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, project)
    pip, offline = (sys.executable, "-m", "pip", "-q"), ("--no-deps", "--no-build-isolation")
    if source == "wheel":
        run(*pip, "wheel", *offline, "-w", tmp_path, project)
        [target] = tmp_path.glob("*.whl")
        assert all(name.startswith("gpu_optml") for name in zipfile.ZipFile(target).namelist())
    else:
        identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
        for command in ("init", "-q"), ("add", "."), (*identity, "commit", "-qm", "Test"):
            run("git", *command, cwd=project)
        target = f"git+{project.as_uri()}"
    run(*pip, "install", *offline, "--no-compile", "--target", site, target)
    shutil.rmtree(project)

    installed = sorted(site.rglob("*"))
    environment = os.environ | {"PYTHONPATH": str(site), "PYTHONDONTWRITEBYTECODE": "1"}
    job = "--backend", "numpy", "--grid", "128", "--json", "--out", "u.npy"
    done = run(sys.executable, site / "bin" / "gpu-optml", *job, cwd=tmp_path, env=environment)
    assert json.loads(done.stdout)["engine"] == "fused"
    assert error(np.load(tmp_path / "u.npy")) < 1e-8
    assert sorted(site.rglob("*")) == installed
