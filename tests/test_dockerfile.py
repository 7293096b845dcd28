"""What can be checked of the image without building it."""

import json
import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
DOCKERFILE = (ROOT / "Dockerfile").read_text()
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def arguments(instruction):
    return re.findall(rf"^{instruction} (.*)", DOCKERFILE, re.MULTILINE)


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


def test_the_image_installs_cupy_and_runs_the_command_line_without_root():
    (extra,) = re.findall(r"/src\[(\w+)\]", DOCKERFILE)
    assert "cupy" in PYPROJECT["project"]["optional-dependencies"][extra][0]
    assert json.loads(arguments("ENTRYPOINT")[-1]) == [*PYPROJECT["project"]["scripts"]]
    assert int(arguments("USER")[-1]) > 0
