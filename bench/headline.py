"""Times the default against an earlier commit, against each single method, and as grids grow.

    python -m bench.headline [SECTION ...]

Sections:
  start    the main job's whole process, against `python -c "import torch"`
  grids    the study's problem from 128² to 2048²
  release  the study at 512², and the first release's presets at no greater error, against it
  methods  `auto` against the best single method, on each preset
"""

import argparse
import compileall
import io
import math
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from gpu_optml import InputError, Problem, solve
from gpu_optml.equations.presets import preset_names

from .peers.measure import bare
from .processes import ROOT, command_line, print_table, run_sections

STUDY = "allen-cahn"
RELEASE = "28c1458"
TOLERANCES = (1e-4, 1e-8)
#: The share of its span that a long preset runs for, in the comparison of methods.
SHARES = {"gray-scott": 0.1, "pfhub1b": 0.2, "pfhub1c": 0.2, "pfhub2a": 0.03, "pfhub3a": 0.001}
SHARES |= {"grain-growth": 0.1, "keller-segel": 0.5}
_QUICK = 0.5  # seconds, below which a run is repeated


def fastest(problem: Any, **options: Any) -> Any:
    runs = [solve(problem, backend="numpy", **options)]
    if runs[0].solve_seconds < _QUICK:
        runs += [solve(problem, backend="numpy", **options) for _ in range(2)]
    return min(runs, key=lambda run: run.solve_seconds)


def start(folder: Path, repeats: int = 5) -> None:
    def import_torch() -> float:
        began = perf_counter()
        subprocess.check_call([sys.executable, "-c", "import torch"])
        return perf_counter() - began

    def main_job(cache: str) -> float:
        return command_line(STUDY, env={"GPU_OPTML_CACHE": cache})["wall_seconds"]

    compileall.compile_dir(ROOT / "gpu_optml", quiet=1)  # as pip does when it installs
    samples = []
    for _ in range(repeats):
        cache = tempfile.mkdtemp(dir=folder)
        samples.append((import_torch(), main_job(cache), main_job(cache)))
    seconds = np.min(samples, axis=0).tolist()
    names = ("import torch", "the main job, with an empty cache", "the main job")
    rows = [(name, time, time / seconds[0]) for name, time in zip(names, seconds, strict=True)]
    print_table(f"Whole processes, best of {repeats}", ["Process", "Seconds", "Ratio"], rows)


def grids(sizes: list[int]) -> None:
    rows = []
    for grid in sizes:
        run = fastest(STUDY, grid=grid)
        attempts = ", ".join(f"{count} {name}" for name, count in run.methods.items())
        rows.append((f"{grid}²", run.solve_seconds, run.rhs_evals, attempts))
    print_table("The study's problem", ["Grid", "Seconds", "Evaluations", "Attempts"], rows)


def release(folder: Path, commit: str) -> None:
    archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(folder / commit, filter="data")
    presets = sorted(path.stem for path in (folder / commit).rglob("presets/*.toml"))
    rows, out = [], folder / "state.npy"
    for name, grid in ((STUDY, {"grid": 512}), *((name, {}) for name in presets)):
        runs = (
            command_line(name, root=folder / commit, out=out, **grid) for _ in range(2 - len(grid))
        )
        then = min(run["solve_seconds"] for run in runs)
        problem = Problem.load(name).replace(**grid)
        rtol, atol = problem.description.rtol, problem.description.atol
        exact = solve(problem, backend="numpy", rtol=rtol / 1e3, atol=atol / 1e3).state
        error_then = abs(np.load(out) - exact).max()
        for method in ("auto", "rkc3") if grid else ("auto",):
            for scale in (1,) if grid else (100, 30, 10, 3, 1, 0.3, 0.1):
                now = fastest(problem, method=method, rtol=scale * rtol, atol=scale * atol)
                if (error := abs(now.state - exact).max()) <= error_then:
                    break
            label = f"{name} {now.shape[-1]}, {method}"
            seconds = now.solve_seconds
            rows.append((label, then, f"{error_then:.1e}", seconds, f"{error:.1e}", then / seconds))
    heads = ["Problem", f"{commit} (s)", "Its error", "Now (s)", "Error", "Speed-up"]
    print_table(f"Against commit {commit} at its default settings", heads, rows)


def methods(names: list[str]) -> None:
    def cell(problem: Problem, tolerance: float) -> str:
        options, seconds = {"rtol": tolerance, "atol": tolerance}, {}
        auto = fastest(problem, **options)
        # A pair is worth timing only where `auto` has spent much of the run on one.
        on_a_pair = 6 * auto.methods.get("tsit5", 0) > auto.rhs_evals / 4
        for method in ("rkc3", "exponential", *["tsit5"] * on_a_pair):
            try:
                controller = "pi" if method == "tsit5" else "learned"
                run = fastest(problem, method=method, controller=controller, **options)
                seconds[method] = run.solve_seconds
            except InputError:
                seconds[method] = math.inf
        best = min(seconds, key=seconds.__getitem__)
        return f"{auto.solve_seconds / seconds[best]:.2f} `{best}`"

    rows = []
    for name in names:
        problem = bare(name)
        problem = problem.replace(t_end=SHARES.get(name, 1) * problem.description.t_end)
        rows.append((name, *(cell(problem, tolerance) for tolerance in TOLERANCES)))
        print(*rows[-1], file=sys.stderr, flush=True)
    heads = ["Preset", *(f"{tolerance:.0e}" for tolerance in TOLERANCES)]
    print_table("The time of auto over that of the best single method", heads, rows)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        "python -m bench.headline",
        description=__doc__,
        formatter_class=argparse.RawTextHelpFormatter,
    )
    parser.add_argument("sections", nargs="*", metavar="SECTION", help="default: all")
    parser.add_argument("--grids", nargs="+", type=int, default=[128, 256, 512, 1024, 2048])
    parser.add_argument("--problems", nargs="+", choices=preset_names(), default=preset_names())
    parser.add_argument("--commit", default=RELEASE)
    given = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as name:
        sections = {
            "start": lambda: start(Path(name)),
            "grids": lambda: grids(given.grids),
            "release": lambda: release(Path(name), given.commit),
            "methods": lambda: methods(given.problems),
        }
        run_sections(parser, given.sections, sections)


if __name__ == "__main__":
    main()
