"""The fused CPU engine against the array engine, and its vectors, threads and cache."""

import ctypes
import mmap
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial

import numpy as np
import pytest
from cuda_cases import array_engine, assert_same_run, prepare, run, study, tangle, two_passes
from engine_support import forced_step, wide_passes
from hypothesis import given, settings
from hypothesis import strategies as st
from llvmlite import ir

from gpu_optml import Problem, Tableau, solve
from gpu_optml.backends.cpu import cache, memory, threads, tiling
from gpu_optml.backends.cpu.engine import CpuEngine
from gpu_optml.backends.cpu.vector_math import functions
from gpu_optml.backends.cpu.vectors import Lanes
from gpu_optml.backends.fused import WholeGrid
from gpu_optml.backends.subset.to_llvm import I64, POINTER
from gpu_optml.core.error_test import SQUARES
from gpu_optml.methods import METHODS, RKC3
from gpu_optml.methods.tables import BS3, RKF45, TSIT5
from gpu_optml.run.setup import split

seeded = settings(max_examples=12, derandomize=True, deadline=None, database=None)
CASES = {
    "mixed walls": tangle,
    "two passes": two_passes,
    "wide passes": wide_passes,
    "periodic wide passes": partial(wide_passes, walls=()),
}


@pytest.fixture
def small_tiles(monkeypatch):
    """Even a tiny grid is cut along every axis, and shared among threads."""
    monkeypatch.setattr(tiling, "_TILE_BYTES", dict.fromkeys((1, 2, 3), 1))
    monkeypatch.setattr(tiling, "_LEAST_WIDTH", 1)
    monkeypatch.setattr(tiling, "_WIDEST_3D_BYTES", 100)
    monkeypatch.setattr(tiling, "_CELLS_PER_THREAD", 1)


def steps_of(engine, *steps, h=1e-3):
    """Each step is a method, or a count of rkc3's stages. Returns the measures and the arrays."""
    measures = [
        forced_step(engine, RKC3, h, stages=step)
        if isinstance(step, int)
        else forced_step(engine, step, h)
        for step in steps
    ]
    arrays = {"state": engine.state, **engine.kept()}
    engine.close()
    return np.array(measures), arrays


def assert_same_steps(ours, reference):
    (measures, arrays), (expected_measures, expected) = ours, reference
    rounding = 100 * np.finfo(expected["state"].dtype).eps
    assert arrays.keys() == expected.keys()
    for name in arrays.keys() - {"carry"}:
        assert arrays[name].dtype == expected[name].dtype
        scale = 100 * (1 + abs(expected[name]).max()) if name == "slope" else 1
        np.testing.assert_allclose(arrays[name], expected[name], rtol=0, atol=scale * rounding)
    for each in (measures, expected_measures):
        each[:, SQUARES] = np.sqrt(each[:, SQUARES] / expected["state"].size)
    # The array engine skips the peaks that a pair's test does not need.
    known = expected_measures != 0
    np.testing.assert_allclose(
        measures[known], expected_measures[known], rtol=1e-4, atol=rounding * 1e5
    )


@pytest.mark.parametrize("dimensions", [1, 2, 3])
@pytest.mark.parametrize("case", CASES)
def test_any_grid_and_thread_count_gives_the_array_engines_steps(small_tiles, case, dimensions):
    cells = st.integers(1, (400, 100, 20)[dimensions - 1]) | st.sampled_from([1, 2, 3, 8, 16])

    @seeded
    @given(st.tuples(*[cells] * dimensions), st.integers(1, 5), st.integers(3, 36))
    def check(cells, thread_count, stages):
        arguments, steps = prepare(CASES[case](*cells)), (BS3, 3, stages)
        expected = steps_of(array_engine(*arguments), *steps)
        assert_same_steps(steps_of(CpuEngine(*arguments, thread_count), *steps), expected)

    check()


@pytest.mark.parametrize("cells", [(37,), (16, 9), (5, 4, 7)], ids=str)
def test_every_way_to_cut_an_attempt_into_sweeps_gives_the_same_step(cells):
    arguments, counts = prepare(tangle(*cells)), range(3, 3 * tiling._LEVELS[len(cells)] + 3)
    expected = steps_of(array_engine(*arguments), *counts, h=1e-4)
    assert_same_steps(steps_of(CpuEngine(*arguments), *counts, h=1e-4), expected)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("cells", [(1,), (131,), (35, 9), (32, 3), (19, 4, 7)], ids=str)
def test_the_method_may_change_at_every_step(small_tiles, cells, dtype):
    arguments, steps = prepare(tangle(*cells), dtype), (9, 20, TSIT5, 4, BS3, BS3, 7, 7)
    expected = steps_of(array_engine(*arguments), *steps)
    assert_same_steps(steps_of(CpuEngine(*arguments, 2), *steps), expected)


def without_diffusion(reaction, initial):
    field = {"diffusion": 0, "reaction": reaction, "initial": initial}
    grid = {"x": {"from": 0, "to": 1, "cells": 3}}
    return Problem({"t_end": 9, "grid": grid, "fields": {"u": field}})


@pytest.mark.parametrize("engine", [CpuEngine, array_engine])
def test_the_carry_keeps_changes_that_float32_would_round_away(engine):
    arguments = prepare(without_diffusion(1e-3, 300), "float32")
    _, arrays = steps_of(engine(*arguments), *[BS3, 3, 5, RKF45] * 25)
    change = arrays["state"].astype(float) - 300 + arrays["carry"]
    np.testing.assert_allclose(change, 1e-4, rtol=1e-4)
    assert abs(arrays["carry"]).max() <= np.spacing(np.float32(300))


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("name", METHODS)
def test_a_whole_run_matches_the_array_engine(small_tiles, monkeypatch, name, streaming):
    monkeypatch.setattr(tiling, "_CACHE_BYTES", 0 if streaming else 1 << 40)
    arguments = prepare(study(141, 35, t_end=1e-4))
    options = {"method": METHODS[name], "stops": [3e-5], "stiffer": 300}
    expected = run(array_engine(*arguments), **options)
    assert_same_run(run(CpuEngine(*arguments, 3), **options), expected)


@pytest.mark.parametrize("method", [RKF45, RKC3], ids=lambda method: method.name)
def test_a_run_repeats_bit_for_bit_and_hardly_depends_on_the_threads(small_tiles, method):
    arguments = prepare(study(40, 200, t_end=0.002))
    first, second = (run(CpuEngine(*arguments, 8), method) for _ in range(2))
    assert all(map(np.array_equal, first, second))
    np.testing.assert_allclose(run(CpuEngine(*arguments, 1), method)[0], first[0], atol=1e-12)


def test_the_learned_controller_does_not_depend_on_the_threads(small_tiles):
    runs = [solve(grid=48, backend="numpy", method="rkc3", threads=n) for n in (1, 3, 3)]
    assert np.array_equal(runs[1].state, runs[2].state)
    np.testing.assert_allclose(runs[0].state, runs[1].state, rtol=0, atol=1e-9)


class Neighbours(WholeGrid):
    """Joins slabs whose engines run in threads."""

    def __init__(self, slab, whole, meeting):
        self._slab, self._whole, self._meeting = slab, whole, meeting

    def exchange(self, arrays, depth):
        slab, whole = self._slab, self._whole
        needed = slice(slab.halo - depth, slab.own.stop + depth)
        for array in arrays:
            whole[:, slab.start : slab.stop] = array[:, slab.own]
            self._meeting.wait()
            array[...] = np.nan
            array[:, needed] = whole[:, slab.indices(whole.shape[1])[needed]]
            self._meeting.wait()


@pytest.mark.parametrize("cells", [(37,), (11, 13), (5, 4, 7)], ids=str)
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("halo", [2, 8])
def test_slabs_add_up_to_the_whole_attempt(cells, case, halo):
    case, steps = CASES[case](*cells), (BS3, 3, 11)
    measures, arrays = steps_of(CpuEngine(*prepare(case)), *steps)
    whole, meeting = np.empty_like(arrays["state"]), threading.Barrier(3, timeout=60)

    def part(slab):
        engine = CpuEngine(*prepare(case, slab=slab), 1, Neighbours(slab, whole, meeting))
        return steps_of(engine, *steps)

    with ThreadPoolExecutor(3) as pool:
        measured, parts = zip(*pool.map(part, split(cells[-1], 3, halo)), strict=True)
    joined = np.max(measured, axis=0)
    joined[:, SQUARES] = np.sum(measured, axis=0)[:, SQUARES]
    stacked = {name: np.concatenate([each[name] for each in parts], axis=1) for name in arrays}
    assert_same_steps((joined, stacked), (measures, arrays))


@pytest.mark.parametrize("method", [BS3, 5], ids=["bs3", "rkc3"])
def test_an_infinite_state_is_never_accepted(method):
    engine = CpuEngine(*prepare(without_diffusion(1e308, 1e308)))
    assert np.isnan(steps_of(engine, method, h=1.0)[0][0, SQUARES])


def long_pair(stages):
    rest = [0] * (stages - 1)
    return Tableau("long", [[1] * i for i in range(stages)], [*rest, 1], [1, *rest])


def behind_a_guard_page(count, dtype, skew=0):
    pages = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE + count * dtype.itemsize), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages.ctypes.data), mmap.PAGESIZE, 0) == 0
    return pages[mmap.PAGESIZE : -mmap.PAGESIZE].view(dtype)


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
def test_a_margin_wider_than_a_tile_reads_nothing_before_the_state(small_tiles, monkeypatch):
    monkeypatch.setattr(memory, "aligned_zeros", behind_a_guard_page)
    arguments, steps = prepare(study(17, 3)), (40, long_pair(17))
    expected = steps_of(array_engine(*arguments), *steps, h=1e-5)
    assert_same_steps(steps_of(CpuEngine(*arguments, 3), *steps, h=1e-5), expected)


def on_vectors(name, x):
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [POINTER]), "apply")
    lanes = Lanes(ir.IRBuilder(function.append_basic_block()), x.dtype)
    functions(lanes)[name](lanes.load(function.args[0])).store(function.args[0])
    lanes.builder.ret_void()
    apply = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(
        cache.compiled(str(module), lambda: module)("apply")
    )
    result = x.copy()
    for vector in result.reshape(-1, lanes.count):
        apply(vector.ctypes.data)
    return result


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("name", ["exp", "cosh", "tanh"])
def test_vector_functions_are_as_exact_as_numpys(name, dtype):
    random, limits = np.random.default_rng(0), np.finfo(dtype)
    x = (random.standard_normal(4096) * 10 ** random.uniform(-9, 3, 4096)).astype(dtype)
    x[:6] = 0, np.inf, -np.inf, np.nan, limits.max, limits.min
    x[6:8] = 0.999 * np.log([limits.max, limits.tiny])
    with np.errstate(over="ignore"):
        expected = getattr(np, name)(x.astype(np.longdouble)).astype(dtype)
    np.testing.assert_allclose(on_vectors(name, x), expected, rtol=4 * limits.eps, atol=limits.tiny)


def test_a_helper_stays_as_long_as_a_plan_runs(small_tiles):
    engine = CpuEngine(*prepare(study(8)), 2)
    engine.workers.signals[threads.IN_PLAN] = 1
    engine.workers.wake()
    early = wait(engine.workers._helpers, timeout=0.3).done
    run(engine, BS3)
    assert not early
    assert wait(engine.workers._helpers, timeout=60).done


@pytest.fixture
def answer(tmp_path, monkeypatch):
    """Loads a compiled function and calls it. `builds` has an entry for each compilation."""
    monkeypatch.setenv("GPU_OPTML_CACHE", str(tmp_path / "cache"))

    def build():
        answer.builds.append(module := ir.Module())
        function = ir.Function(module, ir.FunctionType(I64, []), "answer")
        ir.IRBuilder(function.append_basic_block()).ret(I64(42))
        return module

    def answer(as_a_new_process=True):
        if as_a_new_process:
            monkeypatch.setattr(cache, "_LOADED", {})
        return ctypes.CFUNCTYPE(ctypes.c_int64)(cache.compiled(tmp_path, build)("answer"))()

    answer.builds = []
    return answer


def test_threads_that_need_the_same_kernel_compile_it_once(answer):
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(answer, [False] * 3)) == [42] * 3
    assert len(answer.builds) == 1


@pytest.mark.parametrize(("kept", "builds"), [(None, 1), (0, 2), (-1, 2)])
def test_a_cached_kernel_is_compiled_again_only_if_it_is_damaged(answer, tmp_path, kept, builds):
    answer()
    (file,) = (tmp_path / "cache").iterdir()
    file.write_bytes(file.read_bytes()[:kept])
    assert (answer(), answer(), len(answer.builds)) == (42, 42, builds)


def test_kernels_still_load_where_no_cache_can_be_written(answer, tmp_path):
    (tmp_path / "cache").touch()
    assert answer() == 42
