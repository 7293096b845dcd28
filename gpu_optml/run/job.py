"""Turns a request, new or resumed, into a checked problem and options."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..core.errors import InputError
from ..core.precision import smallest_rtol
from ..equations.description import Description
from ..equations.file import Problem
from ..equations.paths import pinned_path
from ..equations.presets import preset_names
from ..methods.pairs import Tableau
from ..output.checkpoint import Checkpoint
from . import arrays
from .options import FILES, OVERRIDES, Options
from .team import Team

#: What a resumed run may change. None of it alters the steps, beyond rounding.
_MOVABLE = {"backend", "engine", "threads", "checkpoint_every", "log", "progress", *FILES}
_IN_MEMORY = {"file": "/an array in memory.npy"}


@dataclass(frozen=True)
class Job:
    name: str
    problem: Problem
    options: Options
    #: Files that the run reads, and so must not write.
    inputs: tuple[Path, ...] = ()
    saved: Checkpoint | None = None

    @property
    def table(self) -> dict[str, Any]:
        """The problem as JSON values, with a stand-in for each array held in memory."""
        return json.loads(json.dumps(self.problem.table, default=lambda _: _IN_MEMORY))

    @property
    def definition(self) -> str:
        return json.dumps(self.table)

    @cached_property
    def array_checksums(self) -> dict[str, int] | None:
        """Of the initial states that `table` only stands in for. Format 1 did not keep them."""
        if self.saved:
            return self.saved.record["job"].get("arrays")
        return arrays.initial_checksums(self.problem.description)

    @cached_property
    def description(self) -> Description:
        """What is solved. Its data files are opened once, here."""
        return arrays.opened(self.problem.description)

    @cached_property
    def data_checksums(self) -> dict[str, int]:
        return arrays.data_checksums(self.description)

    def record(self) -> dict[str, Any]:
        """What a checkpoint needs to make this job again."""
        keywords = self.options.keywords()
        del keywords["checkpoint"], keywords["log"], keywords["progress"]
        keywords["method"] = method_record(keywords["method"])
        problem = {"name": self.name, "problem": self.table, "arrays": self.array_checksums}
        sources = arrays.data_sources(self.problem.description)
        data = {"sources": sources, "checksums": self.data_checksums}
        return problem | {"data": data, "options": keywords}


def method_record(method: str | Tableau) -> Any:
    """A method as JSON values."""
    if isinstance(method, str):
        return method
    *a, b, embedded = (list(map(str, row)) for row in (*method.a, method.b, method.embedded))
    return [method.name, a, b, embedded]


def new_job(source: Any, keywords: Mapping[str, Any]) -> Job:
    options = Options.from_keywords({k: v for k, v in keywords.items() if k not in OVERRIDES})
    overrides = {k: v for k, v in keywords.items() if k in OVERRIDES and v is not None}
    if isinstance(source, Problem):
        problem = source
    elif isinstance(source, Mapping):
        problem = Problem(source)
    elif isinstance(source, str | os.PathLike):
        problem = Problem.load(source)
    else:
        raise InputError(f"a problem is a preset's name, a path or a mapping, not {source!r}")
    overrides = _raised_tolerances(problem, overrides, options.dtype) | overrides
    changed = problem.replace(**overrides) if overrides else problem
    _check_tolerances(changed, options.dtype)
    inputs = (Path(problem.source), *arrays.input_files(problem.description))
    return Job(problem.name, changed, options, inputs)


def _raised_tolerances(problem: Problem, given: dict[str, Any], dtype: str) -> dict[str, float]:
    """For each tolerance that is a preset's or the default, and too small, the dtype's floor."""
    floor = smallest_rtol(float(np.finfo(dtype).eps))

    def is_users(key: str) -> bool:
        if key in given:
            return True
        preset = Problem.load(problem.name).table if problem.name in preset_names() else {}
        return key in problem.table and problem.table[key] != preset.get(key)

    low = (key for key in ("rtol", "atol") if getattr(problem.description, key) < floor)
    return {key: floor for key in low if not is_users(key)}


def _check_tolerances(problem: Problem, dtype: str) -> None:
    limits = np.finfo(dtype)
    for key, floor in (("rtol", smallest_rtol(float(limits.eps))), ("atol", float(limits.tiny))):
        if (value := getattr(problem.description, key)) < floor:
            wider = ", or use float64" if dtype == "float32" else ""
            raise InputError(
                f"{dtype} cannot reach {key} = {value:g}: give {key} of {floor:.2g} or more{wider}"
            )


def resumed_job(path: Any, source: Any, keywords: Mapping[str, Any], team: Team) -> Job:
    saved = Checkpoint(pinned_path(path), verify=team.leads)
    record = saved.record["job"]
    before = {**record["options"], "checkpoint": saved.path}
    if not isinstance(before["method"], str):
        before["method"] = Tableau(*before["method"])
    given = {name: value for name, value in keywords.items() if value is not None}
    if "backend" in given:
        given.setdefault("engine", "auto" if before["engine"] == "fused" else before["engine"])

    job = new_job(record["problem"] if source is None else source, before | given)
    old, new = Options.from_keywords(before), job.options
    fixed = old.keywords().keys() - _MOVABLE
    changes = [name for name in sorted(fixed) if old.keywords()[name] != new.keywords()[name]]
    changes += [
        name for name in ("plot", "animation", "steps") if name in new.files.keys() - old.files
    ]
    if old.writes_netcdf != new.writes_netcdf:
        changes.append("the kind of output file")
    if job.table != record["problem"]:
        changes.append("the problem")
    elif source is not None and record.get("arrays") not in (None, job.array_checksums):
        changes.append("the initial state")
    elif source is not None:
        changes += _changed_data(job, saved)
    if changes:
        raise InputError(
            f"{saved.path}: a resumed run cannot add or change {', '.join(changes)}; "
            "leave that out; to start afresh, leave out --resume and name a new checkpoint"
        )
    # A table that is equal may have its fields in another order than the saved state has.
    problem = job.problem if source is None else Problem(record["problem"])
    problem.description = arrays.with_sources(problem.description, record["data"]["sources"])
    in_place = new.checkpoint and os.path.realpath(new.checkpoint) == str(saved.path.resolve())
    inputs = (*job.inputs, *arrays.input_files(problem.description), *[saved.path] * (not in_place))
    job = Job(record["name"], problem, new, inputs, saved)
    for place in _changed_data(job, saved):
        raise InputError(
            f"{saved.path}: the file of {place} has changed since the run began: put the old one "
            "back; to start afresh, leave out --resume and name a new checkpoint"
        )
    return job


def _changed_data(job: Job, saved: Checkpoint) -> list[str]:
    before = saved.record["job"]["data"]["checksums"]
    return [place for place, checksum in job.data_checksums.items() if checksum != before[place]]
