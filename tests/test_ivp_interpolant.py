"""The interpolant that derives from a tableau."""

from fractions import Fraction

import numpy as np
import pytest
import scipy.integrate
from hypothesis import given, settings
from hypothesis import strategies as st
from ivp_support import PAIRS

from gpu_optml import Tableau, solve_ivp
from gpu_optml.ivp.interpolant import amplification
from gpu_optml.methods.tables import METHODS

HEUN = Tableau("heun", [[], [1]], b=["1/2", "1/2"], embedded=[1, 0])


def fun(t, y):
    return -2 * t * y**2


def exact(t):
    return 1 / (1 + t**2)


def one_step(method, h, solve=solve_ivp):
    span = (0.4, 0.4 + h)
    result = solve(
        fun, span, [exact(0.4)], method, dense_output=True, first_step=np.ptp(span), atol=1e3
    )
    assert len(result.t) == 2
    return result


def error_inside(method, h, solve=solve_ivp):
    times = 0.4 + h * np.linspace(0, 1, 21)
    return abs(one_step(method, h, solve).sol(times)[0] - exact(times)).max()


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


@pytest.mark.parametrize("method", PAIRS)
def test_pieces_meet_the_steps_in_value_and_slope(method):
    result = one_step(method, 0.5)
    for t, y in zip(result.t, result.y.T, strict=True):
        assert result.sol(t) == pytest.approx(y, abs=1e-15)
        slope = (result.sol(t + 1e-6) - result.sol(t - 1e-6)) / 2e-6
        assert slope == pytest.approx(fun(t, y), abs=1e-8)


def test_the_derived_interpolant_of_dp5_is_as_good_as_the_published_one():
    published = error_inside("RK45", 0.05, scipy.integrate.solve_ivp)
    assert error_inside("dp5", 0.05) < 1.2 * published


def test_only_a_pair_whose_estimate_misses_the_last_slope_amplifies_without_bound():
    assert amplification(METHODS["rkf45"], 1e3) > 50
    assert all(amplification(METHODS[name], 1e3) < 5 for name in ("bs3", "dp5", "tsit5"))
