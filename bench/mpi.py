"""Two single-threaded ranks against one, measured; and 8 and 64 GPUs, estimated from counts.

python -m bench.mpi [--grid 1024] [--estimate-only]
"""

import argparse
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from gpu_optml.backends.mpi.routes import routes
from gpu_optml.backends.sweeps import lasting_arrays, sweep_table
from gpu_optml.core.scheme import Scheme
from gpu_optml.methods import METHODS
from gpu_optml.run.setup import split

from .processes import command_line, peak_bytes, print_table, study_span

# The estimate's assumptions. None was measured.
EVALUATIONS_PER_SECOND = 72e9  # of one cell on one card: 3 TB/s at 42 bytes each
OVERHEAD_SECONDS = 100e-6  # of an attempt: Python, launches, the status read and the global sum
LINKS = {"CUDA-aware": 40e9, "through the host": 5e9}  # bytes a second that a rank can receive
DEPTH = 3  # stages in a sweep, and so between two exchanges
STAGES = {"bs3": 3, "rkf45": 6, "rkc3": 48}  # in an attempt


@dataclass(frozen=True)
class Traffic:
    """Of the busiest rank in one attempt, for one float64 field on a cube."""

    messages: int
    received: int  # bytes
    evaluations: int  # of one cell, with those in the halo, which another rank makes too


def count(side: int, ranks: int, scheme: Scheme, stages: int) -> Traffic:
    if ranks == 1:
        return Traffic(0, 0, stages * side**3)
    slabs, table = split(side, ranks, DEPTH), sweep_table(scheme, DEPTH)
    arriving = [rows for *_, rank, rows in routes(slabs, DEPTH) if rank == ranks - 1]
    # The first sweep needs the halos of what lasts from step to step, the others those of the bank.
    arrays = [len(lasting_arrays(scheme, compensated=False))]
    arrays += [len(table.at(done, stages).taken) for done in range(DEPTH, stages, DEPTH)]
    planes = sum(rows.stop - rows.start for rows in arriving) * sum(arrays)
    stored = slabs[-1].stop - slabs[-1].start + 2 * DEPTH  # at worst, every stage covers them all
    return Traffic(len(arriving) * len(arrays), 8 * planes * side**2, stages * stored * side**2)


def estimate(side: int = 1024) -> None:
    rows = []
    for name, stages in STAGES.items():
        scheme = METHODS[name].scheme
        alone = count(side, 1, scheme, stages).evaluations / EVALUATIONS_PER_SECOND
        for ranks in (8, 64):
            traffic = count(side, ranks, scheme, stages)
            busy = traffic.evaluations / EVALUATIONS_PER_SECOND + OVERHEAD_SECONDS
            gains = (round(alone / (busy + traffic.received / link), 1) for link in LINKS.values())
            rows.append(
                (name, stages, ranks, traffic.messages, round(traffic.received / 1e6), *gains)
            )
    heads = ["Method", "Stages", "GPUs", "Messages in", "MB in"]
    heads += [f"Speed-up, {link}" for link in LINKS]
    print_table(
        f"Estimate, not a measurement: one float64 field on {side}³, per attempt", heads, rows
    )


def measure(grid: int, steps: int, repeats: int) -> None:
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"

    # A single process would change over to exponential steps, which MPI does not have.
    figures, options = {}, {"grid": grid, "threads": 1, "method": "rkc3"}
    for ranks, launcher in ((1, []), (2, [mpiexec, "-n", "2"])):
        arrays = peak_bytes("allen-cahn", launcher, t_end=study_span(grid, 150), **options)
        span = study_span(grid, steps)
        runs = (command_line("allen-cahn", launcher, t_end=span, **options) for _ in range(repeats))
        figures[ranks] = min(runs, key=lambda run: run["solve_seconds"]), arrays
    serial, serial_bytes = figures[1]
    rows = [
        (
            *(ranks, best["rhs_evals"], best["solve_seconds"]),
            serial["solve_seconds"] / best["solve_seconds"],
            *(arrays / 1e6, f"{arrays / serial_bytes:.0%}"),
        )
        for ranks, (best, arrays) in figures.items()
    ]
    heads = ["Ranks", "Evaluations", "Solve s", "Speed-up", "MB a rank", "Of the serial run's"]
    title = (
        f"The study's problem at {grid}², rkc3, one thread a rank, best of {repeats}. "
        "Memory is the peak of allocations, by tracemalloc"
    )
    print_table(title, heads, rows)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m bench.mpi", description=__doc__)
    parser.add_argument("--grid", type=int, default=1024)
    parser.add_argument("--steps", type=int, default=3000, help="at the stability limit")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--estimate-only", action="store_true")
    given = parser.parse_args(arguments)
    if not given.estimate_only:
        measure(given.grid, given.steps, given.repeats)
    estimate()


if __name__ == "__main__":
    main()
