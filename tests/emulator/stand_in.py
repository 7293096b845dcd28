"""Puts the emulator's parts together under CuPy's names."""

import functools
import re
import sys
from contextlib import contextmanager, nullcontext
from importlib.machinery import ModuleSpec
from types import ModuleType

import numpy as np
from array_api_compat.common import _helpers
from scipy import special

from . import arrays, driver, refusals
from .card import Card, CUDARuntimeError, card

_ON_THE_HOST = {"broadcast_shapes", "can_cast", "isdtype", "issubdtype", "result_type"}


class OutOfMemoryError(MemoryError):
    pass


def _like_numpy(source):
    """CuPy has NumPy's types and constants, and most of its functions."""
    members = {name: vars(source).get(name) for name in source.__all__}
    return {
        name: refusals.strict(name, arrays.on_device(value), isinstance(value, np.ufunc))
        if callable(value) and not isinstance(value, type) and name not in _ON_THE_HOST
        else value
        for name, value in members.items()
        if name in vars(source) and name[0] != "_" and not isinstance(value, ModuleType)
        if name not in refusals.ABSENT[source.__name__]
    }


def _named(*members):
    return {member.__name__: member for member in members}


class MemoryPool:
    def free_bytes(self):
        return 0

    def free_all_blocks(self):
        pass


def get_default_memory_pool():
    return MemoryPool()


def set_allocator(allocator=None):
    pass


def is_available():
    return card.present


def get_current_stream():
    return driver.Stream.current[-1]


#: What is written here, and not taken from NumPy, by module.
OWN = {
    "cupy": _named(
        *(arrays.ndarray, arrays.array, arrays.asarray, arrays.asnumpy, arrays.empty),
        *(arrays.from_dlpack, driver.RawModule, driver.RawKernel, is_available),
        get_default_memory_pool,
    ),
    "cupy.cuda": _named(
        driver.Device, driver.Graph, driver.Stream, get_current_stream, is_available, set_allocator
    ),
    "cupy.cuda.device": _named(driver.Device),
    "cupy.cuda.memory": _named(MemoryPool, OutOfMemoryError),
    "cupy.cuda.runtime": _named(
        *(CUDARuntimeError, driver.getDeviceCount, driver.getDeviceProperties, driver.memGetInfo),
        *(driver.getDevice, driver.driverGetVersion),
    ),
    "cupy.cuda.nvrtc": _named(driver.getVersion),
    "cupyx": {},
    "cupyx.scipy": {},
    "cupyx.scipy.special": {
        name: refusals.strict(name, arrays.on_device(getattr(special, name)), is_ufunc=True)
        for name in ("erf", "erfc")
    },
}


@functools.cache
def _modules():
    modules = {}
    like = {"cupy": np, "cupy.linalg": np.linalg, "cupy.fft": np.fft}
    for name in like | OWN:
        members = (_like_numpy(like[name]) if name in like else {}) | OWN.get(name, {})
        modules[name] = module = ModuleType(name)
        vars(module).update(members, __all__=list(members), __path__=[])
        module.__spec__ = ModuleSpec(name, None)
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(modules[parent], child, module)
    return modules


def _take_cupy_modules():
    """Remove whichever CuPy is imported, and all that array-api-compat remembers of it."""
    names = [name for name in sys.modules if re.match(r"(array_api_compat\.)?cupy", name)]
    vars(sys.modules["array_api_compat"]).pop("cupy", None)
    _helpers._issubclass_fast.cache_clear()
    _helpers._cls_to_namespace.cache_clear()
    return {name: sys.modules.pop(name) for name in names}


@contextmanager
def emulated_cupy(torch_has_cuda=True):
    """Inside, `import cupy` gives the stand-in. Yields the card, with its counters at zero."""
    tensors = nullcontext
    if torch_has_cuda:
        from .tensors import torch_on_the_card as tensors
    vars(card).update(vars(Card()))
    before = _take_cupy_modules()
    sys.modules.update(_modules())
    try:
        with tensors():
            yield card
    finally:
        _take_cupy_modules()
        sys.modules.update(before)
