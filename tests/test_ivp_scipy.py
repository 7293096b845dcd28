"""Calls that were written for SciPy's solve_ivp, and SciPy's solvers with our features."""

import copy
import math
import pickle

import numpy as np
import pytest
import scipy.integrate
import scipy.sparse
import torch
from ivp_support import Counted, assert_close, decay, event, on_every_library, robertson

from gpu_optml import InputError, solve_ivp
from gpu_optml.ivp import memory

pytestmark = pytest.mark.filterwarnings("error")
IMPLICIT = ["Radau", "BDF", "LSODA"]
SOLVERS = ["DOP853", *IMPLICIT]
TIGHT = {"rtol": 1e-8, "atol": 1e-8}
MATRIX = 900.0 * (np.eye(30, k=-1) - 2 * np.eye(30) + np.eye(30, k=1))


def oscillator(t, y, damping):
    return np.array([y[1], damping * (1 - y[0] ** 2) * y[1] - y[0] + np.sin(t)])


class Midpoint(scipy.integrate.OdeSolver):
    """Takes fixed steps, past the end if need be, and knows no option but its own."""

    def __init__(self, fun, t0, y0, t_bound, vectorized, window):
        super().__init__(fun, t0, y0, t_bound, vectorized)
        self.h = window * self.direction

    def _step_impl(self):
        t, y, h = self.t, self.y, self.h
        self.t, self.y = t + h, y + h * self.fun(t + h / 2, y + h / 2 * self.fun(t, y))
        return True, None


def assert_as_in_scipy(*call, **options):
    ours, theirs = solve_ivp(*call, **options), scipy.integrate.solve_ivp(*call, **options)
    for name, value in theirs.items():
        np.testing.assert_array_equal(ours[name], value, err_msg=name)
    return ours


@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize("span", [(0, 5), (1, 0)])
@pytest.mark.parametrize("method", [*SOLVERS, scipy.integrate.Radau])
def test_a_named_solver_gives_scipys_very_result(method, span, vectorized):
    call = (oscillator, span, [1, 0], method, None, False, None, vectorized, (2,))
    assert_as_in_scipy(*call)
    assert_as_in_scipy(*call, rtol=1e-5, atol=[1e-7, 1e-8], first_step=1e-3, max_step=0.1)


@pytest.mark.parametrize("method", ["RK45", "RK23"])
def test_scipys_pairs_keep_scipys_steps(method):
    call = (oscillator, (0, 9), [1, 0], method)
    ours, theirs = (solve(*call, args=[2]) for solve in (solve_ivp, scipy.integrate.solve_ivp))
    assert ours.n_rejected
    assert_close(ours.t, theirs.t, 1e-9)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("BDF", {"jac": MATRIX}),
        ("Radau", {"jac": scipy.sparse.csr_array(MATRIX)}),
        ("Radau", {"jac": lambda t, y, k: k * MATRIX}),
        ("BDF", {"jac_sparsity": MATRIX != 0}),
        ("LSODA", {"jac": lambda t, y, k: k * MATRIX, "min_step": 1e-12}),
        ("LSODA", {"lband": 1, "uband": 1}),
    ],
)
def test_the_jacobians_options_work_and_are_counted(method, options):
    call = (lambda t, y, k: k * MATRIX @ y, (0, 1), np.ones(30), method)
    assert assert_as_in_scipy(*call, args=(1,), **options).nlu > 0


@pytest.mark.parametrize("span", [(0, 1), (0, 0.9), (1, 0)])
def test_a_users_solver_gets_its_own_options_alone(span):
    assert_as_in_scipy(lambda t, y: t - y, span, [1.0], Midpoint, window=0.125)


@pytest.mark.parametrize(
    ("method", "option"),
    [
        ("RK45", "jac"),
        ("rkc3", "lband"),
        ("auto", "min_step"),
        ("BDF", "lband"),
        ("DOP853", "window"),
        ("LSODA", "spectral_radius"),
    ],
)
def test_an_unused_option_gets_scipys_warning(method, option):
    with pytest.warns(UserWarning, match=f"no effect for a chosen solver: `{option}`"):
        assert solve_ivp(decay, (0, 1), [1], method, **{option: 1}).success


def test_a_misspelt_option_gets_a_hint_at_the_callers_line():
    with pytest.warns(UserWarning, match="Did you mean `rtol`") as caught:
        solve_ivp(decay, (0, 1), [1], rtoll=1e-9)
    assert caught[0].filename == __file__


@on_every_library
@pytest.mark.parametrize("method", SOLVERS)
def test_any_library_and_shape_works_with_events_and_dense_output(lib, method):
    y0, times = lib([[1, 2], [3, 4]]), np.array([0.2, 0.5])

    def fun(t, y):
        assert (type(y), y.shape) == (type(y0), (2, 2))
        return -y

    half = event(lambda t, y: y[0, 0] - 0.5, terminal=True)
    result = solve_ivp(fun, (0, 9), y0, method, times, True, half, **TIGHT)
    assert type(result.y) is type(result.sol(0.1)) is type(result.y_events[0]) is type(y0)
    expected = np.multiply.outer([[1, 2], [3, 4]], np.exp(-times))
    assert_close(result.y, expected, 1e-6)
    assert_close(result.sol(times), expected, 1e-6)
    assert_close(result.t_events[0], [math.log(2)], 1e-6)


@pytest.mark.parametrize("method", IMPLICIT)
@pytest.mark.parametrize("jac", [None, lambda t, y: -1e5 * torch.eye(4).reshape(2, 2, 2, 2)])
def test_a_single_precision_tensor_stays_one(method, jac):
    def fun(t, y):
        assert y.dtype == torch.float32
        return -1e5 * (y - math.cos(t))

    result = solve_ivp(fun, (0, 2), torch.zeros(2, 2), method, jac=jac)
    assert result.y.dtype == torch.float32 and result.n_accepted < 200
    assert_close(result.y_last, np.full((2, 2), math.cos(2)), 1e-3)


def test_a_single_precision_numpy_state_is_solved_in_double_as_in_scipy():
    assert_as_in_scipy(robertson, (0, 100), np.array([1, 0, 0], "float32"), "BDF", rtol=1e-8)


@pytest.mark.parametrize("switch", [np.greater, np.greater_equal])
@pytest.mark.parametrize("span", [(0, 2), (2, 0)])
@pytest.mark.parametrize("method", SOLVERS)
def test_steps_end_on_t_stops_and_see_each_side(method, span, switch):
    result = solve_ivp(lambda t, y: 1.0 * switch(t, 1), span, [0], method, t_stops=[1], log=True)
    assert 1 in result.t
    assert_close(result.y_last, [(span[1] - span[0]) / 2], 1e-12)
    assert np.array_equal(result.log.t, result.t[:-1]) and len(result.log) == result.n_accepted


@pytest.mark.parametrize("method", SOLVERS)
def test_callback_max_steps_and_progress(method, capsys):
    callback = Counted(lambda t, y: t > 1)
    result = solve_ivp(decay, (0, 9), [1], method, callback=callback, progress=True)
    assert result.status == 1 and callback.times == list(result.t[1:])
    assert "of 9 time" in capsys.readouterr().err
    part = solve_ivp(decay, (0, 9), [1], method, max_steps=2)
    assert (part.status, list(part.t)) == (-1, list(result.t[:3]))


@pytest.mark.parametrize("size", [400, 4000])
def test_the_memory_guard_holds(monkeypatch, size):
    monkeypatch.setattr(memory, "free_bytes", lambda like: 10_000_000)
    result = solve_ivp(decay, (0, 1), np.ones(size), "LSODA", max_step=1e-4, lband=0, uband=0)
    assert result.status == -1 and "t_eval" in result.message
    assert result.y.nbytes < 10_000_000


@pytest.mark.parametrize("method", SOLVERS)
def test_fun_may_overwrite_its_argument_and_reuse_a_buffer(method):
    buffer = np.empty(2)

    def scribbling(t, y):
        buffer[:], y[:] = -y, np.nan
        return buffer

    results = [solve_ivp(fun, (0, 1), [1, 2], method) for fun in (decay, scribbling)]
    assert np.array_equal(results[0].y, results[1].y)


@pytest.mark.parametrize(
    ("method", "fun", "cause"),
    [
        ("LSODA", lambda t, y: y * (math.nan if t > 1 else 1), "reached NaN"),
        ("LSODA", lambda t, y: y * y, "blow up"),
        ("Radau", lambda t, y: y * y, "Radau failed: Required step size"),
    ],
)
def test_a_solvers_failure_returns_the_result_so_far(method, fun, cause):
    result = solve_ivp(fun, (0, 2), [1], method)
    assert result.status == -1 and cause in result.message
    assert np.isfinite(result.y).all() and 0.5 < result.t[-1] == result.t_last < 1.01


@pytest.mark.parametrize("method", SOLVERS)
@pytest.mark.parametrize("vectorized", [False, True])
def test_an_imaginary_part_is_never_dropped(method, vectorized):
    with pytest.raises(InputError, match="complex"):
        solve_ivp(lambda t, y: 1j * y, (0, 1), [1], method, vectorized=vectorized)


@pytest.mark.parametrize("method", ["auto", "RK45", "rkc3", *SOLVERS])
@pytest.mark.parametrize("y0", [[0.0], torch.zeros(1).double()])
def test_time_is_a_numpy_float(method, y0):
    fun, watch = Counted(lambda t, y: np.exp(-1 / (1 - t))), Counted(lambda t, y: 0)
    with np.errstate(divide="ignore"):
        result = solve_ivp(fun, (0, 1), y0, method, events=watch, callback=watch, **TIGHT)
    assert_close(result.y_last, [0.148496], 1e-6)
    assert {type(t) for t in fun.times + watch.times} == {np.float64}


def test_fun_may_return_a_row_or_the_other_host_librarys_array():
    for y0, fun in (
        (np.ones(2), lambda t, y: -y[None, :]),
        (np.ones(2), lambda t, y: -torch.from_numpy(y)),
        (torch.ones(2), lambda t, y: -np.asarray(y)),
    ):
        assert_close(solve_ivp(fun, (0, 1), y0).y_last, [1 / math.e] * 2, 1e-3)


@pytest.mark.parametrize("method", ["RK45", "BDF"])
@pytest.mark.parametrize(("span", "root"), [((1, 1), 5), ((1, 2), 1), ((1, 2), 5)])
def test_shapes_and_messages_are_scipys_at_the_edges(method, span, root):
    call = (decay, span, [1, 2], method, None, False, event(lambda t, y: t - root, True))
    ours, theirs = solve_ivp(*call), scipy.integrate.solve_ivp(*call)
    for name in ("t", "y", "t_events", "y_events"):
        assert np.shape(ours[name]) == np.shape(theirs[name])
    assert ours.message == theirs.message


def test_a_result_with_no_times_is_false_like_scipys_lists():
    result = solve_ivp(decay, (0, 1), [1], t_eval=[1], events=event(lambda t, y: t - 0.5, True))
    assert not result.t and not result.y and result.y.shape == (1, 0)
    assert np.concatenate([result.t, [1]]) == 1 and result.t.sum() == 0


@pytest.mark.parametrize("method", ["auto", "LSODA"])
@pytest.mark.parametrize("sign", [1, -1])
def test_sol_serves_as_an_ode_solution(method, sign):
    first = solve_ivp(decay, (0, sign), [1], method, dense_output=True, **TIGHT)
    second = solve_ivp(decay, (sign, 2 * sign), first.y_last, method, dense_output=True, **TIGHT)
    a, b = first.sol, copy.deepcopy(pickle.loads(pickle.dumps(second.sol)))
    assert isinstance(a, scipy.integrate.OdeSolution)
    joined = scipy.integrate.OdeSolution([*a.ts, *b.ts[1:]], a.interpolants + b.interpolants)
    times = sign * np.linspace(0, 2, 9)
    assert_close(joined(times), [np.exp(-times)], 1e-5)
    theirs = scipy.integrate.OdeSolution(a.ts, a.interpolants)
    for name, value in vars(theirs).items():
        assert np.array_equal(getattr(a, name), value)
    assert [(step.t_old, step.t) for step in a.interpolants] == [*zip(a.ts, a.ts[1:], strict=False)]
