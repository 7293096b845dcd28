"""Runs a problem for every combination of some settings, and writes a CSV row for each.

python -m gpu_optml.sweep --controller shrink --window 5 10 20 --samples 5 10 --out sweep.csv
"""

import argparse
import csv
import itertools
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .cli.report import describe_error
from .control.settings import ControlSettings
from .core.arrays import to_host
from .core.errors import InputError, IntegrationError
from .equations.paths import pinned_path
from .output.files import Target, check_targets
from .output.locks import holding
from .run.api import solve
from .run.launcher import world
from .run.options import CHOICES, DEFAULT_PROBLEM

_SETTINGS = {
    **dict.fromkeys(("controller", "method", "model"), str),
    **dict.fromkeys(("observations", "window", "max_shrinks", "samples"), int),
    **dict.fromkeys(("threshold", "shrink_factor"), float),
}
_FIXED = {"grid": int, "t_end": float, "rtol": float, "atol": float}
_FIGURES = ("accepted", "rejected", "rhs_evals", "solve_seconds")
_REFERENCE_TOLERANCE = 1e-12


def sweep(problem: Any, settings: Mapping[str, Sequence], **options: Any) -> Iterator[dict]:
    """A row for each combination of `settings`. `options` go to every run of `solve`.

    A row's error is the largest in the final state, against `pi` at a tolerance of 1e-12.
    """
    choices = [dict(zip(settings, v, strict=True)) for v in itertools.product(*settings.values())]
    for choice in choices:
        ControlSettings(**choice)  # a bad value is refused before any work
    exact = None
    for choice in choices:
        try:
            result = solve(problem, **options, **choice)
        except IntegrationError as failure:
            yield choice | {"failure": str(failure)}
            continue
        if exact is None:
            tight = dict.fromkeys(("rtol", "atol"), _REFERENCE_TOLERANCE)
            exact = solve(problem, **(options | tight), controller="pi").state
        figures = {name: getattr(result, name) for name in _FIGURES}
        yield choice | figures | {"error": float(np.nanmax(to_host(abs(result.state - exact))))}


def _write(target: Target, columns: list[str], rows: Iterator[dict]) -> None:
    check_targets([target], ())
    with holding(target):
        if target.real.exists():
            raise target.refusal("exists; rows are written as they come, so name a new file")
        first = next(rows)  # bad input leaves no file
        with target.real.open("x", newline="", encoding="utf-8", buffering=1) as file:
            writer = csv.DictWriter(file, columns)
            writer.writeheader()
            writer.writerows(itertools.chain([first], rows))


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        "python -m gpu_optml.sweep",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("problem", nargs="?", default=DEFAULT_PROBLEM, help="a preset or a file")
    parser.add_argument(
        "--out", type=pinned_path, required=True, metavar="F.csv", help="a new file"
    )
    parser.add_argument("--backend", choices=CHOICES["backend"])
    for name, kind in (_FIXED | _SETTINGS).items():
        count = "+" if name in _SETTINGS else None
        parser.add_argument(f"--{name.replace('_', '-')}", type=kind, nargs=count, metavar="X")
    given = {name: v for name, v in vars(parser.parse_args(argv)).items() if v is not None}
    problem, out = given.pop("problem"), given.pop("out")
    settings = {name: given.pop(name) for name in _SETTINGS if name in given}
    try:
        if (ranks := world()) is not None and ranks.size > 1:
            raise InputError("a sweep runs as one process: start it without mpiexec")
        columns = [*settings, *_FIGURES, "error", "failure"]
        _write(Target("out", out), columns, sweep(problem, settings, **given))
    except (InputError, IntegrationError, OSError) as error:
        print(f"{parser.prog}: error: {describe_error(error)}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
