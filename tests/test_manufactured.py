"""Second order against exact solutions. The reference is SymPy's calculus, and no stencil."""

import numpy as np
import pytest
import sympy
from equation_support import problem, rates
from scipy.optimize import newton_krylov

from gpu_optml.discrete.grid import Grid
from gpu_optml.discrete.on_arrays import ArrayProgram

AXES = sympy.symbols("x y z")


def exactly(text, dimensions, **known):
    """`text` as calculus reads it, where the `known` names are formulas, each in those before."""
    axes = AXES[:dimensions]

    def grad(a):
        return sympy.Matrix([sympy.diff(a, axis) for axis in axes])

    def div(v):
        return sum(sympy.diff(part, axis) for part, axis in zip(v, axes, strict=True))

    names = {"grad": grad, "div": div, "laplace": lambda a: div(grad(a))}
    names |= {"dot": lambda v, w: sympy.Matrix(v).dot(sympy.Matrix(w))}
    names |= {f"d{axis}": lambda a, axis=axis: sympy.diff(a, axis) for axis in axes}
    names |= dict.fromkeys(map(str, AXES[dimensions:]), 0)
    for name, formula in known.items():
        names[name] = sympy.sympify(formula, names)
    return sympy.sympify(text, names)


def sampled(expr, dimensions, n):
    centres = np.meshgrid(*[(np.arange(n) + 0.5) / n] * dimensions, indexing="ij")[::-1]
    return sympy.lambdify(AXES[:dimensions], expr, cse=True)(*centres) + 0 * centres[0]


def order(error, n):
    return np.log2(error(n) / error(2 * n))


WAVES = {
    "u": "2 + sin(2*pi*(x + z))*cos(2*pi*y + 1)",
    "v": "cos(2*pi*x + 1) + sin(2*pi*(x + y - z))/2",
    "D": "3 + cos(2*pi*(x - y))*cos(2*pi*z + 1)",
}


@pytest.mark.parametrize(
    ("rate", "dimensions"),
    [
        *((rate, d) for rate in ("laplace(u*v)", "div(D*u*grad(v))") for d in (1, 2, 3)),
        *(("dot(grad(u), grad(v))", d) for d in (1, 2, 3)),
        ("dx(u^2/2) + dx(D)", 1),
        ("dx(dx(dx(u)))", 1),
        ("laplace(laplace(laplace(u)))", 1),
        ("laplace(laplace(u + laplace(v)))", 2),
        ("laplace(laplace(laplace(laplace(v))))", 1),
        ("dx(dy(u))", 2),
        ("dy(u*dx(v))", 2),
        ("div([u*v, sin(2*pi*(x + y))*u])", 2),
        ("dot([v, D], grad(u))", 2),
        ("div((1 + dot(grad(u), grad(u)))*grad(v))", 2),
        ("div(u*grad(u^3 - laplace(u)))", 2),
        ("div([dy(u), dz(v), dx(u*v)])", 3),
        ("dx(dy(dz(v)))", 3),
    ],
)
def test_an_operator_is_of_second_order(rate, dimensions):
    u, v, coefficient, expected = (exactly(text, dimensions, **WAVES) for text in (*WAVES, rate))

    def error(n):
        state = np.stack([sampled(field, dimensions, n) for field in (u, v)])
        define = {"D": sampled(coefficient, dimensions, n)}
        case = problem([n] * dimensions, {"u": rate, "v": "0"}, define=define, boundary="periodic")
        return abs(rates(case, state)[0] - sampled(expected, dimensions, n)).max()

    assert order(error, 24) == pytest.approx(2, abs=0.15)


def steady_order(dimensions, fields, known, n, arrays=(), define=None):
    """Near a wall only the solution is of second order, not the rate. So each field's (rate,
    wall kind, wall law) gets the source and the wall term that make `known` a steady state."""

    def true(text):
        return exactly(text, dimensions, **known)

    def walls(name, kind, law):
        if kind == "no-flux":
            return kind
        sides = {}
        for axis in "xyz"[:dimensions]:
            # An outward flux that grows with the field is stable.
            for end, sign in (("low", ""), ("high", "-")):
                wanted, given = name if kind == "value" else f"d{axis}({name})", f"{sign}({law})"
                sides[f"{axis}_{end}"] = {kind: f"{given} + {true(f'{wanted} - ({given})')}"}
        return sides

    def error(n):
        names = {name: sampled(true(name), dimensions, n) for name in arrays}
        for name, wall in (define or {}).items():
            names[name] = {"value": known[name], "boundary": walls(name, *wall)}
        tables = {u: {"rate": rate, "boundary": walls(u, *w)} for u, (rate, *w) in fields.items()}
        exact = np.stack([sampled(true(u), dimensions, n) for u in fields])
        source = np.stack([sampled(true(rate), dimensions, n) for rate, *_ in fields.values()])
        grid = Grid(problem([n] * dimensions, tables, define=names).description)
        return abs(_root(ArrayProgram(grid, exact).rhs(), source, exact) - exact).max()

    return order(error, n)


def _root(rhs, source, y):
    """Newton's method with the first Jacobian, since the guess is close."""
    nudges = 1e-7 * np.eye(y.size).reshape(-1, *y.shape)
    if y.size > 300:
        return newton_krylov(lambda y: rhs(0.0, y) - source, y, f_tol=1e-6)
    inverse = np.linalg.inv([(rhs(0.0, y + d) - rhs(0.0, y - d)).ravel() / 2e-7 for d in nudges]).T
    for _ in range(6):
        y = y - (inverse @ (rhs(0.0, y) - source).ravel()).reshape(y.shape)
    return y


SMOOTH = {"u": "1 + sin(x + y/2 + z/3 + 1/5)", "v": "exp((x - y + z)/2)", "D": "2 + sin(x - y + z)"}
WALLS = {
    "value": ("value", "0"),
    "gradient": ("gradient", "0"),
    "Robin": ("gradient", "3*u"),
    "stiff Robin": ("gradient", "1e4*u"),
    "radiation": ("gradient", "u^4/4"),
}


@pytest.mark.parametrize("wall", WALLS)
@pytest.mark.parametrize(
    ("rate", "dimensions"),
    [
        ("laplace(u) - u", 1),
        ("div((1 + x*u^2)*grad(u)) - 3*dx(u^2) - 9*u", 1),
        ("laplace((2 + x)*u^2) - dot(grad(u), grad(u)) - 9*u", 1),
        ("div([2*dx(u) + dy(u)/2, (1 + x)*dy(u)]) + dy(dx(u))/3 - 9*u", 2),
    ],
)
def test_a_wall_is_of_second_order(rate, dimensions, wall):
    n = 24 if dimensions == 1 else 8
    assert steady_order(dimensions, {"u": (rate, *WALLS[wall])}, SMOOTH, n) > 1.75


def test_walls_in_three_dimensions_are_of_second_order():
    field = ("div(u*grad(u)) + dx(dz(u))/4 - 9*u", *WALLS["Robin"])
    assert steady_order(3, {"u": field}, SMOOTH, 6) > 1.75


@pytest.mark.parametrize("kind", ["value", "gradient"])
def test_walls_that_couple_fields_are_of_second_order(kind):
    fields = {
        "u": ("laplace(u) + laplace(v)/3 - u", "gradient", "u*v - v"),
        "v": ("div(u*grad(v)) - v", kind, "u^2/4"),
    }
    assert steady_order(1, fields, SMOOTH, 24) > 1.85


@pytest.mark.parametrize("wall", [("value", "D"), ("gradient", "0"), ("gradient", "D*u")], ids=str)
@pytest.mark.parametrize("rate", ["div(D*grad(u)) - u", "laplace(D*u) + dx(D) - u"])
def test_arrays_are_of_second_order_at_walls(rate, wall):
    assert steady_order(1, {"u": (rate, *wall)}, SMOOTH, 48, arrays=["D"]) > 1.75


@pytest.mark.parametrize("wall", [("value", "0"), ("gradient", "0"), ("gradient", "u")], ids=str)
def test_the_walls_of_a_defined_name_are_of_second_order(wall):
    known = SMOOTH | {"mu": "u^3 - laplace(u)"}
    field = ("div(u*grad(mu)) - 9*u", "gradient", "0")
    assert steady_order(1, {"u": field}, known, 24, define={"mu": wall}) > 1.85


@pytest.mark.parametrize(
    ("rate", "dimensions"),
    [
        ("div(u*grad(u^3 - laplace(u))) - u", 1),
        ("div(u*grad(u^3 - laplace(u))) - u", 2),
        ("laplace(laplace(laplace(u))) - u", 1),
    ],
)
def test_no_flux_is_of_second_order(rate, dimensions):
    known = {"u": "2 + cos(pi*x)*cos(pi*y)/2"}
    assert steady_order(dimensions, {"u": (rate, "no-flux", "")}, known, 8) > 1.85


def test_no_flux_stops_a_drift_too():
    """The steady state of a drift against diffusion is exp(2x), whose gradient is not 0."""

    def error(n):
        exact = sampled(sympy.exp(2 * AXES[0]), 1, n)[None]
        case = problem([n], {"u": "div(grad(u) - [2*u]) + exp(2*x) - u"})
        return abs(_root(ArrayProgram(Grid(case.description), exact).rhs(), 0, exact) - exact).max()

    assert order(error, 32) == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize(
    ("diffusion", "rate"),
    [
        ("1 + u^2", "div((1 + u^2)*grad(u))"),
        ([2, "u"], "2*dx(dx(u)) + dy(u*dy(u))"),
        ("[2 + sin(2*pi*y), 0]", "(2 + sin(2*pi*y))*dx(dx(u))"),
    ],
)
def test_diffusion_is_a_divergence_with_a_coefficient_for_each_axis(diffusion, rate):
    def error(n):
        case = problem([n, n], {"u": {"diffusion": diffusion}}, boundary="periodic")
        u, expected = (sampled(exactly(text, 2, **WAVES), 2, n) for text in ("u", rate))
        return abs(rates(case, u[None])[0] - expected).max()

    assert order(error, 24) == pytest.approx(2, abs=0.1)
