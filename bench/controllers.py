"""Compares controllers by their evaluations, which do not depend on the machine.

python -m bench.controllers [gains] [learning] [auto] [settings]
"""

import argparse
import itertools
from collections.abc import Callable, Iterable
from functools import cache

import numpy as np

from gpu_optml import solve_ivp
from gpu_optml.backends.array.engine import ArrayEngine
from gpu_optml.control.fixed_rules import FixedRule, pi_rule
from gpu_optml.control.leaps.advisor import Advisor, Prior
from gpu_optml.control.leaps.ladder import ladder_for
from gpu_optml.control.learned import Learned
from gpu_optml.control.settings import MODEL_NAMES, ControlSettings
from gpu_optml.core import rules
from gpu_optml.core.engine import Task
from gpu_optml.core.loop import integrate
from gpu_optml.methods.tables import METHODS, RKF45

from .processes import print_table
from .suite import controller_suite, held_out

TOLERANCES = (1e-4, 1e-6, 1e-8)
SUITE, HELD_OUT = controller_suite(), held_out()
CASES = SUITE | HELD_OUT
# The fixed weights are the best of these, over the very runs that they are judged on.
FIXED_PRIORS = [
    Prior(*values)
    for values in itertools.product((0.1, 0.2, 0.4, 0.6), (0.0, 0.15, 0.3), (1.0, 0.5), (0.0, 0.75))
]


@cache
def solved(name, method, controller, tolerance):
    """The evaluations, and the values at ten saved times."""
    case = CASES[name]
    times = np.linspace(0, case.t_end, 11)[1:]
    result = solve_ivp(
        case.fun, (0, case.t_end), case.y0, method, times,
        controller=controller, rtol=tolerance, atol=tolerance,
    )  # fmt: skip
    return result.nfev, result.y


def largest_error(name, method, controller, tolerance):
    """In units of the tolerance, over all components and saved times."""
    exact = solved(name, "tsit5", "pi", 1e-13)[1]
    return abs(solved(name, method, controller, tolerance)[1] - exact).max() / tolerance


def geometric_mean(values: Iterable[float]) -> float:
    return float(np.exp(np.mean(np.log(list(values)))))


def gains():
    def gain(name, tolerance):
        return (
            solved(name, "rkf45", "pi", tolerance)[0]
            / solved(name, "rkf45", "learned", tolerance)[0]
        )

    def errors(name, tolerance):
        return " / ".join(
            f"{largest_error(name, 'rkf45', c, tolerance):.1f}" for c in ("learned", "pi")
        )

    def rows(names):
        return [
            [
                name,
                *(f"{gain(name, t):.2f}" for t in TOLERANCES),
                *(errors(name, t) for t in TOLERANCES),
            ]
            for name in names
        ]

    def mean(label, names):
        means = (geometric_mean(gain(name, t) for name in names) for t in TOLERANCES)
        return [label, *(f"{value:.2f}" for value in means), "", "", ""]

    print_table(
        "rkf45: PI's evaluations over learned's, and the largest error / tolerance (learned / PI)",
        [
            "Problem",
            *(f"Gain, {t:.0e}" for t in TOLERANCES),
            *(f"Error, {t:.0e}" for t in TOLERANCES),
        ],
        [
            *rows(SUITE),
            mean("geometric mean of the first four", list(SUITE)[:4]),
            *rows(HELD_OUT),
            mean("geometric mean of the held-out four", HELD_OUT),
        ],
    )


def auto():
    def cell(name, tolerance):
        costs = {method: solved(name, method, "learned", tolerance)[0] for method in METHODS}
        best = min(costs, key=costs.get)
        ratio = solved(name, "auto", "learned", tolerance)[0] / costs[best]
        return f"{ratio:.2f} ({best}), {largest_error(name, 'auto', 'learned', tolerance):.1f}"

    print_table(
        "auto: its evaluations over the best single pair's, and its largest error / tolerance",
        ["Problem", *(f"{t:.0e}" for t in TOLERANCES)],
        [[name, *(cell(name, t) for t in TOLERANCES)] for name in CASES],
    )


def frozen(prior: Prior) -> Learned:
    """The learned controller with its weights held at `prior`."""

    class FrozenAdvisor(Advisor):
        def _fit(self, moves, change, damped):
            pass

    class Frozen(Learned):
        def make_advisor(self, tableau, sensors):
            return FrozenAdvisor(tableau, ControlSettings(), "cpu", sensors.noise_floor, prior)

    return Frozen(RKF45, (RKF45,), ControlSettings())


class OracleEngine(ArrayEngine):
    """Ignores the advice: tries the cycles ahead, for free, and takes the deepest that passes."""

    idle, dampers = 0, 2

    def run(self):
        c, cycles, everything = self.cursor, self._cycles, [np.inf] * rules.MAX_RUNGS**2
        if not c.rungs:
            return super().run()
        rules.begin(c, cycles, everything)
        damped = False
        while c.outcome == rules.RUNNING:
            if c.position == 0:
                c.wanted = self._deepest(min(c.rungs - 1, max(c.source_rung, 0) + 8))
                self.idle = 0 if c.wanted else self.idle + 1
                damped = 0 < c.wanted < c.source_rung and not damped
                c.position = -self.dampers * damped
                rules.propose(c, cycles)
            error = self.attempt(c.t, c.h, c.t_next)
            if rules.conclude(c, error, cycles, everything, self._log, self._trials):
                self.commit()
            if self.idle > 3:
                c.outcome, c.position, self.idle = rules.STALLED, 0, 0

    def _deepest(self, highest):
        cycles = ladder_for(self.tableau).cycles
        return next((rung for rung in range(highest, 0, -1) if self._passes(cycles[rung])), 0)

    def _passes(self, cycle):
        twin = ArrayEngine(self._fun, self.state, self.task)
        twin.cursor.t = t = self.cursor.t
        twin.use(self.tableau)
        for z in cycle:
            h = z / self.cursor.radius
            if not twin.attempt(t, h, t + h) <= 1:
                return False
            twin.cursor.t = t = t + h
            twin.commit()
        return True


class DampingOracle(OracleEngine):
    dampers = 4


def costs(names, make_controller: Callable[[], object], engine_type=ArrayEngine) -> np.ndarray:
    """Evaluations for each problem and tolerance."""
    table = np.zeros((len(names), len(TOLERANCES)))
    for (i, name), (j, tolerance) in itertools.product(enumerate(names), enumerate(TOLERANCES)):
        case = CASES[name]
        engine = engine_type(case.fun, case.y0, Task(0.0, case.t_end, tolerance, tolerance))
        with np.errstate(all="ignore"):
            for _ in integrate(engine, make_controller()):
                pass
        table[i, j] = engine.cursor.evaluations
    return table


def pi_costs(names) -> np.ndarray:
    return costs(names, lambda: FixedRule(RKF45, pi_rule(RKF45)))


def learning():
    names = list(SUITE)
    pi = pi_costs(names)
    fixed = {prior: costs(names, lambda prior=prior: frozen(prior)) for prior in FIXED_PRIORS}
    best = min(fixed, key=lambda prior: geometric_mean(fixed[prior].ravel()))
    columns = {
        "Fixed weights": fixed[best],
        "Trained": costs(names, lambda: Learned(RKF45, (RKF45,), ControlSettings())),
        "Oracle": np.minimum(
            *(costs(names, lambda: frozen(best), o) for o in (OracleEngine, DampingOracle))
        ),
    }
    parts = [*enumerate(names), (slice(None), "geometric mean")]
    print_table(
        f"rkf45: gain over PI, as the geometric mean of three tolerances. Best fixed: {best}",
        ["Problem", *columns],
        [
            [label, *(f"{geometric_mean((pi / c)[rows].ravel()):.3f}" for c in columns.values())]
            for rows, label in parts
        ],
    )


def settings():
    names = list(SUITE)
    pi = pi_costs(names)
    tried = {
        "threshold": (0.0, 0.3, 0.6, 0.8),
        "window": (3, 10, 30),
        "samples": (3, 10, 30),
        "model": MODEL_NAMES,
    }

    def gain(**setting):
        table = costs(names, lambda: Learned(RKF45, (RKF45,), ControlSettings(**setting)))
        return f"{geometric_mean((pi / table).ravel()):.3f}"

    print_table(
        "rkf45: mean gain over PI, with one setting changed",
        ["Setting", "Value: gain"],
        [
            [name, ", ".join(f"{value}: {gain(**{name: value})}" for value in values)]
            for name, values in tried.items()
        ],
    )


if __name__ == "__main__":
    sections = {function.__name__: function for function in (gains, learning, auto, settings)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=sections, help=", ".join(sections))
    for section in parser.parse_args().sections:
        sections[section]()
