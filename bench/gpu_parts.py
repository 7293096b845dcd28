"""The measurements of `bench.gpu`. Each runs in a process of its own, and prints rows as JSON.

python -m bench.gpu_parts full|tiny FOLDER PART
"""

import json
import math
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from gpu_optml.backends.cuda.engine import CudaEngine
from gpu_optml.backends.cuda.layout import Layout, Staged, choose_layout, tilings
from gpu_optml.control.fixed_rules import pi_rule
from gpu_optml.core.engine import Task
from gpu_optml.core.plan import Plan
from gpu_optml.discrete.grid import Discretisation
from gpu_optml.discrete.initial import initial_state
from gpu_optml.equations.file import Problem
from gpu_optml.methods.tableau import Tableau
from gpu_optml.methods.tables import METHODS

from .peers import OURS, SOLVERS
from .peers.measure import REFERENCE_TOLERANCE, Case, Point, next_tolerance

Row = dict[str, Any]
STUDY = "allen-cahn"
TARGET_ERROR = 1e-8
ROW_MARK = "row: "


class Kernel(NamedTuple):
    problem: str
    grid: int
    method: str
    dtype: str = "float64"
    counted: bool = False  # whether `--counts` shows it


@dataclass(frozen=True)
class Sizes:
    copy_bytes: int
    kernels: list[Kernel]
    attempts: int
    #: The grids of the study's problem on which each solver runs, the most telling first.
    solvers: dict[str, tuple[int, ...]]
    peer_device: str


FULL = Sizes(
    copy_bytes=2**30,
    kernels=[
        *(Kernel(STUDY, 4096, method, counted=True) for method in ("rkf45", "bs3", "tsit5")),
        *(Kernel(STUDY, grid, method) for grid in (512, 128) for method in ("rkf45", "bs3")),
        Kernel(STUDY, 4096, "rkf45", "float32", counted=True),
        Kernel("gray-scott", 2048, "rkf45", counted=True),
        Kernel("travelling-front", 256, "bs3", counted=True),
        Kernel("travelling-front", 32, "bs3"),
    ],
    attempts=256,
    # torchdiffeq would need many minutes at 512².
    solvers={OURS: (512, 128), "diffrax-bosh3": (512, 128), "torchdiffeq-bosh3": (128,)},
    peer_device="cuda",
)
TINY = Sizes(2**16, [Kernel(STUDY, 20, "rkf45")], 8, dict.fromkeys(FULL.solvers, (8,)), "cpu")


def kernel_cases(
    kernels: Iterable[Kernel],
) -> Iterator[tuple[Row, Discretisation, Problem, Tableau, Layout]]:
    """Every layout of each kernel, with the start of its row."""
    for kernel in kernels:
        problem, tableau = Problem.load(kernel.problem), METHODS[kernel.method]
        problem = problem.replace(grid=kernel.grid)
        grid, itemsize = Discretisation(problem.description), np.dtype(kernel.dtype).itemsize
        chosen = choose_layout(grid, tableau, itemsize)
        for layout in (Staged(), *tilings(grid.stencil, tableau, itemsize)):
            region = "×".join(map(str, getattr(layout, "region", ())))
            row = {
                "problem": f"{kernel.problem} {'×'.join(map(str, grid.shape[:0:-1]))}",
                "pair": kernel.method,
                "dtype": kernel.dtype,
                "layout": f"{layout.name} {region}".strip() + " (default)" * (layout == chosen),
            }
            yield row, grid, problem, tableau, layout


def device(sizes: Sizes, folder: Path) -> Iterator[Row]:
    """The card, and the bytes that a copy reads and writes in a second."""
    import cupy

    card, source = cupy.cuda.Device(), cupy.zeros(sizes.copy_bytes // 8)
    target, times = cupy.empty_like(source), []
    for _ in range(10):
        card.synchronize()
        start = perf_counter()
        target[...] = source
        card.synchronize()
        times.append(perf_counter() - start)
    name = cupy.cuda.runtime.getDeviceProperties(card.id)["name"].decode()
    yield {"card": name, "copy, TB/s": 2 * sizes.copy_bytes / min(times) / 1e12}


def kernels(sizes: Sizes, folder: Path) -> Iterator[Row]:
    """Time for an attempt. Every layout must end in the same state as the staged one."""
    for row, grid, problem, tableau, layout in kernel_cases(sizes.kernels):
        if isinstance(layout, Staged):
            y0, expected = initial_state(problem, grid).astype(row["dtype"]), None
        engine = CudaEngine(grid, y0, Task(0.0, math.inf, 1e-2, 1e-2), layout)
        cursor = engine.cursor
        cursor.stop = math.inf
        cursor.proposal = cursor.max_step = 0.5 / engine.spectral_radius()
        times = []
        for _ in range(3):  # the first also captures the graphs
            engine.load(Plan(tableau, pi_rule(tableau), sizes.attempts))
            start = perf_counter()
            engine.run()
            times.append((perf_counter() - start) / cursor.attempts)
        state = engine.state.get()
        expected = state if expected is None else expected
        yield row | {
            "µs per attempt": min(times) * 1e6,
            "G cell-attempts/s": state[0].size / min(times) / 1e9,
            "rejected": cursor.rejected,
            "difference from staged": float(abs(state - expected).max()),
        }


def exercise(sizes: Sizes, folder: Path) -> Iterator[Row]:
    """A few attempts of each kind of kernel, for compute-sanitizer to watch."""
    import cupy

    cupy.cuda.set_allocator(None)  # in a pool, a stray index would land in another array
    small = [Kernel(STUDY, 71, "rkf45"), Kernel(STUDY, 71, "bs3")]
    small += [Kernel("gray-scott", 5, "rkf45"), Kernel("travelling-front", 13, "bs3")]
    yield from kernels(Sizes(0, small, 1, {}, ""), folder)


def solver(name: str, sizes: Sizes, folder: Path) -> Iterator[Row]:
    """Runs at tolerances around the target error. Ours goes first, and leaves the references."""
    for grid in sizes.solvers[name]:
        problem, reference = Problem.load(STUDY).replace(grid=grid), folder / f"{grid}.npy"
        if name == OURS:
            np.save(reference, SOLVERS["pi"].prepare(problem, REFERENCE_TOLERANCE, "cuda")().state)
        case, tolerance = Case(STUDY, grid, name, TARGET_ERROR), TARGET_ERROR
        while tolerance and len(case.points) < 3:
            place = "cuda" if name == OURS else sizes.peer_device
            solve = SOLVERS[name].prepare(problem, tolerance, place)
            outcome = solve()
            seconds = min(outcome.seconds, solve().seconds if outcome.seconds < 3 else math.inf)
            error = abs(outcome.state - np.load(reference)).max() if reference.exists() else np.nan
            case.points.append(Point(tolerance, float(error), seconds, 0, 0, None, ""))
            yield {
                "grid": grid,
                "solver": name,
                "settings": outcome.settings,
                "tolerance": tolerance,
                "error": float(error),
                "evaluations": outcome.evaluations,
                "first run, s": outcome.seconds,
                "best run, s": seconds,
            }
            if np.isnan(error) or (case.best and seconds > 10):
                break
            tolerance = next_tolerance(case.points, TARGET_ERROR)


def main(scale: str, folder: str, part: str) -> None:
    arguments = {"full": FULL, "tiny": TINY}[scale], Path(folder)
    measurements = {"device": device, "kernels": kernels, "exercise": exercise}
    for row in solver(part, *arguments) if part in SOLVERS else measurements[part](*arguments):
        print(ROW_MARK + json.dumps(row), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
