import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu_optml import InputError, Problem
from gpu_optml.discrete.grid import Grid
from gpu_optml.discrete.initial import initial_state
from gpu_optml.equations.description import Slab

NOISE = {"mean": "2 + x", "noise": 0.1, "seed": 1}


def make(cells, *initials):
    grid = {name: {"from": 0, "to": 1, "cells": n} for name, n in zip("xyz", cells, strict=False)}
    fields = {f"f{i}": {"initial": initial} for i, initial in enumerate(initials)}
    return Problem({"t_end": 1, "grid": grid, "fields": fields})


def start(problem, slab=None):
    return initial_state(Grid(problem.description, slab))


def test_an_expression_is_taken_at_the_cell_centres_at_time_zero():
    z, y, x = np.ix_(*((np.arange(n) + 0.5) / n for n in (2, 3, 4)))
    state = start(make((4, 3, 2), "x + 10*y + 100*z + t", 7))
    np.testing.assert_allclose(state[0], x + 10 * y + 100 * z)
    assert (state[1] == 7).all()


@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(st.sampled_from([(7,), (150_000,), (9000, 20), (300, 250, 3)]), st.data())
def test_a_slab_holds_the_values_of_the_whole_grid(cells, data):
    array = np.arange(np.prod(cells)).reshape(cells[::-1])
    problem = make(cells, NOISE, f"x * {'xyz'[len(cells) - 1]}", array)
    first = data.draw(st.integers(0, cells[-1] - 1))
    slab = Slab(first, data.draw(st.integers(first + 1, cells[-1])), data.draw(st.integers(0, 7)))
    np.testing.assert_array_equal(start(problem, slab), start(problem)[:, slab.indices(cells[-1])])


def test_noise_is_normal_and_independent_between_fields_seeds_and_blocks():
    first, second = start(make((512, 256), NOISE, NOISE)) - start(make((512, 256), "2 + x"))
    reseeded = start(make((512, 256), {"noise": 0.1, "seed": 2}))[0]
    assert (first.mean(), first.std()) == pytest.approx((0, 0.1), abs=1e-3)
    samples = [part.ravel() for part in (first[:128], first[128:], second[:128], reseeded[:128])]
    np.testing.assert_allclose(np.corrcoef(samples), np.eye(4), atol=0.02)


@pytest.mark.parametrize("initial", [NOISE, "sin(x*y) + exp(x + y)"])
@pytest.mark.parametrize("slab", [None, Slab(1000, 1500, 4)])
def test_memory_stays_near_one_copy_of_the_slab(initial, slab):
    problem = make((2000, 2000), initial)
    tracemalloc.start()
    state = start(problem, slab)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < state.nbytes + 4e6


@pytest.mark.parametrize("dtype", [">f8", "f4", "i2"])
def test_a_file_is_found_beside_the_problem_file(tmp_path, monkeypatch, dtype):
    values = np.arange(6).reshape(2, 3)
    (tmp_path / "case").mkdir()
    np.save(tmp_path / "case/start.npy", np.asfortranarray(values, dtype))
    (tmp_path / "case/p.toml").write_text(
        "t_end = 1\n"
        "grid = { x = { from = 0, to = 1, cells = 3 }, y = { from = 0, to = 1, cells = 2 } }\n"
        'fields.u.initial.file = "start.npy"'
    )
    monkeypatch.chdir(tmp_path)
    problem = Problem.load("case/p.toml")
    monkeypatch.chdir(tmp_path.parent)
    np.testing.assert_array_equal(start(problem.replace(t_end=2))[0], values)


def test_each_field_takes_its_own_part_of_a_saved_state(tmp_path):
    state = np.arange(12.0).reshape(2, 2, 3)
    np.save(tmp_path / "end.npy", state)
    np.testing.assert_array_equal(start(make((3, 2), *[{"file": tmp_path / "end.npy"}] * 2)), state)


def cut_short(path):
    np.save(path, np.zeros((2, 3)))
    path.write_bytes(path.read_bytes()[:-8])


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "cannot read .*start.npy"),
        (lambda path: np.save(path, np.zeros((4, 4))), r"shape \(4, 4\), but .* needs \(2, 3\)"),
        (lambda path: np.save(path, np.full((2, 3), None)), "not a whole .npy file"),
        (lambda path: np.save(path, np.full((2, 3), "1")), "must hold real numbers"),
        (lambda path: np.save(path, np.full((2, 3), np.nan)), "must be finite"),
        (lambda path: path.write_text("1,2,3\n4,5,6\n"), "numpy.save"),
        (cut_short, "not a whole .npy file"),
    ],
)
def test_a_bad_file_is_told_with_its_key(tmp_path, write, message):
    write(tmp_path / "start.npy")
    with pytest.raises(InputError, match=f"fields.f0.initial: .*{message}"):
        start(make((3, 2), {"file": tmp_path / "start.npy"}))


def test_a_value_that_is_not_finite_is_told_with_its_place():
    with pytest.raises(InputError, match=r"is nan at x = 0\.125, y = 0\.75"):
        start(make((4, 2), "sqrt(0.5 - y)"))
