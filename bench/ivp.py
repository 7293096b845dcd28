"""Speed and memory of solve_ivp beside SciPy's and torchdiffeq's dopri5.

    python -m bench.ivp [SECTION ...] [--smoke]

Every solver gets the same right-hand side. solve_ivp keeps its default method and controller,
unless a table names one. Times are the least of several runs, taken in turns.
"""

import argparse
import math
import subprocess
import sys
import tracemalloc
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
import scipy.integrate

from bench.processes import print_table, run_sections
from gpu_optml import solve_ivp

Rows = Iterator[list[Any]]
DEFAULT = {"rtol": 1e-3, "atol": 1e-6}
MEDIUM = {"rtol": 1e-6, "atol": 1e-6}
TIGHT = {"rtol": 1e-8, "atol": 1e-8}
STIFF = {"rtol": 1e-6, "atol": 1e-12}
IMPLICIT = ("LSODA", "BDF", "Radau")


@dataclass(frozen=True)
class Case:
    """The state is flat, because SciPy takes no other."""

    name: str
    fun: Callable
    y0: Any
    t_end: float

    def ours(self, **options: Any) -> Any:
        return solve_ivp(self.fun, (0, self.t_end), self.y0, **options)

    def scipy(self, **options: Any) -> Any:
        return scipy.integrate.solve_ivp(self.fun, (0, self.t_end), self.y0, **options)

    def reference(self, times: Any) -> np.ndarray:
        return self.scipy(method="DOP853", t_eval=times, rtol=1e-13, atol=1e-13).y


def small_cases() -> list[Case]:
    def rigid_body(t: float, y: np.ndarray) -> list:
        return [y[1] * y[2], -y[0] * y[2], -0.51 * y[0] * y[1]]

    def van_der_pol(t: float, y: np.ndarray) -> np.ndarray:
        return np.array([y[1], (1 - y[0] ** 2) * y[1] - y[0]])

    def predation(t: float, y: np.ndarray) -> np.ndarray:
        return np.array([y[0] * (1.5 - y[1]), y[1] * (y[0] - 3)])

    def orbit(t: float, y: np.ndarray) -> np.ndarray:
        return np.concatenate([y[2:], -y[:2] / (y[:2] @ y[:2]) ** 1.5])

    def arenstorf(t: float, y: np.ndarray) -> list:
        moon, earth = 0.012277471, 0.987722529
        near = earth / ((y[0] + moon) ** 2 + y[1] ** 2) ** 1.5
        far = moon / ((y[0] - earth) ** 2 + y[1] ** 2) ** 1.5
        along = y[0] + 2 * y[3] - near * (y[0] + moon) - far * (y[0] - earth)
        return [y[2], y[3], along, y[1] * (1 - near - far) - 2 * y[2]]

    return [
        Case("decay to t = 1", lambda t, y: -y, np.ones(1), 1),
        Case("decay to t = 10", lambda t, y: -y, np.ones(1), 10),
        Case("DETEST A3", lambda t, y: y * math.cos(t), np.ones(1), 20),
        Case("DETEST B5", rigid_body, np.array([0.0, 1, 1]), 20),
        Case("DETEST E2", van_der_pol, np.array([2.0, 0]), 20),
        Case("Lotka-Volterra", predation, np.array([10.0, 5]), 15),
        Case("Kepler, e = 0.5", orbit, np.array([0.5, 0, 0, math.sqrt(3)]), 20),
        Case(
            "Arenstorf", arenstorf, np.array([0.994, 0, 0, -2.0015851063790825]), 17.06521656015796
        ),
    ]


def stiff_cases() -> list[Case]:
    """From Hairer and Wanner, Solving Ordinary Differential Equations II, IV.10."""

    def robertson(t: float, y: np.ndarray) -> list:
        slow, back, fast = 0.04 * y[0], 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
        return [back - slow, slow - back - fast, fast]

    def hires(t: float, y: np.ndarray) -> list:
        bound = 280 * y[5] * y[7] - 1.81 * y[6]
        return [
            -1.71 * y[0] + 0.43 * y[1] + 8.32 * y[2] + 0.0007,
            1.71 * y[0] - 8.75 * y[1],
            -10.03 * y[2] + 0.43 * y[3] + 0.035 * y[4],
            8.32 * y[1] + 1.71 * y[2] - 1.12 * y[3],
            -1.745 * y[4] + 0.43 * y[5] + 0.43 * y[6],
            0.69 * y[3] + 1.71 * y[4] - 0.43 * y[5] - 1.12 * y[6] - bound,
            bound,
            -bound,
        ]

    def van_der_pol(t: float, y: np.ndarray) -> list:
        return [y[1], 1000 * (1 - y[0] ** 2) * y[1] - y[0]]

    return [
        Case("Robertson", robertson, np.array([1.0, 0, 0]), 1e11),
        Case("HIRES", hires, np.array([1.0, 0, 0, 0, 0, 0, 0, 0.0057]), 321.8122),
        Case("van der Pol, μ = 1,000", van_der_pol, np.array([2.0, 0]), 3000),
    ]


def heat(n: int, t_end: float) -> Case:
    def fun(t: float, u: np.ndarray) -> np.ndarray:
        change = -2 * u
        change[1:] += u[:-1]
        change[:-1] += u[1:]
        return change * (n + 1) ** 2

    x = np.arange(1, n + 1) / (n + 1)
    return Case(f"heat, {n} unknowns", fun, np.sin(np.pi * x) + 4 * x * (1 - x), t_end)


def allen_cahn(n: int, t_end: float, xp: Any = np) -> Case:
    def fun(t: float, flat: Any) -> Any:
        u = flat.reshape(n, n)
        around = xp.roll(u, 1, 0) + xp.roll(u, -1, 0) + xp.roll(u, 1, 1) + xp.roll(u, -1, 1)
        return ((around - 4 * u) * n**2 + 10 * (u - u * u * u)).reshape(-1)

    wave = 2 * np.pi * np.arange(n) / n
    start = 0.5 + 0.3 * np.outer(np.sin(wave), np.cos(2 * wave)) + 0.2 * np.cos(wave)
    return Case(f"Allen-Cahn, {n}²", fun, xp.asarray(start.ravel()), t_end)


@dataclass(frozen=True)
class Bench:
    """Each section yields its heading row, then the others."""

    smoke: bool

    @property
    def side(self) -> int:
        return 16 if self.smoke else 128

    def race(self, *calls: Callable[[], Any]) -> tuple[list[float], list[Any]]:
        """The least time and the result of each call, over half a second of turns.

        A turn shorter than a few seconds is taken at least twice.
        """
        best, results = [math.inf] * len(calls), [None] * len(calls)
        began, turns = perf_counter(), 0
        while not turns or (not self.smoke and perf_counter() - began < (3 if turns == 1 else 0.5)):
            for i, call in enumerate(calls):
                start = perf_counter()
                results[i] = call()
                best[i] = min(best[i], perf_counter() - start)
            turns += 1
        return best, results

    def small(self) -> Rows:
        """Small non-stiff systems, at equal tolerance"""
        yield ["Problem", "rtol", "Steps", "Ours", "RK45", "Speed-up", "Error", "RK45's error"]
        for case in small_cases():
            exact = case.reference([case.t_end])[:, 0]
            for options in (DEFAULT, TIGHT):
                times, both = self.race(
                    partial(case.ours, **options), partial(case.scipy, **options)
                )
                errors = [_error(result.y[:, -1], exact) for result in both]
                yield [
                    case.name,
                    f"{options['rtol']:.0e}",
                    both[0].n_accepted,
                    *_pair(times),
                    *errors,
                ]

    def work(self) -> Rows:
        """Evaluations at equal error, as a multiple of RK45's"""
        levels, ratios = (1e-3, 1e-6, 1e-9), []
        yield ["Problem", *(f"Error {level:.0e}" for level in levels)]
        for case in small_cases()[1:]:
            times = np.linspace(0, case.t_end, 21)
            exact, needed = case.reference(times), []
            for solve in (case.ours, case.scipy):
                tolerances = np.logspace(-1, -13, 8 if self.smoke else 49)
                runs = [solve(t_eval=times, rtol=tol, atol=tol) for tol in tolerances]
                runs = [run for run in runs if run.success]
                errors = np.array([abs(run.y - exact).max() for run in runs])
                counts = np.array([run.nfev for run in runs])
                needed.append([_count_at(level, errors, counts) for level in levels])
            ratios.append(np.divide(*needed))
            yield [case.name, *(f"{ratio:.2f}" for ratio in ratios[-1])]
        yield ["Geometric mean", *(f"{mean:.2f}" for mean in np.exp(np.log(ratios).mean(axis=0)))]

    def stiff(self) -> Rows:
        """Very stiff systems with no method named, at rtol 1e-6 and atol 1e-12"""
        yield ["Problem", "Ours", *IMPLICIT, "Against the best", "Relative error", "The best's"]
        for case in stiff_cases()[: 1 if self.smoke else None]:
            exact = case.scipy(method="LSODA", rtol=1e-12, atol=1e-20).y[:, -1]
            theirs = [partial(case.scipy, method=method, **STIFF) for method in IMPLICIT]
            times, results = self.race(partial(case.ours, **STIFF), *theirs)
            best = 1 + int(np.argmin(times[1:]))
            errors = [_error(results[i].y[:, -1] / exact, 1) for i in (0, best)]
            yield [case.name, *map(_seconds, times), f"{times[0] / times[best]:.2f}", *errors]

    def named(self) -> Rows:
        """With one of SciPy's methods named, as a multiple of SciPy's own time"""
        yield ["Problem", "Method", "Ours", "SciPy", "Ratio"]
        explicit = [(case, ("RK23", "RK45", "DOP853"), MEDIUM) for case in small_cases()[4::3]]
        implicit = [(case, IMPLICIT, STIFF) for case in stiff_cases()]
        for case, methods, options in (explicit + implicit)[: 1 if self.smoke else None]:
            for method in methods:
                both = (case.ours, case.scipy)
                times = self.race(*(partial(solve, method=method, **options) for solve in both))[0]
                yield [case.name, method, *map(_seconds, times), f"{times[0] / times[1]:.2f}"]

    def diffusive(self) -> Rows:
        """Diffusive problems, at equal tolerance"""
        yield [
            *("Problem", "rtol", "Ours", "RK45", "Speed-up"),
            *("Evaluations", "RK45's", "Error", "RK45's error"),
        ]
        heat(20, 1).ours(model="logistic")  # loads torch, which is no part of these times
        for case in (heat(20 if self.smoke else 200, 0.1), allen_cahn(self.side, 0.1)):
            end = [case.t_end]
            exact = case.scipy(t_eval=end, rtol=1e-12, atol=1e-12).y
            for options in (DEFAULT, MEDIUM, TIGHT):
                calls = [partial(solve, t_eval=end, **options) for solve in (case.ours, case.scipy)]
                times, both = self.race(*calls)
                yield [
                    *(case.name, f"{options['rtol']:.0e}", *_pair(times)),
                    *(result.nfev for result in both),
                    *(_error(result.y, exact) for result in both),
                ]

    def torch(self) -> Rows:
        """torch tensors on the CPU: ours at tolerance 1e-6, dopri5 at that and at equal error"""
        import torch
        from torchdiffeq import odeint

        def van_der_pol(t: float, y: torch.Tensor) -> torch.Tensor:
            return torch.stack([y[1], (1 - y[0] ** 2) * y[1] - y[0]])

        torch.manual_seed(0)
        network = torch.nn.Sequential(
            torch.nn.Linear(8, 32), torch.nn.Tanh(), torch.nn.Linear(32, 8)
        ).double()
        yield [
            "Problem",
            "dopri5's tolerance",
            "Ours",
            "dopri5",
            "Speed-up",
            "Error",
            "dopri5's error",
        ]
        for case in (
            Case("DETEST E2", van_der_pol, torch.tensor([2.0, 0.0]).double(), 20),
            Case("network, 64 × 8", lambda t, y: network(y), torch.randn(64, 8).double(), 20),
            allen_cahn(self.side, 0.03, torch),
        ):
            span = torch.tensor([0, case.t_end], dtype=torch.float64)
            theirs = partial(odeint, case.fun, case.y0, span, method="dopri5")
            with torch.no_grad():
                exact = theirs(rtol=1e-11, atol=1e-11)[-1]
                ours = partial(case.ours, t_eval=[case.t_end], **MEDIUM)
                target = float(abs(ours().y_last - exact).max())
                # Errors are nearly proportional to the tolerance.
                matched = 1e-6 * target / float(abs(theirs(**MEDIUM)[-1] - exact).max())
                for tol in (1e-6, matched):
                    times, (result, path) = self.race(ours, partial(theirs, rtol=tol, atol=tol))
                    errors = _error(result.y_last, exact), _error(path[-1], exact)
                    yield [case.name, f"{tol:.1e}", *_pair(times), *errors]

    def features(self) -> Rows:
        """Saved times, dense output and events, at rtol = atol = 1e-6"""
        yield ["Problem", "Asked for", "Ours", "RK45", "Speed-up", "Against the end alone"]
        for case in (small_cases()[4], allen_cahn(self.side, 0.02)):
            end, level, plain = {"t_eval": [case.t_end]}, 0.65, 0.0
            for name, options in {
                "the end": end,
                "every step": {},
                "200 times": {"t_eval": np.linspace(0, case.t_end, 200)},
                "dense output": {**end, "dense_output": True},
                "an event": {**end, "events": lambda t, y, level=level: y[0] - level},
            }.items():
                calls = [partial(solve, **options, **MEDIUM) for solve in (case.ours, case.scipy)]
                times = self.race(*calls)[0]
                plain = plain or times[0]
                yield [case.name, name, *_pair(times), f"{times[0] / plain:.2f}"]

    def memory(self) -> Rows:
        """Peak memory with t_eval=[end], in copies of the state beyond what fun uses"""
        yield ["Problem", "Steps", "Ours", "RK45"]
        y0 = np.ones(self.side**2 * 4)
        for case in (
            Case("decay", lambda t, y: -y, y0, 10),
            allen_cahn(2 * self.side, 0.001),
            allen_cahn(2 * self.side, 0.005),
        ):
            options = {"t_eval": [case.t_end], **MEDIUM}
            steps = case.ours(**options).n_accepted
            own = _peak(partial(case.fun, 0, case.y0))
            peaks = [_peak(partial(solve, **options)) for solve in (case.ours, case.scipy)]
            yield [case.name, steps, *(f"{(peak - own) / case.y0.nbytes:.1f}" for peak in peaks)]

    def first(self) -> Rows:
        """The first call in a fresh process, imports included, and the second"""
        yield ["Problem", "Solver", "First call", "Second call", "Imports torch"]
        for name, fun, y0, t_end in (
            ("decay to t = 10", "-y", "[1.0]", 10),
            (
                "heat, 200 unknowns",
                "np.diff(y, 2, prepend=0, append=0) * 201**2",
                "np.sin(np.pi * np.arange(1, 201) / 201)",
                0.001 if self.smoke else 0.1,
            ),
        ):
            for module in ("gpu_optml", "scipy.integrate"):
                script = _FIRST_CALL.format(module=module, fun=fun, y0=y0, t_end=t_end)
                runs = [
                    subprocess.check_output([sys.executable, "-c", script], text=True).split()
                    for _ in range(1 if self.smoke else 3)
                ]
                first, second = (min(float(run[i]) for run in runs) for i in (0, 1))
                yield [name, module, _seconds(first), _seconds(second), runs[0][2]]


_FIRST_CALL = """
import sys, time
marks = [time.perf_counter()]
import numpy as np
from {module} import solve_ivp
for _ in range(2):
    solve_ivp(lambda t, y: {fun}, (0, {t_end}), {y0})
    marks.append(time.perf_counter())
print(*np.diff(marks), "yes" if "torch" in sys.modules else "no")
"""
SECTIONS = ("small", "work", "stiff", "named", "diffusive", "torch", "features", "memory", "first")


def _count_at(level: float, errors: np.ndarray, counts: np.ndarray) -> float:
    """From a line through the nearest runs, since one run's error is off by a factor of a few."""
    distances = np.log(errors / level)
    nearest = np.argsort(abs(distances))[: max(len(errors) // 4, 2)]
    return math.exp(np.polyfit(distances[nearest], np.log(counts[nearest]), 1)[1])


def _peak(call: Callable[[], Any]) -> int:
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def _seconds(time: float) -> str:
    return f"{time:.3g} s" if time >= 0.1 else f"{time * 1e3:.3g} ms"


def _pair(times: list[float]) -> list[str]:
    return [*map(_seconds, times), f"{times[1] / times[0]:.2f}"]


def _error(values: Any, exact: Any) -> str:
    return f"{float(abs(values - exact).max()):.0e}"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m bench.ivp", description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--smoke", action="store_true", help="tiny sizes, to try the script")
    options = parser.parse_args(arguments)

    def show(name: str) -> None:
        section = getattr(Bench(options.smoke), name)
        heads, *rows = section()
        print_table(f"### {section.__doc__}", heads, rows)

    run_sections(parser, options.sections, {name: partial(show, name) for name in SECTIONS})


if __name__ == "__main__":
    main()
