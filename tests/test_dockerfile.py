"""What can be checked of the image without building it."""

import json
import re
import subprocess
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
DOCKERFILE = (ROOT / "Dockerfile").read_text()
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
EXTRAS = PYPROJECT["project"]["optional-dependencies"]


def arguments(instruction):
    return re.findall(rf"^{instruction} (.*)", DOCKERFILE.replace("\\\n", ""), re.MULTILINE)


def copied():
    return {source for line in arguments("COPY") for source in line.split()[:-1]}


def test_what_is_copied_exists_and_is_not_ignored():
    admitted = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    assert copied() == set(admitted)
    assert all((ROOT / source).exists() for source in copied())


def test_all_that_the_wheel_is_built_from_is_copied():
    wheel = PYPROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]
    needed = {"pyproject.toml", PYPROJECT["project"]["readme"]}
    assert needed | {*wheel["packages"], *wheel["force-include"]} <= copied()


def install_step(cuda):
    """Runs it with stand-ins for its programs."""
    (step,) = arguments("RUN")
    stand_ins = 'pip() { echo "$@"; }; useradd() { :; }; install() { :; }'
    command = ["/bin/sh", "-c", f"{stand_ins}; {step}"]
    return subprocess.run(command, env={"CUDA": cuda}, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("cuda", "its_torch", "other_torch"), [("12", "2.10.0", "2.11.0"), ("13", "2.11.0", "2.10.0")]
)
def test_each_cuda_version_installs_its_own_cupy_and_torch(cuda, its_torch, other_torch):
    (extra,) = re.findall(r"/src\[(\w+)\]", install_step(cuda).stdout)
    cupy, torch = map(Requirement, EXTRAS[extra])
    assert (cupy.name, cupy.extras) == (f"cupy-cuda{cuda}x", {"ctk"})
    assert its_torch in torch.specifier and other_torch not in torch.specifier


def test_another_cuda_version_fails_the_build():
    """pip would only warn of an unknown extra, and leave an image with no CuPy."""
    result = install_step("12.8")
    assert (result.returncode, result.stdout) == (1, "")
    assert "must be 12 or 13" in result.stderr


def test_the_image_and_the_cupy_extra_default_to_cuda_13():
    assert arguments("ARG") == ["CUDA=13"]
    assert EXTRAS["cupy"] == EXTRAS["cuda13"]


def test_the_image_finds_a_driver_where_gke_mounts_it():
    assert "LD_LIBRARY_PATH=/usr/local/nvidia/lib64" in " ".join(arguments("ENV")).split()


def test_the_image_runs_the_command_line_without_root():
    assert json.loads(arguments("ENTRYPOINT")[-1]) == [*PYPROJECT["project"]["scripts"]]
    assert int(arguments("USER")[-1]) > 0
