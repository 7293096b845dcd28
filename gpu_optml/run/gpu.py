"""Takes a GPU, after trying all that a job will ask of it. Each refusal fits one line."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from ..core.errors import InputError


class Toolkit(NamedTuple):
    """What the wheels of one major version of CUDA need."""

    oldest_driver: int
    #: The compute capability from which both NVRTC and torch's build have code.
    oldest_card: tuple[int, int]


TOOLKITS = {12: Toolkit(525, (7, 0)), 13: Toolkit(580, (7, 5))}
_WHO_HOLDS_IT = "see who holds it with `nvidia-smi`, or name another in CUDA_VISIBLE_DEVICES"


class Gpu(NamedTuple):
    #: The same for all ranks on this card, whichever number each knows it by.
    uuid: bytes
    free_bytes: int


def take_gpu(turn: int | None, with_torch: bool) -> Gpu:
    """Ranks take the cards in `turn`. With None, the current card stays so."""
    cupy = _import_cupy()
    runtime = cupy.cuda.runtime
    with _failing_as("CuPy cannot load NVRTC", "install the cuda12 or the cuda13 extra"):
        cuda = cupy.cuda.nvrtc.getVersion()[0]
    driver = runtime.driverGetVersion() // 1000  # the newest CUDA that it runs; 0 if it is absent
    if 0 < driver < cuda:
        raise InputError(f"CuPy is built for CUDA {cuda}, {_too_new(cuda, driver)}")
    with _failing_as(
        "CuPy finds no working GPU",
        "check the driver with `nvidia-smi`, and pass `--gpus all` to Docker",
    ):
        count = runtime.getDeviceCount()
        index = runtime.getDevice() if turn is None else turn % count
        card = runtime.getDeviceProperties(index)
    name = f"GPU {index}, {card['name'].decode()},"
    capability = card["major"], card["minor"]
    remedy = _remedy(capability, driver)
    if cuda in TOOLKITS and capability < (oldest := TOOLKITS[cuda].oldest_card):
        has, needs = ("{}.{}".format(*each) for each in (capability, oldest))
        raise InputError(
            f"{name} has compute capability {has}, and CUDA {cuda} needs {needs}: {remedy}"
        )
    with _failing_as(f"{name} is busy or full", _WHO_HOLDS_IT):
        cupy.cuda.Device(index).use()
        runtime.memGetInfo()
    with _failing_as(f"CuPy cannot compute on GPU {index}", remedy):
        ones = cupy.ones(2)
        float(ones.dot(ones + ones))  # with a kernel that it compiles, and one of cuBLAS's
    if with_torch:
        _try_torch(index, driver, f"{remedy}, or use the pi controller")
    free = runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes()
    return Gpu(card["uuid"], free)


def free_for_torch() -> int | None:
    """The free bytes of torch's current GPU, if it has one."""
    import torch

    if not torch.cuda.is_available():
        return None
    with _failing_as("torch's GPU is busy or full", _WHO_HOLDS_IT):
        return torch.cuda.mem_get_info()[0]


def _import_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        if error.name == "cupy":
            raise InputError(
                "CuPy is not installed: for an NVIDIA card, `pip install '.[cuda13]'`, or cuda12"
            ) from error
        raise InputError(
            f"CuPy cannot be imported ({_first_line(error.__cause__ or error)}): install the "
            "cuda13 or the cuda12 extra in a new environment"
        ) from error
    return cupy


def _remedy(capability: tuple[int, int], driver: int) -> str:
    able = [
        cuda
        for cuda, needs in TOOLKITS.items()
        if cuda <= driver and capability >= needs.oldest_card
    ]
    return _reinstall(max(able)) if able else "use a newer card, or the numpy backend"


def _try_torch(index: int, driver: int, remedy: str) -> None:
    import torch

    if torch.version.cuda is None:
        raise InputError(f"the step controller's model needs torch with CUDA: {remedy}")
    if (built_for := int(torch.version.cuda.partition(".")[0])) > driver:
        raise InputError(f"torch is built for CUDA {built_for}, {_too_new(built_for, driver)}")
    with _failing_as(f"torch cannot compute on GPU {index}", remedy), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it warns at length of what it then raises
        ones = torch.ones(2, dtype=torch.float64, device=f"cuda:{index}")
        float(ones @ ones)


def _too_new(cuda: int, driver: int) -> str:
    version = f" to {TOOLKITS[cuda].oldest_driver} or later" if cuda in TOOLKITS else ""
    other = f", or {_reinstall(driver)}" if driver in TOOLKITS else ""
    return f"and the driver runs only CUDA {driver}: update the driver{version}{other}"


def _reinstall(cuda: int) -> str:
    """Two builds of CuPy would overwrite each other, and pip keeps a torch of the wrong build."""
    return f"install the cuda{cuda} extra in a new environment"


@contextmanager
def _failing_as(cause: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the libraries' errors share no narrower base
        raise InputError(f"{cause} ({_first_line(error)}): {remedy}") from error


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
