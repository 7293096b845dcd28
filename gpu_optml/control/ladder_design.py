"""Designs a pair's ladder of stable cycles. To rebuild the stored ones:

    python -m gpu_optml.control.ladder_design

A cycle z₁…zₙ multiplies the mode at fraction x of the spectral radius by ∏R(-zᵢx). For each
leap, a linear programme finds the best mix of shorter steps that keeps this below 1; the mix
is rounded to whole steps, polished, and put in the order that amplifies noise least.
"""

import json

import numpy as np
from scipy.optimize import linprog, minimize

from ..methods.pairs import Tableau
from ..methods.tables import PAIRS
from .leaps.cycles import MAX_RUNGS
from .leaps.ladder import STORE, Ladder, noise_peak

_LEAP_RATIO = 1.12  # between the leaps tried
_LEAST_PROGRESS = 1.035  # in mean step, from one rung to the next
_HIGHEST_PEAK = 1e14  # past this, round-off alone fails any useful tolerance
_ROOT_FLOOR = 0.01  # no cycle may rely on |R| being smaller than this
_ROUNDINGS = ((1, -1), (1, 0), (1, 1), (1.02, 1))  # factors on, and additions to, a mix's count
_BLINDNESS = 50  # how much more a step may amplify a mode than its error estimate shows


def design_ladder(tableau: Tableau, longest: int) -> Ladder:
    """Cycles of up to `longest` steps. The first is the one step that damps the most."""
    limit = tableau.stability_limit
    z = np.linspace(0.5 * limit, limit, 500)
    cycles = [z[[np.argmin(_log_growth(tableau, z))]].round(4)]
    best, leap = limit, 1.2 * limit
    while len(cycles) < MAX_RUNGS and _error_estimate_sees(tableau, leap):
        cycle = _best_cycle(tableau, leap)
        leap *= _LEAP_RATIO
        if cycle is None:
            if leap > 10 * max(cycles[-1][0], limit):
                break
            continue
        if len(cycle) > longest:
            break
        if cycle.mean() >= _LEAST_PROGRESS * best:
            cycle = _order(tableau, cycle)
            if noise_peak(tableau, cycle) > _HIGHEST_PEAK:
                break
            # A better cycle around the same leap replaces the rung below.
            if len(cycles) > 1 and cycle[0] < 1.02 * cycles[-1][0]:
                cycles.pop()
            cycles.append(cycle)
            best = cycle.mean()
    peaks = [float(f"{noise_peak(tableau, cycle):.4g}") for cycle in cycles]
    return Ladder(tableau, [cycle.tolist() for cycle in cycles], peaks)


def _error_estimate_sees(tableau: Tableau, leap: float) -> bool:
    z = np.linspace(tableau.stability_limit, leap, 2000)
    growth = abs(np.polyval(tableau.stability_polynomial, -z))
    seen = abs(np.polyval(tableau.error_polynomial, -z))
    return bool(np.all(growth <= 1 + _BLINDNESS * seen))


def _log_growth(tableau: Tableau, z: np.ndarray) -> np.ndarray:
    growth = np.polyval(tableau.stability_polynomial, -z)
    return 0.5 * np.log((growth**2 + _ROOT_FLOOR**2) / (1 + _ROOT_FLOOR**2))


def _modes(leap: float, count: int) -> np.ndarray:
    return np.union1d(np.geomspace(0.5 / leap, 1, count), np.linspace(0.2, 1, count // 2))


def _allowed(x: np.ndarray) -> np.ndarray:
    """Asking for some contraction keeps noise from piling up from cycle to cycle."""
    return -np.minimum(0.3, 3 * x)


def _best_cycle(tableau: Tableau, leap: float) -> np.ndarray | None:
    """The stable cycle with the largest mean step, among those with one step near `leap`."""
    x = _modes(leap, 160)
    sizes = np.geomspace(0.3 * tableau.stability_limit, max(leap / 2, tableau.stability_limit), 150)
    growth = _log_growth(tableau, np.outer(x, sizes))
    room = _allowed(x) - _log_growth(tableau, leap * x)
    # Dinkelbach's iteration, since the mean is a ratio. Asking for a tenth more than the last
    # mean keeps it from piling up ever more leaps of middling size.
    mean = leap
    for _ in range(4):
        mix = linprog(mean - sizes, A_ub=growth, b_ub=room, bounds=(0, leap))
        if not mix.success:
            return None
        mean = max((leap + mix.x @ sizes) / (1 + mix.x.sum()), tableau.stability_limit)
        mean *= 1.1

    total = mix.x.sum()
    candidates = []
    for count in sorted({max(1, round(total * share) + extra) for share, extra in _ROUNDINGS}):
        for shift in (0.3, 0.7):
            quantiles = (np.arange(count) + shift) * total / count
            steps = sizes[np.searchsorted(np.cumsum(mix.x), quantiles)]
            candidates.append(_polish(tableau, np.append(steps, leap)))
    return max((c for c in candidates if c is not None), key=np.mean, default=None)


def _polish(tableau: Tableau, steps: np.ndarray) -> np.ndarray | None:
    """The nearby stable cycle of as many steps that goes furthest, with no longer a leap."""
    leap = steps.max()
    if len(steps) > 24:
        sizes, counts = np.unique(steps, return_counts=True)
    else:  # equal steps would never move apart
        sizes, counts = steps * np.linspace(0.97, 1, len(steps)), np.ones(len(steps), int)
    x = _modes(leap, 200)
    slope = np.polyder(tableau.stability_polynomial)

    def slack(log_sizes: np.ndarray) -> np.ndarray:
        return _allowed(x) - _log_growth(tableau, np.outer(x, np.exp(log_sizes))) @ counts

    def slack_jacobian(log_sizes: np.ndarray) -> np.ndarray:
        z = np.outer(x, np.exp(log_sizes))
        growth = np.polyval(tableau.stability_polynomial, -z)
        return counts * z * growth * np.polyval(slope, -z) / (growth**2 + _ROOT_FLOOR**2)

    result = minimize(
        lambda log_sizes: -counts @ np.exp(log_sizes) / leap,
        np.log(sizes),
        jac=lambda log_sizes: -counts * np.exp(log_sizes) / leap,
        bounds=[(np.log(size / 2), np.log(min(2 * size, leap))) for size in sizes],
        constraints={"type": "ineq", "fun": slack, "jac": slack_jacobian},
        method="SLSQP",
        options={"maxiter": 60, "ftol": 1e-5},
    )
    cycle = np.repeat(np.exp(result.x).round(4), counts)
    sizes, counts = np.unique(cycle, return_counts=True)
    x = _modes(leap, 2000)
    stable = _log_growth(tableau, np.outer(x, sizes)) @ counts <= 0.5 * _allowed(x)
    return cycle if stable.all() else None


def _order(tableau: Tableau, steps: np.ndarray) -> np.ndarray:
    """The leap first; then such that no stretch after it, or up to it, amplifies much."""
    steps = np.sort(steps)[::-1]
    z = -np.outer(steps, _modes(steps[0], 100))
    growth = _log_growth(tableau, -z)
    seen = np.log(np.maximum(abs(np.polyval(tableau.error_polynomial, z)), 1e-3))

    def harm(order: np.ndarray) -> float:
        rest = order[1:]
        since_leap = np.cumsum(growth[rest], axis=0) - growth[rest]
        until_leap = np.cumsum(growth[rest[::-1]], axis=0)
        parts = since_leap + seen[rest], until_leap
        return sum(float(np.log(np.exp(np.clip(2 * part, -60, 600)).sum())) for part in parts)

    # Bit-reversed ranks spread the steps of each size evenly around the cycle.
    order = np.argsort([int(f"{rank:016b}"[::-1], 2) for rank in range(len(steps))])
    least, random = harm(order), np.random.default_rng(0)
    for _ in range(min(40 * (len(steps) - 2), 1500)):
        source, target = random.integers(1, len(steps), 2)
        moved = np.insert(np.delete(order, source), target, order[source])
        if (value := harm(moved)) < least:
            order, least = moved, value
    return steps[order]


def main() -> None:
    entries = []
    for name, tableau in PAIRS.items():
        ladder = design_ladder(tableau, longest=400)
        cycles = ",\n".join(f"   {json.dumps(cycle)}" for cycle in ladder.cycles)
        body = f'  "peaks": {json.dumps(ladder.peaks)},\n  "cycles": [\n{cycles}\n  ]'
        entries.append(f' "{name}": {{\n{body}\n }}')
        for cycle, peak in zip(ladder.cycles, ladder.peaks, strict=True):
            gain = np.mean(cycle) / tableau.stability_limit
            print(
                f"{name}: leap {cycle[0]:.1f}, {len(cycle)} steps, gain {gain:.2f}, peak {peak:.1e}"
            )
    STORE.write_text("{\n" + ",\n".join(entries) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
