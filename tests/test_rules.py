"""The loop and its rules alone, on an engine whose errors are scripted."""

import math
from itertools import cycle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu_optml import IntegrationError
from gpu_optml.backends.host_loop import HostLoopEngine
from gpu_optml.control.fixed_rules import FixedRule, classic_rule, pi_rule
from gpu_optml.control.leaps.cycles import DAMPING_GAIN, MAX_RUNGS, Cycles
from gpu_optml.control.leaps.ladder import ladder_for
from gpu_optml.core.cursor import HALTED, STALLED
from gpu_optml.core.error_test import PEAKS
from gpu_optml.core.loop import Switch, integrate
from gpu_optml.core.plan import Plan
from gpu_optml.core.system import Goal, Radius
from gpu_optml.methods import RKC3
from gpu_optml.methods.tables import BS3, RKF45

LADDER = ladder_for(RKF45)


class Scripted(HostLoopEngine):
    """`error` takes the step. `calls` tells what the loop asked for, and at which time."""

    name, state = "scripted", None

    def __init__(self, error, t_end=1e9, t_start=0.0):
        super().__init__(Goal(t_start, t_end, 1.0, 1.0), size=1, fields=1, epsilon=1e-16)
        self.error, self.calls = error, []

    def times_of(self, call):
        return [t for name, t in self.calls if name == call]

    def kept(self):
        return {}

    def _switch_to(self, method):
        self.calls.append((method.name, self.cursor.t))

    def refresh_slope(self):
        self.calls.append(("slope", self._slope_time()))

    def attempt(self):
        self.calls += [("stage", self.cursor.time_at(fraction)) for fraction in (0.0, 1.0)]
        return [self.error(self.cursor.h) ** 2, *[0.0] * PEAKS]

    def commit(self):
        self.calls.append(("commit", self.cursor.t))

    def first_step(self, error_order):
        return 0.01

    def spectral_radius(self, afresh=True):
        return Radius(1.0, is_bound=True)

    def estimated_radius(self):
        return Radius(1.0, is_bound=False)


class Replay:
    """A controller that takes turns with its plans, and keeps what it is told."""

    def __init__(self, *plans):
        self._plans, self.logs = cycle(plans), []

    def plan(self, cursor, sensors):
        cursor.proposal = cursor.proposal or 1.0
        return next(self._plans)

    def learn(self, cursor, log):
        self.logs.append(log.attempts)


def steps_after(errors, rule):
    script = iter([*errors, 0.5])
    engine = Scripted(lambda h: next(script))
    engine.cursor.stop, engine.cursor.proposal = 1e9, 1.0
    engine.load(Plan(RKF45, rule, len(errors) + 1))
    engine.run()
    return engine.log().attempts[1:, 1]


def cycles_up_to(deepest):
    """A controller which believes that a rung will pass if it is at most `deepest`."""
    advice = torch.zeros(DAMPING_GAIN + 1, dtype=torch.float64)
    advice[:DAMPING_GAIN].view(MAX_RUNGS, MAX_RUNGS)[:, 1 : deepest + 1] = math.inf
    rule = Cycles(LADDER.table, damper=3.0, rungs=len(LADDER.leaps))
    return Replay(Plan(RKF45, rule, 50, advice, radius=1.0))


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
    st.sampled_from([RKF45, RKC3]),
)
def test_only_small_errors_pass_and_every_stop_is_hit(errors, stops, deepest, method):
    script, reached = iter(errors), []
    engine = Scripted(lambda h: next(script, 0.1), t_end=301.0)
    controller = cycles_up_to(deepest) if deepest else FixedRule(method, pi_rule(method), 1e9)
    try:
        log = attempts_of(engine, controller, stops, lambda: reached.append(engine.cursor.t))
    except IntegrationError:  # rejected so often that the step underflowed
        assert not deepest
        return
    assert reached == [*stops, 301.0]
    assert np.array_equal(log[:, 3] == 1, log[:, 2] <= 1)
    assert len(engine.times_of("commit")) == log[:, 3].sum() == engine.cursor.accepted
    assert log[:, 1] @ log[:, 3] == pytest.approx(301.0)


@pytest.mark.parametrize("attempts", [1, 1000])
def test_a_switch_is_seen_from_either_side_and_is_no_stop(attempts):
    engine, reached = Scripted(lambda h: 0.1, t_end=9.0), []
    switches = [Switch(t - 0.01, t, t + 0.01) for t in (0.0, 2.5, 4.0, 9.0)]
    controller = Replay(Plan(RKF45, pi_rule(RKF45), attempts))
    attempts_of(engine, controller, [4.0], lambda: reached.append(engine.cursor.t), switches)
    assert reached == [4.0, 9.0]
    assert {2.5, 4.0} < set(engine.times_of("commit"))
    assert engine.times_of("slope") == [2.51, 4.01]
    assert not any(s.before < t < s.after for s in switches for t in engine.times_of("stage"))


def test_the_controller_learns_from_every_plan_but_the_last():
    controller = Replay(Plan(RKF45, pi_rule(RKF45), 3, longest=1.0))
    log = attempts_of(Scripted(lambda h: 0.01, t_end=10.0), controller)
    assert [len(rows) for rows in controller.logs] == [3, 3, 3]
    assert np.array_equal(np.concatenate(controller.logs), log[:-1])


@pytest.mark.parametrize(("switches", "end"), [([], 3.7), ([Switch(2.4, 2.5, 2.6)], 2.5)])
def test_a_plan_ends_at_its_time_or_at_a_switch_before(switches, end):
    engine, plan = Scripted(lambda h: 0.1), Plan(RKF45, pi_rule(RKF45), 99, until=3.7)
    next(integrate(engine, Replay(plan), switches=switches))
    assert engine.cursor.t == end


def test_a_plan_ends_when_its_patience_does():
    script = iter([0.5, 2.0, 0.5, 2.0])
    controller = Replay(Plan(RKF45, pi_rule(RKF45), 99, patience=2))
    _, log = next(integrate(Scripted(lambda h: next(script)), controller))
    assert log.attempts[:, 3].tolist() == [1, 0, 1, 0]


def test_the_engine_switches_only_when_the_method_changes_and_then_has_no_history():
    engine = Scripted(lambda h: 0.01, t_end=4.0)
    plans = [Plan(method, pi_rule(method), 1, longest=1.0) for method in (BS3, BS3, RKF45)]
    attempts_of(engine, Replay(*plans))
    assert (engine.times_of("bs3"), engine.times_of("rkf45")) == ([0, 3], [2])
    assert engine.cursor.evaluations == 3 * BS3.cost + RKF45.cost
    engine.use(RKC3)
    assert engine.cursor.previous_step == 0


def test_an_observer_can_halt_the_run_in_mid_plan():
    engine = Scripted(lambda h: 0.1)
    engine.commit = lambda: setattr(engine.cursor, "outcome", HALTED)
    assert len(attempts_of(engine, Replay(Plan(RKF45, pi_rule(RKF45), 99)))) == 1


def test_a_run_of_cycles_ends_with_a_whole_cycle_scaled_down():
    log = attempts_of(Scripted(lambda h: 0.1, t_end=500.0), cycles_up_to(12), stops=[200.0])
    steps = LADDER.cycles[12]
    assert log[1 : 1 + len(steps), 1] == pytest.approx(steps)
    for end in (200.0, 500.0):
        before = log[log[:, 0] < end, 1]
        tails = (before[-len(c) :] / c for c in LADDER.cycles)
        assert any(np.ptp(scale) < 1e-9 and scale[0] <= 1 for scale in tails)


def test_a_rejected_leap_is_followed_by_damping_and_a_lower_rung():
    engine = Scripted(lambda h: 2.0 if h > LADDER.leaps[11] + 0.01 else 0.1, t_end=100.0)
    steps = attempts_of(engine, cycles_up_to(12))[:5, 1]
    assert steps == pytest.approx([LADDER.leaps[0], LADDER.leaps[12], 3, 3, LADDER.leaps[11]])


def test_cycles_stall_at_once_when_the_model_trusts_no_rung():
    engine = Scripted(lambda h: 0.1)
    next(integrate(engine, cycles_up_to(0)))
    assert (engine.cursor.outcome, engine.cursor.attempts) == (STALLED, 4)


@pytest.mark.parametrize(("error", "cause"), [(2.0, "underflowed"), (math.nan, "NaN")])
def test_a_step_that_never_passes_stops_the_run_with_its_time(error, cause):
    engine = Scripted(lambda h: error, t_start=1000.0, t_end=1001.0)
    with pytest.raises(IntegrationError, match=f"t = 1000: .*{cause}"):
        attempts_of(engine, FixedRule(RKF45, pi_rule(RKF45)))
