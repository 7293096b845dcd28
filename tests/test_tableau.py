import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu_optml import InputError, Tableau
from gpu_optml.backends.array.engine import ArrayEngine
from gpu_optml.core.engine import Task
from gpu_optml.methods.tableau import density, rooted_trees, stage_weights
from gpu_optml.methods.tables import METHODS, RKF45

ORDERS = {"rkf45": 5, "bs3": 3, "dp5": 5, "tsit5": 5}


def test_there_are_as_many_trees_as_order_conditions():
    assert [len(rooted_trees(nodes)) for nodes in range(1, 8)] == [1, 1, 2, 4, 9, 20, 48]


@pytest.mark.parametrize("name", METHODS)
def test_each_pair_meets_its_order_conditions(name):
    tableau, order = METHODS[name], ORDERS[name]
    slack = 1e-13 if name == "tsit5" else 0  # which is published in decimals
    for weights, highest in (tableau.b, order), (tableau.embedded, order - 1):
        for tree in (tree for nodes in range(1, highest + 1) for tree in rooted_trees(nodes)):
            value = sum(map(Fraction.__mul__, weights, stage_weights(tableau.a, tree)))
            assert abs(value - Fraction(1, density(tree))) <= slack
    assert (tableau.order, tableau.error_order) == (order, order)


@pytest.mark.parametrize("name", METHODS)
def test_the_measured_order_is_the_tables(name):
    def fun(t, y):  # solved by y = exp(sin 2t)
        return 2 * np.cos(2 * t) * y + np.exp(2 * np.sin(2 * t)) - y * y

    def error(steps):
        engine = ArrayEngine(fun, np.ones(1, np.longdouble), Task(0.0, 4.0, 1.0, 1.0))
        engine.use(METHODS[name])
        worst, h = 0.0, 4 / steps
        for step in range(steps):
            engine.attempt(step * h, h, (step + 1) * h)
            engine.commit()
            worst = max(worst, abs(engine.state[0] - math.exp(math.sin(2 * (step + 1) * h))))
        return worst

    assert math.log2(error(512) / error(1024)) == pytest.approx(ORDERS[name], abs=0.1)


@pytest.mark.parametrize(
    ("name", "limit", "fsal"), [("rkf45", 3.678, False), ("dp5", 3.307, True), ("bs3", 2.513, True)]
)
def test_stability_limit_and_fsal_derive_from_the_table(name, limit, fsal):
    assert METHODS[name].stability_limit == pytest.approx(limit, abs=1e-3)
    assert METHODS[name].fsal is fsal


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.sampled_from(list(METHODS)), st.floats(-30, 1))
def test_the_polynomials_say_what_a_step_does_to_a_mode(name, z):
    tableau = METHODS[name]
    engine = ArrayEngine(lambda t, y: z * y, np.ones(1), Task(0.0, 1.0, 0.0, 1.0))
    engine.use(tableau)
    error = engine.attempt(0.0, 1.0, 1.0)
    engine.commit()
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
