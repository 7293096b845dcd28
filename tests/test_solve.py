import signal
import tomllib

import numpy as np
import pytest
from emulator import emulated_cupy
from run_support import BLOW_UP, BOX, PLAIN

import gpu_optml
from gpu_optml import InputError, IntegrationError, Problem, solve
from gpu_optml.core import memory
from gpu_optml.core.arrays import to_host

STUDY_AT_32 = 0.806190057728  # u[0, 0]


@pytest.mark.parametrize(
    ("backend", "engine", "used"),
    [("numpy", "auto", "fused"), ("numpy", "array", "array"), ("torch", "auto", "array")],
)
def test_each_backend_reaches_the_studys_value_in_its_own_arrays(backend, engine, used):
    result = solve(grid=32, backend=backend, engine=engine, method="bs3")
    assert (result.t, result.backend, result.engine, result.ranks) == (0.3, backend, used, 1)
    assert type(result.state).__module__ == backend
    assert float(result.state[0, 0]) == pytest.approx(STUDY_AT_32, abs=1e-7)
    assert result.methods == {"bs3": result.accepted + result.rejected}
    assert 0 < result.training_seconds < result.solve_seconds


def test_auto_takes_a_gpu_and_leaves_the_results_on_it():
    options = PLAIN | {"grid": 12, "t_end": 0.01, "snapshots": 2, "log": True}
    on_cpu = solve(**options)
    with emulated_cupy():
        import cupy

        result = solve(**options | {"backend": "auto"})
        assert result.backend == "cupy"
        for array in (result.state, result.snapshots, result.log):
            assert isinstance(array, cupy.ndarray)
        np.testing.assert_allclose(to_host(result.snapshots), on_cpu.snapshots, atol=1e-7)


def test_without_a_card_auto_takes_the_cpu_and_cupy_is_refused():
    with emulated_cupy() as card:
        card.present = False
        assert solve(**PLAIN | {"backend": "auto"}, grid=8).backend == "numpy"
        with pytest.raises(InputError, match=r"no working GPU.*nvidia-smi"):
            solve(backend="cupy")


def test_a_grid_too_large_for_the_gpu_is_refused():
    with emulated_cupy(), pytest.raises(InputError, match="of GPU memory"):
        solve(backend="cupy", grid=200_000)


def test_a_problem_may_be_an_object_a_path_or_a_mapping(tmp_path):
    (path := tmp_path / "box.toml").write_text(BOX)
    sources = (Problem.load(path), path, str(path), tomllib.loads(BOX))
    first, *others = (solve(source, **PLAIN) for source in sources)
    assert first.state.shape == (2, 8, 5, 6)
    assert list(first.fields) == ["u", "v"]
    assert list(first.coordinates) == ["z", "y", "x"]
    for other in others:
        np.testing.assert_array_equal(other.state, first.state)


def test_snapshots_are_the_solution_at_exactly_their_times():
    table = tomllib.loads(BLOW_UP)
    result = solve(table, **PLAIN, t_end=0.7, rtol=1e-9, atol=1e-9, snapshots=7, log=True)
    np.testing.assert_array_equal(result.times, np.linspace(0, 0.7, 8))
    np.testing.assert_allclose(result.snapshots[:, 0], 1 / (1 - result.times), rtol=1e-7)
    assert set(result.times[:-1]) <= set(result.log[:, 0])
    assert result.log[:, 3].sum() == result.accepted
    np.testing.assert_array_equal(result.to_xarray().u.sel(time=0.7), result.state)


def test_a_run_keeps_no_snapshots_and_no_log_unless_asked():
    result = solve(**PLAIN, grid=8)
    assert result.snapshots is None
    assert result.log is None
    assert dict(result.to_xarray().sizes) == {"time": 1, "y": 8, "x": 8}


def test_a_blow_up_raises_with_the_time_reached():
    with pytest.raises(IntegrationError, match="stopped at t") as caught:
        solve(tomllib.loads(BLOW_UP), **PLAIN)
    assert caught.value.t == pytest.approx(1, abs=1e-3)


def at_rest(reaction, **more):
    field = {"reaction": reaction, "initial": 0, **more}
    return {"t_end": 100, "grid": {"x": {"from": 0, "to": 8, "cells": 8}}, "fields": {"u": field}}


@pytest.mark.parametrize("controller", ["learned", "pi"])
@pytest.mark.parametrize(
    ("stimulus", "dose"),
    [
        ("40 < t < 41", 1),
        ("1e4 * (40.3 < t < 40.3001)", 1),
        ("where(t < 40, 0, where(t <= 41, x > 0, 0))", 1),
        ("mod(t - 10, 30) < 0.5", 1.5),
        ("exp(-(t - 40)^2 / 0.01)", 0.1 * np.pi**0.5),
        ("tanh(20 * (t - 40)) - tanh(20 * (t - 41))", 2),
    ],
)
def test_no_step_passes_over_a_pulse(stimulus, dose, controller):
    options = {"backend": "numpy", "engine": "array", "controller": controller}
    result = solve(at_rest(stimulus), snapshots=4, **options)
    assert result.state == pytest.approx(dose, abs=2e-5)
    assert result.snapshots[0].max() == 0
    assert (result.snapshots[-1] == result.state).all()


def test_no_step_passes_over_a_pulse_at_a_wall():
    walls = {"x_low": {"gradient": 0}, "x_high": {"gradient": "8 * (40 < t < 41)"}}
    result = solve(at_rest(0, diffusion=1, boundary=walls), engine="array", **PLAIN)
    assert result.state.mean() == pytest.approx(1, abs=2e-5)


def test_leaps_land_on_stops_that_differ_by_rounding():
    stimulus = "(t > 50) * (t / 3 > 50 / 3) * (0.1 * t < 6) * (t < 60.00000000000002) * x / 40"
    problem = at_rest(stimulus, diffusion=10, boundary="periodic")
    result = solve(problem, backend="numpy", engine="array", snapshots=10, log=True)
    assert result.log[:, 1].max() > 10 / 40  # far past the stability limit
    assert result.state == pytest.approx(1, abs=2e-5)


def test_a_nan_from_a_root_names_the_field_and_the_mend():
    with pytest.raises(IntegrationError, match=r"try max\(u, 0\)"):
        solve(at_rest("sqrt(u) - 1"), engine="array", **PLAIN)


def test_float32_raises_a_presets_tolerance_and_refuses_the_users():
    result = solve(**PLAIN, grid=32, dtype=np.float32, engine="array")
    assert (result.rtol, result.atol, result.state.dtype) == (1e-6, 1e-6, np.float32)
    assert result.state[0, 0] == pytest.approx(STUDY_AT_32, abs=1e-4)
    for problem, given in (("allen-cahn", 1e-8), (tomllib.loads("rtol = 1e-8" + BOX), None)):
        with pytest.raises(InputError, match="float32 cannot reach rtol = 1e-08"):
            solve(problem, dtype="float32", rtol=given)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"snapshot": 3}, "did you mean 'snapshots'"),
        ({"snapshots": 2.5}, "whole number"),
        ({"out": 3}, "a file's path"),
        ({"problem": 3}, "a problem is"),
        ({"checkpoint": "c", "model": object()}, "named models"),
        ({"grid": 2000, "snapshots": 10**6}, "send the snapshots to a .nc file"),
    ],
)
def test_senseless_keywords_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        solve(backend="numpy", **options)


def test_a_containers_memory_limit_counts(tmp_path, monkeypatch):
    limits = {
        "job/step/memory.max": "max",
        "job/memory.max": "5000",
        "memory/memory.limit_in_bytes": "7000",
    }
    for name, text in limits.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    (membership := tmp_path / "cgroup").write_text("0::/job/step\n4:memory:/docker/1\n3:cpu:/job\n")
    assert memory.cgroup_limits(tmp_path, membership) == [5000, 7000]
    monkeypatch.setattr(memory, "cgroup_limits", lambda: [5000])
    with pytest.raises(InputError, match="of memory"):
        solve(**PLAIN)


def test_the_callers_signal_handlers_are_put_back(tmp_path):
    before = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    result = solve(**PLAIN, grid=8, checkpoint=tmp_path / "c")
    assert isinstance(result, gpu_optml.Result)
    assert [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)] == before
