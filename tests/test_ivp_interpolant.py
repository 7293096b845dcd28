"""The solution inside a step."""

from fractions import Fraction

import numpy as np
import pytest
import scipy.integrate
from hypothesis import given, settings
from hypothesis import strategies as st
from ivp_support import METHODS

from gpu_optml import Tableau, solve_ivp

HEUN = Tableau("heun", [[], [1]], b=["1/2", "1/2"], embedded=[1, 0])


def fun(t, y):
    """It does not read t, which would limit the steps."""
    return -2 * np.sqrt(1 / y - 1) * y**2


def exact(t):
    return 1 / (1 + t**2)


def one_step(method, h, solve=solve_ivp):
    span = (0.4, 0.4 + h)
    step = np.ptp(span)
    return solve(fun, span, [exact(0.4)], method, dense_output=True, first_step=step, atol=1e3)


def error_inside(method, h, solve=solve_ivp):
    times = 0.4 + h * np.linspace(0, 1, 21)
    result = one_step(method, h, solve)
    assert len(result.t) == 2
    return abs(result.sol(times)[0] - exact(times)).max()


def measured_order(method):
    return np.log2(error_inside(method, 2**-6) / error_inside(method, 2**-7)) - 1


@pytest.mark.parametrize(
    ("method", "order"), [("rkf45", 4), ("dp5", 4), ("tsit5", 4), ("bs3", 3), (HEUN, 2)]
)
def test_dense_output_has_its_order(method, order):
    assert measured_order(method) == pytest.approx(order, abs=0.1)


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.fractions(Fraction(1, 4), Fraction(3, 5), max_denominator=20))
def test_any_third_order_pair_gets_third_order_dense_output(c):
    b1, b2 = 1 / (6 * c * (1 - c)), (2 - 3 * c) / (6 * (1 - c))
    a21 = 1 / (6 * b2 * c)
    pair = Tableau("kutta", [[], [c], [1 - a21, a21]], [1 - b1 - b2, b1, b2], ["1/2", 0, "1/2"])
    assert pair.order == 3
    assert measured_order(pair) > 2.8


@pytest.mark.parametrize("method", METHODS)
def test_pieces_meet_the_steps_in_value_and_slope(method):
    result = solve_ivp(fun, (0.4, 3), [exact(0.4)], method, dense_output=True)
    for t, y in zip(result.t, result.y.T, strict=True):
        assert result.sol(t) == pytest.approx(y, abs=1e-15)
        slope = (result.sol(t + 1e-7) - result.sol(t - 1e-7)) / 2e-7
        assert slope == pytest.approx(fun(t, y), abs=1e-8)


def test_the_derived_interpolant_of_dp5_is_as_good_as_the_published_one():
    published = error_inside("RK45", 0.05, scipy.integrate.solve_ivp)
    assert error_inside("dp5", 0.05) < 1.2 * published
