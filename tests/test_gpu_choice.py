"""`auto` takes a GPU only if the whole job can run there, and `cupy` says what prevents it."""

import re
import sys
from importlib.util import find_spec

import pytest
import torch
from emulator.fixtures import card  # noqa: F401
from run_support import PLAIN

from gpu_optml import InputError, solve
from gpu_optml.cli.main import main
from gpu_optml.run.backend import choose_backend
from gpu_optml.run.job import new_job
from gpu_optml.run.team import Team

# ruff: noqa: F811 (fixtures)

TINY = {"grid": 8, "t_end": 1e-3}


def failing(message):
    def fail(*arguments, **options):
        raise RuntimeError(message)

    return fail


def chosen(team=None, **options):
    return choose_backend(new_job("allen-cahn", options).options, team or Team(), lambda _: None)


@pytest.mark.parametrize(
    ("switches", "patch", "words"),
    [
        ({"present": False}, None, "no working GPU.*nvidia-smi.*--gpus all"),
        ({"driver": 12}, None, "CuPy is built for CUDA 13.*driver to 580.*cuda12 extra"),
        ({"driver": 11, "cuda": 12}, None, "only CUDA 11: update the driver to 525 or later$"),
        ({"capability": (7, 0)}, None, "capability 7.0, and CUDA 13 needs 7.5.*cuda12 extra"),
        ({"capability": (6, 0), "cuda": 12}, None, "CUDA 12 needs 7.0: use a newer card"),
        ({"busy": True}, None, "is busy.*CUDA_VISIBLE_DEVICES"),
        ({}, ("cupy.cuda.nvrtc.getVersion", failing("no library")), "load NVRTC .no library"),
        ({}, ("cupy.ones", failing("no headers\nat length")), r"\(no headers\).*cuda13 extra"),
        ({}, ("torch.version.cuda", None), "torch with CUDA.*cuda13 extra.*pi controller"),
        ({"driver": 12, "cuda": 12}, None, "torch is built for CUDA 13.*580.*cuda12 extra"),
        ({}, ("torch.ones", failing("no kernel image")), "torch cannot.*no kernel image"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_an_unfit_gpu_is_refused_or_passed_over(card, switches, patch, words, caplog):
    vars(card).update(switches)
    with pytest.MonkeyPatch.context() as patches:
        if patch:
            patches.setattr(*patch)
        with pytest.raises(InputError, match=words) as refusal:
            chosen(backend="cupy")
        backend = chosen(backend="auto")
    assert (backend.name, backend.why_cpu) == ("numpy", str(refusal.value))
    assert caplog.messages == [f"running on the CPU, as {backend.why_cpu}"]
    assert "\n" not in backend.why_cpu


def test_a_v100_serves_under_cuda_12(card):
    card.capability, card.cuda = (7, 0), 12
    backend = chosen()
    assert (backend.name, backend.why_cpu) == ("cupy", None)


def test_a_controller_with_no_model_needs_no_torch(card):
    with pytest.MonkeyPatch.context() as patches:
        patches.setitem(sys.modules, "torch", None)
        assert chosen(controller="pi").name == "cupy"


def test_a_busy_card_is_named_for_torch_too(card):
    card.busy = True
    with pytest.raises(InputError, match=r"busy.*nvidia-smi"):
        chosen(backend="torch")


@pytest.mark.parametrize(("method", "memory"), [("bs3", 5_000), ("exponential", 9_000)])
def test_auto_takes_the_cpu_for_a_job_too_large_for_the_card(card, method, memory):
    card.memory = memory
    result = solve(**PLAIN | TINY | {"backend": "auto", "method": method})
    assert (result.backend, result.t) == ("numpy", TINY["t_end"])
    assert "of GPU memory" + " for exponential" * (method == "exponential") in result.why_cpu


@pytest.mark.skipif(find_spec("cupy") is not None, reason="CuPy is installed")
def test_without_cupy_the_summary_alone_says_so(capsys, caplog):
    assert main(["--grid", "8", "--t-end", "1e-3", "--controller", "pi"]) == 0
    assert re.search(r"\n  no GPU   CuPy is not installed.*cuda13", capsys.readouterr().out)
    assert not caplog.messages


class ThirdOfFour(Team):
    """The other ranks are on the cards with these numbers."""

    rank, size, node_rank, node_size = 2, 4, 2, 4

    def __init__(self, others):
        self._others = [bytes([number] * 16) for number in others]

    def gather(self, value):
        return [value, *self._others]


@pytest.mark.parametrize(
    ("visible", "others", "mine", "sharing"),
    [(1, (0, 0, 0), 0, 4), (1, (1, 2, 3), 0, 1), (2, (0, 1, 1), 0, 2), (3, (0, 1, 0), 2, 1)],
    ids=["one card", "each sees only its own", "two cards", "three cards"],
)
def test_ranks_divide_the_memory_of_a_card_that_they_share(card, visible, others, mine, sharing):
    card.count = visible
    assert chosen(ThirdOfFour(others)).gpu_memory == card.memory / sharing
    assert card.current == torch.ones(1, device="cuda").device.index == mine


@pytest.mark.parametrize(
    ("vendor", "told", "expected"),
    [
        (("Open MPI", (4, 1, 6)), "", False),
        (("Open MPI", (4, 1, 6)), "1", True),
        (("Open MPI", (5, 0, 0)), "", True),
        (("MPICH", (4, 2, 0)), "", True),
        (("MPICH", (4, 2, 0)), "0", False),
    ],
)
def test_mpis_claim_to_take_device_memory_counts_only_if_it_is_known_to_hold(
    vendor, told, expected, monkeypatch
):
    halo = pytest.importorskip("gpu_optml.backends.mpi.halo")
    claiming = type("Library", (), {"MPIX_Query_cuda_support": lambda self: 1})()
    monkeypatch.setattr(halo.ctypes, "CDLL", lambda path: claiming)
    monkeypatch.setattr(halo.MPI, "get_vendor", lambda: vendor)
    monkeypatch.setenv("GPU_OPTML_CUDA_AWARE_MPI", told)
    assert halo.mpi_takes_device_memory() is expected
