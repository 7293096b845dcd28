from itertools import pairwise

import numpy as np
import pytest

import gpu_optml
from gpu_optml import Problem
from gpu_optml.discrete.grid import Grid
from gpu_optml.discrete.initial import initial_state
from gpu_optml.discrete.on_arrays import ArrayProgram
from gpu_optml.equations.presets import preset_names, preset_text


def solve(name, **options):
    return gpu_optml.solve(name, backend="numpy", controller="pi", method="bs3", **options)


def centres(result):
    return np.ix_(*result.coordinates.values())


def orders(errors):
    """Between consecutive grids of a {cells: error} table."""
    return [np.log(e / f) / np.log(m / n) for (n, e), (m, f) in pairwise(errors.items())]


@pytest.mark.parametrize("name", preset_names())
def test_a_copied_preset_is_the_same_problem(tmp_path, name):
    (tmp_path / "copy.toml").write_text(preset_text(name), encoding="utf-8")
    problem = Problem.load(tmp_path / "copy.toml")
    grid = Grid(problem.description)
    y = initial_state(grid)
    assert problem.table == Problem.load(name).table
    assert np.isfinite(ArrayProgram(grid, y).rhs()(0.0, y)).all()


def test_allen_cahn_gives_the_studys_values():
    u = solve("allen-cahn").state
    expected = [0.797185026442, 0.800250045529, 0.800249779522, 1.228042798706, 0.998625494806]
    assert [u[0, 0], u[0, 1], u[1, 0], u[-1, -1], u.mean()] == pytest.approx(expected, abs=5e-8)


def test_pfhub7_converges_at_order_two():
    errors = {}
    for cells in (200, 300, 400):
        result = solve("pfhub7", grid=cells)
        y, x = centres(result)
        front = 0.25 + 0.06 * np.sin(8 * np.pi * x) + 0.03 * np.sin(22 * np.pi * x + np.pi / 2)
        exact = (1 - np.tanh((y - front) / np.sqrt(0.0008))) / 2
        errors[cells] = np.sqrt(0.5 * np.mean((result.state - exact) ** 2))
    assert all(1e-4 <= error <= 5e-3 for error in errors.values())
    assert orders(errors) == pytest.approx([2, 2], abs=0.1)


def test_the_travelling_front_converges_at_order_two():
    errors = {}
    for cells in (20, 26, 32):
        result = solve("travelling-front", grid=cells)
        z, y, x = centres(result)
        exact = np.tanh(5 * x + 10 * y + 7.5 * z - 2.5 - 5 * 0.7)
        errors[cells] = np.sqrt(np.mean((result.state - exact) ** 2))
    assert orders(errors) == pytest.approx([2, 2], abs=0.1)


def test_the_circle_shrinks_to_its_known_radii():
    _, *states = solve("shrinking-circle", snapshots=2).snapshots
    radii = [np.sqrt(np.mean(u > 0) / np.pi) for u in states]
    assert radii == pytest.approx([0.2050, 0.1472], abs=1e-4)
