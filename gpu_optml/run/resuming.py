"""Makes the job that goes on from a checkpoint, to the run's end or to a later one."""

import os
from collections.abc import Mapping
from typing import Any

from ..core.errors import InputError
from ..equations.description import Description
from ..equations.file import Problem
from ..equations.paths import pinned_path
from ..methods.pairs import Tableau
from ..output.checkpoint import Checkpoint
from . import arrays
from .job import OPEN_KEYS, Job, requested_job, without_open_keys
from .options import FILES, Options
from .schedule import Schedule
from .team import Team

#: What a resumed run may change. None of it alters the steps, beyond rounding.
_MOVABLE = {
    "backend",
    "engine",
    "threads",
    "checkpoint_every",
    "log",
    "progress",
    "callback",
    *FILES,
}
_AFRESH = "to start afresh, leave out --resume and name a new checkpoint"


def resumed_job(path: Any, source: Any, keywords: Mapping[str, Any], team: Team) -> Job:
    saved = Checkpoint(pinned_path(path), verify=team.leads)
    record = saved.record["job"]
    before = {**record["options"], "checkpoint": saved.path}
    if not isinstance(before["method"], str):
        before["method"] = Tableau(*before["method"])
    given = {name: value for name, value in keywords.items() if value is not None}
    if "backend" in given:
        given.setdefault("engine", "auto" if before["engine"] == "fused" else before["engine"])

    asked = requested_job(record["problem"] if source is None else source, before | given)
    options = asked.options
    if changes := _changes(asked, Options.from_keywords(before), saved, source is not None):
        raise InputError(
            f"{saved.path}: a resumed run cannot add or change {', '.join(changes)}; "
            f"leave that out; {_AFRESH}"
        )
    # A table that is equal may have its fields in another order than the saved state has.
    problem, schedule = Problem(record["problem"]), Schedule(**saved.record["schedule"])
    later = _with_open_keys(problem, asked.table)
    old, new = problem.description, later.description
    if is_carried_on := _goal(old) != _goal(new):
        if new.t_end <= (reached := saved.record["cursor"]["t"]):
            raise InputError(
                f"{saved.path}: the run has reached t = {reached:.9g} already: "
                "to carry it on, give a later --t-end"
            )
        problem = later
        schedule = schedule.carried_on(reached, new, options, new.study.times != old.study.times)
    problem.description = arrays.with_sources(problem.description, record["data"]["sources"])

    inputs = (*asked.inputs, *arrays.input_files(problem.description))
    if not options.checkpoint or os.path.realpath(options.checkpoint) != str(saved.path.resolve()):
        inputs += (saved.path,)
    job = Job(record["name"], problem, options, schedule, inputs, saved, is_carried_on)
    for place in _changed_data(job, saved):
        raise InputError(
            f"{saved.path}: the file of {place} has changed since the run began: "
            f"put the old one back; {_AFRESH}"
        )
    return job


def _changes(asked: Job, old: Options, saved: Checkpoint, has_problem: bool) -> list[str]:
    """What the request would change that must stay."""
    record, new = saved.record["job"], asked.options
    fixed = old.keywords().keys() - _MOVABLE
    changes = [name for name in sorted(fixed) if old.keywords()[name] != new.keywords()[name]]
    changes += [
        name for name in ("plot", "animation", "steps") if name in new.files.keys() - old.files
    ]
    if new.callback is not None and not len(saved.record["schedule"]["times"]):
        changes.append("snapshots, which a callback needs")
    if old.writes_netcdf != new.writes_netcdf:
        changes.append("the kind of output file")
    now, then = without_open_keys(asked.table), without_open_keys(record["problem"])
    if keys := sorted(key for key in now | then if now.get(key) != then.get(key)):
        changes.append(f"the problem's {', '.join(keys)}")
    elif has_problem and record.get("arrays") not in (None, asked.array_checksums):
        changes.append("the initial state")
    elif has_problem:
        changes += _changed_data(asked, saved)
    return changes


def _changed_data(job: Job, saved: Checkpoint) -> list[str]:
    before = saved.record["job"]["data"]["checksums"]
    return [place for place, checksum in job.data_checksums.items() if checksum != before[place]]


def _with_open_keys(problem: Problem, table: dict[str, Any]) -> Problem:
    theirs = {key: table[key] for key in OPEN_KEYS if key in table}
    changed = theirs | without_open_keys(problem.table)
    return problem if changed == problem.table else Problem(changed)


def _goal(description: Description) -> tuple[Any, ...]:
    return description.t_end, description.study.times, description.study.stop_when
