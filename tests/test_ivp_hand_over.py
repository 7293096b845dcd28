"""`auto` hands a very stiff problem to an implicit solver, and keeps its guarantees there."""

import math
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse
import torch
from ivp_support import Counted, Heat, assert_close, event, robertson

from bench.ivp import small_cases, stiff_cases
from gpu_optml import InputError, solve_ivp

pytestmark = pytest.mark.filterwarnings("error")
TIGHT = {"rtol": 1e-6, "atol": 1e-12}
ROBERTSON = [2.083340149701255e-8, 8.333360770334713e-14, 0.9999999791665050]  # at t = 1e11
SIZE = 1500  # too many for a dense Jacobian
CHAIN = scipy.sparse.diags([1e11, -1e11 - 1], [-1, 0], shape=(SIZE, SIZE), format="lil")
CHAIN[0, 0] = -1
CHAIN = CHAIN.tocsr()


def solve(*call, **options):
    result = solve_ivp(*call, **{"max_steps": 20_000} | options)
    assert result.success, result.message
    assert result.nlu > 0
    return result


@pytest.mark.parametrize("case", stiff_cases(), ids=lambda case: case.name)
def test_the_classic_problems_cost_about_what_lsoda_needs(case):
    ours, theirs = case.ours(**TIGHT), case.scipy(method="LSODA", **TIGHT)
    assert ours.success and ours.nfev < 1.5 * theirs.nfev
    np.testing.assert_allclose(ours.y_last, theirs.y[:, -1], rtol=2e-4)


@pytest.mark.parametrize(
    "y0",
    [
        np.array([1, 0, 0], "float64"),
        np.array([1, 0, 0], "float32"),
        np.array([1, 0, 0], "complex128"),
        np.array([[1], [0], [0]], "float64"),
        torch.tensor([1, 0, 0], dtype=torch.float64),
    ],
)
def test_robertson_is_right_at_the_default_tolerances(y0):
    result = solve(robertson, (0, 1e11), y0, first_step=1e-6)
    assert (type(result.y), result.y.dtype) == (type(y0), y0.dtype)
    np.testing.assert_allclose(np.asarray(result.y_last).ravel(), ROBERTSON, rtol=1e-2)


def test_a_tolerance_so_tight_that_a_pair_stays_inside_its_limit():
    result = solve(robertson, (0, 1e11), [1, 0, 0], rtol=1e-14, atol=1e-20)
    np.testing.assert_allclose(result.y_last, ROBERTSON, rtol=1e-7)


def test_an_ignition_keeps_its_time_at_the_default_tolerances():
    def oregonator(t, y):
        a, b, c = y
        return [
            77.27 * (b + a * (1 - 8.375e-6 * a - b)),
            (c - (1 + a) * b) / 77.27,
            0.161 * (a - c),
        ]

    result = solve(oregonator, (0, 360), [1, 2, 3])
    np.testing.assert_allclose(result.y_last, [1.000815, 1228.1785, 132.0555], rtol=1e-2)


@pytest.mark.parametrize("sign", [1, -1])
def test_every_feature_goes_on_across_the_hand_over(sign):
    fun = Counted(lambda t, y, k: -sign * k * (y - np.cos(t)))
    jac, times = Counted(lambda t, y, k: [[-sign * k]]), sign * np.linspace(0.5, 9, 18)
    options = {"args": (1e9,), "jac": jac, "t_stops": [2 * sign], "log": True}
    result = solve(fun, (0, 9 * sign), [0], "auto", times, True, lambda t, y, k: y[0], **options)
    assert_close(result.y, [np.cos(times)], 1e-4)
    assert_close(result.sol(times), [np.cos(times)], 1e-4)
    assert_close(result.t_events[0], sign * np.pi * np.array([0, 0.5, 1.5, 2.5]), 1e-4)
    assert (result.nfev, result.njev) == (len(fun.times), len(jac.times))
    assert (min(fun.times), max(fun.times)) == tuple(sorted((0, 9 * sign)))
    assert len(result.log) == result.n_accepted + result.n_rejected and 2 * sign in result.log.t


@pytest.mark.parametrize(
    "options",
    [
        {"jac": CHAIN},
        {"jac": lambda t, y: CHAIN},
        {"jac_sparsity": CHAIN},
        {"lband": 1},
        {"lband": 1, "jac": np.array([CHAIN.diagonal(), [*CHAIN.diagonal(-1), 0]])},
    ],
)
def test_a_large_system_is_handed_over_if_its_structure_is_known(options):
    result = solve(lambda t, y: CHAIN @ y, (0, 1), np.ones(SIZE), t_eval=[1], **options)
    assert_close(result.y_last, np.full(SIZE, 1 / math.e), 1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"jac": np.eye(2)}, r"jac has shape \(2, 2\)"),
        ({"jac_sparsity": np.eye(2)}, "jac_sparsity has shape"),
        ({"lband": 3}, "lband must be a whole number from 0 to 2"),
    ],
)
def test_a_structure_that_does_not_fit_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        solve_ivp(robertson, (0, 1e11), [1, 0, 0], **options)


@pytest.mark.parametrize("size", [100, 1200])
def test_diffusion_stays_with_chebyshev_steps(size):
    heat = Heat(size)
    result = solve_ivp(lambda t, u: heat(0, u), (0, 0.2), heat.exact(0), t_eval=[0.2])
    assert result.success and result.njev == result.nlu == 0


@pytest.mark.parametrize("case", small_cases()[2:], ids=lambda case: case.name)
def test_a_long_non_stiff_run_stays_explicit(case):
    assert solve_ivp(case.fun, (0, 1e7), case.y0, max_steps=500).nlu == 0


def test_a_stiff_spring_gets_a_solver_that_is_stable_near_the_imaginary_axis():
    result = solve(lambda t, y: [y[1], -1e10 * (y[0] - math.cos(t)) - 2e4 * y[1]], (0, 1), [1, 0])
    assert_close(result.y_last, [math.cos(1), -math.sin(1)], 1e-3)


def test_the_run_comes_back_when_the_stiffness_is_gone():
    def fun(t, y):
        return [-1e7 * math.exp(-t) * (y[0] - y[1]), y[2], -y[1]]

    result = solve(fun, (0, 400), [1, 1, 0], log=True, rtol=1e-6)
    assert np.isnan(result.log.error).any() and np.isfinite(result.log.error[-100:]).all()
    assert_close(result.y_last[1:], [math.cos(400), -math.sin(400)], 1e-3)


@pytest.mark.parametrize("seed", [1e-10, 1e-8, 1e-6])
@pytest.mark.parametrize("base", [0, 1])
def test_an_oscillation_that_grows_from_below_atol_keeps_its_time(base, seed):
    def hopf(t, y):
        u, v = y[1] - base, y[2] - base
        rate = 5 * (1 - u * u - v * v)
        return [-1e7 * (y[0] - y[1]), rate * u - 50 * v, rate * v + 50 * u]

    end = math.log(1 / seed) / 5
    result = solve(hopf, (0, end), [base + seed, base + seed, base])
    expected = np.array([math.cos(50 * end), math.sin(50 * end)]) / math.sqrt(2)
    assert_close(result.y_last[1:] - base, expected, 0.1)


@pytest.mark.parametrize("seed", range(6))
def test_a_pulse_of_a_thousandth_of_the_span_is_met(seed):
    random = np.random.default_rng(seed)
    end = 10 ** random.uniform(0, 4)
    start, width, rate = random.uniform(0.1, 0.9) * end, 1e-3 * end, 10 ** random.uniform(6, 10)

    def fun(t, y):
        return [rate / end * (y[1] - y[0]), (start < t < start + width) / width]

    assert_close(solve(fun, (0, end), [0, seed % 2]).y_last, [1 + seed % 2] * 2, 5e-3)


def test_an_unchecked_component_does_not_spoil_the_jacobian():
    result = solve(robertson, (0, 1e11), [1, 0, 0], atol=[1e-6, math.inf, 1e-6])
    np.testing.assert_allclose(result.y_last, ROBERTSON, rtol=1e-2)


def test_no_state_is_accepted_outside_the_domain_of_fun():
    def fun(t, y):
        return [1e7 * (y[1] - y[0]), -y[1] * (1 + math.sqrt(y[1]))]

    assert (solve(fun, (0, 50), [0, 1]).y[1] >= 0).all()


def test_a_trial_state_outside_the_domain_of_fun_does_no_harm():
    result = solve(lambda t, y: [1e6 * (y[1] - y[0]), -y[1] * math.sqrt(y[1])], (0, 1e9), [0, 1])
    assert_close(result.y_last, [0, 0], 1e-12)


@pytest.mark.parametrize(
    ("growth", "end", "cause"),
    [(lambda y: y * y, 1, "blow up"), (lambda y: y if y < 20 else math.nan, math.log(20), "NaN")],
)
def test_a_solution_that_ends_is_reported_as_our_methods_do(growth, end, cause):
    result = solve_ivp(lambda t, y: [1e6 * (y[1] - y[0]), growth(y[1])], (0, 5), [1, 1])
    assert result.status == -1 and cause in result.message and result.nlu
    assert np.isfinite(result.y).all() and result.t_last == pytest.approx(end, abs=1e-2)


@pytest.mark.parametrize("kind", [ValueError, RuntimeError, StopIteration])
@pytest.mark.parametrize("where", ["fun", "jac", "callback"])
def test_an_exception_reaches_the_caller(where, kind):
    error = kind("mine")
    functions = {"fun": robertson} | {
        "fun": {},
        "jac": {"jac": lambda t, y: np.diag([-1, -1e4, 0])},
        "callback": {"callback": lambda t, y: False},
    }[where]
    works = functions[where]

    def failing(t, y):
        if t > 1:
            raise error
        return works(t, y)

    with pytest.raises(kind) as caught:
        solve_ivp(t_span=(0, 1e11), y0=[1, 0, 0], **functions | {where: failing})
    assert caught.value is error


def test_an_endless_run_stops_at_its_event():
    spent = event(lambda t, y: y[0] - ROBERTSON[0], terminal=True)
    assert solve(robertson, (0, math.inf), [1, 0, 0], events=spent).t_last == pytest.approx(
        1e11, 0.01
    )


def test_the_hand_over_imports_no_torch():
    script = """
import sys, gpu_optml
assert gpu_optml.solve_ivp(lambda t, y: [1e9 * (y[1] - y[0]), -y[1]], (0, 1), [0, 1]).nlu
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
