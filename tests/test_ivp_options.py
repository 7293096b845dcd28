"""What solve_ivp offers beyond SciPy, and what it refuses."""

import math

import array_api_strict as strict
import numpy as np
import pytest
import torch
from ivp_support import Counted, assert_close, decay, event, on_every_library

from gpu_optml import Feedback, InputError, Plan, Tableau, solve_ivp

pytestmark = pytest.mark.filterwarnings("error")
HEUN = Tableau("heun", [[], [1]], b=["1/2", "1/2"], embedded=[1, 0])


@on_every_library
def test_steps_end_exactly_on_t_stops(lib):
    result = solve_ivp(lambda t, y: abs(t - 0.3), (0, 1), lib([0]), t_stops=[0.7, 0.3, 1, 0.3, 0])
    assert {0.3, 0.7} <= set(result.t)
    assert (np.diff(result.t) > 0).all()
    assert_close(result.y_last, [0.29], 1e-14)


@on_every_library
def test_max_steps_returns_the_result_so_far(lib):
    whole = solve_ivp(decay, (0, 9), lib([1]))
    part = solve_ivp(decay, (0, 9), lib([1]), max_steps=3, dense_output=True)
    assert (part.status, part.success, part.n_accepted) == (-1, False, 3)
    assert "max_steps = 3" in part.message
    assert_close(part.t, whole.t[:4], 0)
    assert part.sol.t_max == part.t_last == whole.t[3]
    assert solve_ivp(decay, (0, 9), lib([1]), max_steps=whole.n_accepted).success


@on_every_library
def test_a_callback_sees_every_step_and_can_stop_the_run(lib):
    callback = Counted(lambda t, y: y[0, 0] < 0.1)
    result = solve_ivp(decay, (0, 9), lib([[1]]), callback=callback)
    assert (result.status, result.success) == (1, True)
    assert "callback" in result.message
    assert callback.times == list(result.t[1:])
    assert result.y[0, 0, -1] < 0.1 < result.y[0, 0, -2]


@pytest.mark.parametrize(
    ("end", "shown"), [(9, "of 9 time"), (-9, "of 9 time"), (math.inf, "0 time")]
)
def test_progress_goes_to_stderr_only_on_request(capsys, end, shown):
    options = {"events": event(lambda t, y: t - 10, True), "max_step": 0.1}
    solve_ivp(decay, (0, end), [1], **options)
    assert capsys.readouterr() == ("", "")
    solve_ivp(decay, (0, end), [1], progress=True, **options)
    out, err = capsys.readouterr()
    assert shown in err and not out


@on_every_library
def test_the_log_and_the_counts_tell_of_every_attempt(lib):
    fun = Counted(lambda t, y: math.cos(t * t) * y)
    result = solve_ivp(fun, (0, 40), lib([1]), first_step=5, log=True)
    log = result.log
    assert (log.accepted.sum(), (~log.accepted).sum()) == (result.n_accepted, result.n_rejected)
    assert result.n_rejected > 0
    assert np.array_equal(log.accepted, log.error <= 1)
    assert np.array_equal(log.t[log.accepted], result.t[:-1])
    assert result.nfev == len(fun.times)


@on_every_library
def test_a_users_tableau_runs_with_dense_output(lib):
    result = solve_ivp(decay, (0, 1), lib([1]), HEUN, t_eval=[0.5], rtol=1e-5, controller="pi")
    assert_close(result.y, [[math.exp(-0.5)]], 1e-5)
    assert result.nfev == 2 + 2 * (result.n_accepted + result.n_rejected)


def test_tableaus_of_one_name_are_told_apart():
    def clock_and_square(t, y):
        return [1, y[0] ** 2]

    midpoint = Tableau("heun", [[], ["1/2"]], b=[0, 1], embedded=[1, 0])
    for pair, expected in ((HEUN, 0.5), (midpoint, 0.25)):
        result = solve_ivp(clock_and_square, (0, 1), [0, 0], pair, first_step=1, atol=9)
        assert result.y_last[1] == expected


class Reckless:
    """Asks for the whole span at once, in plans of two attempts."""

    def __init__(self):
        self.errors = []

    def plan(self, cursor, sensors):
        cursor.proposal = cursor.proposal or sensors.t_end - cursor.t
        return Plan(HEUN, Feedback(1.0, 0.5, 0.0, 0.6, 100.0, 100.0), attempts=2)

    def learn(self, cursor, log):
        self.errors += list(log.attempts[:, 2])


@on_every_library
def test_a_users_controller_plans_but_cannot_pass_a_bad_step(lib):
    controller = Reckless()
    result = solve_ivp(decay, (0, 2), lib([1]), controller=controller, log=True)
    assert result.log.h[0] == 2 and not result.log.accepted[0]
    assert controller.errors == list(result.log.error[: len(controller.errors)]) != []
    assert_close(result.y_last, [math.exp(-2)], 1e-3)


@pytest.mark.parametrize(("dtype", "rtol"), [("float32", 1e-9), ("float64", 0)])
def test_a_tolerance_beyond_the_dtype_is_raised_with_a_warning(dtype, rtol):
    with pytest.warns(UserWarning, match=f"rtol is too small for {dtype}") as caught:
        result = solve_ivp(decay, (0, 1), np.ones(1, dtype), rtol=rtol, atol=0)
    assert caught[0].filename == __file__
    assert_close(result.y_last, [1 / math.e], 100 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method": dict}, "a name, a Tableau or an OdeSolver class"),
        ({"method": "RK54"}, "did you mean 'RK45'"),
        ({"controller": "lerned"}, "did you mean 'learned'"),
        ({"controller": torch.nn.Linear(2, 1)}, "model="),
        ({"controller": Reckless}, "an object with plan and learn"),
        ({"controller": Reckless(), "method": "bs3"}, "method would have no effect"),
        ({"vectorized": (1,)}, r"eighth argument is vectorized.*args=\(1,\)"),
        ({"window": 0}, "window must be"),
        ({"t_span": (0, 1, 2)}, "must be a pair"),
        ({"t_span": 1}, "must be a pair"),
        ({"t_span": (0, math.nan)}, "not NaN"),
        ({"t_span": (-math.inf, 0)}, "finite start"),
        ({"t_span": (0, 1j)}, "one real number"),
        ({"y0": ["a"]}, "y0 must hold numbers"),
        ({"y0": None}, "y0 must hold numbers"),
        ({"y0": [[1], [1, 2]]}, "y0 must be an array"),
        ({"y0": torch.ones(2, requires_grad=True)}, r"y0\.detach\(\)"),
        ({"t_eval": [0.5, 2]}, "2.0, which is not within t_span"),
        ({"t_eval": [math.nan]}, "not within t_span"),
        ({"t_eval": [0.5, 0.5]}, "sorted"),
        ({"t_eval": [0, 1], "t_span": (1, 0)}, "sorted in the direction"),
        ({"t_eval": 1}, "one-dimensional"),
        ({"t_stops": [-1]}, "t_stops holds -1"),
        ({"rtol": -1}, "rtol must not be negative"),
        ({"rtol": math.inf}, "rtol must be finite"),
        ({"atol": [1, math.nan]}, "atol must not be negative or NaN"),
        ({"atol": [1, 2, 3]}, "does not broadcast"),
        ({"first_step": 0}, "first_step must be positive"),
        ({"first_step": 2}, "longer than t_span"),
        ({"max_step": math.nan}, "max_step must be positive"),
        ({"max_steps": 1.5}, "whole number"),
        ({"spectral_radius": -1}, "spectral_radius must be finite"),
        ({"callback": 1}, "callback must be a function"),
        ({"fun": None}, "fun must be a function"),
        ({"fun": lambda t, y: None}, "must return the derivative"),
        ({"fun": lambda t, y: 1.0}, r"shape \(\), but y0 has shape \(2,\)"),
        ({"fun": lambda t, y: [y[0], y]}, "fun's result must be an array"),
        ({"fun": lambda t, y: [y[0], None]}, "fun's result must hold numbers"),
        ({"events": [1]}, "events must be"),
        ({"events": lambda t, y: y}, "one real number"),
        ({"events": event(lambda t, y: t, terminal=1.5)}, "boolean or a positive integer"),
    ],
)
def test_bad_input_says_what_to_do(changes, message):
    with pytest.raises(InputError, match=message):
        solve_ivp(**{"fun": decay, "t_span": (0, 1), "y0": [1, 2], **changes})


def test_args_that_are_no_tuple_raise_scipys_type_error():
    with pytest.raises(TypeError, match=r"args=\(2,\)"):
        solve_ivp(decay, (0, 1), [1], args=2)


@on_every_library
@pytest.mark.parametrize("after", [-1, 0.5])
def test_a_result_that_would_broadcast_is_refused(lib, after):
    with pytest.raises(InputError, match=r"shape \(1,\), but y0 has shape \(2,\)"):
        solve_ivp(lambda t, y: y[:1] if t > after else y, (0, 1), lib([1, 2]))


@pytest.mark.parametrize(
    ("y0", "value"),
    [
        (np.ones(2), torch.ones(2, device="meta")),
        (torch.ones(2), torch.ones(2, device="meta")),
        (strict.ones(2), strict.ones(2, device=strict.Device("device1"))),
    ],
)
def test_a_result_from_another_library_or_device_is_refused(y0, value):
    with pytest.raises(InputError, match="on y's device"):
        solve_ivp(lambda t, y: value, (0, 1), y0)


@pytest.mark.parametrize("method", ["auto", "rkf45", "rkc3"])
def test_the_state_never_leaves_its_device(method):
    # This device refuses to mix with others, and to become a NumPy array.
    y0 = strict.ones((20, 2), device=strict.Device("device1"))
    result = solve_ivp(
        decay, (0, 1), y0, method, [0.5], True, lambda t, y: y[0, 0] - 0.5, atol=[1e-6, 1e-7]
    )
    for array in (result.y, result.y_events[0], result.sol([0.9, 0.1]), result.y_last):
        assert array.device == y0.device


def test_a_network_runs_under_no_grad_and_is_refused_otherwise():
    layer = torch.nn.Linear(2, 2)
    with pytest.raises(InputError, match=r"torch\.no_grad\(\)"):
        solve_ivp(lambda t, y: layer(y), (0, 1), torch.ones(2))
    with torch.no_grad():
        assert solve_ivp(lambda t, y: layer(y), (0, 1), torch.ones(2)).success


@pytest.mark.parametrize("switch", [np.greater, np.greater_equal])
@pytest.mark.parametrize(("start", "end"), [(0, 2), (2, 0), (1e9, 1e9 + 2)])
@pytest.mark.parametrize("method", ["auto", "rkc3"])
def test_a_jump_at_a_stop_costs_neither_accuracy_nor_rejections(method, switch, start, end):
    middle = (start + end) / 2
    result = solve_ivp(
        lambda t, y: 1.0 * switch(t, middle),
        (start, end),
        [0],
        method,
        t_stops=[middle],
        atol=1e-12,
    )
    rounding = 1e-10 if method == "rkc3" else 1e-12  # it grows with the stages' square
    assert result.n_rejected == 0
    assert abs(result.y_last[0] - (end - start) / 2) < rounding


def test_single_precision_times_may_round_past_the_span():
    times = np.linspace(0.7, 1.1, 5, dtype="float32")
    result = solve_ivp(decay, (0.7, 1.1), [1.0], t_eval=times)
    assert result.t.tolist() == [0.7, *times[1:-1].tolist(), 1.1]
