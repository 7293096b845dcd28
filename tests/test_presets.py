from itertools import pairwise

import numpy as np
import pytest

import gpu_optml
from gpu_optml import Problem
from gpu_optml.discrete.grid import Grid
from gpu_optml.discrete.growth import HiddenGrowth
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
    grid = Grid(problem.replace(grid=16).description)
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


def energies(name, *times):
    run = gpu_optml.solve(name, backend="numpy", t_end=times[-1], times=times[1:])
    return np.interp(times, run.monitors["t"], run.monitors["F"])


def test_pfhub1b_gives_the_converged_energies():
    expected = [319.0429, 317.0277, 304.2777]
    assert energies("pfhub1b", 0, 5, 10) == pytest.approx(expected, abs=0.01)


def test_pfhub1c_is_close_to_the_moose_upload_on_pfhub():
    expected = [31.884, 31.57, 28.68]
    assert energies("pfhub1c", 0, 5, 10) == pytest.approx(expected, rel=0.03)


def test_pfhub2a_is_close_to_the_uploads_on_pfhub():
    assert energies("pfhub2a", 0, 1)[-1] == pytest.approx(3483, rel=0.01)


def test_only_a_nucleus_above_the_critical_size_grows():
    """The size is that of a FiPy upload on PFHub. The nucleus needs only a ninth of the box."""
    axis = {"from": -50 / 3, "to": 50 / 3, "cells": 86}
    problem = Problem(Problem.load("pfhub8a").table | {"grid": {"x": axis, "y": axis}})
    small, large = (solve(problem, parameters={"r0": r0}).state.mean() / 9 for r0 in (4.95, 5.05))
    assert small < 0.005
    assert large == pytest.approx(0.0165, rel=0.05)


def dendrite(cells, size=32, is_whole=False, t_end=20):
    axis = {"from": -size * is_whole, "to": size, "cells": cells}
    problem = Problem(Problem.load("pfhub3a").table | {"grid": {"x": axis, "y": axis}})
    return solve(problem, t_end=t_end)


def tip(run):
    line, x = run.state[0, 0], run.coordinates["x"]
    near = abs(line) < 0.9
    return np.polyval(np.polyfit(np.arctanh(line[near]), x[near], 2), 0)


def test_the_dendrite_is_four_fold_symmetric():
    whole, quarter = dendrite(80, is_whole=True).state[0], dendrite(40).state[0]
    np.testing.assert_allclose(np.rot90(whole), whole, atol=1e-3)
    np.testing.assert_allclose(quarter, whole[40:, 40:], atol=1e-3)


def test_the_dendrites_arms_lie_along_the_axes():
    run = dendrite(80, size=64, t_end=100)
    diagonal = np.sqrt(2) * np.interp(0, -run.state[0].diagonal(), run.coordinates["x"])
    assert tip(run) > 1.03 * diagonal


def test_the_dendrites_tip_converges_at_order_two():
    coarse, middle, fine = (tip(dendrite(cells)) for cells in (40, 60, 90))
    assert np.log((middle - coarse) / (fine - middle)) / np.log(1.5) == pytest.approx(2, abs=0.4)


def test_a_grown_grain_is_not_taken_for_a_seed():
    table = Problem.load("grain-growth").table
    grain = table["fields"]["eta"] | {"count": 3, "initial": "i == 1"}
    grid = Grid(Problem(table | {"fields": {"eta": grain}}).replace(grid=4).description)
    y = initial_state(grid)
    assert HiddenGrowth(ArrayProgram(grid, y))(0.0, y).rate == 0


def test_36_grains_take_at_most_20_lines():
    assert len(Problem.load("grain-growth").description.fields) == 36
    assert len(preset_text("grain-growth").splitlines()) <= 20
