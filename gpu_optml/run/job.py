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
from ..equations.presets import preset_names
from ..methods.pairs import Tableau
from ..output.checkpoint import Checkpoint
from . import arrays
from .options import OVERRIDES, Options
from .schedule import Schedule

#: The keys of a problem that may change when its run is carried on.
OPEN_KEYS = ("t_end", "times", "stop_when")
_IN_MEMORY = {"file": "/an array in memory.npy"}


@dataclass(frozen=True)
class Job:
    name: str
    problem: Problem
    options: Options
    schedule: Schedule
    #: Files that the run reads, and so must not write.
    inputs: tuple[Path, ...] = ()
    saved: Checkpoint | None = None
    #: Whether it goes on from `saved` with other `OPEN_KEYS` than the run had.
    is_carried_on: bool = False

    @cached_property
    def table(self) -> dict[str, Any]:
        """The problem as JSON values, with a stand-in for each array held in memory."""
        return json.loads(json.dumps(self.problem.table, default=lambda _: _IN_MEMORY))

    @property
    def definition(self) -> str:
        return json.dumps(self.table)

    @property
    def lasting_definition(self) -> str:
        """It stays as it is when the run is carried on."""
        return json.dumps(without_open_keys(self.table))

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
        del keywords["checkpoint"], keywords["log"], keywords["progress"], keywords["callback"]
        keywords["method"] = method_record(keywords["method"])
        problem = {"name": self.name, "problem": self.table, "arrays": self.array_checksums}
        sources = arrays.data_sources(self.problem.description)
        data = {"sources": sources, "checksums": self.data_checksums}
        return problem | {"data": data, "options": keywords}


def without_open_keys(table: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if key not in OPEN_KEYS}


def method_record(method: str | Tableau) -> Any:
    """A method as JSON values."""
    if isinstance(method, str):
        return method
    *a, b, embedded = (list(map(str, row)) for row in (*method.a, method.b, method.embedded))
    return [method.name, a, b, embedded]


def new_job(source: Any, keywords: Mapping[str, Any]) -> Job:
    if keywords.get("times") is not None and keywords.get("snapshots") is not None:
        raise InputError("give either times or a number of snapshots, not both")
    return requested_job(source, keywords)


def requested_job(source: Any, keywords: Mapping[str, Any]) -> Job:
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
    description = changed.description
    if options.monitors and not description.study.monitors:
        raise InputError(
            f'{problem.name} has no monitors to write: add, for example, [monitor] with m = "mean('
            f'{description.fields[0].name})"'
        )
    if "times" in overrides:
        _check_times(description)
    return Job(problem.name, changed, options, Schedule.of(description, options), inputs)


def _check_times(description: Description) -> None:
    """A problem may list times for longer runs too, but an option is meant for this one."""
    start, end = description.t_start, description.t_end
    for t in description.study.times:
        if not start <= t <= end:
            raise InputError(f"times: {t:g} lies outside the run, from {start:g} to {end:g}")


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
