"""An equation that cannot be right, or is past a limit, is refused with its cause and place."""

import re
from random import Random

import numpy as np
import pytest
from equation_support import problem, random_rate, rates

from gpu_optml import InputError, solve
from gpu_optml.discrete.bounds import RadiusBound
from gpu_optml.discrete.grid import Grid
from gpu_optml.discrete.initial import initial_state
from gpu_optml.discrete.lowering import lower
from gpu_optml.discrete.on_arrays import ArrayProgram

FAMILY = {"rate": "-e", "count": 3}


def refused(message, fields, cells=(4, 3), **rest):
    with pytest.raises(InputError, match=".*".join(map(re.escape, message.split(" … ")))):
        rates(problem(cells, fields, **rest))


@pytest.mark.parametrize(
    ("rate", "message"),
    {
        "grad(u)": "needs a number, not a vector",
        "dxx(u)": "dx(dx(u))",
        "u + rand()": "noise = 0.1",
        "u - mean(u)": "only a monitor",
        "u + grad(u)": "a vector and a number cannot be added",
        "grad(u)*grad(u)": "dot(v, w)",
        "grad(u)^2": "a power needs a number",
        "1/grad(u)": "a divisor needs a number",
        "abs(grad(u))": "abs needs a number",
        "laplace(grad(u))": "laplace needs a number",
        "div(u)": "div needs a vector",
        "dot(u, grad(u))": "dot needs a vector",
        "div([u, u, u])": "a vector has 2 components",
        "div([u, grad(u)])": "a vector's component needs a number",
        "div([u, u)": "closing bracket",
        "dz(u)": "the grid has no z axis",
        "dx(u, 2)": "dx takes 1 argument, not 2",
        "dx*u": "'dx' is a function",
        "∇²u": "write laplace(u)",
        "sum(u)": "needs a field that has a `count`",
        "e": "write sum(...)",
        "e2": "write e for each member",
        "laplace(" * 4 + "dx(u" + ")" * 5: "at most 8 derivatives",
    }.items(),
)
def test_a_bad_rate(rate, message):
    refused(f"fields.u.rate: … {message}", {"u": rate, "e": FAMILY})


@pytest.mark.parametrize(
    ("message", "field"),
    {
        "fields.u: … leave out diffusion": {"rate": "u", "diffusion": 1},
        "fields.u.diffusion: … a list of 2": {"diffusion": [1, 2, 3]},
        "u.boundary.y: missing": {"rate": "dy(u)", "boundary": {"x": "periodic"}},
        "u.boundary.gradient: … cannot hold a derivative": {"boundary": {"gradient": "dy(u)"}},
        "u.boundary: … write sum(...)": {"rate": "dx(u)", "boundary": {"value": "e"}},
        "u.boundary: periodic along x": {"rate": "laplace(u + sum(e))", "boundary": "periodic"},
        "u.initial: … cannot hold a derivative": {"rate": "u", "initial": "dx(x)"},
        "u.initial.high: must be at least": {"rate": "u", "initial": {"low": 1, "high": 0}},
        "u.count: must be a whole number": {"rate": "u", "count": 0},
        "u.count: missing": {"rate": "u", "index": "j"},
        "e.count: … 1024 fields in all": {"rate": "u", "count": 1023},
        "u.index: 'x' is a coordinate": {"rate": "u", "count": 2, "index": "x"},
        "u.rate: this mixes two families": {"rate": "u*e", "count": 2},
    }.items(),
)
def test_a_bad_field(message, field):
    refused(message, {"u": field, "e": FAMILY})


@pytest.mark.parametrize(
    ("message", "define"),
    {
        "define.a: 'b' … cycle": {"a": "b + 1", "b": "a"},
        "define.a: 'a' … cycle": {"a": "laplace(a)"},
        "define.u: 'u' is a field too": {"u": "1"},
        "fields.e: 'e2' is defined too": {"a": 1, "e2": "1"},
        "define.a.value: missing": {"a": {"boundary": "no-flux"}},
        "define.a.value: … not a vector": {"a": {"value": "grad(u)", "boundary": "no-flux"}},
        "define.a.boundary.y: missing": {"a": {"value": "u", "boundary": {"x": "no-flux"}}},
        "define.a.boundary: … itself": {"a": {"value": "u", "boundary": {"value": "a"}}},
        "define.a: … transpose it": {"a": np.ones((4, 3))},
        "define.a: must be finite": {"a": np.full((3, 4), np.nan)},
        "define: there may be at most 200": {f"a{i}": 1 for i in range(201)},
    }.items(),
)
def test_a_bad_definition(message, define):
    refused(message, {"u": "laplace(a)", "e": FAMILY}, define=define, boundary={"value": 0})


@pytest.mark.parametrize(
    ("mask", "message"),
    [("u > 0", "cannot use fields"), ("x > t", "cannot change with time"), ("x > 2", "no cell")],
)
def test_a_bad_mask(mask, message):
    with pytest.raises(InputError, match=f"grid.mask: .*{message}"):
        solve(problem((4, 3), {"u": "laplace(u)"}, mask), backend="numpy")


@pytest.mark.parametrize("form", ["sin({0}) + {0}^2", "dot(grad({0}), [{0}, x])", "exp({0})"])
def test_defined_names_that_nest_without_end_are_refused(form):
    define = {"a0": "u", **{f"a{i + 1}": form.format(f"a{i}") for i in range(199)}}
    with pytest.raises(InputError, match=r"define\.a\d\d?: .*(parts|deep|derivatives)"):
        problem((4, 3), {"u": "a199"}, define=define)


@pytest.mark.parametrize("form", ["sin({0}) + {0}^2", "sin(sin(sin(sin(sin(sin({0}))))))"])
def test_walls_that_nest_without_end_are_refused(form):
    walls = [{"value": form.format(f"u{i + 1}")} for i in range(63)] + ["no-flux"]
    fields = {f"u{i}": {"diffusion": 1, "boundary": wall} for i, wall in enumerate(walls)}
    refused("fields.u0: on the wall x_low … more than", fields)


def test_equations_that_are_too_large_as_differences_are_refused():
    wall = {"value": " + ".join(f"sin({i}*x*y)" for i in range(1, 200))}
    rate = " + ".join(f"laplace(exp({i}*u))" for i in range(1, 100))
    refused("fields.u: … more than 100000 parts", {"u": rate}, boundary=wall)


def test_what_a_wall_or_a_derivative_makes_undefined_is_refused():
    refused(
        "fields.u: on the wall x_low … not a finite", {"u": "laplace(1/u)"}, boundary={"value": 0}
    )
    refused("fields.u: … always 0", {"u": "u/dx(t)"})


def test_the_deepest_operators_need_few_arrays():
    rate = "dx(dy(u + " * 4 + "u" + "))" * 4 + " + " + "laplace(u^2 + " * 4 + "u" + ")" * 4
    program = lower(problem((2, 2, 2), {"u": rate}, boundary={"value": "x*y"}).description)
    assert sum(len(each.results) for each in program.passes) < 40


def test_a_users_name_hides_an_operator():
    names = {"dx": 2, "div": 3, "sum": 5, "erf": 7, "laplace": 11, "i": 13}
    field = {"diffusion": "dx", "reaction": "*".join(names), "initial": "div"}
    assert (rates(problem([3], {"u": field}, parameters=names)) == 30030).all()


@pytest.mark.parametrize("seed", range(4))
def test_any_equation_is_refused_or_has_rates_and_a_bound(seed):
    random, accepted = Random(seed), 0
    tokens = [
        "[",
        "]",
        "(",
        ")",
        ",",
        "*",
        "+",
        "^",
        "<",
        "grad",
        "div",
        "dot",
        "dz",
        "sum",
        "laplace",
        "max",
        "u",
        "e",
        "i",
        "w",
        "mu",
        "0",
        "2",
        "t",
    ]
    names = ["u", "e", "sum(e)", "w", "mu", "x", "0", "a", "i", "dot(v, v)"]
    define = {"v": "grad(u) + [1, y]", "mu": {"value": "dx(u)", "boundary": {"value": "u"}}}
    for _ in range(40):
        words = re.findall(r"\w+|\S", random_rate(random, names, 2, depth=2))
        for _ in range(random.choice([0, 1, 1, 2])):
            at = random.randrange(len(words))
            words[at : at + random.randrange(2)] = [random.choice(tokens)]
        fields = {"u": "u", "e": FAMILY | {"rate": " ".join(words)}}
        fields["w"] = {"rate": 0, "boundary": random.choice([{}, "periodic", {"gradient": "w"}])}
        try:
            grid = Grid(problem((3, 2), fields, define=define, parameters={"a": 2}).description)
        except InputError as error:
            assert str(error).startswith("fields.")
            continue
        code, accepted = ArrayProgram(grid, y := initial_state(grid)), accepted + 1
        assert code.rhs()(0.0, y).shape == y.shape
        assert not RadiusBound(code)(0.0, y).value < 0
    assert accepted > 3
