"""The loop and its rules alone, on an engine whose errors are scripted."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu_optml import IntegrationError
from gpu_optml.backends.host_loop import HostLoopEngine
from gpu_optml.control.fixed_rules import FixedRule, classic_rule, pi_rule
from gpu_optml.control.leaps.ladder import ladder_for
from gpu_optml.core import rules
from gpu_optml.core.engine import Task
from gpu_optml.core.loop import integrate
from gpu_optml.core.plan import Cycles, Plan
from gpu_optml.methods.tables import RKF45

LADDER = ladder_for(RKF45)


class Scripted(HostLoopEngine):
    name, state = "scripted", None

    def __init__(self, error, t_end=1e9, t_start=0.0):
        super().__init__(Task(t_start, t_end, 1.0, 1.0))
        self.error, self.committed = error, 0

    def use(self, tableau):
        pass

    def attempt(self, t, h, t_next):
        return self.error(h)

    def commit(self):
        self.committed += 1

    def first_step(self, error_order):
        return 0.01

    def spectral_radius(self, afresh=True):
        return 1.0


def steps_after(errors, rule):
    script = iter([*errors, 0.5])
    engine = Scripted(lambda h: next(script))
    engine.cursor.stop, engine.cursor.proposal = 1e9, 1.0
    engine.load(Plan(RKF45, rule, len(errors) + 1))
    engine.run()
    return engine.log().attempts[1:, 1]


class AlwaysCycles(FixedRule):
    """Believes that a rung will pass if it is at most `deepest`."""

    def __init__(self, deepest):
        advice = torch.zeros(rules.MAX_RUNGS, rules.MAX_RUNGS, dtype=torch.float64)
        advice[:, 1 : deepest + 1] = math.inf
        self._plan = Plan(
            RKF45, Cycles(LADDER.table, len(LADDER.leaps), 1.0, 3.0), 50, advice.ravel()
        )

    def plan(self, cursor, sensors):
        return self._plan


def attempts_of(engine, controller, *more, **options):
    return np.concatenate(
        [log.attempts for _, log in integrate(engine, controller, *more, **options)]
    )


def test_classic_follows_the_studys_formula():
    factors = [0.8 * 0.5**-0.2, 1.5, 0.8 * 2**-0.2, 1.0, 0.2]
    steps = steps_after([0.5, 0.0, 2.0, 1e-6, 1e9], classic_rule(RKF45))
    assert steps == pytest.approx(np.cumprod(factors))


def test_pi_follows_its_formula():
    factors = [0.9 * 0.5**-0.14, 0.9 * 0.1**-0.14 * 0.5**0.08, 0.9 * 3**-0.2, 5.0, 0.2]
    steps = steps_after([0.5, 0.1, 3.0, 0.0, math.nan], pi_rule(RKF45))
    assert steps == pytest.approx(np.cumprod(factors))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from([0.0, 0.3, 1.0, 1.0001, 50.0, math.inf, math.nan]), max_size=40),
    st.lists(st.floats(0.001, 300), max_size=6, unique=True).map(sorted),
    st.integers(0, 20),
)
def test_whatever_the_plan_only_small_errors_pass_and_every_stop_is_hit(errors, stops, deepest):
    script, reached = iter(errors), []
    engine = Scripted(lambda h: next(script, 0.1), t_end=301.0)
    controller = AlwaysCycles(deepest) if deepest else FixedRule(RKF45, pi_rule(RKF45), 1e9)
    try:
        log = attempts_of(engine, controller, stops, lambda: reached.append(engine.cursor.t))
    except IntegrationError:  # rejected so often that the step underflowed
        assert not deepest
        return
    assert reached == [*stops, 301.0]
    assert np.array_equal(log[:, 3] == 1, log[:, 2] <= 1)
    assert engine.committed == log[:, 3].sum() == engine.cursor.accepted
    assert log[:, 1] @ log[:, 3] == pytest.approx(301.0)


def test_a_run_of_cycles_ends_with_a_whole_cycle_scaled_down():
    log = attempts_of(Scripted(lambda h: 0.1, t_end=500.0), AlwaysCycles(12), marks=[200.0])
    cycle = LADDER.cycles[12]
    assert log[1 : 1 + len(cycle), 1] == pytest.approx(cycle)
    for end in (200.0, 500.0):
        before = log[log[:, 0] < end, 1]
        tails = (before[-len(c) :] / c for c in LADDER.cycles)
        assert any(np.ptp(scale) < 1e-9 and scale[0] <= 1 for scale in tails)


def test_a_rejected_leap_is_followed_by_damping_and_a_lower_rung():
    engine = Scripted(lambda h: 2.0 if h > LADDER.leaps[11] + 0.01 else 0.1, t_end=100.0)
    steps = attempts_of(engine, AlwaysCycles(12))[:5, 1]
    assert steps == pytest.approx([LADDER.leaps[0], LADDER.leaps[12], 3, 3, LADDER.leaps[11]])


def test_cycles_stall_at_once_when_the_model_trusts_no_rung():
    engine = Scripted(lambda h: 0.1)
    next(integrate(engine, AlwaysCycles(0)))
    assert (engine.cursor.outcome, engine.cursor.attempts) == (rules.STALLED, 4)


@pytest.mark.parametrize(("error", "cause"), [(2.0, "underflowed"), (math.nan, "NaN")])
def test_a_step_that_never_passes_stops_the_run_with_its_time(error, cause):
    engine = Scripted(lambda h: error, t_start=1000.0, t_end=1001.0)
    with pytest.raises(IntegrationError, match=f"t = 1000: .*{cause}"):
        attempts_of(engine, FixedRule(RKF45, pi_rule(RKF45)))
