"""Random descriptions give the same run on the array, fused CPU and CUDA engines."""

import importlib
import os
from random import Random

import numpy as np
import pytest
from cuda_cases import array_engine, grid_table, prepare
from emulator.fixtures import card, cupy  # noqa: F401
from equation_support import every_form, random_problem
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from gpu_optml.backends.cpu import tiling
from gpu_optml.backends.cpu.engine import CpuEngine
from gpu_optml.backends.cuda.engine import CudaEngine
from gpu_optml.control.fixed_rules import pi_rule
from gpu_optml.core.arrays import to_host
from gpu_optml.core.plan import Plan
from gpu_optml.discrete.on_arrays import ArrayProgram
from gpu_optml.equations.file import Problem
from gpu_optml.methods import METHODS

# Each costs seconds of compilation for the emulated card.
EXAMPLES = int(os.environ.get("RANDOM_DESCRIPTIONS", "2"))
LOOSE = {"t_end": 9, "rtol": 1e-2, "atol": 1e-2}
FORMS = (
    *("({} + {})", "({} - 0.5*{})", "({} * {})", "{} / (2 + {}^2)", "sin({} + {})", "tanh({})"),
    *("exp(-{}^2)", "max({}, {})", "min({}, 0.3)", "abs({})", "(1 + {}^2)^0.3", "atan({})^3"),
)


def expression(random, names, depth):
    if depth == 0:
        return random.choice(names)
    parts = (f"({expression(random, names, random.randrange(depth))})" for _ in range(2))
    return random.choice(FORMS).format(*parts)


def description(random, dimensions):
    axes, names = "xyz"[:dimensions], "uvw"[: random.randint(1, 3)]
    known = [*axes, "t", "a"]

    def boundary():
        walls = {}
        for axis in axes:
            if random.random() < 0.3:
                walls[axis] = "periodic"
                continue
            for end in ("low", "high"):
                kind = random.choice(["value", "gradient"])
                walls[f"{axis}_{end}"] = {kind: expression(random, known, 2)}
        return walls

    def field():
        terms = (expression(random, among, 3) for among in (names, [*names, *known], known))
        return {
            "diffusion": random.choice([0, 0.02, 0.05, "a / 9"]),
            "reaction": " + ".join(terms),
            "initial": {"mean": 0.3, "noise": 0.2, "seed": random.randrange(99)},
            "boundary": boundary(),
        }

    cells = [random.randint(1, (700, 90, 17)[dimensions - 1]) for _ in axes]
    table = {"grid": grid_table(cells), "fields": {name: field() for name in names}}
    return Problem({**LOOSE, "parameters": {"a": 0.7}, **table})


def five_steps(engine, method):
    """Of one size, so that rounding in the error estimate cannot move the steps."""
    cursor = engine.cursor
    cursor.stop, cursor.proposal, cursor.max_step = 9.0, 2**-7, 2**-7
    engine.load(Plan(method, pi_rule(method), 5, radius=9999.0 * method.stabilised))
    engine.run()
    engine.close()
    return to_host(engine.state), to_host(engine.log().attempts)


@pytest.mark.parametrize("dimensions", [1, 2, 3])
def test_engines_agree_on_random_descriptions(cupy, dimensions):  # noqa: F811
    @settings(
        max_examples=EXAMPLES,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=[*HealthCheck],
    )
    @given(st.randoms(use_true_random=True))
    def check(random):
        random.seed(random.random() + dimensions)
        dtype = np.dtype(random.choice(["float32", "float64"]))
        method = random.choice([*METHODS.values()])
        arguments = prepare(description(random, dimensions), dtype)
        variants = ["staged", "auto"]
        engines = [CpuEngine(*arguments), *(CudaEngine(*arguments, variant=v) for v in variants)]
        assert_agree(arguments, method, engines)

    check()


def assert_agree(arguments, method, engines):
    expected_state, expected_log = five_steps(array_engine(*arguments), method)
    assert expected_log[:, 3].any()
    rounding = 200 * np.finfo(expected_state.dtype).eps
    for engine in engines:
        state, log = five_steps(engine, method)
        assert state.dtype == expected_state.dtype
        np.testing.assert_allclose(state, expected_state, rtol=rounding, atol=rounding)
        np.testing.assert_allclose(log, expected_log, rtol=1e-3, atol=rounding)


@pytest.mark.parametrize(
    ("cells", "dtype", "method"),
    [((300,), "float64", "bs3"), ((70, 41), "float32", "rkc3"), ((9, 7, 8), "float64", "rkc3")],
    ids=str,
)
def test_threads_and_tiles_agree_on_every_form(monkeypatch, cells, dtype, method):
    monkeypatch.setattr(tiling, "_TILE_BYTES", dict.fromkeys((1, 2, 3), 1))
    monkeypatch.setattr(tiling, "_LEAST_WIDTH", 1)
    monkeypatch.setattr(tiling, "_CELLS_PER_THREAD", 1)
    arguments = prepare(every_form(*cells, **LOOSE), dtype)
    assert_agree(arguments, METHODS[method], [CpuEngine(*arguments, 2)])


@pytest.mark.parametrize(
    ("cells", "count", "dtype", "variant"),
    [
        ((300,), 3, "float32", "tiled"),
        ((41, 9), 2, "float32", "tiled"),
        ((9, 7), 6, "float64", "staged"),
        ((4, 3, 5), 2, "float32", "staged"),
    ],
    ids=str,
)
def test_cuda_agrees_on_every_form(cupy, cells, count, dtype, variant):  # noqa: F811
    arguments = prepare(every_form(*cells, count=count, **LOOSE), dtype)
    assert_agree(arguments, METHODS["rkc3"], [CudaEngine(*arguments, variant=variant)])


@pytest.mark.parametrize("seed", range(EXAMPLES))
def test_engines_agree_on_random_equations(cupy, seed):  # noqa: F811
    table = random_problem(Random(seed), 1 + seed % 3).table
    for field in table["fields"].values():
        field["rate"] += "/1e4"
    arguments = prepare(Problem(table | LOOSE))
    assert_agree(arguments, METHODS["bs3"], [CpuEngine(*arguments), CudaEngine(*arguments)])


@pytest.mark.parametrize("library", ["numpy", "torch", "cupy"])
def test_time_is_float64_and_may_divide_by_zero_in_every_array_library(card, library):  # noqa: F811
    field = {"diffusion": 0, "reaction": "exp(-1/t) + cos(t)*u + erf(u - 1)", "initial": 1}
    problem = Problem({"t_end": 1, "grid": grid_table([2]), "fields": {"u": field}})
    grid, y0, _ = prepare(problem, np.float32)
    y = importlib.import_module(library).asarray(y0)
    for t, expected in ((0.0, 1.0), (1e8 + 1, 1 + np.cos(1e8 + 1))):
        np.testing.assert_allclose(to_host(ArrayProgram(grid, y).rhs()(t, y)), expected, atol=1e-6)
