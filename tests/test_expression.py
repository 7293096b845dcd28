import math
import re

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from sympy import Symbol

from gpu_optml import InputError
from gpu_optml.equations.algebra import ALIASES, CALLS
from gpu_optml.equations.array_code import evaluate
from gpu_optml.equations.expression import Scope, parse

U, V = Symbol("u0"), Symbol("u1")
SCOPE = Scope({"u": U, "v": V})
seeded = settings(derandomize=True, deadline=None, max_examples=200, database=None)


def value(text, u=0.7, v=1.3, scope=SCOPE):
    return float(evaluate([parse(text, scope)], {U: u, V: v})[0])


@pytest.mark.parametrize(
    ("text", "expected"),
    {
        "2*u^3": 2 * 0.7**3,
        "u - u^3": 0.7 - 0.7**3,
        "-u^2": -0.49,
        "(-u)**2": 0.49,
        "2^3^2": 512,
        "2^-u": 2**-0.7,
        "1/3": 1 / 3,
        "u^(1/3)": 0.7 ** (1 / 3),
        "1/2*u/v/4": 0.7 / 2 / 1.3 / 4,
        "1e-3 + .5 + 5. + 1E+2 + 010": 115.501,
        "pi + π + e": 2 * math.pi + math.e,
        "u\n\t+\u00a0v": 2,
        "exp(-2000*(u - 0.7))": 1,
        "tan(u + pi/2)": -1 / math.tan(0.7),
        "sqrt((u - v)^2)": 0.6,
        "sqrt(-2*(u - v))": math.sqrt(1.2),
        "(u < v) + 2*(u > v) + 4*(u <= 0.7) + 8*(u >= 0.7) + 16*(u == 0.7) + 32*(u != 0.7)": 29,
        "(0 < u < 1) + 2*(0 < v < 1)": 1,
        "(u > 0 and v < 0) + 2*(u > 0 or v < 0) + 4*(u > 0 & v > 0) + 8*(u < 0 | v < 0)": 6,
        "where(u >= v, 1, 2) + where(u - v, 10, 20) + where(0, u, 100)": 112,
        "sign(u - 0.7) + heaviside(u - 0.7)": 0.5,
        "min(u, v, 0.9) + max(u, v, 0.9)": 2,
    }.items(),
)
def test_text_means_what_a_scientist_means(text, expected):
    assert value(text) == pytest.approx(expected, rel=1e-12)


def test_constants_are_rounded_as_python_rounds_them():
    assert [value(text) for text in ("3/5", "log10(1000)", "0.1*3")] == [3 / 5, 3, 0.1 * 3]


ORACLES = {
    "ln": np.log,
    "sec": lambda a: 1 / np.cos(a),
    "csc": lambda a: 1 / np.sin(a),
    "cot": lambda a: 1 / np.tan(a),
    "sech": lambda a: 1 / np.cosh(a),
    "csch": lambda a: 1 / np.sinh(a),
    "coth": lambda a: 1 / np.tanh(a),
    "heaviside": lambda a: np.heaviside(a, 0.5),
    "erf": math.erf,
    "erfc": math.erfc,
    "min": min,
    "max": max,
}


@pytest.mark.parametrize("name", sorted({*CALLS, *ALIASES} - {"where"}))
def test_functions_agree_with_numpy_on_fields_and_on_constants(name):
    count = CALLS[ALIASES.get(name, name)][0] or 2
    oracle = ORACLES.get(name) or getattr(np, name)
    for point in ((0.7, 1.3), (-0.4, 0.3), (2.5, -0.6)):
        with np.errstate(all="ignore"):
            expected = pytest.approx(oracle(*point[:count]), rel=1e-13, nan_ok=True)
        assert value(f"{name}({', '.join('uv'[:count])})", *point) == expected
        constant = f"{name}({', '.join(map(str, point[:count]))})"
        if np.isfinite(expected.expected):
            assert value(constant) == expected
        else:
            with pytest.raises(InputError, match="not a finite real number"):
                value(constant)


@pytest.mark.parametrize(
    "name", ["I", "S", "E", "gamma", "lambda", "lambda_", "β", "pi", "e", "exp"]
)
def test_a_users_name_is_the_users(name):
    assert value(f"2*{name}^2", scope=Scope({name: U})) == pytest.approx(0.98)


@pytest.mark.parametrize(
    ("text", "message"),
    {
        "2u": "write 2*u",
        "2(u + 1)": "write 2*(",
        "u(1 - u)": "write u*(...)",
        "u − v": "plain -",
        "u²": "u^2",
        "u × v": "with *",
        "0,5*u": "decimal point",
        "u % 2": "mod(a, b)",
        "|u|": "abs(...)",
        "[u]": "round brackets",
        "np.sin(u)": "bare name",
        "laplacian(u)": "write laplace(u)",
        "u if v else 0": "where(",
        "U": "did you mean 'u'",
        "tanhh(u)": "did you mean 'tanh'",
        "Sin(u)": "did you mean 'sin'",
        "sin u": "write sin(...)",
        "atan2(u)": "takes 2 arguments, not 1",
        "max(u)": "2 or more",
        "(u": "closing bracket",
        "u)": "closes no bracket",
        "u +": "missing",
        "": "missing",
        "u/(v - v)": "division by zero",
        "sqrt(-1)": "finite real",
        "(-2)^u": "positive base",
        "__import__('os')": "unknown function",
        "u.real": "unexpected '.'",
        "u; v": "unexpected ';'",
        "9^9^9^9": "at most 1000",
        "(u^999)^999": "at most 1000",
        "1e999": "finite",
        "(1e200*u)^2": "finite",
    }.items(),
)
def test_a_mistake_is_told_with_its_mend(text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        parse(text, SCOPE)


def test_the_message_points_at_the_mistake():
    with pytest.raises(InputError) as caught:
        parse("u + 3*w - 1", SCOPE)
    assert str(caught.value).endswith("\n    u + 3*w - 1\n          ^")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("u+" * 5000 + "u", "longer than"),
        ("9" * 9000, "finite"),
        ("(" * 4000 + "u" + ")" * 4000, "nested"),
        ("-" * 9000 + "u", "nested"),
        ("u^" * 4000 + "u", "nested"),
        ("max(" + "u," * 4000 + "u)", "nested"),
        ("+".join(f"sin({i}*u)" for i in range(800)), "more than 3000 parts"),
        ("*".join(f"(u + {i})" for i in range(101)), "at most 100 factors"),
        ("sign(" * 30 + "u" + ")" * 30, "more than 3000 parts"),
    ],
    ids=lambda text: text[:8],
)
def test_input_past_a_limit_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        parse(text, SCOPE)


@pytest.mark.parametrize("name", ["tanh", "sinh", "cosh", "exp"])
def test_deep_nesting_within_the_limit_has_the_right_derivative(name):
    text = f"{name}(0.1*" * 15 + "u" + ")" * 15
    slope, inner = 1.0, 0.7
    for _ in range(15):
        stepped = getattr(np, name)(0.1 * inner + 1e-30j)
        slope, inner = slope * 0.1 * stepped.imag / 1e-30, stepped.real
    derivative = evaluate([parse(text, SCOPE).diff(U)], {U: 0.7})[0]
    assert derivative == pytest.approx(slope, rel=1e-9, abs=0)


def expressions(leaves, operators, functions):
    """Operands are not bracketed, so precedence decides what the text means."""

    def grow(inner):
        return st.one_of(
            st.builds("{} {} {}".format, inner, st.sampled_from(operators), inner),
            st.builds(
                str.format, st.sampled_from(["-{}", "({})", *functions]), inner, inner, inner
            ),
        )

    return st.recursive(st.sampled_from(leaves), grow, max_leaves=20)


SMOOTH = ["sin", "cos", "tanh", "exp", "log", "sqrt", "atan"]


@seeded
@given(
    expressions(
        ["u", "v", "2.0", "3.0", "0.5", "1e-1"],
        ["+", "-", "*", "/", "^", "**"],
        [name + "({})" for name in SMOOTH],
    )
)
def test_arithmetic_agrees_with_python(text):
    names = {name: getattr(math, name) for name in SMOOTH}
    try:
        expected, nearby = (
            float(eval(text.replace("^", "**"), {"u": 0.7 + du, "v": 1.3 - du, **names}))
            for du in (0, 1e-12)
        )
    except (ArithmeticError, ValueError, TypeError):
        assume(False)
    assume(abs(expected - nearby) < 1e-9 * (1 + abs(expected)))
    try:
        actual = value(text)
    except InputError as error:
        assume(not re.search("at most 1000|positive base", str(error)))
        raise
    assert actual == pytest.approx(expected, rel=1e-9, abs=1e-9)


@seeded
@given(
    expressions(
        ["u", "v", "u", "0", "1", "2", "pi", "e", "1e200", "1e-200", "0.123456789"],
        ["+", "-", "*", "/", "^", "<", ">=", "==", "and", "or"],
        [f"{name}({', '.join(['{}'] * (count or 3))})" for name, (count, _) in CALLS.items()],
    )
    | st.text("uv012.e+-*/^(), <=−²_'\0", max_size=12)
    | st.text(max_size=6)
)
def test_any_text_is_refused_or_can_be_evaluated_with_its_derivative(text):
    try:
        expr = parse(text, SCOPE)
    except InputError:
        return
    assert expr.free_symbols <= {U, V}
    results = evaluate([expr, expr.diff(U)], {U: 0.7, V: 1.3})
    assert [result.dtype for result in results] == [np.float64] * 2
