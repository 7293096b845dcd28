"""The measurements of `bench.gpu`. Each runs in a process of its own, and prints rows as JSON.

python -m bench.gpu_parts full|tiny FOLDER PART
"""

import json
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from gpu_optml import solve
from gpu_optml.backends.cuda.cost import CostModel
from gpu_optml.backends.cuda.engine import CudaEngine
from gpu_optml.backends.cuda.holdings import holdings_of
from gpu_optml.backends.cuda.layout import Layout, Staged, Tiled
from gpu_optml.backends.spectral.engine import SpectralEngine
from gpu_optml.backends.sweeps import lasting_arrays
from gpu_optml.control.fixed_rules import pi_rule
from gpu_optml.core.plan import Plan
from gpu_optml.core.system import Goal, Method
from gpu_optml.discrete.grid import Grid
from gpu_optml.discrete.initial import initial_state
from gpu_optml.equations.file import Problem
from gpu_optml.methods import METHODS
from gpu_optml.methods.chebyshev import stable_reach
from gpu_optml.methods.exponential import EXPONENTIAL

from .peers import OURS, SOLVERS
from .peers.measure import REFERENCE_TOLERANCE, Case, Point, next_tolerance

Row = dict[str, Any]
STUDY = "allen-cahn"
TARGET_ERROR = 1e-8
ROW_MARK = "row: "
_TILED_RIVALS = 4  # the tiles that are timed: the cheapest shapes, each at its best depth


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
    #: The problems and grids on which exponential steps are timed.
    spectral: list[tuple[str, int]]
    evaluations: int  # in one timing of a kernel
    #: The grids of the study's problem on which each solver runs, the most telling first.
    solvers: dict[str, tuple[int, ...]]
    peer_device: str


FULL = Sizes(
    copy_bytes=2**30,
    kernels=[
        *(Kernel(STUDY, grid, "rkc3", counted=True) for grid in (4096, 512)),
        Kernel(STUDY, 128, "rkc3"),
        Kernel(STUDY, 4096, "rkc3", "float32", counted=True),
        *(Kernel(STUDY, 4096, method, counted=True) for method in ("rkf45", "bs3")),
        Kernel(STUDY, 512, "rkf45"),
        Kernel("gray-scott", 2048, "rkc3", counted=True),
        *(Kernel("travelling-front", 256, method, counted=True) for method in ("rkc3", "bs3")),
        Kernel("travelling-front", 32, "rkc3"),
        # Two passes; the same under a mask; two fields with a drift; a family of 36.
        *(Kernel(name, 2048, "rkc3", counted=True) for name in ("pfhub1b", "pfhub1c")),
        Kernel("keller-segel", 2048, "rkc3", counted=True),
        Kernel("grain-growth", 512, "rkc3", counted=True),
    ],
    # Between walls the transforms are products of matrices, and else FFTs.
    spectral=[("pfhub1b", 512), ("pfhub1b", 2048), ("swift-hohenberg", 2048)],
    evaluations=1200,
    # torchdiffeq would need many minutes at 512².
    solvers={OURS: (512, 128), "diffrax-bosh3": (512, 128), "torchdiffeq-bosh3": (128,)},
    peer_device="cuda",
)
TINY = Sizes(
    2**16,
    [Kernel(STUDY, 20, "rkc3")],
    [("pfhub1b", 16)],
    8,
    dict.fromkeys(FULL.solvers, (8,)),
    "cpu",
)


class KernelCase(NamedTuple):
    problem: Problem
    grid: Grid
    method: Method
    dtype: np.dtype
    model: CostModel
    #: The staged one first.
    layouts: list[Layout]
    default: Layout

    def row(self, layout: Layout) -> Row:
        """Its start."""
        return {
            "problem": label(self.problem, self.grid),
            "method": self.method.name,
            "dtype": self.dtype.name,
            "layout": f"{layout}" + " (default)" * (layout == self.default),
        }


def label(problem: Problem, grid: Grid) -> str:
    return f"{problem.name} {'×'.join(map(str, grid.shape[:0:-1]))}"


def kernel_case(kernel: Kernel) -> KernelCase:
    problem, method = Problem.load(kernel.problem).replace(grid=kernel.grid), METHODS[kernel.method]
    grid, dtype = Grid(problem.description), np.dtype(kernel.dtype)
    lasting = lasting_arrays(method.scheme, compensated=dtype == np.float32)
    model = CostModel(grid, holdings_of(method.scheme), len(lasting), dtype.itemsize)
    ranked, shapes = model.layouts(), {}
    for layout in ranked:
        if isinstance(layout, Tiled):
            shapes.setdefault(layout.region, layout)
    layouts = [Staged(), *[*shapes.values()][:_TILED_RIVALS]]
    return KernelCase(problem, grid, method, dtype, model, layouts, ranked[0])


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
    """Time for an evaluation. Every layout must end in the same state as the staged one."""
    for case in map(kernel_case, sizes.kernels):
        y0, expected = initial_state(case.grid).astype(case.dtype), None
        for layout in case.layouts:
            engine = CudaEngine(case.grid, y0, Goal(0.0, math.inf, 1.0, 1.0), variant=layout)
            seconds = _time_evaluation(engine, case, sizes.evaluations)
            state = engine.state.get()
            expected = state if expected is None else expected
            yield case.row(layout) | {
                "µs per evaluation": seconds * 1e6,
                "G cell evaluations/s": state[0].size / seconds / 1e9,
                "estimated": estimated_rate(case, layout),
                "rejected": engine.cursor.rejected,
                "difference from staged": float(abs(state - expected).max()),
            }


def estimated_rate(case: KernelCase, layout: Layout) -> int:
    """In G cell evaluations a second."""
    cells = math.prod(case.grid.shape[1:])
    return round(cells * case.model.stages / case.model.cost(layout).seconds / 1e9)


def _time_evaluation(engine: CudaEngine, case: KernelCase, evaluations: int) -> float:
    """In steps that any method finds easy. The plan overstates the radius, for a stabilised
    method to take the stages that the cost model assumes."""
    cursor, stages, times = engine.cursor, case.model.stages, []
    cursor.stop = math.inf
    cursor.proposal = cursor.max_step = 0.5 / engine.spectral_radius().value
    radius = 0.999 * stable_reach(stages, 1.0) / cursor.max_step if case.method.stabilised else 0.0
    plan = Plan(case.method, pi_rule(case.method), -(-evaluations // stages), radius=radius)
    for _ in range(3):  # the first also captures the graphs
        engine.load(plan)
        before, start = cursor.evaluations, perf_counter()
        engine.run()
        times.append((perf_counter() - start) / (cursor.evaluations - before))
    return min(times)


class ExponentialCase:
    """Takes exponential steps that any problem finds easy."""

    STEPS = 8

    def __init__(self, name: str, points: int) -> None:
        problem = Problem.load(name).replace(grid=points)
        self.grid = grid = Grid(problem.description)
        self.label = label(problem, grid)
        inner = CudaEngine(grid, initial_state(grid), Goal(0.0, math.inf, 1.0, 1.0))
        self.engine = SpectralEngine(inner, grid)
        cursor = self.engine.cursor
        cursor.stop = math.inf
        cursor.proposal = cursor.max_step = 0.5 / inner.spectral_radius().value
        self.take_steps()  # which compiles, and builds up the history

    def take_steps(self) -> None:
        self.engine.load(Plan(EXPONENTIAL, pi_rule(EXPONENTIAL), self.STEPS))
        self.engine.run()


def exponential(sizes: Sizes, folder: Path) -> Iterator[Row]:
    """A step's cost in evaluations of rkc3, beside the estimate by which `auto` chooses."""
    for name, points in sizes.spectral:
        case, start = ExponentialCase(name, points), perf_counter()
        case.take_steps()
        step = (perf_counter() - start) / case.STEPS
        rival = kernel_case(Kernel(name, points, "rkc3"))
        engine = CudaEngine(rival.grid, initial_state(rival.grid), case.engine.goal)
        yield {
            "problem": case.label,
            "ms per exponential step": step * 1e3,
            "in evaluations": step / _time_evaluation(engine, rival, sizes.evaluations),
            "estimated": round(case.engine.spectral_cost()),
            "rejected": case.engine.cursor.rejected,
        }


def main_job(sizes: Sizes, folder: Path) -> Iterator[Row]:
    """As the command line runs it, with `auto` and the learned controller."""
    for run in ("first", "second"):
        result = solve(STUDY, grid=sizes.solvers[OURS][0], backend="cupy")
        yield {"run": run, "methods": ", ".join(result.methods)} | {
            name: getattr(result, name)
            for name in ("rhs_evals", "solve_seconds", "training_seconds", "setup_seconds")
        }


def exercise(sizes: Sizes, folder: Path) -> Iterator[Row]:
    """A few attempts of each kind of kernel, for compute-sanitizer to watch."""
    import cupy

    cupy.cuda.set_allocator(None)  # in a pool, a stray index would land in another array
    small = [Kernel(STUDY, 35, "rkc3"), Kernel("gray-scott", 5, "rkf45", "float32")]
    small.append(Kernel("travelling-front", 13, "bs3"))
    small += [Kernel("pfhub1c", 12, "rkc3"), Kernel("grain-growth", 4, "bs3")]
    yield from kernels(Sizes(0, small, [], 1, {}, ""), folder)


def solver(name: str, sizes: Sizes, folder: Path) -> Iterator[Row]:
    """Runs at tolerances around the target error. Ours goes first, and leaves the references."""
    for grid in sizes.solvers[name]:
        problem, reference = Problem.load(STUDY).replace(grid=grid), folder / f"{grid}.npy"
        if name == OURS:
            np.save(reference, SOLVERS["pi"].prepare(problem, REFERENCE_TOLERANCE, "cuda")().state)
        case, tolerance = Case(STUDY, grid, name, TARGET_ERROR), TARGET_ERROR
        while tolerance and len(case.points) < 3:
            place = "cuda" if name == OURS else sizes.peer_device
            run = SOLVERS[name].prepare(problem, tolerance, place)
            outcome = run()
            seconds = min(outcome.seconds, run().seconds if outcome.seconds < 3 else math.inf)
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
    measurements = {f.__name__: f for f in (device, kernels, exponential, main_job, exercise)}
    for row in solver(part, *arguments) if part in SOLVERS else measurements[part](*arguments):
        print(ROW_MARK + json.dumps(row), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
