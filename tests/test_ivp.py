"""solve_ivp gives right answers, in the form that a SciPy user expects, on every library."""

import math
import pickle

import numpy as np
import pytest
import scipy.integrate
from ivp_support import METHODS, PAIRS, Counted, assert_close, decay, event, on_every_library

from gpu_optml import solve_ivp
from gpu_optml.core.arrays import to_host

pytestmark = pytest.mark.filterwarnings("error")
TIGHT = {"rtol": 1e-8, "atol": 1e-8}

# Hull, Enright and others' DETEST problems, with their values at t = 20.
DETEST = {
    "A3": (lambda t, y: y * math.cos(t), [1], [2.491650271850414]),
    "B5": (
        lambda t, y: [y[1] * y[2], -y[0] * y[2], -0.51 * y[0] * y[1]],
        [0, 1, 1],
        [-0.9396570798729192, -0.3421177754000779, 0.7414126596199957],
    ),
    "E2": (
        lambda t, y: (y[1], (1 - y[0] ** 2) * y[1] - y[0]),
        [2, 0],
        [2.008149762174948, -0.04250887527320057],
    ),
}


@on_every_library
@pytest.mark.parametrize("name", DETEST)
def test_detest_values_are_met(lib, name):
    fun, y0, expected = DETEST[name]
    result = solve_ivp(fun, (0, 20), lib(y0), **TIGHT)
    assert (result.success, result.status, result.t[-1]) == (True, 0, 20)
    assert_close(result.y[:, -1], expected, 3e-7)


@pytest.mark.parametrize("method", PAIRS)
@pytest.mark.parametrize("name", DETEST)
def test_error_falls_in_proportion_to_the_tolerance(name, method):
    fun, y0, expected = DETEST[name]
    tolerances = np.logspace(-5, -8, 4) if method == "bs3" else np.logspace(-6, -11, 6)
    errors = [
        abs(solve_ivp(fun, (0, 20), y0, method, rtol=tol, atol=tol).y[:, -1] - expected).max()
        for tol in tolerances
    ]
    # tsit5's leading error term is so small that the next, which falls faster, shows too.
    steepest = 1.4 if method == "tsit5" else 1.2
    assert 0.8 < np.polyfit(np.log(tolerances), np.log(errors), 1)[0] < steepest


@on_every_library
@pytest.mark.parametrize("shape", [(), (1,), (3,), (2, 3), (2, 1, 3), (0,)])
@pytest.mark.parametrize("method", ["auto", "rkc3"])
def test_results_have_the_shape_of_y0_and_a_last_axis_of_time(lib, method, shape):
    start = 1.0 + np.arange(math.prod(shape)).reshape(shape)
    times = np.array([0, 0.3, 1])
    expected = np.multiply.outer(start, np.exp(-times))
    result = solve_ivp(
        decay,
        (0, 1),
        lib(start),
        method,
        t_eval=times,
        dense_output=True,
        events=lambda t, y: t - 0.3,
        rtol=1e-4,
    )
    assert type(result.y) is type(lib(start))
    assert_close(result.y, expected, 1e-3)
    assert_close(result.sol(times), expected, 1e-3)
    assert_close(result.sol(0.3), expected[..., 1], 1e-3)
    assert_close(result.y_events[0], expected[None, ..., 1], 1e-3)
    assert_close(result.y_last, expected[..., 2], 1e-3)
    steps = solve_ivp(decay, (0, 1), lib(start), method, rtol=1e-4)
    assert_close(steps.y, np.multiply.outer(start, np.exp(-steps.t)), 1e-3)


@on_every_library
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_the_state_keeps_its_dtype_while_time_is_float64(lib, dtype):
    rate = -1 + 2j if "complex" in dtype else -1
    y0 = lib([1, 2], dtype)
    result = solve_ivp(
        lambda t, y: rate * y, (0, 1), y0, t_eval=[0.5, 1], dense_output=True, rtol=1e-5
    )
    assert result.y.dtype == result.sol(0.1).dtype == y0.dtype
    assert result.t.dtype == np.float64
    assert_close(result.y, np.outer([1, 2], np.exp(rate * result.t)), 3e-5)


@on_every_library
def test_results_of_another_precision_are_cast_to_the_states(lib):
    result = solve_ivp(lambda t, y: lib([2 * t]), (0, 1), lib([0], "float32"))
    assert result.y.dtype == lib.xp.float32
    assert_close(result.y_last, [1], 1e-6)


@on_every_library
def test_y0_is_neither_changed_nor_shared(lib):
    y0 = lib([[1, 2], [3, 4]]).T
    result = solve_ivp(decay, (0, 1), y0)
    assert_close(y0, [[1, 3], [2, 4]], 0)
    y0[...] = 0
    assert_close(result.y[..., 0], [[1, 3], [2, 4]], 0)


@on_every_library
def test_everything_sees_true_times_on_a_backward_span(lib):
    fun, callback = Counted(lambda t, y: t * y), Counted(lambda t, y: None)
    times = np.array([3, 2.5, 1.25, 1])
    result = solve_ivp(
        fun,
        (3, 1),
        lib([1]),
        t_eval=times,
        dense_output=True,
        events=lambda t, y: t - 2.25,
        t_stops=[1.5, 2],
        callback=callback,
        log=True,
        **TIGHT,
    )
    assert (min(fun.times), max(fun.times)) == (1, 3)
    assert {2, 1.5, 1} <= set(callback.times)
    assert_close(result.t, times, 0)
    assert_close(result.y[0, :], np.exp((times**2 - 9) / 2), 1e-7)
    assert_close(result.sol(times[::-1])[0, :], np.exp((times[::-1] ** 2 - 9) / 2), 1e-7)
    assert_close(result.t_events[0], [2.25], 1e-14)
    assert (result.sol.t_min, result.sol.t_max, result.t_last) == (1, 3, 1)
    taken = result.log[result.log.accepted]
    assert_close(taken.t + taken.h, callback.times, 1e-14)


@on_every_library
def test_each_component_is_held_to_its_own_tolerance(lib):
    def error_of_the_small_one(**tolerances):
        rates, start = lib([[-1, -8]]), lib([[1, 1e-6]])
        result = solve_ivp(lambda t, y: rates * y, (0, 1), start, **tolerances)
        return abs(float(result.y_last[0, 1]) / (1e-6 * math.exp(-8)) - 1)

    assert error_of_the_small_one(rtol=1e-6, atol=1e-6) > 1e-3
    assert error_of_the_small_one(rtol=1e-6, atol=[1e-6, 1e-18]) < 1e-5
    assert error_of_the_small_one(rtol=lib([[1e-2, 1e-6]]), atol=0) < 1e-5


@on_every_library
def test_args_reach_fun_and_events(lib):
    half = event(lambda t, y, rate, level: y[0] - level, terminal=True)
    result = solve_ivp(
        lambda t, y, rate, level: -rate * y, (0, 9), lib([1]), events=half, args=(2, 0.5), **TIGHT
    )
    assert result.t[-1] == pytest.approx(math.log(2) / 2, abs=1e-7)


@on_every_library
def test_a_vectorized_fun_gets_the_state_as_a_column(lib):
    def rotate(t, y):
        assert y.shape == (2, 1)
        return [y[1, :], -y[0, :]]

    result = solve_ivp(rotate, (0, 1), lib([0, 1]), vectorized=True, **TIGHT)
    assert_close(result.y_last, [math.sin(1), math.cos(1)], 1e-7)


@on_every_library
def test_fun_may_return_plain_numbers(lib):
    assert_close(solve_ivp(lambda t, y: 2 * t, (0, 2), lib([0])).y_last, [4], 1e-12)
    assert_close(solve_ivp(lambda t, y: [y[1], 1], (0, 2), lib([0, 0])).y_last, [2, 2], 1e-12)


@pytest.mark.parametrize("controller", ["learned", "pi", "classic", "shrink"])
@pytest.mark.parametrize("method", ["auto", "rkc3"])
def test_first_step_and_max_step_are_obeyed(method, controller):
    options = {"first_step": 0.01, "max_step": 0.05, "controller": controller}
    result = solve_ivp(decay, (0, 1), [1], method, **options)
    assert result.t[1] == 0.01
    assert np.diff(result.t).max() == pytest.approx(0.05)


@on_every_library
@pytest.mark.parametrize("method", METHODS)
def test_saving_and_events_change_no_step(lib, method):
    plain = solve_ivp(decay, (0, 3), lib([1]), method, log=True)
    watched = solve_ivp(
        decay, (0, 3), lib([1]), method, np.linspace(0, 3, 50), True, lambda t, y: t - 1, log=True
    )
    assert np.array_equal(plain.log, watched.log)
    assert plain.nfev == watched.nfev
    assert_close(watched.y[:, -1], to_host(plain.y[:, -1]), 0)


@on_every_library
def test_dense_output_takes_times_in_any_order(lib):
    sol = solve_ivp(decay, (0, 3), lib([1]), dense_output=True, **TIGHT).sol
    times = np.random.default_rng(0).uniform(0, 3, 200)
    assert_close(sol(times), [np.exp(-times)], 1e-7)
    assert_close(sol(lib([2, 1, 2])), [np.exp([-2, -1, -2])], 1e-7)
    assert sol([]).shape == (1, 0)


def test_an_endless_span_runs_until_its_terminal_event():
    result = solve_ivp(decay, (0, math.inf), [1], events=event(lambda t, y: y[0] - 1e-3, True))
    assert result.t[-1] == pytest.approx(math.log(1e3), rel=1e-3)


@pytest.mark.parametrize("method", ["RK45", "RK23", scipy.integrate.RK45, scipy.integrate.RK23])
def test_scipys_pairs_take_scipys_step(method):
    call = (DETEST["E2"][0], (0, 0.05), [2, 0], method, [0.02, 0.05])
    ours, theirs = (
        solve_ivp(*call, first_step=0.05),
        scipy.integrate.solve_ivp(*call, first_step=0.05),
    )
    assert_close(ours.y[:, 1], theirs.y[:, 1], 1e-15)
    assert_close(ours.y[:, 0], theirs.y[:, 0], 1e-7)
    assert ours.nfev == theirs.nfev


def test_the_result_has_scipys_fields_as_keys_and_attributes():
    ours = solve_ivp(decay, (0, 1), [1])
    theirs = scipy.integrate.solve_ivp(decay, (0, 1), [1])
    assert all(ours[name] is getattr(ours, name) for name in theirs)
    for name in set(theirs) - {"t", "y", "nfev"}:
        assert ours[name] == theirs[name]
    assert "n_accepted: " in repr(ours)
    assert not hasattr(ours, "ys")


def test_a_result_survives_pickling():
    result = solve_ivp(decay, (0, 1), [1], dense_output=True)
    assert pickle.loads(pickle.dumps(result)).sol(0.5) == result.sol(0.5)


def test_fun_may_itself_call_solve_ivp():
    inner = lambda t, y: solve_ivp(decay, (0, t), [1], **TIGHT).y_last  # noqa: E731
    assert_close(solve_ivp(inner, (0, 1), [0], **TIGHT).y_last, [1 - 1 / math.e], 1e-7)
