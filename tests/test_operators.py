"""What the stencils keep exactly: mass, linearity, energy, and a family's members."""

import numpy as np
import pytest
from equation_support import defined, problem, rates, start

import gpu_optml
from gpu_optml.discrete.lowering import lower

GRIDS = [(1,), (2,), (9,), (5, 4), (4, 3, 3)]
WALLS = {
    "no-flux": "no-flux",
    "periodic": "periodic",
    "value": {"value": "1 + x*t"},
    "Robin": {"gradient": "0.3*u^2 - x"},
}


def assert_same(first, second):
    np.testing.assert_allclose(first, second, rtol=0, atol=1e-13 * (1 + abs(second).max()))


def holes(cells):
    return np.random.default_rng(3).random(cells[::-1]) < 0.8


@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize("walls", ["no-flux", "periodic"])
@pytest.mark.parametrize("cells", GRIDS, ids=str)
def test_div_conserves(cells, walls, is_masked):
    """Even where the flux is not periodic, or the other field's walls let it through."""
    drift = f"[{', '.join(['u*exp(x)', 'dx(v)', '1'][: len(cells)])}]"
    rate = f"div(D*u*grad(mu) + {drift}) + laplace(v + x^2) + laplace(laplace(D*u))"
    other = {"rate": 0, "boundary": walls if walls == "periodic" else {"value": 3}}
    define = {"D": np.random.default_rng(1).random(cells[::-1]), "mu": "log(u) - laplace(u + v)"}
    mask = holes(cells) if is_masked else None
    change = rates(problem(cells, {"u": rate, "v": other}, mask, define=define, boundary=walls))[0]
    assert change.any() == (len(change) > 1)
    assert abs(change.sum()) <= 1e-14 * abs(change).sum()


def test_no_flux_seals_the_laplacian_of_a_periodic_field():
    fields = {"u": "laplace(v)", "v": {"rate": 0, "boundary": "periodic"}}
    v = start(case := problem([6], fields))[1]
    assert_same(rates(case)[0], 36 * np.diff(np.pad(v, 1, "edge"), 2))


def test_a_mask_is_a_box_with_no_flux():
    rate = "div(u*grad(log(u) - laplace(u)) + [dy(u), u]) + dot(grad(u), grad(u)) + dx(u)"
    box = problem((4, 3), {"u": rate})
    grid = {"x": {"from": -0.5, "to": 1.25, "cells": 7}, "y": {"from": -1, "to": 1, "cells": 6}}
    masked = gpu_optml.Problem(box.table | {"grid": grid | {"mask": "0 < x < 1 and y > 0"}})
    around = ((0, 0), (3, 0), (2, 1))
    assert_same(rates(masked, np.pad(start(box), around)), np.pad(rates(box), around))


def test_a_coefficient_is_the_mean_of_two_cells_and_a_coordinate_the_faces_own():
    coefficient = np.array([1.0, 0, 0, 5, 2])
    case = problem([5], {"u": "div(x^2*D*u^2*grad(u))"}, define={"D": coefficient})
    (u,) = start(case)
    flux = (np.arange(1, 5) / 5) ** 2 * (coefficient[1:] + coefficient[:-1]) / 2
    flux *= ((u[1:] + u[:-1]) / 2) ** 2 * 5 * np.diff(u)
    assert_same(rates(case)[0], 5 * np.diff(np.pad(flux, 1)))


def test_an_array_carries_no_jump_and_no_change_of_sign_past_a_wall():
    def on_the_high_wall(*values):
        field = {"rate": "dx(D)", "boundary": {"value": 0}}
        slope = rates(problem([3], {"u": field}, define={"D": np.array(values)}))[0, -1]
        return slope / 3 + (values[1] + values[2]) / 2

    assert on_the_high_wall(1, 2, 3) == pytest.approx(3.5)
    assert on_the_high_wall(1, 1, 9) == pytest.approx(9)
    assert 0 < on_the_high_wall(200, 100, 1) < 1


@pytest.mark.parametrize("walls", WALLS)
def test_div_grad_is_laplace_is_diffusion(walls):
    fields = ("div(grad(u))", "laplace(u)", {"diffusion": 1}, {"diffusion": [1, 1]})
    cases = [problem((5, 4), {"u": field}, boundary=WALLS[walls]) for field in fields]
    assert all(lower(case.description) == lower(cases[0].description) for case in cases)


@pytest.mark.parametrize("walls", WALLS)
@pytest.mark.parametrize(
    ("whole", "expanded"),
    [
        ("laplace(u^3 - v + x^2 + D)", "laplace(u^3) - laplace(v) + laplace(x^2) + laplace(D)"),
        ("laplace((u + x)^2)", "laplace(u^2) + 2*laplace(u*x) + laplace(x^2)"),
        (
            "laplace(v*(u - laplace(u)) + t)",
            "laplace(v*u) - laplace(v*laplace(u))",
        ),
        ("div(u*grad(v + dy(u)) + [v, u])", "div(u*grad(v)) + div(u*grad(dy(u))) + div([v, u])"),
        ("dx(dy(u + v^2) + D*u + dx(v))", "dx(dy(u)) + dx(dy(v^2)) + dx(D*u) + dx(dx(v))"),
        ("dx(2*dy(u))", "2*dx(dy(u))"),
        ("dot(grad(u + v), grad(u))", "dot(grad(u), grad(u)) + dot(grad(v), grad(u))"),
        ("dot(grad(u) + [v, x], grad(u))", "dot(grad(u), grad(u)) + dot([v, x], grad(u))"),
    ],
)
def test_expanding_a_sum_changes_nothing(whole, expanded, walls):
    rest = {"define": {"D": np.arange(20.0).reshape(4, 5) ** 2}, "boundary": WALLS[walls]}
    assert_same(*(rates(problem((5, 4), {"u": r, "v": "0"}, **rest)) for r in (whole, expanded)))


@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize("walls", ["no-flux", "periodic"])
@pytest.mark.parametrize("cells", GRIDS[2:], ids=str)
def test_the_flow_lowers_the_dot_energy(cells, walls, is_masked):
    define = {"mu": "u^3 - u - laplace(u)/50", "f": "(u^2 - 1)^2/4 + dot(grad(u), grad(u))/100"}
    mask = holes(cells) if is_masked else None
    case = problem(cells, {"u": "div(u^2*grad(mu))"}, mask, define=define, boundary=walls)
    y, flow = start(case), rates(case)
    step = 1e-5 / abs(flow).max()
    fall = (defined(case, "f", y + step * flow) - defined(case, "f", y - step * flow)).sum()
    assert fall / (2 * step) == pytest.approx((defined(case, "mu", y) * flow).sum(), rel=1e-7)
    assert fall < 0


@pytest.mark.parametrize(
    "wall",
    [
        "no-flux",
        "periodic",
        {"value": "1"},
        {"value": "{i}*x"},
        {"gradient": "{i} - {e}^2/3"},
    ],
    ids=str,
)
def test_a_family_equals_its_members_written_out(wall):
    def fields(e, i, total):
        def filled(text):
            return text.format(e=e, i=i)

        rate = filled("div({i}*c*grad({e})) + dx(dy({e}*{i})) + {e}*") + total("{e}^2*{i}")
        walls = wall if isinstance(wall, str) else {k: filled(v) for k, v in wall.items()}
        sums = f"laplace({total('{e}')} + {total('c + {i}*dx({e})')}) + {total('dx({i}*{i})')}"
        plain = wall if isinstance(wall, str) else {"gradient": total("{e}")}
        return {"c": {"rate": sums, "boundary": plain}, e: {"rate": rate, "boundary": walls}}

    def written_out(term):
        return f"({' + '.join(term.format(e=f'e{i}', i=i) for i in (1, 2, 3))})"

    family = fields("e", "i", lambda term: f"sum({term.format(e='e', i='i')})")
    family["e"]["count"] = 3
    members = {n: f for i in (1, 2, 3) for n, f in fields(f"e{i}", i, written_out).items()}
    first, second = problem((4, 3), family), problem((4, 3), members)
    assert [field.name for field in first.description.fields] == ["c", "e1", "e2", "e3"]
    np.testing.assert_array_equal(start(first), start(second))
    assert_same(rates(first), rates(second))


def test_a_sum_in_a_familys_own_wall_is_taken_on_the_wall():
    """e = 1 + x solves e' = sum(e)/(2 + 2x), so a ghost of second order leaves a rate of O(h)."""
    field = {"count": 2, "rate": "laplace(e)", "initial": "1 + x"}
    walls = {"gradient": "sum(e)/(2 + 2*x)"}
    assert abs(rates(problem([100], {"e": field}, boundary=walls))).max() < 0.01


def test_a_program_does_not_grow_with_its_family():
    field = {"rate": "laplace(e) - e*sum(e^2)"}
    few, many = (problem([4], {"e": field | {"count": n}}).description for n in (2, 1000))
    assert lower(few).passes == lower(many).passes


@pytest.mark.parametrize(
    ("rate", "method"),
    [
        ("-dx(u)", "pair"),
        ("laplace(u)/1e4 - dx(u^2)", "pair"),
        ("-dx(laplace(u))/1e4 - dx(u)/99", "pair"),
        ("-laplace(laplace(u))/1e4 - dx(u)/99", "stabilised"),
    ],
)
def test_auto_takes_a_pair_where_advection_or_dispersion_rules(rate, method):
    field = {"rate": rate, "initial": "1 + sin(2*pi*x)/50"}
    case = problem([128], {"u": field}, boundary="periodic")
    run = gpu_optml.solve(case, backend="numpy", engine="array", rtol=1e-4, atol=1e-4, t_end=2)
    stabilised = sum(run.methods.get(name, 0) for name in ("rkc3", "exponential"))
    assert (stabilised > 0) == (method == "stabilised")
    assert run.rejected < 0.2 * run.accepted + 5
