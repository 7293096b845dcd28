import ctypes
import mmap
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
from cuda_cases import array_engine, assert_same_run, prepare, run, study, tangle
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import cfunc, types

from gpu_optml import InputError, Problem, Tableau
from gpu_optml.backends.cpu import cache as cpu_cache
from gpu_optml.backends.cpu import engine as cpu
from gpu_optml.backends.cpu import tiling as cpu_layout
from gpu_optml.backends.cpu.engine import CpuEngine
from gpu_optml.backends.cpu.math import FUNCTIONS
from gpu_optml.backends.cpu.simd import VECTOR_BYTES, load, store
from gpu_optml.equations.description import Slab
from gpu_optml.methods.tables import BS3, RKF45


@pytest.fixture
def small_tiles(monkeypatch):
    """Even a tiny grid is cut along every axis, and shared among threads."""
    monkeypatch.setattr(cpu_layout, "_TILE_BYTES", dict.fromkeys((1, 2, 3), 1))
    monkeypatch.setattr(cpu_layout, "_WIDEST_3D_BYTES", 100)
    monkeypatch.setattr(cpu_layout, "_CELLS_PER_THREAD", 1)


def one_attempt(engine, tableau, h=1e-3):
    engine.use(tableau)
    total = engine.attempt(0.0, h, h)
    engine.commit()
    engine.close()
    return total, engine.state


@pytest.mark.parametrize("dimensions", [1, 2, 3])
def test_any_grid_and_thread_count_gives_the_array_engines_step(small_tiles, dimensions):
    cells = st.integers(1, (400, 150, 30)[dimensions - 1])

    @settings(max_examples=12, derandomize=True, deadline=None)
    @given(st.tuples(*[cells] * dimensions), st.integers(1, 5))
    def check(cells, threads):
        arguments = prepare(tangle(*cells))
        error, expected = one_attempt(array_engine(*arguments), BS3)
        total, state = one_attempt(CpuEngine(*arguments, threads), BS3)
        np.testing.assert_allclose(state, expected, rtol=0, atol=1e-14)
        assert (total / state.size) ** 0.5 == pytest.approx(error, rel=1e-5, abs=1e-12)

    check()


@pytest.mark.parametrize("streaming", [False, True])
def test_a_whole_run_matches_the_array_engine(small_tiles, monkeypatch, streaming):
    monkeypatch.setattr(cpu, "_CACHE_BYTES", 0 if streaming else 1 << 40)
    arguments = prepare(study(141, 35, t_end=1e-4))
    assert_same_run(run(CpuEngine(*arguments, 3), BS3), run(array_engine(*arguments), BS3))


def test_a_run_repeats_bit_for_bit_however_the_threads_are_scheduled(small_tiles):
    arguments = prepare(study(40, 200, t_end=0.002))
    first, second = (run(CpuEngine(*arguments, threads=8), RKF45) for _ in range(2))
    assert all(map(np.array_equal, first, second))


@pytest.mark.parametrize("cells", [(37,), (11, 37)])
def test_slabs_add_up_to_the_whole_attempt(cells):
    problem = tangle(*cells)
    total, state = one_attempt(CpuEngine(*prepare(problem)), RKF45)
    slabs = Slab(0, 3, 6), Slab(3, 20, 6), Slab(20, 37, 6)
    totals, parts = zip(
        *(one_attempt(CpuEngine(*prepare(problem, slab=slab)), RKF45) for slab in slabs),
        strict=True,
    )
    np.testing.assert_allclose(np.concatenate(parts, axis=1), state, rtol=0, atol=1e-15)
    assert sum(totals) == pytest.approx(total, rel=1e-3)


def test_an_infinite_state_is_never_accepted():
    field = {"diffusion": 0, "reaction": 1e308, "initial": 1e308}
    table = {"t_end": 9, "grid": {"x": {"from": 0, "to": 1, "cells": 3}}, "fields": {"u": field}}
    assert np.isnan(one_attempt(CpuEngine(*prepare(Problem(table))), BS3, h=1.0)[0])


def long_pair(stages):
    rest = [0] * (stages - 1)
    return Tableau("long", [[1] * i for i in range(stages)], [*rest, 1], [1, *rest])


def behind_a_guard_page(count, dtype, skew=0):
    memory = np.frombuffer(mmap.mmap(-1, mmap.PAGESIZE + count * dtype.itemsize), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data), mmap.PAGESIZE, 0) == 0
    return memory[mmap.PAGESIZE :].view(dtype)


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
def test_a_margin_wider_than_a_tile_reads_nothing_before_the_state(small_tiles, monkeypatch):
    monkeypatch.setattr(cpu_layout, "aligned_zeros", behind_a_guard_page)
    arguments, pair = prepare(study(17, 3)), long_pair(9)
    _, expected = one_attempt(array_engine(*arguments), pair, h=1e-5)
    _, state = one_attempt(CpuEngine(*arguments, threads=3), pair, h=1e-5)
    np.testing.assert_allclose(state, expected, rtol=0, atol=1e-14)


def test_a_pair_of_too_many_stages_is_refused():
    with pytest.raises(InputError, match="16 stages"):
        CpuEngine(*prepare(study(8))).use(long_pair(17))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("name", ["exp", "cosh", "tanh"])
def test_vector_functions_are_as_exact_as_numpys(name, dtype):
    function, lanes = FUNCTIONS[name], VECTOR_BYTES // np.dtype(dtype).itemsize

    @cfunc(types.void(types.CPointer(getattr(types, dtype)), types.intp))
    def apply(values, count):
        for i in range(0, count, lanes):
            store(values, i, function(load(values, i)))

    random, limits = np.random.default_rng(0), np.finfo(dtype)
    x = (random.standard_normal(4096) * 10 ** random.uniform(-9, 3, 4096)).astype(dtype)
    x[:8] = (
        0,
        np.inf,
        -np.inf,
        np.nan,
        limits.max,
        limits.min,
        *np.log([limits.max, limits.tiny]) * 0.999,
    )
    ours = x.copy()
    apply.ctypes(ours.ctypes.data_as(apply.ctypes.argtypes[0]), len(ours))
    with np.errstate(over="ignore"):
        expected = getattr(np, name)(x.astype(np.longdouble)).astype(dtype)
    np.testing.assert_allclose(ours, expected, rtol=4 * limits.eps, atol=limits.tiny)


def test_threads_that_need_the_same_kernel_wait_until_it_is_compiled(tmp_path, monkeypatch):
    monkeypatch.setattr(cpu_cache, "_folder", lambda: tmp_path)
    source = "import time\ntime.sleep(0.2)\nanswer = 42\n"
    with ThreadPoolExecutor(3) as pool:
        answers = pool.map(lambda _: cpu_cache.import_source(source).answer, range(3))
    assert list(answers) == [42] * 3


def test_a_helper_stays_as_long_as_a_plan_runs(small_tiles):
    engine = CpuEngine(*prepare(study(8)), threads=2)
    engine._board[cpu.IN_PLAN] = 1
    engine._wake_helpers()
    early = wait(engine._helpers, timeout=0.3).done
    run(engine, BS3)
    assert not early
    assert wait(engine._helpers, timeout=60).done


def test_kernels_still_load_where_no_cache_can_be_written(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("GPU_OPTML_CACHE", str(tmp_path / "file" / "cache"))
    monkeypatch.setattr(cpu_cache, "_folder", cpu_cache._folder.__wrapped__)
    source = "import numba\n@numba.njit(cache=True)\ndef answer():\n    return 42\n"
    assert cpu_cache.import_source(source).answer() == 42
