import math
from fractions import Fraction

import numpy as np
import pytest
from engine_support import forced_step
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu_optml import InputError, Tableau
from gpu_optml.backends.array.engine import ArrayEngine
from gpu_optml.core.error_test import SQUARES
from gpu_optml.core.system import Goal
from gpu_optml.methods.butcher import density, rooted_trees, stage_weights
from gpu_optml.methods.tables import PAIRS, RKF45

ORDERS = {"rkf45": 5, "bs3": 3, "dp5": 5, "tsit5": 5}


def test_there_are_as_many_trees_as_order_conditions():
    assert [len(rooted_trees(nodes)) for nodes in range(1, 8)] == [1, 1, 2, 4, 9, 20, 48]


@pytest.mark.parametrize("name", PAIRS)
def test_each_pair_meets_its_order_conditions(name):
    tableau, order = PAIRS[name], ORDERS[name]
    slack = 1e-13 if name == "tsit5" else 0  # which is published in decimals
    for weights, highest in (tableau.b, order), (tableau.embedded, order - 1):
        for tree in (tree for nodes in range(1, highest + 1) for tree in rooted_trees(nodes)):
            value = sum(map(Fraction.__mul__, weights, stage_weights(tableau.a, tree)))
            assert abs(value - Fraction(1, density(tree))) <= slack
    assert (tableau.order, tableau.error_order) == (order, order)


@pytest.mark.parametrize("name", PAIRS)
def test_the_measured_order_is_the_tables(name):
    def fun(t, y):  # solved by y = exp(sin 2t)
        return 2 * np.cos(2 * t) * y + np.exp(2 * np.sin(2 * t)) - y * y

    def error(steps):
        engine = ArrayEngine(fun, np.ones(1, np.longdouble), Goal(0.0, 4.0, 1.0, 1.0))
        worst, h = 0.0, 4 / steps
        for step in range(steps):
            forced_step(engine, PAIRS[name], h)
            worst = max(worst, abs(engine.state[0] - math.exp(math.sin(2 * (step + 1) * h))))
        return worst

    assert math.log2(error(512) / error(1024)) == pytest.approx(ORDERS[name], abs=0.1)


@pytest.mark.parametrize(
    ("name", "limit", "fsal"), [("rkf45", 3.678, False), ("dp5", 3.307, True), ("bs3", 2.513, True)]
)
def test_stability_limit_and_fsal_derive_from_the_table(name, limit, fsal):
    assert PAIRS[name].stability_limit == pytest.approx(limit, abs=1e-3)
    assert PAIRS[name].fsal is fsal


def chebyshev_pair(stages):
    """Euler steps whose product is T_s(1 + z/s²), damped; and its exact stability limit."""
    w0 = 1 + 0.05 / stages**2
    polynomial = np.polynomial.Chebyshev.basis(stages)
    w1 = polynomial(w0) / polynomial.deriv()(w0)
    steps = w1 / (w0 - polynomial.roots())
    # In this order, no partial product grows so far that rounding would show.
    steps = steps[np.argsort([int(f"{i:08b}"[::-1], 2) for i in range(stages)])].tolist()
    a = [steps[:i] for i in range(stages)]
    return Tableau("chebyshev", a, steps, [1] + [0] * (stages - 1)), 2 * w0 / w1


@pytest.mark.parametrize("stages", [4, 16, 17, 24, 40])
def test_the_stability_limit_is_right_at_many_stages(stages):
    pair, limit = chebyshev_pair(stages)
    assert pair.stability_limit == pytest.approx(limit, rel=1e-5)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.sampled_from(list(PAIRS)), st.floats(-30, 1))
def test_the_polynomials_say_what_a_step_does_to_a_mode(name, z):
    tableau = PAIRS[name]
    engine = ArrayEngine(lambda t, y: z * y, np.ones(1), Goal(0.0, 1.0, 0.0, 1.0))
    error = math.sqrt(forced_step(engine, tableau, 1.0)[SQUARES])
    growth, seen = (
        np.polyval(p, z) for p in (tableau.stability_polynomial, tableau.error_polynomial)
    )
    assert engine.state[0] == pytest.approx(growth, rel=1e-9, abs=1e-9)
    assert error == pytest.approx(abs(seen), rel=1e-9, abs=1e-9)


def test_a_sign_slip_shows_in_the_order():
    *rows, last = RKF45.a
    slipped = (*last[:2], -last[2], *last[3:])
    assert Tableau("slip", [*rows, slipped], RKF45.b, RKF45.embedded).order == 1


@pytest.mark.parametrize(
    ("a", "b", "embedded", "message"),
    [
        ([[], [1]], ["1/2", "1/2"], [1], "one entry per stage"),
        ([[0, 1], [1, 0]], ["1/2", "1/2"], [1, 0], "must be explicit"),
        ([[], [1]], ["1/2", "1/3"], [1, 0], "each sum to 1"),
        ([[], [1]], ["1/2", "1/2"], ["1/2", "1/2"], "must differ"),
        ([[], ["one"]], ["1/2", "1/2"], [1, 0], "numbers"),
        ([[], [math.nan]], ["1/2", "1/2"], [1, 0], "numbers"),
    ],
)
def test_a_senseless_table_is_refused(a, b, embedded, message):
    with pytest.raises(InputError, match=message):
        Tableau("mine", a, b, embedded)
