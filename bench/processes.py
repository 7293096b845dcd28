"""Runs the command line in fresh processes, and measures their time or their memory."""

import json
import os
import subprocess
import sys
import tempfile
import tracemalloc
from argparse import ArgumentParser
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from time import perf_counter
from typing import Any

ROOT = Path(__file__).resolve().parents[1]


def command_line(
    problem: Any,
    launcher: Sequence[str] = (),
    env: dict[str, str] | None = None,
    root: Path = ROOT,
    **options: Any,
) -> dict[str, Any]:
    """The run's JSON object, with the whole process's `wall_seconds`. `root` is a checkout."""
    command = [*launcher, sys.executable, "-m", "gpu_optml", *_arguments(problem, options)]
    start = perf_counter()
    out = subprocess.check_output(command, cwd=root, env=os.environ | (env or {}))
    return json.loads(out) | {"wall_seconds": perf_counter() - start}


def peak_bytes(problem: Any, launcher: Sequence[str] = (), **options: Any) -> int:
    """The most that any rank's Python and NumPy allocate at once, beyond the loaded libraries."""
    with tempfile.TemporaryDirectory() as peaks:
        program = [sys.executable, "-m", "bench.processes", peaks]
        subprocess.check_output([*launcher, *program, *_arguments(problem, options)], cwd=ROOT)
        return max(int(file.read_text()) for file in Path(peaks).iterdir())


def _arguments(problem: Any, options: dict[str, Any]) -> list[str]:
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    return [str(problem), *flags, "--backend=numpy", "--json"]


def study_span(grid: int, steps: float) -> float:
    """An end time that takes the study's problem about this many steps at the stability limit."""
    return steps * 3 / (8 * (grid - 1) ** 2)


def markdown_table(heads: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    def text(cell: Any) -> str:
        return f"{cell:.3g}" if isinstance(cell, float) else str(cell).replace("|", "/")

    lines = (heads, ["---"] * len(heads), *rows)
    return "\n".join(f"| {' | '.join(map(text, line))} |" for line in lines)


def print_table(title: str, heads: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    print(f"\n{title}\n\n{markdown_table(heads, rows)}", flush=True)


def run_sections(
    parser: ArgumentParser, chosen: Sequence[str], sections: Mapping[str, Callable[[], None]]
) -> None:
    """All of them, if none is chosen."""
    if unknown := set(chosen) - sections.keys():
        parser.error(f"no such section: {', '.join(unknown)}")
    for name in chosen or sections:
        sections[name]()


if __name__ == "__main__":
    from gpu_optml.cli.main import main

    main(sys.argv[2:])  # loads every library and kernel
    tracemalloc.start()
    status = main(sys.argv[2:])
    Path(sys.argv[1], str(os.getpid())).write_text(str(tracemalloc.get_traced_memory()[1]))
    sys.exit(status)
