"""`solve` and `resume`. They import what a run needs themselves, so that it counts as set-up."""

import os
from collections.abc import Mapping
from time import perf_counter
from typing import TYPE_CHECKING, Any

from .options import DEFAULT_PROBLEM

if TYPE_CHECKING:
    from ..equations.file import Problem
    from .result import Result

    Source = Problem | str | os.PathLike[str] | Mapping[str, Any]


def solve(problem: "Source" = DEFAULT_PROBLEM, *, comm: Any = None, **options: Any) -> "Result":
    """Integrate a problem on a grid.

    `problem` is a `Problem`, a preset's name, a .toml file's path, or a mapping shaped like
    such a file. The options are the command line's, and None means the default:

    - the problem: grid, t_start, t_end, max_step, rtol, atol, parameters (a mapping)
    - the study: times, stop_when, save, callback (f(t, fields); a true result ends the run)
    - the machine: backend, engine, dtype, threads
    - step control: method, controller, model, observations, window, threshold,
      shrink_factor, max_shrinks, samples
    - files: out, plot, animation, steps, monitors, checkpoint, checkpoint_every
    - the result: snapshots (N, for N + 1 evenly spaced times), keep_snapshots, log, progress

    Under mpiexec the ranks of `comm`, by default all, share the grid.

    Raises `InputError` before any work, `IntegrationError` if the run cannot go on, `OSError`
    if a file cannot be written, and `Interrupted` after Ctrl-C or SIGTERM.
    """
    started = perf_counter()
    from .job import new_job
    from .runner import carry_out

    return carry_out(lambda team: new_job(problem, options), comm, started)


def resume(
    checkpoint: "str | os.PathLike[str]",
    /,
    *,
    problem: "Source | None" = None,
    comm: Any = None,
    **options: Any,
) -> "Result":
    """Finish the run that wrote `checkpoint`, as if it had never stopped.

    The options may move it to another backend, engine or thread count, and rename its files.
    With a later `t_end`, and perhaps other `times` or `stop_when`, the run is carried on, finished
    or not. Any other option, and `problem`, must be as the run had it.
    """
    started = perf_counter()
    from .resuming import resumed_job
    from .runner import carry_out

    return carry_out(lambda team: resumed_job(checkpoint, problem, options, team), comm, started)
