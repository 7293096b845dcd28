"""Redoes the study's experiment: its table, with error and time, and its plots.

    python -m bench.study [--grid 128] [--seeds 3] [--out FOLDER]

Runs are deterministic, so a seed stirs the initial state by 1e-14. That is enough to change a
sequence of steps that hovers at the stability limit, and with it the model's samples.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from gpu_optml import Problem, Tableau, solve
from gpu_optml.control.leaps.ladder import ladder_for
from gpu_optml.discrete.grid import Grid
from gpu_optml.discrete.initial import initial_state
from gpu_optml.methods.tables import RKF45

from .processes import print_table


class SignSlip(Tableau):
    """The study's program had +3544/2565 in the last row, and took the pair for a 4(5) still."""

    order = error_order = 5


def sign_slip() -> Tableau:
    *rows, last = RKF45.a
    slipped = (*last[:2], -last[2], *last[3:])
    return SignSlip("rkf45-slip", [*rows, slipped], RKF45.b, RKF45.embedded)


def study_settings(cells: int) -> dict[str, dict]:
    models = [("hinge", max(cells // 100, 1), 10)]
    models += [(model, 25, k) for model in ("hinge", "perceptron") for k in (10, 5)]
    return {
        "classic": {"controller": "classic"},
        **{
            f"shrink, {model}, o = {o}, k = {k}": {
                "controller": "shrink", "model": model, "observations": o, "samples": k,
            }
            for model, o, k in models
        },
        "pi": {"controller": "pi"},
        "learned": {"controller": "learned"},
    }  # fmt: skip


def stirred(problem: Problem, seed: int) -> Problem:
    start = initial_state(Grid(problem.description))[0]
    start += 1e-14 * np.random.default_rng(seed).standard_normal(start.shape)
    return Problem(
        problem.table | {"fields": {"u": problem.table["fields"]["u"] | {"initial": start}}}
    )


def table(problem: Problem, method: Tableau, seeds: int, exact: np.ndarray) -> list[list[str]]:
    def spread(values):
        low, high = min(values), max(values)
        return f"{low:,}" if low == high else f"{low:,} to {high:,}"

    rows = []
    for label, settings in study_settings(exact.size).items():
        runs = [
            solve(stirred(problem, seed), backend="numpy", method=method, **settings)
            for seed in range(seeds)
        ]
        rows.append(
            [
                label,
                spread([run.accepted for run in runs]),
                spread([run.rejected for run in runs]),
                f"{max(abs(run.state - exact).max() for run in runs):.0e}",
                f"{np.median([run.solve_seconds for run in runs]):.2f}",
            ]
        )
    return rows


def draw_study(problem: Problem, path: Path) -> None:
    """The first two components, and the steps, for the baseline, the study's model and ours."""
    runs = {
        "classic, with the sign slip": {"controller": "classic", "method": sign_slip()},
        "shrink": {"controller": "shrink", "model": "hinge"},
        "learned": {"controller": "learned", "method": "rkf45"},
    }
    figure = Figure(figsize=(11, 5.5), layout="constrained")
    above, below = figure.subplots(2, len(runs), sharex=True, sharey="row")
    for (title, settings), components, steps in zip(runs.items(), above, below, strict=True):
        saved = solve(problem, backend="numpy", snapshots=100, **settings)
        components.plot(saved.times, saved.snapshots[:, 0, :2], label=["u[0, 0]", "u[0, 1]"])
        t, h, _, accepted = solve(problem, backend="numpy", log=True, **settings).log.T
        passed = accepted == 1
        steps.semilogy(t[passed], h[passed], ".", markersize=1.5, label="accepted")
        steps.semilogy(t[~passed], h[~passed], "x", color="C3", markersize=4, label="rejected")
        components.set_title(f"{title}: {len(t):,} attempts")
        steps.set_xlabel("t")
    above[0].legend()
    below[0].legend(markerscale=2)
    below[0].set_ylabel("step size")
    figure.savefig(path, dpi=80)


def draw_cycle(path: Path, leap: float = 30) -> None:
    """How one cycle of rkf45 amplifies and damps the modes."""
    ladder, limit = ladder_for(RKF45), RKF45.stability_limit
    cycle = np.array(ladder.cycles[ladder.rungs_within(leap) - 1])
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    steps, modes = figure.subplots(1, 2)
    colours = [f"C{i}" for i in range(len(cycle))]
    steps.bar(1 + np.arange(len(cycle)), cycle, color=colours)
    steps.axhline(limit, color="black", label=f"stability limit, {limit:.2f}")
    steps.axhline(cycle.mean(), color="black", linestyle="--", label=f"mean, {cycle.mean():.2f}")
    steps.set(xlabel="step", ylabel="step size × spectral radius", title="A cycle")
    steps.legend()
    x = np.linspace(0, 1, 800)
    growth = np.cumprod(abs(np.polyval(RKF45.stability_polynomial, -np.outer(cycle, x))), axis=0)
    for curve, colour in zip(growth, colours, strict=True):
        modes.semilogy(x, curve, color=colour)
    modes.axhline(1, color="black")
    modes.set(
        xlabel="mode's decay rate / spectral radius", ylabel="amplification", ylim=(1e-3, 1e6)
    )
    modes.set_title("After each step")
    figure.savefig(path, dpi=80)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m bench.study", description=__doc__)
    parser.add_argument("--grid", type=int, default=128)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results")
    options = parser.parse_args(arguments)
    problem = Problem.load("allen-cahn").replace(grid=options.grid)
    exact = solve(problem, backend="numpy", controller="pi", rtol=1e-13, atol=1e-13).state
    heads = ["Controller", "Accepted", "Rejected", "Largest error", "Seconds"]
    for title, method in ("Fehlberg's table", RKF45), ("With the sign slip", sign_slip()):
        print_table(title, heads, table(problem, method, options.seeds, exact))
    options.out.mkdir(parents=True, exist_ok=True)
    draw_study(problem, options.out / "study.png")
    draw_cycle(options.out / "cycle.png")
    print(f"\nPlots: {options.out}")


if __name__ == "__main__":
    main()
