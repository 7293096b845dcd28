"""Events are found, located, and end the run when they should."""

import math

import numpy as np
import pytest
import scipy.integrate
from hypothesis import given, settings
from hypothesis import strategies as st
from ivp_support import PAIRS, Counted, assert_close, decay, event, on_every_library

from gpu_optml import solve_ivp

pytestmark = pytest.mark.filterwarnings("error")
TIGHT = {"rtol": 1e-8, "atol": 1e-8}


def rotate(t, y):
    return [y[1], -y[0]]


def clock(t, y):
    return [1]


@on_every_library
def test_direction_picks_the_crossings(lib):
    events = [event(lambda t, y: y[0], direction=d) for d in (0, 1, -1)]
    result = solve_ivp(rotate, (0, 9), lib([1, 0]), events=events, rtol=1e-6)
    for found, multiples in zip(result.t_events, ([1, 3, 5], [3], [1, 5]), strict=True):
        assert_close(found, np.array(multiples) * math.pi / 2, 1e-5)
    assert_close(result.y_events[0], [[0, -1], [0, 1], [0, -1]], 1e-5)
    assert result.status == 0


@on_every_library
def test_a_terminal_event_ends_every_output_there(lib):
    events = [lambda t, y: t - 0.6932, event(lambda t, y: y - 0.5, True), lambda t, y: t - 0.6931]
    result = solve_ivp(decay, (0, 9), lib([1]), dense_output=True, events=events, **TIGHT)
    assert (result.status, result.success) == (1, True)
    assert [len(times) for times in result.t_events] == [0, 1, 1]
    assert result.y_events[0].shape == (0,)
    assert result.t[-1] == result.t_events[1][0] == result.sol.t_max == result.t_last
    assert_close(result.y[:, -1], [0.5], 1e-15)


@on_every_library
def test_terminal_may_count_occurrences(lib):
    result = solve_ivp(rotate, (0, 99), lib([1, 0]), events=event(lambda t, y: y[0], terminal=2))
    assert_close(result.t_events[0], [math.pi / 2, 3 * math.pi / 2], 1e-2)


@on_every_library
@pytest.mark.parametrize("method", PAIRS)
def test_three_roots_of_a_cubic_are_all_found(lib, method):
    result = solve_ivp(
        lambda t, y: 3 * t**2 + 12 * t - 4, (-8, 4), lib([-120]), method, events=lambda t, y: y[0]
    )
    assert_close(result.t_events[0], [-6, -2, 2], 1e-10)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.sets(st.integers(1, 999), min_size=1, max_size=7))
def test_every_root_inside_a_single_step_is_found(thousandths):
    roots = np.array(sorted(thousandths)) / 1000
    result = solve_ivp(clock, (0, 1), [0], events=lambda t, y: np.prod(t - roots), first_step=1)
    assert result.n_accepted == 1
    assert_close(result.t_events[0], roots, 1e-12)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.floats(1, 60), st.floats(0, 0.95))
def test_an_event_far_faster_than_the_solution_is_followed(frequency, level):
    result = solve_ivp(clock, (0, 10), [0], events=lambda t, y: math.cos(frequency * t) - level)
    turns = 2 * math.pi * np.arange(100)
    roots = np.sort([*(turns + math.acos(level)), *(turns - math.acos(level))]) / frequency
    assert_close(result.t_events[0], roots[(roots > 0) & (roots <= 10)], 1e-9)


@on_every_library
def test_a_terminal_event_before_t_eval_leaves_y_empty(lib):
    result = solve_ivp(
        decay, (0, 1), lib([1]), t_eval=[1], events=event(lambda t, y: t - 0.5, True)
    )
    assert (result.t.shape, tuple(result.y.shape)) == ((0,), (1, 0))
    assert_close(result.t_events[0], [0.5], 1e-15)


@on_every_library
def test_a_condition_met_only_in_a_rejected_attempt_is_no_event(lib):
    lowest = []

    def fun(t, y):
        lowest.append(float(y[0]))
        return -5 * y

    result = solve_ivp(fun, (0, 1), lib([1]), events=event(lambda t, y: y[0], True), first_step=1)
    assert min(lowest) < 0 < result.n_rejected
    assert (result.status, len(result.t_events[0])) == (0, 0)


def test_a_root_on_a_steps_end_counts_once():
    events = [lambda t, y: t - 0.5, lambda t, y: t - 1]
    result = solve_ivp(decay, (0, 1), [1], events=events, t_stops=[0.5])
    assert [list(times) for times in result.t_events] == [[0.5], [1]]


@pytest.mark.parametrize("span", [(0, 4), (0, -4)])
@pytest.mark.parametrize("direction", [-1, 0, 1])
def test_roots_at_the_start_and_backward_directions_count_as_in_scipy(span, direction):
    options = {"events": event(lambda t, y: y[0], direction=direction), **TIGHT}
    theirs = scipy.integrate.solve_ivp(rotate, span, [0, 1], **options)
    assert_close(solve_ivp(rotate, span, [0, 1], **options).t_events[0], theirs.t_events[0], 1e-6)


def test_roots_are_as_sharp_on_a_tiny_time_scale():
    result = solve_ivp(
        lambda t, y: -1e18 * y, (0, 1e-18), [1], events=lambda t, y: y[0] - 0.5, **TIGHT
    )
    assert result.t_events[0] * 1e18 == pytest.approx([math.log(2)], rel=1e-6)


def test_a_jump_in_the_event_function_is_located():
    result = solve_ivp(clock, (0, 9), [0], events=lambda t, y: 1 if y[0] > math.pi else -1)
    assert_close(result.t_events[0], [math.pi], 1e-12)


@pytest.mark.parametrize("value", [0.0, 1.0, math.nan])
def test_a_constant_event_function_costs_four_calls_a_step(value):
    constant = Counted(lambda t, y: value)
    result = solve_ivp(rotate, (0, 9), [1, 0], events=constant)
    assert len(constant.times) <= 5 * result.n_accepted


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_event_function_that_is_all_rounding_is_not_searched_without_end(dtype):
    exchange = lambda t, y: [y[1] - y[0] + math.sin(t), y[0] - y[1] - math.sin(t)]  # noqa: E731
    total = Counted(lambda t, y: y[0] + y[1] - 1)
    result = solve_ivp(exchange, (0, 99), np.array([0.25, 0.75], dtype), events=total)
    assert len(total.times) < 500 * result.n_accepted


def test_an_event_function_may_scribble_on_its_argument():
    def scribble(t, y):
        y -= 0.5
        return y[0]

    result = solve_ivp(decay, (0, 1), [1], events=[scribble, scribble], **TIGHT)
    assert_close(np.ravel(result.t_events), [math.log(2)] * 2, 1e-7)
    assert_close(result.y[0], np.exp(-result.t), 1e-7)
