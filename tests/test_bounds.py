"""Each bound on the spectral radius covers the eigenvalues of a finite-difference Jacobian."""

from random import Random

import numpy as np
import pytest
from cuda_cases import prepare, two_passes
from engine_support import wide_passes
from equation_support import every_form, problem, random_problem
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu_optml import Problem
from gpu_optml.discrete.bounds import RadiusBound
from gpu_optml.discrete.on_arrays import ArrayProgram
from gpu_optml.equations.presets import preset_names

WALLS = [{"value": "sin(t) + x"}, {"gradient": "t - x"}]
REACTIONS = [
    *("0", "-90*{0}", "70*{1}", "-900*{1}*{2}", "40*({0} - {0}^3)", "30*x*sin(3*{1} + t)"),
    *("-50*max({0}, {2})", "20*exp({0} - {1})", "-60*abs({0})^1.5", "where({0} > 0, 80*{2}, 0)"),
]


def radius_and_bound(case, t=0.4):
    grid, y, _ = prepare(case)
    code = ArrayProgram(grid, y)
    rhs, nudges = code.rhs(), 1e-6 * np.eye(y.size).reshape(-1, *y.shape)
    jacobian = np.array([(rhs(t, y + nudge) - rhs(t, y - nudge)).ravel() for nudge in nudges])
    return abs(np.linalg.eigvals(jacobian / 2e-6)).max(), RadiusBound(code)(t, y).value


def assert_covered(case):
    radius, bound = radius_and_bound(case)
    assert radius <= bound * (1 + 1e-6) + 1e-6


@st.composite
def problems(draw, dimensions):
    axes, names = "xyz"[:dimensions], "uvw"[: draw(st.integers(1, 3))]

    def field():
        boundary = {}
        for axis in axes:
            if draw(st.booleans()):
                boundary[axis] = "periodic"
            else:
                boundary |= {
                    f"{axis}_{end}": draw(st.sampled_from(WALLS)) for end in ("low", "high")
                }
        others = (draw(st.sampled_from(names)) for _ in range(3))
        return {
            "diffusion": draw(st.sampled_from([1, 0.1, 0])),
            "reaction": draw(st.sampled_from(REACTIONS)).format(*others),
            "initial": {"noise": 1, "seed": draw(st.integers(0, 99))},
            "boundary": boundary,
        }

    cells = st.integers(1, (16, 5, 3)[dimensions - 1])
    grid = {axis: {"from": 0, "to": 1 + i, "cells": draw(cells)} for i, axis in enumerate(axes)}
    return Problem({"t_end": 1, "grid": grid, "fields": {name: field() for name in names}})


@pytest.mark.parametrize("dimensions", [1, 2, 3])
@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(data=st.data())
def test_the_bound_covers_any_problem(dimensions, data):
    assert_covered(data.draw(problems(dimensions)))


@pytest.mark.parametrize("seed", range(30))
def test_the_bound_covers_general_equations(seed):
    assert_covered(random_problem(Random(seed), 1 + seed % 2))


@pytest.mark.parametrize("cells", [(1,), (9,), (4, 3)], ids=str)
def test_the_bound_covers_every_form_at_once(cells):
    assert_covered(every_form(*cells))


@pytest.mark.parametrize("wall", ["no-flux", {"value": 1}, {"gradient": "9*u"}], ids=str)
@pytest.mark.parametrize("cells", [(1,), (2,), (12,)], ids=str)
@pytest.mark.parametrize("rate", ["div(u*grad(u))", "laplace(laplace(u))", "dx(u^2)"])
def test_the_bound_covers_each_wall(rate, cells, wall):
    assert_covered(problem(cells, {"u": rate}, boundary=wall))


@pytest.mark.parametrize("name", preset_names())
def test_the_bound_covers_each_preset_closely(name):
    """On a corner of its grid, so that the cells keep their size."""
    preset = Problem.load(name)
    axes = preset.description.axes
    n = 4 if len(axes) == 3 or len(preset.description.fields) > 2 else 12
    grid = {
        name: {"from": axis.low, "to": axis.low + n * axis.spacing, "cells": n}
        for name, axis in zip("xyz", axes, strict=False)
    }
    radius, bound = radius_and_bound(Problem(preset.table | {"grid": grid}))
    assert radius <= bound * (1 + 1e-6) <= (3 if name == "keller-segel" else 1.1) * radius


@pytest.mark.parametrize("cells", [(1,), (2,), (16,), (6, 5), (4, 3, 2)], ids=str)
def test_the_bound_covers_programs_of_two_passes(cells):
    assert_covered(two_passes(*cells))
    for walls in ((), (0,), (0, 1, 2)):
        assert_covered(wide_passes(*cells, walls=walls))
