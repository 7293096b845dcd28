"""The emulator finds the faults that it is there to find, and its CuPy is like the real one."""

import importlib
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest
import torch
from emulator import emulated_cupy
from emulator.card import CUDARuntimeError
from emulator.fixtures import card  # noqa: F401
from emulator.refusals import LACKING
from emulator.stand_in import OWN

# ruff: noqa: F811 (fixtures)

SOURCE = """
extern "C" __global__ void racy(double* out) {
  __shared__ double value;
  value = threadIdx.x;
  __syncthreads();
  out[0] += value;
}
extern "C" __global__ void divergent(double* out) { if (threadIdx.x) __syncthreads(); }
"""
SANITIZED = """
from cuda_cases import prepare, run, two_passes
from emulator import emulated_cupy
from gpu_optml.backends.cuda.engine import CudaEngine
from gpu_optml.methods.chebyshev import RKC3

with emulated_cupy(torch_has_cuda=False):
    for variant in "staged", "tiled":
        for cells in (2, 1), (37, 19):
            run(CudaEngine(*prepare(two_passes(*cells)), variant=variant), RKC3, stiffer=10)
    print("in bounds", flush=True)
    engine = CudaEngine(*prepare(two_passes(37, 19)), variant="tiled")
    engine._lasting["state"] = engine._lasting["state"][:1].copy()
    engine.use(RKC3)
"""


@pytest.fixture
def cupy(card):
    return importlib.import_module("cupy")


def kernel(cupy, name):
    return cupy.RawModule(code=SOURCE).get_function(name)


def test_reversing_the_threads_shows_a_race(cupy, card):
    results = []
    for card.backwards in (False, True):
        out = cupy.zeros(1)
        kernel(cupy, "racy")((1,), (3,), (out,))
        results.append(out.item())
    assert results == [6, 0]


def test_a_barrier_that_some_threads_miss_is_an_error(cupy):
    with pytest.raises(CUDARuntimeError, match="barrier"):
        kernel(cupy, "divergent")((1,), (2,), (cupy.zeros(1),))


def test_arguments_of_the_wrong_type_are_refused(cupy):
    for wrong in (cupy.zeros(1, np.float32), np.zeros(1), cupy.zeros(4)[::2]):
        with pytest.raises(TypeError, match="argument 0"):
            kernel(cupy, "racy")((1,), (1,), (wrong,))


def test_host_arrays_do_not_mix_with_device_arrays(cupy):
    for mistake in (np.asarray, lambda a: a + np.ones(2), lambda a: np.ones(2) * a):
        with pytest.raises(TypeError):
            mistake(cupy.ones(2))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda cupy, a: a + [1, 2],  # noqa: RUF005
        lambda cupy, a: a.__setitem__(..., [1, 2]),
        lambda cupy, a: a.__setitem__(..., np.ones(2)),
        lambda cupy, a: a.dot([1, 2]),
        lambda cupy, a: a.max(initial=0),
        lambda cupy, a: cupy.maximum(a, [1, 2]),
        lambda cupy, a: cupy.sum([a, a]),
        lambda cupy, a: cupy.stack([a[0], 1.0]),
        lambda cupy, a: cupy.where(True, a, a),
        lambda cupy, a: cupy.zeros(2, device="cpu"),
        lambda cupy, a: cupy.asarray([a, a]),
    ],
)
def test_what_only_numpy_allows_is_refused(cupy, mistake):
    with pytest.raises(TypeError):
        mistake(cupy, cupy.ones(2))


def test_operations_and_their_bytes_are_counted_but_views_are_not(cupy, card):
    a = cupy.asarray(np.ones((2, 5)))
    a[0] = a[1] * a.T[:, 0]
    assert (card.operations, card.bytes_moved) == (2, 5 * 40)


def test_dlpack_takes_only_tensors_that_lie_on_the_card(cupy):
    with pytest.raises(TypeError, match="CPU arrays"):
        cupy.from_dlpack(torch.ones(2))
    tensor = torch.ones(2, device="cuda")
    shared = cupy.from_dlpack(2 * tensor[:1])
    torch.from_dlpack(shared).add_(tensor[1:])
    assert shared.item() == 3


def test_host_tensors_do_not_mix_with_those_on_the_card(card):
    tensor = torch.ones(2).to("cuda:0")
    assert (tensor * torch.tensor(2.0)).device == torch.device("cuda:0")
    assert tensor.is_cuda and not tensor.is_cpu
    with pytest.raises(RuntimeError, match="same device"):
        tensor + torch.ones(2)
    with pytest.raises(TypeError, match="to numpy"):
        tensor.numpy()
    assert card.host_reads == 0
    assert tensor.cpu().numpy().tolist() == tensor.tolist()
    assert card.host_reads == 2


def test_a_module_moves_to_the_card_and_trains_there(card):
    module = torch.nn.LazyLinear(1).to("cuda", torch.float64)
    loss = module(torch.ones(3, 2, dtype=torch.float64, device="cuda")).sum()
    assert all(gradient.is_cuda for gradient in torch.autograd.grad(loss, [*module.parameters()]))


def test_torch_may_be_left_without_cuda():
    plain = torch.cuda.is_available
    with emulated_cupy():
        assert torch.cuda.is_available()
    with emulated_cupy(torch_has_cuda=False):
        assert torch.cuda.is_available is plain


def test_work_on_one_card_refuses_the_arrays_of_another(cupy, card):
    card.count = 2
    with cupy.cuda.Device(1):
        other = cupy.zeros(1)
    assert other[:1].device.id == torch.from_dlpack(other).device.index == 1
    for work in (lambda: other + 1, lambda: kernel(cupy, "racy")((1,), (1,), (other,))):
        with pytest.raises(ValueError, match="current device"):
            work()
    assert cupy.asarray(other).device.id == 0
    with pytest.raises(BufferError, match="different CUDA device"):
        cupy.from_dlpack(torch.from_dlpack(other))


def test_a_capture_defers_launches_and_forbids_transfers(cupy):
    racy, out = kernel(cupy, "racy"), cupy.zeros(1)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        racy((1,), (2,), (out,))
        for transfer in (out.get, out.item, stream.synchronize, lambda: cupy.asarray([1.0])):
            with pytest.raises(CUDARuntimeError, match="capture"):
                transfer()
        graph = stream.end_capture()
    assert out.item() == 0
    graph.launch()
    assert out.item() == 2
    del out, transfer
    with pytest.raises(CUDARuntimeError, match="freed"):
        graph.launch()


@pytest.mark.skipif(sys.platform != "linux", reason="preloads GCC's sanitizer")
def test_the_kernels_stay_in_bounds_under_address_sanitizer():
    library = subprocess.check_output(["g++", "-print-file-name=libasan.so"], text=True).strip()
    switches = {"LD_PRELOAD": library, "ASAN_OPTIONS": "detect_leaks=0", "EMULATOR_SANITIZE": "1"}
    tests = Path(__file__).parent
    switches["PYTHONPATH"] = f"{tests}{os.pathsep}{tests.parent}"
    command = [sys.executable, "-c", SANITIZED]
    result = subprocess.run(command, env=os.environ | switches, capture_output=True, text=True)
    assert "in bounds" in result.stdout, result.stderr
    assert "heap-buffer-overflow" in result.stderr  # the one planted at the end


def real_parameters(function):
    """Their names. Of a compiled function, only the docstring may tell."""
    try:
        names = [*inspect.signature(function).parameters]
    except ValueError:
        names = []
    heads = re.findall(r"^[\w.]+\((.*)\)", function.__doc__ or "", re.MULTILINE)
    return names + re.findall(r"\w+", " ".join(heads))


def test_the_stand_in_lacks_the_functions_and_keywords_that_cupy_lacks():
    real = pytest.importorskip("cupy")
    with emulated_cupy():
        ours = importlib.import_module("cupy")
    for mine, theirs in ((ours, real), (ours.linalg, real.linalg), (ours.fft, real.fft)):
        assert [name for name in mine.__all__ if not hasattr(theirs, name)] == []
    for keyword, names in LACKING.items():
        for name in names:
            function = getattr(real.fft if "fft" in name else real, name)
            assert keyword not in real_parameters(function), name


def test_the_stand_in_offers_nothing_that_cupy_lacks():
    pytest.importorskip("cupy")
    private = {"submit", "current"}
    for module, members in OWN.items():
        for name, ours in members.items():
            real = resolve_name(f"{module}.{name}")
            pairs = [(ours, real)] if inspect.isfunction(ours) else []
            for member in vars(ours).keys() - private if inspect.isclass(ours) else ():
                if member[0] != "_" or member == "__call__":
                    pairs.append((getattr(ours, member), getattr(real, member)))
            if name in ("RawModule", "Stream", "Device"):
                pairs.append((ours.__init__, real))
            for mine, theirs in pairs:
                if inspect.isfunction(mine) and (known := real_parameters(theirs)):
                    given = inspect.getfullargspec(mine)
                    assert {*given.args, *given.kwonlyargs} - {"self"} <= {*known}, mine
