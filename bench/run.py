"""Time against achieved error, for gpu_optml and its peers.

    python -m bench.run [--quick]

Sections:
  study    the study's problem on several grids, against every peer
  others   the Brusselator and the 3-D travelling front, against every peer
  gains    `learned` against `pi`, and `fused` against `array`
  presets  the reaction-diffusion presets at their own size, against py-pde and the closest peers
  general  the presets with general equations, against the same

Each solver runs in a fresh process on the same cores (choose them with taskset). Its tolerance
is varied until its error encloses the one at which all are compared.
"""

import argparse
import math
import platform
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from time import perf_counter

import psutil

from gpu_optml.equations.file import Problem
from gpu_optml.equations.presets import preset_names

from .peers import OURS, SOLVERS
from .peers.measure import Case, measure, reference_file
from .peers.report import report, save

SECTIONS = ("study", "others", "gains", "presets", "general")
STUDY = "allen-cahn"
OTHERS = ("brusselator", "travelling-front")
GENERAL = (
    *("pfhub1b", "pfhub1c", "pfhub2a", "pfhub3a", "pfhub8a", "grain-growth", "swift-hohenberg"),
    *("kuramoto-sivashinsky", "keller-segel", "cardiac-spiral"),
)
#: To compare at; 1e-6 for the others. Patterns that grow out of a ripple magnify every error.
ERRORS = {STUDY: 1e-8, **dict.fromkeys(GENERAL, 1e-3)}
#: The share of its span that a preset runs for, where the whole would take the peers hours.
SPANS = {"pfhub2a": 0.1, "pfhub3a": 0.01}
PEERS = [name for name, solver in SOLVERS.items() if solver.module != "ours"]
CLOSEST = ["etdrk4", "etd35", "cvode", "rkc", "py-pde-euler", "py-pde-numba", "py-pde-jax"]
RESULTS = Path(__file__).parent / "results"
_FULL = {"sections": SECTIONS, "grids": (128, 256, 512), "runs": 3, "limit": 60, "budget": math.inf}
_QUICK = {
    "sections": SECTIONS[:3],
    "grids": (128,),
    "other_grids": (64, 20),
    "runs": 2,
    "limit": 8,
    "budget": 285,
    "solvers": [name for name in SOLVERS if name != "py-pde-jax"],
}


def parse_arguments(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m bench.run", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("--quick", action="store_true", help="smaller defaults, which end within five minutes")
    add("--sections", nargs="+", choices=SECTIONS, metavar="NAME", help="default: all")
    add("--grids", nargs="+", type=int, metavar="N", help="of the study; default 128 256 512")
    add("--other-grids", nargs=2, type=int, metavar="N", help="of the two other problems")
    add("--problems", nargs="+", choices=preset_names(), metavar="NAME", help="only these")
    add("--solvers", nargs="+", choices=SOLVERS, metavar="NAME", help="\n".join(SOLVERS))
    add("--error", type=float, help="to compare at; default 1e-8 (study), 1e-3 (general) or 1e-6")
    add("--span", type=float, metavar="SHARE", help="of each problem's own end time")
    add(
        "--shrink", type=float, default=1, metavar="N", help="divides a preset's cells on each axis"
    )
    add("--runs", type=int, help="tolerances to try for each case; default 3")
    add("--limit", type=float, metavar="SECONDS", help="for one solve; default 60")
    add("--lead", type=float, default=math.inf, help="cut a peer off at this multiple of our time")
    add("--budget", type=float, metavar="SECONDS", help="for the whole benchmark")
    add("--out", type=Path, metavar="FOLDER", help="default: a new one in bench/results")
    add("--references", type=Path, default=RESULTS / "references", metavar="FOLDER")
    add("--prepare", action="store_true", help="only compute and keep the reference solutions")
    add("--report", type=Path, metavar="FOLDER", help="only redo that run's tables and plot")
    parser.set_defaults(**(_QUICK if parser.parse_args(arguments).quick else _FULL))
    return parser.parse_args(arguments)


def choose_cases(options: argparse.Namespace) -> list[Case]:
    """Each once, with a problem's cases together and the study's largest grids last."""
    presets = {name: Problem.load(name).description for name in preset_names()}
    sizes = {name: round(each.axes[0].cells / options.shrink) for name, each in presets.items()}
    study = [(STUDY, grid) for grid in sorted(options.grids)]
    others = list(zip(OTHERS, options.other_grids or map(sizes.get, OTHERS), strict=True))
    sections = {
        "study": (study, PEERS),
        "others": (others, PEERS),
        "gains": ([*study[:2], *others], ["pi", "array"]),
        "presets": ([key for key in sizes.items() if key[0] not in GENERAL], CLOSEST),
        "general": ([(name, sizes[name]) for name in GENERAL], CLOSEST),
    }
    chosen: dict[tuple[str, int], set[str]] = {}
    for section in options.sections:
        problems, solvers = sections[section]
        for key in problems:
            chosen.setdefault(key, {OURS}).update(solvers)
    return [
        Case(
            problem,
            grid,
            solver,
            options.error or ERRORS.get(problem, 1e-6),
            t_end=(span := options.span or SPANS.get(problem)) and span * presets[problem].t_end,
        )
        for problem, grid in sorted(chosen, key=lambda key: key[1] * (key in study[1:]))
        for solver in SOLVERS
        if solver in chosen[problem, grid]
        and solver in (options.solvers or SOLVERS)
        and problem in (options.problems or sizes)
    ]


def predicted_seconds(case: Case, smaller: Case) -> float:
    """From the same solver on a smaller grid of the study's problem, which is 2-D."""
    closest = min(smaller.points, key=lambda point: point.error, default=None)
    seconds = smaller.seconds or smaller.exceeds or (closest.seconds if closest else 0)
    return seconds * (case.grid / smaller.grid) ** (2 + SOLVERS[case.solver].growth)


def best_seconds(case: Case, solver: str, done: list[Case]) -> float:
    """The best time so far of this solver's library, on the same problem."""
    family = SOLVERS[solver].family
    alike = (c for c in done if (c.setting, SOLVERS[c.solver].family) == (case.setting, family))
    return min((c.seconds for c in alike if c.seconds), default=math.inf)


def run_cases(cases: list[Case], options: argparse.Namespace, deadline: float) -> Iterator[str]:
    """Fill in the cases, with a line of progress after each change."""
    for index, case in enumerate(cases):
        name = f"{case.problem} {case.grid} {case.solver}"
        earlier = [
            other
            for other in cases[:index]
            if (other.problem, other.solver) == (case.problem, case.solver)
            and other.grid < case.grid
            and (other.points or other.exceeds)
        ]
        smaller = max(earlier, key=lambda other: other.grid, default=None)
        predicted = predicted_seconds(case, smaller) if smaller else 0
        if smaller and predicted > options.limit and case.solver != OURS:
            case.note = f"skipped: grid {smaller.grid} predicts {predicted:.0f} s or more"
        elif perf_counter() >= deadline:
            case.note = "out of time"
        elif reference := reference_file(case, options.references, deadline):
            first = SOLVERS[case.solver].first_tolerance or case.target
            first = smaller.best.tolerance if smaller and smaller.best else first
            ours, rival = (best_seconds(case, name, cases[:index]) for name in (OURS, case.solver))
            limit = min(options.limit, float(f"{options.lead * ours:.2g}"))
            limits = options.runs, limit, deadline, rival
            for point in measure(case, reference, first, *limits):
                yield (
                    f"{name}: tolerance {point.tolerance:g}, error {point.error:.1e}, "
                    f"{point.seconds:.3g} s"
                )
        else:
            case.note = "out of time"
        if case.note:
            yield f"{name}: {case.note}"


def main(arguments: list[str] | None = None) -> None:
    options = parse_arguments(arguments)
    deadline = perf_counter() + options.budget
    if options.report:
        print(report(options.report))
        return
    cases = choose_cases(options)
    if options.prepare:
        for case in {case.setting: case for case in cases}.values():
            print(reference_file(case, options.references, deadline), flush=True)
        return
    folder = options.out or RESULTS / f"{datetime.now():%Y%m%d-%H%M%S}"
    folder.mkdir(parents=True, exist_ok=True)
    cores = len(psutil.Process().cpu_affinity())
    heading = f"# Benchmark\n\n{cores} cores, {platform.machine()}, float64."
    save(folder, heading, cases)
    try:
        for line in run_cases(cases, options, deadline):
            print(line, flush=True)
            save(folder, heading, cases)
    finally:
        print(f"\n{report(folder)}\nResults, tables and plot: {folder}")


if __name__ == "__main__":
    main()
