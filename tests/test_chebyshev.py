"""`rkc3`: its order, its stability, where its stages lie, and the error test that goes with it."""

import math

import numpy as np
import pytest
from engine_support import forced_step
from hypothesis import given, settings
from hypothesis import strategies as st
from ivp_support import Counted, Heat

from gpu_optml import Plan, solve, solve_ivp
from gpu_optml.backends.array.engine import ArrayEngine
from gpu_optml.control.fixed_rules import pi_rule
from gpu_optml.core.cursor import Cursor
from gpu_optml.core.error_test import ERROR, MEAN, STRICT, ErrorTest
from gpu_optml.core.system import Goal
from gpu_optml.methods.chebyshev import MOST_STAGES, RKC3, stable_reach, stages_for

seeded = settings(derandomize=True, deadline=None, max_examples=40, database=None)
HEAT = Heat(64)
#: The last step over this one; 0 for a step that stands alone.
RATIOS = (0.0, 0.5, 0.8, 1.0, 2.0, 4.0)


def swing(t):
    return math.exp(math.sin(2 * t))


def towards_swing(t, y):
    return 2 * np.cos(2 * t) * y + swing(t) ** 2 - y * y


def swing_errors(count, stages, t_end=math.inf):
    """The largest true and estimated errors, with steps that vary by up to half."""
    engine = ArrayEngine(towards_swing, np.ones(1), Goal(0.0, t_end, 1e-30, 1.0))
    true, estimated = [], []
    # The first step is of second order, so it is short.
    for h in np.array([1 / 64, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, *[1, 1.5, 1.2, 0.8] * count]):
        estimated.append(forced_step(engine, RKC3, h / count, stages=stages)[ERROR])
        true.append(abs(engine.state[0] - swing(engine.cursor.t)))
    return np.array([max(true), max(estimated)])


@pytest.mark.parametrize("stages", [3, 4, 5, 12])
def test_the_error_and_its_estimate_are_of_third_order_with_varying_steps(stages):
    orders = np.log2(swing_errors(128, stages) / swing_errors(256, stages))
    assert orders == pytest.approx([3, 3], abs=0.1)


@pytest.mark.parametrize("stages", [3, 4, 12])
def test_a_step_that_stands_alone_is_of_second_order(stages):
    def error(h):
        engine = ArrayEngine(towards_swing, np.array([swing(0.3)]), Goal(0.3, 9.0, 1.0, 1.0))
        forced_step(engine, RKC3, h, stages=stages)
        return abs(engine.state[0] - swing(0.3 + h))

    assert math.log2(error(2**-9) / error(2**-10)) == pytest.approx(3, abs=0.1)


def growth(z, stages, ratio):
    """The larger root of the recurrence that a step is for y' = zy."""
    now, before = np.eye(2)[..., None] * np.ones_like(z)
    engine = ArrayEngine(lambda t, y: z * y, now, Goal(0.0, 9.0, 1.0, 1.0))
    engine.use(RKC3)
    engine.kept()["history"][...] = now - before
    engine.cursor.previous_step = ratio
    forced_step(engine, RKC3, 1.0, stages=stages)
    p, q = engine.state
    return abs(abs(p) + np.sqrt(p * p + 4 * q + 0j)) / 2


@pytest.mark.parametrize("stages", [3, 4, 5, 6, 7, 10, 33, 200, MOST_STAGES])
def test_steps_are_stable_up_to_the_stated_limit_and_not_far_beyond(stages):
    # Like the polynomial's extremes, the samples crowd towards both ends.
    fractions = np.sin(np.linspace(0, np.pi / 2, min(40 * stages, 3001))) ** 2
    for ratio in RATIOS:
        z = -stable_reach(stages, ratio) * np.r_[fractions, 2]
        with np.errstate(all="ignore"):
            *inside, beyond = growth(z, stages, ratio)
        assert max(inside) <= 1 + 1e-8, ratio
        assert not beyond <= 1
    assert stable_reach(stages, 1.0) >= 0.5 * (stages - 1) ** 2


@settings(seeded, max_examples=300)
@given(st.floats(-3, 6.2), st.sampled_from(RATIOS))
def test_the_fewest_stable_stages_are_taken(exponent, ratio):
    z = 10**exponent
    stages = stages_for(z, ratio)
    assert stable_reach(stages, ratio) >= z
    assert stages == 3 or stable_reach(stages - 1, ratio) < z


@settings(seeded, max_examples=300)
@given(st.floats(-3, 9), st.sampled_from([0.0, 1e-3, *np.geomspace(0.2, 9, 30)]), st.floats(0.1, 5))
def test_any_proposal_becomes_a_stable_step_whose_stages_have_room(exponent, previous, end):
    c = Cursor(previous_step=previous, stop=end, latest=end, radius=10**exponent)
    c.t_next = c.h = min(RKC3.stage_rules.fit(c, 1.0), end)
    c.stages = RKC3.stage_rules.count(c)
    assert 0 < c.h <= 1

    # A clipped stage would get a wrong time, and miss the exact answer to y' = t.
    fun = Counted(lambda t, y: np.array([t, -c.radius * y[1]]))
    engine = ArrayEngine(fun, np.array([0.0, 1.0]), Goal(0.0, end, 1.0, 1.0))
    engine.use(RKC3)
    engine.kept()["history"][0], engine.cursor.previous_step = -(previous**2) / 2, previous
    forced_step(engine, RKC3, c.h, c.radius)
    assert 0 <= min(fun.times) <= max(fun.times) <= end
    assert engine.state[0] == pytest.approx(c.h**2 / 2, rel=1e-7)
    assert abs(engine.state[1]) <= 1.5


@seeded
@given(
    st.lists(st.floats(0.001, 0.199), max_size=5, unique=True),
    st.sampled_from([1, -1]),
    st.sampled_from(["auto", "rkc3"]),
)
def test_no_stage_passes_the_end_or_a_stop(stops, sign, method):
    barriers, reached = np.array([*sorted(stops), 0.2]), [0.0]

    def fun(t, u):
        assert reached[-1] <= sign * t <= barriers[barriers > reached[-1]].min(initial=0.2)
        return sign * HEAT(t, u)

    options = {"t_stops": sign * barriers, "callback": lambda t, u: reached.append(sign * t)}
    result = solve_ivp(fun, (0, sign * 0.2), HEAT.exact(0), method, rtol=1e-6, **options)
    assert np.isin(barriers, reached).all()
    np.testing.assert_allclose(result.y_last, HEAT.exact(0.2), atol=1e-5)


def rod(reaction, initial, t_end, cells=40, diffusion=1, **more):
    field = {"diffusion": diffusion, "reaction": reaction, "initial": initial}
    field["boundary"] = {"gradient": 0}
    grid = {"x": {"from": 0, "to": 1, "cells": cells}}
    return {"t_end": t_end, "grid": grid, "fields": {"u": field}, **more}


on_both_engines = pytest.mark.parametrize("engine", ["fused", "array"])


@on_both_engines
@pytest.mark.parametrize("condition", ["0.3 < t < 0.55", "0.3 <= t <= 0.55"])
def test_no_stage_passes_a_switch_in_a_files_forcing(engine, condition):
    """Heating at a constant rate has no error, unless a stage sees the wrong side."""
    problem = rod(f"4*({condition})", 1, t_end=1)
    result = solve(problem, backend="numpy", engine=engine, method="rkc3", snapshots=4)
    assert result.rejected == 0
    np.testing.assert_allclose(result.snapshots.mean(axis=1), [1, 1, 1.8, 2, 2], rtol=1e-10)


@pytest.mark.parametrize("share", [0.0, 0.1, 0.5, 0.9, 0.99])
def test_a_radius_that_is_too_small_costs_rejections_and_no_accuracy(share):
    class Stubborn:
        def plan(self, cursor, sensors):
            cursor.proposal = cursor.proposal or 1e-4
            return Plan(RKC3, pi_rule(RKC3), 50, radius=share * HEAT.radius)

        def learn(self, cursor, log):
            pass

    result = solve_ivp(HEAT, (0, 0.2), HEAT.exact(0), controller=Stubborn(), rtol=1e-6)
    assert result.success and (result.n_rejected or share > 0.5)
    np.testing.assert_allclose(result.y, HEAT.exact(result.t), atol=2e-5)


def judged(*fields, kind=STRICT, rtol=1e-3, epsilon=1e-16, radius=0.0):
    """Each field is its largest error, change and size. The other 9,999 errors are 0."""
    peaks = [peak for error, change, size in fields for peak in (error, change, change, size)]
    measures = [sum(error**2 for error, *_ in fields), *peaks]
    test = ErrorTest.make(kind, 3, 10_000, len(fields), rtol, epsilon)
    return test.error(Cursor(h=1.0, radius=radius), measures)


def test_the_largest_component_counts_and_not_the_mean():
    assert judged((2.0, 1e9, 1.0)) == 2
    assert judged((2.0, 1e9, 1.0), kind=MEAN) == pytest.approx(0.02)


@pytest.mark.parametrize(("rtol", "share"), [(1e-3, 0.01), (1e-6, 1e-3)])
def test_each_fields_error_stays_a_small_share_of_its_own_change(rtol, share):
    assert judged((0.5, 1e9, 0), (3 * share, 1.0, 0), rtol=rtol) == pytest.approx(3, rel=1e-4)


def test_a_tiny_rtol_does_not_tighten_that_share_where_atol_rules():
    assert judged((1e-3, 1.0, 1e6), rtol=1e-15) == pytest.approx(1, rel=1e-3)


@pytest.mark.parametrize(("epsilon", "roundings"), [(2e-16, 1000), (1e-7, 10)])
def test_that_share_has_a_floor_that_covers_the_rounding(epsilon, roundings):
    assert judged((1e-8, 0, 0), epsilon=epsilon) == pytest.approx(1)
    floor = 1e-8 + roundings * epsilon * (4 + 96) * 1e3
    assert judged((floor, 0, 1e3), epsilon=epsilon, radius=96) == pytest.approx(1)


@pytest.mark.parametrize("method", ["auto", "rkc3"])
def test_an_oscillator_beside_a_large_rod_keeps_its_amplitude(method):
    def fun(t, y):
        return np.r_[np.diff(y[:-2], 2, prepend=0, append=0) * 1600, 30 * y[-1], -30 * y[-2]]

    result = solve_ivp(fun, (0, 10), np.r_[np.ones(400), 1, 0], method)
    assert math.hypot(*result.y_last[-2:]) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("method", ["auto", "rkc3"])
def test_an_instability_that_starts_below_atol_keeps_its_time(method):
    result = solve_ivp(lambda t, u: HEAT(t, u) + u * (1 - u), (0, 18), np.full(64, 1e-8), method)
    np.testing.assert_allclose(result.y_last, 1 / (1 + 1e8 * math.exp(-18)), atol=0.02)


#: The reaction, the start, and the state at t = 50.
QUIET = {
    "steady state": ("1 - u", "1 + cos(pi*x)", 1),
    "decay to 0": ("-20*u", "cos(pi*x)", 0),
    "start from zeros": ("t^2*exp(-t)", 0, 2),
    "all zeros": ("-u", 0, 0),
}


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("case", QUIET)
@on_both_engines
def test_the_rule_for_small_motion_never_stalls_a_file(engine, case, dtype):
    reaction, initial, final = QUIET[case]
    problem = rod(reaction, initial, t_end=50, cells=16, rtol=1e-4, atol=1e-6)
    result = solve(problem, backend="numpy", engine=engine, method="rkc3", dtype=dtype)
    assert result.accepted + result.rejected < 600
    np.testing.assert_allclose(result.state, final, atol=2e-3)


def test_the_rule_for_small_motion_never_stalls_a_state_that_slides_along_a_jump():
    problem = rod("-sign(u)", "cos(pi*x)", t_end=0.3)
    pi, chebyshev = (
        solve(problem, backend="numpy", controller="pi", method=m) for m in ("bs3", "rkc3")
    )
    assert chebyshev.rhs_evals < 30 * pi.rhs_evals
    np.testing.assert_allclose(chebyshev.state, pi.state, atol=1e-4)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("method", ["auto", "rkc3"])
@pytest.mark.parametrize(("wall", "start"), [(1, 1), (1, 0), (0, 1), (0, 0)])
def test_the_rule_for_small_motion_never_stalls_a_fun(wall, start, method, dtype):
    def fun(t, u):
        return np.diff(u, 2, prepend=wall, append=wall) * 1000

    result = solve_ivp(fun, (0, 50), np.full(30, start, dtype), method, max_steps=600)
    assert result.success
    np.testing.assert_allclose(result.y_last, wall, atol=1e-3)
