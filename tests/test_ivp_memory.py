"""Memory stays within bounds, and a run stops before it is exhausted."""

import gc
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from ivp_support import decay, on_every_library

from gpu_optml import InputError, solve_ivp
from gpu_optml.ivp import memory


def traced(function):
    """The bytes still held after a call, and at its peak."""
    function()  # so that imports and caches do not count
    gc.disable()
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(("method", "stiffness"), [("auto", 1), ("auto", 500), ("rkc3", 500)])
def test_the_final_value_takes_at_most_16_copies_of_the_state(method, stiffness, dtype):
    y0 = np.ones(2**16, dtype)
    rates, buffer = np.resize([-1.0, -stiffness / 2, -stiffness], y0.shape).astype(dtype), y0.copy()

    def fun(t, y):
        return np.multiply(rates, y, out=buffer)

    def solve():
        result = solve_ivp(fun, (0, 1), y0, method, t_eval=[1], max_step=0.02)
        assert result.success and result.n_accepted >= 50

    held, peak = traced(solve)
    assert peak <= 16 * y0.nbytes
    assert held < y0.nbytes


@on_every_library
@pytest.mark.parametrize("options", [{}, {"t_eval": [0, 1], "dense_output": True}])
def test_saving_stops_before_the_memory_runs_out(lib, monkeypatch, options):
    monkeypatch.setattr(memory, "free_bytes", lambda like: 20_000_000)
    result = solve_ivp(decay, (0, 1), lib(np.ones(20_000)), max_step=1e-3, **options)
    assert result.status == -1 and "t_eval" in result.message
    assert ("dense_output" in result.message) == bool(options)
    assert 10 < result.n_accepted < 125
    assert float(result.y_last[0]) == pytest.approx(np.exp(-result.t_last))


def test_a_t_eval_that_cannot_fit_is_refused_at_once():
    with pytest.raises(InputError, match="ask for fewer times"):
        solve_ivp(decay, (0, 1), np.ones(10**6), t_eval=np.linspace(0, 1, 10**6))


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on the address space")
def test_under_a_real_limit_the_result_so_far_comes_back():
    script = """
import resource, numpy, psutil, gpu_optml
solve = lambda end: gpu_optml.solve_ivp(lambda t, y: -y, (0, end), numpy.ones(10**5), max_step=1e-4)
solve(1e-3)
limit = psutil.Process().memory_info().vms + 200_000_000
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
result = solve(1)
assert "t_eval" in result.message and result.y.shape[1] > 50, result
"""
    subprocess.run([sys.executable, "-c", script], check=True)
