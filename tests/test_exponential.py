"""Exponential steps: their transforms, their linear parts, their order, and when they are taken."""

import math

import mpmath
import numpy as np
import pytest
import torch
from array_api_compat import array_namespace
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu_optml import InputError, Problem, solve, solve_ivp
from gpu_optml.backends.cpu import fft
from gpu_optml.backends.cpu.workers import Workers
from gpu_optml.backends.spectral.compiled import CompiledWorkspace
from gpu_optml.backends.spectral.on_arrays import ArrayWorkspace
from gpu_optml.control import change_over
from gpu_optml.core.spectral import Outcome
from gpu_optml.discrete import transforms
from gpu_optml.discrete.grid import Grid
from gpu_optml.discrete.linear_part import linear_parts
from gpu_optml.discrete.on_arrays import ArrayProgram
from gpu_optml.methods.exponential import phis

SMALL = {"backend": "numpy", "threads": 1}
TIGHT = {"rtol": 1e-11, "atol": 1e-11, "controller": "pi", **SMALL}
ENDS = [(low, high) for low in ("value", "gradient") for high in ("value", "gradient")]
BUMP = "exp(-20*(x - 0.4)^2)"


def problem(fields, cells=(24,), t_end=0.1, **more):
    grid = {name: {"from": 0, "to": 1, "cells": n} for name, n in zip("xyz", cells, strict=False)}
    fields = fields if "initial" not in fields else {"u": fields}
    return {"t_end": t_end, "grid": grid | more.pop("grid", {}), "fields": fields, **more}


def field(rate, boundary="no-flux", initial=BUMP, **more):
    return {"rate": rate, "boundary": boundary, "initial": initial, **more}


def walls(kinds, data=0):
    boundary = {}
    for name, kind in zip("xyz", kinds, strict=False):
        if kind == "periodic":
            boundary[name] = kind
        else:
            boundary |= {f"{name}_low": {kind[0]: data}, f"{name}_high": {kind[1]: data}}
    return boundary


def all_phis(maths, numbers, values):
    return Outcome(phis(maths, values[0]))


def exact_phi(m, z):
    with mpmath.workdps(40):
        return complex(mpmath.hyp1f1(1, m + 1, z) / math.factorial(m))


@pytest.mark.parametrize("kind", ["compiled", "array", "complex"])
def test_phi_keeps_its_digits_at_any_size(kind):
    z = np.concatenate([[0.0, -1.0, 1.0, 3.0], -np.logspace(-12, 9, 60), np.linspace(-2, 2, 20)])
    z = z * np.exp(1.2j) if kind == "complex" else z
    space = (
        CompiledWorkspace(Workers(1, 3), np.errstate) if kind == "compiled" else ArrayWorkspace(z)
    )
    given, *results = (space.zeros(z.shape, kind == "complex") for _ in range(8))
    given[...] = z
    space.apply(all_phis, (), [given], results)
    for m, result in enumerate(results):
        np.testing.assert_allclose(result, [exact_phi(m, x) for x in z], rtol=2e-12, atol=1e-34)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from([*ENDS, "periodic"]), min_size=1, max_size=3),
    st.lists(st.integers(1, 9), min_size=3, max_size=3),
    st.sampled_from(["matrix", "scipy", "fft"]),
)
def test_a_transform_diagonalises_the_stencil_with_its_walls(kinds, cells, way):
    drift = " + 3*dx(u) + dx(laplace(u))/9" if kinds[0] == "periodic" else ""
    table = problem(field("0.7*laplace(u) - 2*u" + drift, walls(kinds)), cells[: len(kinds)])
    if drift and len(set(kinds)) > 1:
        table["fields"]["u"]["rate"] = "0.7*laplace(u) + 3*dx(u)"
    grid = Grid(Problem(table).description)
    (part,) = linear_parts(grid)
    u = np.random.default_rng(0).standard_normal(grid.shape)
    rate = ArrayProgram(grid, u).rhs()(0.0, u)[0]
    convert = torch.asarray if way == "fft" else np.asarray
    like = convert(u[0].copy())
    with pytest.MonkeyPatch.context() as patch:
        if way != "matrix":
            patch.setattr(transforms, "_LARGEST_HOST_MATRIX", 0)
            patch.setattr(transforms, "_LARGEST_MATRIX", 0)
        transform = transforms.Transform(part.waves, array_namespace(like), like, 1)
    modes = transform.forward(like) * convert(part.eigenvalues(grid.shape[1:]))
    np.testing.assert_allclose(transform.backward(modes), rate, atol=1e-10 * abs(rate).max())


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(
            st.sampled_from([*ENDS, "Hartley"]), st.sampled_from([*range(1, 17), 30, 64, 91])
        ),
        min_size=1,
        max_size=3,
    ),
    st.integers(1, 3),
)
def test_the_compiled_transform_is_that_of_the_libraries(axes, threads):
    waves, shape = [kind for kind, _ in axes], tuple(cells for _, cells in reversed(axes))
    padded = np.full((*shape[:-1], shape[-1] + 19), np.nan)
    values = padded[..., : shape[-1]]
    values[...] = np.random.default_rng(0).standard_normal(shape)
    space = CompiledWorkspace(Workers(threads, 2 * threads), np.errstate)
    transform, modes, back = space.transform(waves, shape), space.zeros(shape), space.zeros(shape)
    assert isinstance(transform, fft.CompiledTransform)
    transform.forward(values, modes)
    transform.backward(modes, back)
    expected = transforms.Transform(waves, np, values, 1).forward(values.copy())
    np.testing.assert_allclose(modes, expected, rtol=0, atol=1e-12)
    np.testing.assert_allclose(back, values, rtol=0, atol=1e-13)
    for array in (modes, back):
        rows = np.lib.stride_tricks.as_strided(array, (*shape[:-1], -(-shape[-1] // 8) * 8))
        assert not rows[..., shape[-1] :].any()


CASES = {
    "walls that vary": problem(
        field("laplace(u) + u - u^3", walls(ENDS[1:3], "sin(30*t + x + y)")), (13, 70)
    ),
    "three dimensions": problem(
        field("laplace(u) - u^2", walls([ENDS[0], "periodic", ENDS[3]], 0.5)), (7, 6, 5)
    ),
    "Swift-Hohenberg": problem(field("0.3*u - 1e-4*laplace(200*u + laplace(u)) - u^3"), (12, 9), 1),
    "Kuramoto-Sivashinsky": problem(
        field("-dx(u^2/2) - laplace(u/50 + laplace(u)/1e4)", "periodic"), (48,), 1
    ),
    "slanted diffusion": problem(
        field("laplace(u) + dx(dy(u)) - u^3", "periodic", "sin(2*pi*(x + y))"), (9, 8), 0.01
    ),
    "a prime number of cells": problem(
        field("laplace(u) - u^3", walls(["periodic", ENDS[1]])), (17, 67), 0.01
    ),
    "Korteweg-de Vries": problem(
        field("-u*dx(u) - 1e-3*dx(laplace(u))", "periodic", "cos(2*pi*x)"), (48,), 0.3
    ),
    "unlike fields": problem(
        {
            "u": field("laplace(u) - u*v + w", {"value": 1}),
            "v": field("0.1*laplace(v) + u*v - v", "periodic"),
            "w": {"reaction": "u - 3*w", "initial": 0},
        },
        (11, 8),
    ),
    "a family": problem(field("i*laplace(u) + u*(1 - sum(u^2))", initial="cos(i*pi*x)", count=3)),
    "a switch": problem(field("laplace(u) - u^3 + 90*x*(0.04 < t < 0.0401)")),
    "a moving pulse": problem(
        field("laplace(u) + 2e3*exp(-(20*x - 4e4*(t - 0.077))^2)", initial=0)
    ),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("machine", [{}, {"engine": "array"}, {"backend": "torch"}], ids=str)
def test_it_gives_the_answer_of_the_other_methods(name, machine):
    if machine and name == "a moving pulse":
        machine = {"dtype": "float32"}
    exact = solve(CASES[name], snapshots=3, **TIGHT)
    result = solve(CASES[name], snapshots=3, method="exponential", **SMALL | machine)
    np.testing.assert_allclose(result.snapshots, exact.snapshots, rtol=0, atol=5e-5)


@pytest.mark.parametrize("controller", ["pi", "classic", "shrink"])
def test_every_controller_can_take_it(controller):
    table = CASES["Swift-Hohenberg"]
    result = solve(table, method="exponential", controller=controller, **SMALL)
    learned = solve(table, method="exponential", **SMALL)
    np.testing.assert_allclose(result.state, solve(table, **TIGHT).state, rtol=0, atol=2e-5)
    assert learned.rhs_evals < 1.03 * result.rhs_evals


def test_the_steps_do_not_shrink_with_the_grid_and_are_of_high_order():
    coarse, fine = (solve(grid=n, method="exponential", **SMALL) for n in (32, 128))
    loose = solve(grid=32, method="exponential", rtol=1e-5, atol=1e-5, **SMALL)
    assert fine.rhs_evals < min(1.3 * coarse.rhs_evals, 330)
    assert coarse.rhs_evals < 1000 ** (1 / 6) * loose.rhs_evals
    assert abs(coarse.state - solve(grid=32, **TIGHT).state).max() < 1e-8


def test_a_seed_below_atol_keeps_its_time():
    table = problem(field("laplace(u) + 30*u*(1 - u)", initial="1e-9*(2 + cos(pi*x))"), t_end=0.68)
    exact = solve(table, **TIGHT | {"atol": 1e-20})
    assert abs(solve(table, method="exponential", **SMALL).state - exact.state).max() < 1e-3


def test_a_decay_far_below_round_off_keeps_its_long_steps_on_rows_with_padding():
    table = problem(field("laplace(u)", {"value": 0}, "sin(pi*x)*sin(pi*y)"), (30, 30), 5)
    assert solve(table, method="exponential", atol=1e-40, max_step=0.05, **SMALL).accepted < 130


def test_threads_change_nothing_but_rounding():
    one, two = (
        solve(grid=260, t_end=1e-4, method="exponential", backend="numpy", threads=n)
        for n in (1, 2)
    )
    np.testing.assert_allclose(one.state, two.state, rtol=0, atol=1e-10)


def test_a_model_that_predicts_rejection_lowers_the_order_or_the_step():
    class Doubting(torch.nn.Module):
        def __init__(self, of_orders):
            super().__init__()
            self.of_orders = of_orders

        def forward(self, rows):
            return -50 * rows[:, self.of_orders - 1]

    none, high, every = (
        solve(grid=24, method="exponential", model=Doubting(k) if k else "logistic", **SMALL)
        for k in (0, 5, 1)
    )
    assert 1.1 * none.accepted < high.accepted
    assert 1.4 * none.accepted < every.accepted


@pytest.mark.parametrize(
    ("table", "reason"),
    [
        (problem(field("laplace(u)"), grid={"mask": "x < 0.8"}), "mask"),
        (problem(field("div((1 + u^2)*grad(u))")), "constant coefficient"),
        (problem(field("laplace(u)", {"gradient": "-3*u*(2*x - 1)"})), "wall x_low of u"),
        (problem(field("-1e-3*laplace(laplace(u))", {"value": 0})), "wall x_low of u"),
    ],
)
def test_where_it_cannot_apply_it_says_why_and_auto_passes_it_over(table, reason, monkeypatch):
    with pytest.raises(InputError, match=reason):
        solve(table, method="exponential", **SMALL)
    monkeypatch.setattr(change_over, "_LEAST_SAVING", -math.inf)
    monkeypatch.setattr(change_over, "_PROMISE", 1e-9)
    assert "exponential" not in solve(table, **SMALL).methods


def test_solve_ivp_says_that_it_needs_a_problem_file():
    with pytest.raises(InputError, match="problem file"):
        solve_ivp(lambda t, y: -y, (0, 1), [1.0], "exponential")


def test_auto_changes_over_on_a_fine_grid_and_not_on_a_coarse_one():
    table = problem(field("laplace(u) + 10*(u - u^3)", initial="cos(3*pi*x)/2 + 0.1"), (8192,), 0.3)
    fine, coarse = (solve(table, grid=n, rtol=1e-8, atol=1e-8, **SMALL) for n in (8192, 64))
    exact = solve(table, method="exponential", rtol=1e-11, atol=1e-11, **SMALL)
    assert fine.methods["exponential"] > 30 < fine.methods["rkc3"] + 30
    assert abs(fine.state - exact.state).max() < 1e-7
    assert "exponential" not in coarse.methods


def test_auto_comes_back_where_the_explicit_part_holds_the_steps_down(monkeypatch):
    monkeypatch.setattr(change_over, "_LEAST_SAVING", -math.inf)
    monkeypatch.setattr(change_over, "_PROMISE", 1e-9)
    table = problem(field("laplace(u + 9*u^3)"), (96,), 0.5)
    result = solve(table, **SMALL)
    assert 0 < result.methods["exponential"] < result.methods["rkc3"]
    np.testing.assert_allclose(result.state, solve(table, method="rkc3", **SMALL).state, atol=1e-5)
