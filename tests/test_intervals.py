"""Interval bounds enclose every value that an expression takes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sympy import Add, Float, Integer, Mul, Pow, Symbol

from gpu_optml.equations.array_code import array_function
from gpu_optml.equations.functions import FUNCTIONS
from gpu_optml.equations.intervals import enclose, enclose_test

A, B, C = SYMBOLS = Symbol("a"), Symbol("b"), Symbol("c")
ARITY = {"atan2": 2, "maximum": 2, "minimum": 2, "select": 3}
OPERATIONS = {
    **{name: f(*SYMBOLS[: ARITY.get(name, 1)]) for name, f in FUNCTIONS.items()},
    **{
        f"power {float(p):g}": Pow(A, p)
        for p in (*map(Integer, (-3, -2, -1, 2, 3)), Float(0.5), Float(-1.5))
    },
    "power": Pow(A, B),
    "sum": Add(A, -B, C),
    "product": Mul(A, B, C),
}


def check(expr, seed):
    """On random boxes, of which some end at whole numbers."""
    random = np.random.default_rng(seed)
    low = random.normal(size=(3, 300)) * 10 ** random.uniform(-1, 1, 300)
    high = low + 10 ** random.uniform(-3, 1, low.shape)
    low[:, :60], high[:, 40:100] = np.floor(low[:, :60]), np.ceil(high[:, 40:100])
    shares = np.clip(random.uniform(-0.2, 1.2, (50, *low.shape)), 0, 1)
    points = np.clip(low + shares * (high - low), low, high).swapaxes(0, 1)
    with np.errstate(all="ignore"):
        least, most = enclose(expr, dict(zip(SYMBOLS, zip(low, high, strict=True), strict=True)))
        (values,) = array_function(SYMBOLS, [expr])(*points)
        rounding = 1e-9 * (1 + abs(values))
        outside = (values < least - rounding) | (values > most + rounding)
    assert not (outside & np.isfinite(values)).any()
    return np.isfinite(least) & np.isfinite(most)


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_operation_is_enclosed_and_often_finitely(name):
    assert check(OPERATIONS[name], seed=0).mean() > 0.1


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(list(OPERATIONS)), min_size=4, max_size=4), st.integers(0, 99))
def test_nested_operations_are_enclosed(names, seed):
    outer, *inner = (OPERATIONS[name] for name in names)
    check(outer.xreplace(dict(zip(SYMBOLS, inner, strict=True))), seed)


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_single_point_gives_the_value_there(name):
    point = np.random.default_rng(1).uniform(-2, 2, (3, 100))
    with np.errstate(all="ignore"):
        bounds = enclose(OPERATIONS[name], {s: (x, x) for s, x in zip(SYMBOLS, point, strict=True)})
        (values,) = array_function(SYMBOLS, [OPERATIONS[name]])(*point)
    np.testing.assert_allclose(bounds, [values, values], rtol=1e-12)


@pytest.mark.parametrize("name", ["power 0.5", "log", "acosh", "asin"])
def test_a_test_is_known_to_fail_only_where_it_is_undefined_throughout(name):
    known = {A: (np.array([-9.0, -9.0]), np.array([-2.0, 2.0]))}
    with np.errstate(all="ignore"):
        must, may = enclose_test(OPERATIONS[name] + 5, known)
    assert (must.tolist(), may.tolist()) == ([False, False], [False, True])
