"""Array operations give NumPy's results on any card, and leave their arrays there."""

import numpy as np
import pytest
import torch
from cuda_cases import prepare, tangle
from emulator.card import card as emulated
from emulator.fixtures import card, cupy  # noqa: F401
from equation_support import every_form
from ivp_support import Heat, event

from gpu_optml import Problem, solve, solve_ivp
from gpu_optml.backends.cpu.engine import CpuEngine
from gpu_optml.backends.cuda.engine import CudaEngine
from gpu_optml.control.acceptance import AcceptanceModel
from gpu_optml.core.arrays import namespace_of, to_host
from gpu_optml.discrete import transforms

# ruff: noqa: F811 (fixtures)

on_each_engine = pytest.mark.parametrize(
    "machine",
    [{"backend": "cupy"}, {"backend": "cupy", "engine": "array"}, {"backend": "torch"}],
    ids=["fused", "array", "torch"],
)


@pytest.fixture
def last_card(cupy, card_count):
    with cupy.cuda.Device(card_count - 1) as device:
        yield device


@pytest.fixture
def card_count(cupy):
    emulated.count = 2
    return cupy.cuda.runtime.getDeviceCount()


def number_of_card(array):
    return array.device.index if isinstance(array, torch.Tensor) else array.device.id


def agrees_with_numpy(problem, machine, device, **options):
    expected = solve(problem, backend="numpy", engine="array", **options)
    result = solve(problem, **machine, **options)
    assert number_of_card(result.state) == device.id
    np.testing.assert_allclose(to_host(result.state), expected.state, atol=10 * result.atol)
    assert result.accepted == pytest.approx(expected.accepted, rel=0.1)
    for name, values in expected.monitors.items():
        assert result.monitors[name][-1] == pytest.approx(values[-1], rel=1e-4)
    return result


@on_each_engine
@pytest.mark.parametrize(
    ("preset", "options"),
    [
        ("pfhub1b", {"grid": 12, "t_end": 20}),
        ("kuramoto-sivashinsky", {"grid": 32, "t_end": 0.2}),
        ("gray-scott", {"grid": 9, "t_end": 2, "dtype": "float32", "rtol": 1e-4, "atol": 1e-4}),
    ],
    ids=["walls", "periodic", "float32"],
)
def test_exponential_steps(last_card, machine, preset, options):
    agrees_with_numpy(preset, machine, last_card, method="exponential", **options)


@on_each_engine
def test_masks_families_monitors_and_snapshots(last_card, machine):
    table = every_form(6, 7, rtol=1e-4, atol=1e-4).table
    monitors = {"mass": "integral(c)", "range": "max(c) - min(c)", "level": "mean(c^2)"}
    problem = Problem(table | {"monitor": monitors})
    result = agrees_with_numpy(problem, machine, last_card, method="rkc3", snapshots=2)
    assert number_of_card(result.snapshots) == last_card.id
    assert np.isnan(to_host(result.state)).any()


@pytest.mark.parametrize("walls", [("gradient", "gradient"), ("value", "gradient")])
@pytest.mark.parametrize("periodic", ["Fourier", "Hartley"])
def test_an_axis_too_long_for_a_matrix_takes_the_fft(cupy, last_card, walls, periodic, monkeypatch):
    values, waves = np.random.default_rng(0).random((4, 5, 6)), ["Fourier", walls, periodic]
    expected = transforms.Transform(waves, np, values, 1).forward(values.copy())
    monkeypatch.setattr(transforms, "_LARGEST_MATRIX", 0)
    like = cupy.asarray(values)
    transform = transforms.Transform(waves, namespace_of(like), like, 1)
    modes = transform.forward(like)
    np.testing.assert_allclose(modes.get(), expected, atol=1e-13)
    transform.keep_real(modes)
    np.testing.assert_allclose(transform.backward(modes).get(), values, atol=1e-13)


@pytest.mark.parametrize(
    "case",
    [tangle(9, 7), every_form(6, 7), Problem.load("travelling-front").replace(grid=12)],
    ids=["walls", "every form", "front"],
)
def test_the_radius_and_the_hidden_growth(last_card, case):
    ours, theirs = CudaEngine(*prepare(case)), CpuEngine(*prepare(case))
    for sensor in ("spectral_radius", "estimated_radius", "hidden_growth"):
        assert getattr(ours, sensor)()[0] == pytest.approx(getattr(theirs, sensor)()[0], rel=1e-4)


@pytest.mark.parametrize("method", ["rkc3", "exponential"])
def test_the_model_trains_on_the_card_and_no_array_comes_to_the_host(card, method, monkeypatch):
    card.count, card.current, trained = 2, 1, []
    fit, read, sizes = AcceptanceModel.fit, card.read, []

    def watched(model, *tensors):
        trained.extend([*tensors, *model._tensors.values()])
        fit(model, *tensors)

    monkeypatch.setattr(AcceptanceModel, "fit", watched)
    monkeypatch.setattr(type(card), "read", lambda _, values: (sizes.append(values), read(values)))
    solve("allen-cahn", grid=24, backend="cupy", method=method)
    assert {str(tensor.device) for tensor in trained} == {"cuda:1"}
    assert max(sizes) < 100  # the status record


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("method", ["auto", "tsit5", "rkc3", "BDF", "Radau", "LSODA", "DOP853"])
def test_solve_ivp_works_on_the_card_of_y0_whichever_is_current(cupy, card_count, method, dtype):
    heat, times = Heat(12), np.array([0.02, 0.005, 0.01])
    with cupy.cuda.Device(card_count - 1) as device:
        y0 = cupy.asarray(heat.exact(0.0).astype(dtype))
    halfway = event(lambda t, y: y[0] - heat.exact(0.01)[0])
    options = {"rtol": 1e-5, "atol": [1e-5] * 12, "dense_output": True, "events": halfway}
    result = solve_ivp(heat, (0, 0.02), y0, method, **options)
    arrays = result.y, result.y_last, result.y_events[0], result.sol(0.01), result.sol(times)
    assert {(array.device.id, array.dtype.name) for array in arrays} == {(device.id, dtype)}
    assert cupy.cuda.Device().id == 0
    np.testing.assert_allclose(arrays[-1].get(), heat.exact(times), atol=1e-3)
    assert result.t_events[0] == pytest.approx([0.01], rel=0.01)


def test_auto_hands_a_stiff_state_on_another_card_to_scipy(cupy, card_count):
    with cupy.cuda.Device(card_count - 1) as device:
        rates, y0 = cupy.asarray([1.0, 1e9]), cupy.ones(2)
    result = solve_ivp(lambda t, y: -rates * y, (0, 1), y0, jac=lambda t, y: -cupy.diag(rates))
    assert result.nlu > 0 and result.y.device.id == device.id
    np.testing.assert_allclose(result.y_last.get(), [np.exp(-1), 0], atol=2e-3)


@pytest.mark.parametrize("method", ["auto", "rkc3", "BDF"])
def test_solve_ivp_leaves_a_tensor_on_its_card(card_count, method):
    heat, place = Heat(12), torch.device("cuda", card_count - 1)
    y0 = torch.asarray(heat.exact(0.0), device=place)
    result = solve_ivp(heat, (0, 0.02), y0, method, [0.01, 0.02], dense_output=True, rtol=1e-5)
    assert result.y.device == result.sol([0.02, 0.01]).device == place
    np.testing.assert_allclose(to_host(result.y), heat.exact([0.01, 0.02]), atol=1e-3)
