"""Everything that needs a GPU, within eight minutes: tests, compute-sanitizer and timings.

    python -m bench.gpu             on a card; also rewrites the results in docs/gpu.md
    python -m bench.gpu --counts    needs no card: launches, bytes, registers and spills
    python -m bench.gpu --rehearse  needs no card: the same parts, tiny, on the CPU emulator

Each part runs in its own process under a time limit, so one that fails, hangs or is not
installed costs only its own share. What it printed until then is kept.
"""

import argparse
import json
import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path
from time import perf_counter

from .gpu_parts import FULL, ROW_MARK, TARGET_ERROR, Row
from .peers import OURS
from .peers.measure import Case, Point
from .processes import markdown_table

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "gpu.md"
_RESULTS = re.compile(r"(?<=<!-- results -->\n).*(?=<!-- end of results -->)", re.DOTALL)
_BUDGET = 465  # seconds, which leaves a little of eight minutes for starting and writing


@dataclass
class Part:
    name: str
    command: list[str]
    #: Kept free for it. It may also use what the parts before it have left.
    seconds: float
    status: str = "not run"
    rows: list[Row] = field(default_factory=list)


def all_parts(folder: Path, rehearse: bool) -> list[Part]:
    python = [sys.executable, *[str(ROOT / "tests/emulator/run.py")] * rehearse]
    measure = [*python, "-m", "bench.gpu_parts", "tiny" if rehearse else "full", str(folder)]
    tests = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "--continue-on-collection-errors"]
    if find_spec("xdist") and not rehearse:
        tests += ["-n", "auto", "--maxprocesses", "8"]
    # CuPy probes for features by calls that may fail, which is no fault.
    sanitize = ["compute-sanitizer", "--error-exitcode", "1", "--report-api-errors", "no", "--tool"]
    return [
        Part("device", [*measure, "device"], 15),
        Part("main_job", [*measure, "main_job"], 25),
        Part("tests", tests, 110),
        Part("kernels", [*measure, "kernels"], 95),
        Part("exponential", [*measure, "exponential"], 30),
        Part("memcheck", [*sanitize, "memcheck", *measure, "exercise"], 35),
        Part("racecheck", [*sanitize, "racecheck", *measure, "exercise"], 25),
        *(
            Part(solver, [*measure, solver], seconds)
            for solver, seconds in zip(FULL.solvers, (35, 55, 40), strict=True)
        ),
    ]


def run_parts(parts: list[Part], folder: Path, budget: float) -> Iterator[Part]:
    """Run and yield each. All shares shrink alike if they do not fit the budget."""
    deadline = perf_counter() + budget
    scale = min(1.0, budget / sum(part.seconds for part in parts))
    for i, part in enumerate(parts):
        reserved = scale * sum(later.seconds for later in parts[i + 1 :])
        _run(part, folder / f"{part.name}.log", deadline - perf_counter() - reserved)
        yield part


def _run(part: Part, log: Path, limit: float) -> None:
    start = perf_counter()
    with log.open("w") as output:
        try:
            process = subprocess.Popen(
                part.command, stdout=output, stderr=output, cwd=ROOT, start_new_session=True
            )
        except FileNotFoundError:
            part.status = f"missing: {part.command[0]} is not installed"
            return
        try:
            verdict = "failed" if process.wait(limit) else "ok"
        except subprocess.TimeoutExpired:
            verdict = "cut off"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    lines = [line for line in log.read_text(errors="replace").splitlines() if line.strip()]
    rows = [line.removeprefix(ROW_MARK) for line in lines if line.startswith(ROW_MARK)]
    part.rows = [json.loads(row) for row in rows if row.endswith("}")]
    words = [line for line in lines if not line.startswith(ROW_MARK)][-1:]
    summary = f"{verdict} after {perf_counter() - start:.0f} s"
    part.status = ": ".join([summary, *(line.strip("= ")[:160] for line in words)])


def table(rows: list[Row]) -> str:
    return markdown_table([*rows[0]], [[*row.values()] for row in rows]) + "\n"


def at_equal_error(solves: list[Row]) -> list[Row]:
    cases: dict[tuple[int, str], Case] = {}
    for row in solves:
        key = row["grid"], row["solver"]
        point = Point(row["tolerance"], row["error"], row["best run, s"], 0, 0, None, "")
        cases.setdefault(key, Case("", *key, TARGET_ERROR)).points.append(point)
    seconds = {key: case.seconds for key, case in cases.items() if case.seconds}
    return [
        {
            "grid": grid,
            "solver": solver,
            f"seconds at error {TARGET_ERROR:g}": time,
            f"times {OURS}'s": time / seconds[grid, OURS] if (grid, OURS) in seconds else "",
        }
        for (grid, solver), time in sorted(seconds.items())
    ]


def report(parts: list[Part]) -> str:
    rows = {part.name: part.rows for part in parts}
    solves = [row for solver in FULL.solvers for row in rows.get(solver, ())]
    statuses = [{"part": part.name, "outcome": part.status} for part in parts]
    timings = map(rows.get, ("main_job", "kernels", "exponential"))
    tables = (rows.get("device"), statuses, *timings, solves, at_equal_error(solves))
    heading = f"From `python -m bench.gpu` on {datetime.now():%Y-%m-%d}.\n"
    return "\n".join([heading, *(table(rows) for rows in tables if rows)])


def publish(text: str, page: Path) -> None:
    page.write_text(_RESULTS.sub(lambda _: text, page.read_text("utf-8")), "utf-8")


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        "python -m bench.gpu", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    names = [part.name for part in all_parts(ROOT, rehearse=False)]
    parser.add_argument("--counts", action="store_true")
    parser.add_argument("--rehearse", action="store_true")
    parser.add_argument("--parts", nargs="+", choices=names, help="leaves the docs alone")
    parser.add_argument("--out", type=Path, metavar="FOLDER", help="default: in bench/results")
    options = parser.parse_args(arguments)
    if options.counts:
        from .gpu_counts import counts, exponential_counts

        print(table(list(counts())), table(list(exponential_counts())), sep="\n")
        return 0

    folder = (options.out or ROOT / f"bench/results/gpu-{datetime.now():%Y%m%d-%H%M%S}").resolve()
    folder.mkdir(parents=True, exist_ok=True)
    parts = [p for p in all_parts(folder, options.rehearse) if p.name in (options.parts or names)]
    for part in run_parts(parts, folder, _BUDGET):
        print(f"{part.name}: {part.status}", flush=True)
        (folder / "report.md").write_text(report(parts), "utf-8")
    print(f"\n{report(parts)}\nLogs and report: {folder}")
    if not (options.rehearse or options.parts) and any(part.rows for part in parts):
        publish(report(parts), PAGE)
    return int(not all(part.status.startswith("ok") for part in parts))


if __name__ == "__main__":
    sys.exit(main())
