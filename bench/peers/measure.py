"""Measures one solver on one problem, in a process of its own, around a wanted error."""

import hashlib
import json
import math
import multiprocessing
import resource
import sys
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from . import LOOSEST, OURS, SOLVERS

REFERENCE_TOLERANCE = 1e-12
_REFERENCE_SHARE = 1e-6  # of the wanted error, if that is looser
_FINEST_FOR_A_PAIR = 2**19  # cells. Beyond, a pair's reference would take hours
_TIGHTEST = 1e-13  # tolerance, for a solver that has to meet it
_MORE_TRIES = 5
_RETREATS, _RETREAT = 2, 100.0  # after a cut-off: how often to loosen the tolerance, and how far
_CLOSE_SHARE = 0.5  # of the wanted error, or of the cut-off: another run would tell little
BLOWN_UP = 1e300  # the error of a state that is not finite
_SETUP_LIMIT = 120.0
_OUR_SETUP = 30.0  # our runs import and compile within the call that solves
_REPEAT_BELOW = 0.5  # seconds; a shorter solve is timed three times, and the best counts
_PROCESSES = multiprocessing.get_context("spawn")


@dataclass(frozen=True)
class Point:
    tolerance: float
    error: float  # the largest, over cells and fields, at the end time
    seconds: float
    setup_seconds: float
    peak_bytes: int
    evaluations: int | None
    settings: str


@dataclass
class Case:
    problem: str
    grid: int
    solver: str
    target: float  # the error at which solvers are compared
    points: list[Point] = field(default_factory=list)
    #: Why there are no more points, if the search was ended from outside.
    note: str = ""
    #: A time that was too short to reach the target, if a solve was cut off.
    exceeds: float | None = None
    #: In place of the problem's own.
    t_end: float | None = None

    @property
    def setting(self) -> str:
        return f"{self.problem}, grid {self.grid}" + (
            f", to t = {self.t_end:g}" if self.t_end else ""
        )

    @property
    def reference_tolerance(self) -> float:
        return max(REFERENCE_TOLERANCE, float(f"{_REFERENCE_SHARE * self.target:.1e}"))

    @property
    def best(self) -> Point | None:
        """The fastest run that reached the target."""
        reached = (point for point in self.points if point.error <= self.target)
        return min(reached, key=lambda point: point.seconds, default=None)

    @property
    def seconds(self) -> float | None:
        """The time to reach the target, interpolated on log scales between two runs."""
        best = self.best
        if best is None:
            return None
        cheaper = [point for point in self.points if point.seconds < best.seconds]
        other = min(cheaper, key=lambda point: point.error, default=None)
        if other is None or best.error == 0:
            return best.seconds
        share = math.log(self.target / best.error) / math.log(other.error / best.error)
        return best.seconds * (other.seconds / best.seconds) ** share


def next_tolerance(points: list[Point], target: float, order: int = 0) -> float | None:
    """A tolerance whose error should enclose the target, or else widen the plotted curve."""
    tightest = 0.0 if order else _TIGHTEST
    if points[-1].error == BLOWN_UP:  # steps that were too long
        return max((0.7 ** (order**2) if order else 0.01) * points[-1].tolerance, tightest)
    points = [point for point in points if point.error < BLOWN_UP]
    errors = [max(point.error, 1e-16) for point in points]
    below, above = [e for e in errors if e <= target], [e for e in errors if e > target]
    if not below or (above and max(below) < target / 30):
        aim = target / 2
    elif not above or min(above) > 30 * target:
        aim = 3 * target
    else:
        aim = 100 * max(errors)
    runs = sorted(zip(errors, points, strict=True), key=lambda run: abs(math.log(run[0] / aim)))
    (error, nearest), power = runs[0], 1.0
    if len(runs) > 1:
        rise = math.log(runs[1][0] / error) / math.log(runs[1][1].tolerance / nearest.tolerance)
        power = float(np.clip(rise, 0.5, 1.5))
    factor = np.clip((aim / error) ** (1 / power), 1e-4, 1e3)
    tolerance = float(f"{np.clip(nearest.tolerance * factor, tightest, LOOSEST):.1e}")
    return None if any(point.tolerance == tolerance for point in points) else tolerance


def measure(
    case: Case,
    reference: Path,
    tolerance: float,
    runs: int,
    limit: float,
    deadline: float,
    rival: float = math.inf,
) -> Iterator[Point]:
    """Add up to `runs` points to `case`, starting at `tolerance`, and yield each.

    A solver that has not reached the target by then gets a few more tries.
    A solve is cut off after `limit` seconds, or at twice the time of a `rival` setting of the
    same library; and all work when `perf_counter` is `deadline`.
    """
    cutoff, too_slow = min(limit, round(2 * rival + 1, 1)), 0.0
    for _ in range(1 + _RETREATS):
        too_slow = yield from _search(case, reference, tolerance, too_slow, runs, cutoff, deadline)
        if not too_slow:
            return
        case.note = f"cut off at {cutoff:g} s"
        # That tolerance may have been needlessly tight, so only a miss shows what is too short.
        miss = max(case.points, key=lambda point: point.seconds, default=None)
        case.exceeds = float(f"{miss.seconds:.2g}") if miss else cutoff
        if case.best or too_slow >= LOOSEST or (miss and miss.seconds > _CLOSE_SHARE * cutoff):
            return
        looser = math.sqrt(too_slow * miss.tolerance) if miss else _RETREAT * too_slow
        tolerance = min(looser, LOOSEST)


def _search(
    case: Case,
    reference: Path,
    tolerance: float,
    too_slow: float,
    runs: int,
    cutoff: float,
    deadline: float,
) -> Generator[Point, None, float]:
    """In one process. Returns the loosest tolerance known to be too slow, if that ends it."""
    allowance = _OUR_SETUP * (SOLVERS[case.solver].module == "ours")

    def receive(patience: float) -> Any:
        if not pipe.poll(max(0, min(patience, deadline - perf_counter()))):
            raise TimeoutError
        message = pipe.recv()
        if isinstance(message, str):
            raise RuntimeError(message)
        return message

    with _process(_serve, case, reference, perf_counter()) as pipe:
        wanted: float | None = tolerance
        while wanted is not None and len(case.points) < (runs if case.best else runs + _MORE_TRIES):
            if wanted <= too_slow:
                return too_slow
            solving = False
            try:
                pipe.send(wanted)
                solving = receive(_SETUP_LIMIT)
                case.points.append(receive(cutoff + allowance + 2 * _REPEAT_BELOW))
            except TimeoutError:
                if perf_counter() >= deadline:
                    case.note = "out of time"
                elif solving:
                    return wanted
                else:
                    case.note = f"set-up cut off at {_SETUP_LIMIT:g} s"
                break
            except (EOFError, OSError, RuntimeError) as error:
                case.note = f"failed: {error or 'the process died'}"
                break
            yield case.points[-1]
            # A slow solver is not run again once it has landed close to the target.
            is_slow = sum(point.seconds for point in case.points) > cutoff / 6
            if is_slow and case.best and case.best.error > _CLOSE_SHARE * case.target:
                break
            wanted = next_tolerance(case.points, case.target, SOLVERS[case.solver].order)
    return 0.0


def reference_file(case: Case, folder: Path, deadline: float) -> Path | None:
    """The final state at a tight tolerance, kept in `folder`.

    None if the deadline comes first.
    """
    content = json.dumps([_load(case).table, case.reference_tolerance]).encode()
    digest = hashlib.sha256(content).hexdigest()[:12]
    path = folder / f"{Path(case.problem).stem}-{case.grid}-{digest}.npy"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with _process(_write_reference, case, path) as pipe:
            if not pipe.poll(None if math.isinf(deadline) else max(0, deadline - perf_counter())):
                return None
        if not path.exists():
            raise RuntimeError(f"the reference run of {case.setting} failed")
    return path


@contextmanager
def _process(work: Any, *arguments: Any) -> Iterator[Connection]:
    ours, theirs = _PROCESSES.Pipe()
    process = _PROCESSES.Process(target=work, args=(theirs, *arguments), daemon=True)
    process.start()
    theirs.close()
    try:
        yield ours
    finally:
        process.kill()
        process.join()
        ours.close()


def bare(name: str) -> Any:
    """A preset without monitors and saved times, since every solver gives only the final state."""
    from gpu_optml.equations.file import Problem

    preset = Problem.load(name)
    table = {key: value for key, value in preset.table.items() if key not in ("times", "monitor")}
    return Problem(table, preset.name)


def _load(case: Case) -> Any:
    return bare(case.problem).replace(grid=case.grid, t_end=case.t_end)


def _write_reference(pipe: Connection, case: Case, path: Path) -> None:
    problem = _load(case)
    solver = "pi" if math.prod(problem.description.shape[1:]) <= _FINEST_FOR_A_PAIR else OURS
    state = SOLVERS[solver].prepare(problem, case.reference_tolerance)().state
    draft = path.with_suffix(".part.npy")
    np.save(draft, state)
    draft.replace(path)
    pipe.send(True)


def _serve(pipe: Connection, case: Case, reference: Path, start: float) -> None:
    """For each tolerance: True when set-up is over, then a Point; or the text of an error."""
    try:
        problem = _load(case)
        while True:
            tolerance = pipe.recv()
            solve = SOLVERS[case.solver].prepare(problem, tolerance)
            pipe.send(True)
            outcome = solve()
            setup = perf_counter() - start - outcome.seconds
            repeats = [solve().seconds for _ in range(2 * (outcome.seconds < _REPEAT_BELOW))]
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            point = Point(
                tolerance=tolerance,
                error=float(
                    np.nan_to_num(
                        abs(outcome.state - np.load(reference)).max(),
                        nan=BLOWN_UP,
                        posinf=BLOWN_UP,
                    )
                ),
                seconds=min([outcome.seconds, *repeats]),
                setup_seconds=setup,
                peak_bytes=peak * (1 if sys.platform == "darwin" else 1024),
                evaluations=outcome.evaluations,
                settings=outcome.settings,
            )
            pipe.send(point)
            start = perf_counter()
    except Exception as error:
        pipe.send(f"{type(error).__name__}: {error}".splitlines()[0])
