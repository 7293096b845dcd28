"""`auto` for a user's `fun`: hands the run to an implicit solver while that costs less.

Costs are in evaluations of `fun`, by formula. An implicit solver is tried when stability has
set the cost of our steps for a while, and the formula promises a clear gain. The run comes back
if the solver gives up, if the stiffness is gone, or if the gain fails to appear.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from ..backends.array.delegating import DelegatingEngine
from ..core.cursor import STALLED, Cursor
from ..core.delegation import Delegation
from ..core.plan import Log, Plan
from ..methods.chebyshev import RKC3
from ..methods.guarded_solvers import GuardedSolver
from ..methods.tables import PAIRS, TSIT5
from .auto import Auto
from .implicit_cost import Structure
from .method_choice import Spectrum

_AT_THE_LIMIT = 0.6  # of the stable step: the least that `auto` takes where stability holds it
# At a tight tolerance, stiffness spoils a pair's accuracy well inside its limit. So a far smaller
# share counts as stiff in a run of so many stable steps that no pair would finish it.
_NEAR_THE_LIMIT, _HOPELESS = 0.05, 1e8
_WORTH_LOADING = 20_000  # a pair's evaluations, which take about as long as importing SciPy
_STIFF_STEPS = 8  # stable steps in a row. A fast turn in a non-stiff solution is over sooner
_GLIMPSE = 4  # Chebyshev steps, which may grow tenfold each, before the next decision
_LARGEST_DENSE = 1000  # values. A larger Jacobian holds more memory than a user would expect
_GAIN = 2.0  # that the formula must promise, since it is rough
_START_STEPS = 60  # in which a solver works up to its order and step
_USUAL_STEPS = 1000  # in a stiff run
_BOOKKEEPING = 6.0  # of one of our steps
_BDF_COSINE = 0.7  # nearer the imaginary axis, BDF formulas of fifth order are unstable
_TRIAL, _STINT = 500, 1000  # steps before a solver's cost is judged, at first and after that


@dataclass
class _Stint:
    """A solver's time so far. The counts are those at the start of its last plan."""

    solver: GuardedSolver
    t: float = 0.0
    evaluations: int = 0
    factorisations: int = 0
    has_paid: bool = False


class HandOver:
    """Wraps `auto`. `describe` is called once, if the problem proves stiff."""

    def __init__(
        self, auto: Auto, describe: Callable[[DelegatingEngine], Structure | None]
    ) -> None:
        self._auto, self._describe = auto, describe
        self._structure: Structure | None = None
        self._is_described = False
        self._stint: _Stint | None = None
        self._start, self._accepted, self._radius = 0.0, 0, 0.0  # as our last plan began
        self._stiff_steps = 0.0
        self._setbacks, self._next_trial = 0, 0

    def plan(self, cursor: Cursor, engine: DelegatingEngine) -> Plan | Delegation:
        if self._stint is not None and not self._still_pays(self._stint, cursor, engine):
            self._hand_back(self._stint, cursor, engine)
        if self._stint is None:
            plan = self._auto.plan(cursor, engine)
            has_news, solver = plan.radius > 0 and cursor.accepted > self._accepted, None
            if has_news and (self._is_held(plan, cursor, engine) or plan.method.stabilised):
                solver = self._cheaper_solver(cursor, engine)
            self._start, self._accepted, self._radius = cursor.t, cursor.accepted, plan.radius
            if solver is None:
                return plan
            if self._stiff_steps < _STIFF_STEPS:
                is_dear = plan.method.stabilised
                return replace(plan, attempts=min(plan.attempts, _GLIMPSE)) if is_dear else plan
            self._stint = _Stint(solver)
        stint = self._stint
        stint.t, stint.evaluations = cursor.t, cursor.evaluations
        stint.factorisations = engine.tally.factorisations
        return Delegation(stint.solver, _STINT if stint.has_paid else _TRIAL)

    def learn(self, cursor: Cursor, log: Log) -> None:
        if self._stint is None:
            self._auto.learn(cursor, log)

    def _is_held(self, plan: Plan, cursor: Cursor, engine: DelegatingEngine) -> bool:
        """Whether the last plan's steps were as long as a pair's stability allows, or longer."""
        spectrum, pair = self._auto.spectrum(engine), PAIRS.get(plan.method.name, TSIT5)
        # A pair's far shorter limit on the imaginary axis also binds where nothing is stiff.
        stable = max(spectrum.stable_step(pair.name), pair.stability_limit / plan.radius)
        # The radius of one moment may be a peak, so those before and after the plan must agree.
        stable_steps = (cursor.t - self._start) / stable * min(self._radius / plan.radius, 1.0)
        is_long = cursor.evaluations > _WORTH_LOADING
        is_hopeless = is_long and engine.t_end - cursor.t > _HOPELESS * stable
        share = _NEAR_THE_LIMIT if is_hopeless else _AT_THE_LIMIT
        is_held = stable_steps > share * (cursor.accepted - self._accepted)
        self._stiff_steps = self._stiff_steps + stable_steps if is_held else 0.0
        return is_held

    def _cheaper_solver(self, cursor: Cursor, engine: DelegatingEngine) -> GuardedSolver | None:
        spectrum, remaining = self._auto.spectrum(engine), engine.t_end - cursor.t
        is_brief = remaining < _WORTH_LOADING * spectrum.pace(TSIT5.name, math.inf)
        if is_brief or cursor.evaluations < self._next_trial:
            return None
        if not self._is_described:
            self._structure, self._is_described = self._describe(engine), True
        structure = self._structure
        if structure is None or (structure.width is None and engine.size > _LARGEST_DENSE):
            return None
        # Stability hides the step that accuracy would allow, so both sides get a usual one.
        taken = (cursor.t - self._start) / (cursor.accepted - self._accepted)
        step = min(max(taken, remaining / _USUAL_STEPS), cursor.max_step)
        steps = _START_STEPS + remaining / min(step, cursor.stiff_pulse)
        affordable = _our_cost(spectrum, step, remaining) / (_GAIN * steps)
        names = [
            name
            for name in structure.solvers
            if structure.step_cost(name) < affordable
            and (name == "Radau" or spectrum.cosine >= _BDF_COSINE)
        ]
        if not names:
            return None
        name, is_noisy = names[self._setbacks % len(names)], self._setbacks > 0
        return GuardedSolver(name, engine.goal, structure.fun, structure.options, is_noisy)

    def _still_pays(self, stint: _Stint, cursor: Cursor, engine: DelegatingEngine) -> bool:
        has_failed = cursor.outcome == STALLED
        if not cursor.attempts:
            return False
        estimate = engine.estimated_radius()
        if not estimate.value > 0:
            return not has_failed
        cursor.radius = estimate.value
        spectrum = Spectrum(estimate.value, estimate.cosine, engine.t_end - engine.t_start)
        elapsed = cursor.t - stint.t
        step = elapsed / cursor.attempts
        if step < TSIT5.stability_limit / spectrum.radius:
            return False  # the stiffness is gone, or LSODA has stuck to its explicit formulas
        factorisations = engine.tally.factorisations - stint.factorisations
        assert self._structure is not None
        algebra = self._structure.algebra_cost(stint.solver.name, cursor.attempts, factorisations)
        spent = cursor.evaluations - stint.evaluations + algebra
        # The radius of this moment may be far below that of the whole plan.
        pays = spent < _GAIN * _our_cost(spectrum, step, elapsed)
        stint.has_paid |= pays
        return pays and not has_failed

    def _hand_back(self, stint: _Stint, cursor: Cursor, engine: DelegatingEngine) -> None:
        if not stint.has_paid:
            # The next solver gets a turn, once our steps have cost as much as this attempt.
            self._setbacks += 1
            wasted = cursor.evaluations - stint.evaluations
            wait = min(wasted * 2 ** (self._setbacks - 1), cursor.evaluations)
            self._next_trial = cursor.evaluations + wait
        self._stint, self._stiff_steps, self._accepted = None, 0.0, cursor.accepted
        cursor.proposal = min(cursor.proposal, 1 / cursor.radius if cursor.radius else math.inf)
        cursor.proposal = cursor.h = max(cursor.proposal, 100 * math.ulp(cursor.t))
        self._auto.refresh(cursor, engine)


def _our_cost(spectrum: Spectrum, step: float, time: float) -> float:
    """Of covering this much time with the better of our methods, if accuracy allows this step."""
    costs = []
    for method in (TSIT5, RKC3):
        if taken := min(step, spectrum.stable_step(method.name)):
            costs.append(time / spectrum.pace(method.name, taken) + _BOOKKEEPING * time / taken)
    return min(costs)
