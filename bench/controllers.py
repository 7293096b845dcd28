"""Compares controllers and methods by their evaluations, which do not depend on the machine.

python -m bench.controllers [rkc] [auto] [model] [leaps]
"""

import argparse
from collections.abc import Callable, Iterable
from functools import cache, partial

import numpy as np
import scipy.integrate
import torch

from gpu_optml import solve, solve_ivp
from gpu_optml.methods.tables import PAIRS

from .processes import print_table, run_sections
from .suite import chebyshev_problems, controller_suite, held_out, not_diffusive

RKC_PROBLEMS, NOT_DIFFUSIVE = chebyshev_problems(), not_diffusive()
CASES = controller_suite() | held_out() | RKC_PROBLEMS | NOT_DIFFUSIVE
STIFF = ["the study's", "nonlinear diffusion", "coarsening", "driven heat", "van der Pol"]
STIFF += ["Fisher front", "nonlinear conduction"]
TOLERANCES, ERRORS = (1e-3, 1e-6, 1e-8), (1e-4, 1e-6)
LEAP_GRIDS = {"allen-cahn": 128, "brusselator": 64, "coarsening": 256}

Run = tuple[int, np.ndarray]  # the evaluations, and the final state


class Untrained(torch.nn.Module):
    """Leaves theory's factors as they are."""

    def forward(self, features):
        return 0 * features[:, 0]


#: The model is named, so that it trains however small the problem is.
CONTROLS = {
    "default": {},
    "pi": {"controller": "pi"},
    "trained": {"model": "logistic"},
    "untrained": {"model": Untrained()},
}


@cache
def ours(name: str, method: str, control: str, tolerance: float) -> Run:
    case = CASES[name]
    result = solve_ivp(
        case.fun, (0, case.t_end), case.y0, method, [case.t_end],
        rtol=tolerance, atol=tolerance, **CONTROLS[control],
    )  # fmt: skip
    assert result.success, result.message
    return result.nfev, result.y_last


@cache
def with_rkc(name: str, tolerance: float) -> Run:
    from extensisq import SSV2stab

    case, calls = CASES[name], []

    def fun(t, y):  # SSV2stab leaves its probes for the radius out of nfev
        calls.append(t)
        return case.fun(t, y.reshape(case.y0.shape)).ravel()

    result = scipy.integrate.solve_ivp(
        fun, (0, case.t_end), case.y0.ravel(), SSV2stab, [case.t_end],
        rtol=tolerance, atol=tolerance,
    )  # fmt: skip
    return len(calls), result.y.reshape(case.y0.shape)


def final_error(name: str, state: np.ndarray) -> float:
    return abs(state - ours(name, "tsit5", "pi", 1e-12)[1]).max()


def at_equal_error(name: str, run: Callable[[float], Run]) -> np.ndarray:
    """The evaluations at each of ERRORS, interpolated between runs but never extrapolated."""
    points = []
    for tolerance in 10.0 ** -np.arange(2, 12):
        evaluations, state = run(tolerance)
        points.append((final_error(name, state), evaluations))
        if points[-1][0] < min(ERRORS):
            break
    errors, costs = np.log(sorted(points)).T
    return np.exp(np.interp(np.log(ERRORS), errors, np.minimum.accumulate(costs)))


def over_best_pair(name: str, tolerance: float) -> tuple[float, str]:
    """`auto`'s evaluations over those of the best single pair, and that pair."""
    least, best = min((ours(name, pair, "default", tolerance)[0], pair) for pair in PAIRS)
    return ours(name, "auto", "default", tolerance)[0] / least, best


def with_mean(ratios: dict[str, Iterable[float]]) -> list[list[str]]:
    mean = np.exp(np.log([list(row) for row in ratios.values()]).mean(axis=0))
    rows = ratios | {"geometric mean": mean}
    return [[name, *(f"{value:.2f}" for value in row)] for name, row in rows.items()]


def rkc() -> None:
    auto = {n: at_equal_error(n, partial(ours, n, "auto", "default")) for n in RKC_PROBLEMS}
    peer = {n: at_equal_error(n, partial(with_rkc, n)) for n in RKC_PROBLEMS}
    rows = []
    for name, *ratios in with_mean({name: peer[name] / auto[name] for name in auto}):
        counts = (" / ".join(f"{c:,.0f}" for c in each.get(name, ())) for each in (auto, peer))
        rows.append([name, *counts, " / ".join(ratios)])
    print_table(
        "Evaluations at a largest final error of 1e-4 / 1e-6",
        ["Problem", "`solve_ivp`", "RKC", "Ratio"],
        rows,
    )


def auto() -> None:
    def cell(name, tolerance):
        ratio, best = over_best_pair(name, tolerance)
        if name in STIFF:
            chebyshev = ours(name, "rkc3", "default", tolerance)[0]
            automatic = ours(name, "auto", "default", tolerance)[0]
            ratio, best = max((ratio, best), (automatic / chebyshev, "rkc3"))
        return f"{ratio:.2f} `{best}`"

    names = [*NOT_DIFFUSIVE, "coarsening", "driven heat", "van der Pol", "Fisher front"]
    print_table(
        "auto's evaluations over the best single method's",
        ["Problem", *(f"{t:.0e}" for t in TOLERANCES)],
        [[name, *(cell(name, t) for t in TOLERANCES)] for name in names],
    )


def model() -> None:
    def row(name):
        pi, untrained, trained = (
            partial(ours, name, "rkc3", control) for control in ("pi", "untrained", "trained")
        )
        yield max(trained(t)[0] / pi(t)[0] for t in TOLERANCES)
        for other in (pi, untrained):
            yield from at_equal_error(name, trained) / at_equal_error(name, other)

    others = [f"{other}, error {e:.0e}" for other in ("`pi`", "untrained") for e in ERRORS]
    print_table(
        "rkc3: learned's evaluations over another controller's",
        ["Problem", "`pi`, worst tolerance", *others],
        with_mean({name: list(row(name)) for name in STIFF}),
    )


def leaps() -> None:
    def row(preset, pair, tolerance):
        def run(control, tolerance=tolerance):
            return solve(
                preset, backend="numpy", threads=1, grid=LEAP_GRIDS[preset], method=pair,
                rtol=tolerance, atol=tolerance, **CONTROLS[control],
            )  # fmt: skip

        pi, untrained, trained = map(run, ("pi", "untrained", "trained"))
        error = abs(trained.state - run("pi", 1e-12).state).max() / tolerance
        counts = (f"{each.rhs_evals:,}" for each in (pi, untrained, trained))
        return [preset, f"`{pair}`", f"{tolerance:.0e}", *counts, f"{error:.1f}"]

    settings = [("rkf45", 1e-4), ("rkf45", 1e-8), ("bs3", 1e-6)]
    print_table(
        "Leaps: evaluations, and the largest final error over the tolerance",
        ["Preset", "Pair", "Tolerance", "`pi`", "Untrained", "`learned`", "Error"],
        [row(preset, *setting) for preset in LEAP_GRIDS for setting in settings],
    )


if __name__ == "__main__":
    sections = {function.__name__: function for function in (rkc, auto, model, leaps)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=", ".join(sections))
    run_sections(parser, parser.parse_args().sections, sections)
