"""Faults that other solvers have had. Those that concern events or memory are tested there."""

import math

import numpy as np
import pytest
from ivp_support import METHODS, Counted, assert_close, decay, on_every_library

from gpu_optml import InputError, IntegrationError, solve_ivp
from gpu_optml.core.arrays import to_host

pytestmark = pytest.mark.filterwarnings("error")


def growth_up_to_20(lib):
    return lambda t, y: lib.xp.where(y > 20, y * math.nan, y)


@on_every_library
@pytest.mark.parametrize("bad", [math.inf, math.nan, complex(1, math.inf)])
def test_y0_must_be_finite(lib, bad):
    with pytest.raises(ValueError, match="y0 holds NaN or infinity"):
        solve_ivp(decay, (0, 1), lib([1, bad]))


@on_every_library
@pytest.mark.parametrize("options", [{}, {"first_step": 0.1}, {"controller": "classic"}])
@pytest.mark.parametrize("bad", [math.inf, math.nan])
def test_a_bad_first_slope_fails_at_once_and_says_so(lib, bad, options):
    result = solve_ivp(lambda t, y: y * bad, (0, 1), lib([1]), log=True, **options)
    assert (result.status, result.success, result.nfev, len(result.log)) == (-1, False, 1, 0)
    assert "NaN or infinity at the initial state" in result.message
    assert_close(result.y, [[1]], 0)


@on_every_library
@pytest.mark.parametrize("method", METHODS)
def test_an_attempt_that_meets_nan_is_retried_shorter(lib, method):
    end = math.log(19.9)
    result = solve_ivp(growth_up_to_20(lib), (0, end), lib([1]), method, first_step=end, rtol=1e-4)
    assert result.success and result.n_rejected
    assert_close(result.y_last, [19.9], 0.02)


@pytest.mark.parametrize("method", METHODS)
def test_no_state_is_accepted_outside_the_domain_of_fun(method):
    result = solve_ivp(lambda t, y: np.where(y < 0, np.nan, -y), (0, 60), [1], method)
    assert result.success and (result.y >= 0).all()


@pytest.mark.parametrize(("rate", "dtype"), [(1, "float64"), (1e-6, "float64"), (1, "float32")])
def test_a_solution_that_runs_into_nan_stops_there(rate, dtype):
    def fun(t, y):
        return np.where(y > 20, np.nan, rate * y) if t > 0 else rate * y

    result = solve_ivp(fun, (0, 1e9), np.array([19.99999], dtype), log=True)
    assert result.status == -1 and "NaN" in result.message
    assert result.y_last == pytest.approx(20)
    assert len(result.log) == result.n_accepted + result.n_rejected < 2000


@on_every_library
def test_a_state_that_overflows_is_never_accepted(lib):
    result = solve_ivp(lambda t, y: lib([1e307]), (0, 100), lib([1]))
    assert result.status == -1
    assert np.isfinite(to_host(result.y)).all()


@on_every_library
@pytest.mark.parametrize("span", [(0, 1e-5), (1e-5, 0), (0.1, 0.3), (0, 5e-324), (1e6, 1e6 + 1e-9)])
@pytest.mark.parametrize("method", METHODS)
def test_fun_is_never_called_outside_the_span(lib, span, method):
    fun = Counted(decay)
    assert solve_ivp(fun, span, lib([1]), method).success
    assert (min(fun.times), max(fun.times)) == (min(span), max(span))


@on_every_library
@pytest.mark.parametrize("start", [0, 1])
def test_a_constant_solution_stays_constant(lib, start):
    result = solve_ivp(lambda t, y: 0 * y, (0, 1), lib([start]), t_eval=[0.3, 1])
    assert_close(result.y, [[start, start]], 0)


@on_every_library
@pytest.mark.parametrize("t_eval", [None, [2]])
def test_an_empty_span_gives_y0(lib, t_eval):
    result = solve_ivp(decay, (2, 2), lib([1]), t_eval=t_eval, dense_output=True)
    assert (result.success, list(result.t), result.nfev) == (True, t_eval or [2, 2], 0)
    assert_close(result.y, [[1] * len(result.t)], 0)
    assert_close(result.sol(2), [1], 0)


@on_every_library
def test_backward_and_complex_decay(lib):
    assert_close(solve_ivp(decay, (1, 0), lib([1])).y[:, -1], [math.e], 1e-3)
    assert_close(solve_ivp(decay, (0, 1), lib([1j])).y[:, -1], [1j / math.e], 1e-3)


@on_every_library
@pytest.mark.parametrize("after", [-1, 0.5])
def test_an_imaginary_part_is_never_dropped(lib, after):
    def fun(t, y):
        return 1j * lib.xp.astype(y, lib.xp.complex128) if t > after else -y

    with pytest.raises(InputError, match="pass y0 with a complex dtype"):
        solve_ivp(fun, (0, 1), lib([1]))


@on_every_library
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("span", [(0, 1), (1, 0)])
def test_fun_may_overwrite_its_argument_or_reuse_a_buffer(lib, method, span):
    buffer = lib([[0, 0]])

    def in_place(t, y):
        y *= -1
        return y

    def buffered(t, y):
        buffer[...] = -y
        return buffer

    expected = solve_ivp(decay, span, lib([[1, 2]]), method)
    for fun in (in_place, buffered):
        result = solve_ivp(fun, span, lib([[1, 2]]), method)
        assert_close(result.y, to_host(expected.y), 0)
        assert result.nfev == expected.nfev


@on_every_library
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_zero_atol_copes_with_components_at_zero(lib, dtype):
    result = solve_ivp(lambda t, y: [-y[0], -y[1], y[0]], (0, 1), lib([9, 0, 0], dtype), atol=0)
    assert_close(result.y_last, [9 / math.e, 0, 9 - 9 / math.e], 1e-2)


@on_every_library
def test_integers_give_a_float_result(lib):
    result = solve_ivp(decay, (0, 1), lib([1], "int64"))
    assert result.y.dtype == lib.xp.float64
    assert_close(result.y_last, [1 / math.e], 1e-4)


def test_time_keeps_its_precision_beside_a_float32_state():
    result = solve_ivp(decay, (0, 5.9), np.ones(1, "float32"), "bs3", max_step=1e-4)
    assert result.t[-1] == 5.9
    assert result.n_accepted in (59000, 59001)
    assert result.y_last == pytest.approx(math.exp(-5.9), rel=1e-3)


@on_every_library
def test_a_blow_up_stops_with_a_message_and_the_result_so_far(lib):
    result = solve_ivp(lambda t, y: y * y, (999, 1001), lib([1]), t_eval=[999.5, 1001])
    assert result.status == -1 and "underflow" in result.message
    assert result.t_last == pytest.approx(1000, abs=1e-2)
    assert_close(result.y, [[2]], 1e-2)


@pytest.mark.parametrize("jump", np.logspace(6, 9, 7))
def test_a_last_step_that_rounding_cannot_shorten_is_not_retried_for_ever(jump):
    def fun(t, y):
        calls.append(t)
        assert len(calls) < 20_000
        return jump * (t >= 1000)

    calls = []
    result = solve_ivp(fun, (1000 - math.ulp(1000), 1000), [1], rtol=1e-8, atol=0)
    assert result.success or "underflow" in result.message


@pytest.mark.parametrize("option", ["t_eval", "t_stops"])
def test_saved_times_do_not_drift(option):
    times = 7 + 0.1 * np.arange(3000)
    result = solve_ivp(lambda t, y: math.cos(t), (7, times[-1]), [0], **{option: times})
    assert np.isin(times, result.t).all()


@pytest.mark.parametrize("kind", [KeyError, StopIteration, KeyboardInterrupt, IntegrationError])
@pytest.mark.parametrize("where", ["fun", "events", "callback"])
def test_an_exception_reaches_the_caller_unchanged(kind, where):
    error = kind(0.0, "mine")

    def fail(t, y):
        if t > 0.5:
            raise error
        return -y if where == "fun" else 0

    with pytest.raises(kind) as caught:
        solve_ivp(**{"fun": decay, where: fail}, t_span=(0, 1), y0=[1])
    assert caught.value is error
    assert error.__context__ is error.__cause__ is None
    assert caught.traceback[-1].name == "fail"


def test_fun_keeps_the_callers_floating_point_settings():
    with np.errstate(all="raise"):
        assert solve_ivp(decay, (0, 1), [1, 0], t_eval=[0.5], atol=0).success
        with pytest.raises(FloatingPointError):
            solve_ivp(lambda t, y: np.sqrt(0.5 - t + 0 * y), (0, 1), [1])
