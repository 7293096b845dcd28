"""Modules, kernels, streams and graphs. Kernels are built by g++ against `cuda.h`."""

import ctypes
import functools
import hashlib
import os
import re
import subprocess
import weakref
from pathlib import Path

import numpy as np

from .arrays import ndarray
from .card import CUDARuntimeError, card

_HEADER = Path(__file__).with_name("cuda.h")
_BUILD = Path(__file__).parents[2] / "build" / "emulator"
_KERNEL = re.compile(r'extern "C" __global__ void (?:__launch_bounds__\(.*?\) )?(\w+)\(')
_FLAGS = ("-std=c++17", "-O1", "-shared", "-fPIC", "-Wno-unknown-pragmas", "-fno-gnu-unique")
_SANITIZE = ("-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")


@functools.cache
def _library(code, sanitize):
    exports = "".join(f"EXPORT({name})\n" for name in _KERNEL.findall(code))
    source = f"{_HEADER.read_text()}\n{code}\n{exports}"
    flags = (*_FLAGS, *(_SANITIZE if sanitize else ()))
    path = _BUILD / f"{hashlib.sha256(f'{flags}{source}'.encode()).hexdigest()[:24]}.so"
    if not path.exists():
        _BUILD.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")  # other processes may be building it too
        command = ["g++", *flags, "-x", "c++", "-", "-o", draft]
        plain = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
        subprocess.run(command, input=source, text=True, check=True, env=plain)
        draft.replace(path)
    return ctypes.CDLL(str(path))


class RawModule:
    def __init__(self, code=None, *, options=()):
        self._code = code

    def get_function(self, name):
        card.transfer()
        return RawKernel(_library(self._code, card.sanitize), name)


class RawKernel:
    def __init__(self, library, name):
        self._launch, describe = library[f"launch_{name}"], library[f"signature_{name}"]
        describe.restype = ctypes.c_char_p
        self._signature = re.findall("..", describe().decode())

    def __call__(self, grid, block, args):
        (blocks,), (threads,) = grid, block
        if not (0 < blocks < 2**31 and 0 < threads <= 1024):
            raise CUDARuntimeError("invalid configuration argument")
        # CuPy checks none of this: the kernel would read nonsense.
        for i, (argument, (letter, star)) in enumerate(zip(args, self._signature, strict=True)):
            kind = ndarray if star == "*" else np.generic
            if not isinstance(argument, kind) or letter not in ("?", argument.dtype.char):
                raise TypeError(f"argument {i} does not fit a parameter of type {letter}{star}")
            if not argument.flags.c_contiguous:
                raise TypeError(f"argument {i} is not contiguous")
            if star == "*":
                card.require_current(argument.card_id)
        Stream.current[-1].submit(_Launch(self._launch, blocks, threads, args))


class _Launch:
    """Holds addresses, as a real launch does, and so keeps no array alive."""

    def __init__(self, function, blocks, threads, args):
        arrays = [a.memory for a in args if isinstance(a, ndarray)]
        self._owners = [weakref.ref(a if a.base is None else a.base) for a in arrays]
        self._values = [
            np.array(a.memory.ctypes.data if isinstance(a, ndarray) else a) for a in args
        ]
        self._pointers = (ctypes.c_void_p * len(args))(*(v.ctypes.data for v in self._values))
        self._function, self._shape = function, (blocks, threads)

    def __call__(self):
        if any(owner() is None for owner in self._owners):
            raise CUDARuntimeError("a graph uses memory that has been freed")
        card.launches += 1
        if self._function(*self._shape, card.backwards, self._pointers):
            raise CUDARuntimeError("only some threads of a block reached a barrier")


class Graph:
    def __init__(self, launches):
        self._launches = launches

    def launch(self, stream=None):
        card.transfer()
        card.graph_launches += 1
        for launch in self._launches:
            launch()


class Stream:
    """Work is done as soon as it is submitted, unless it is captured."""

    current: list

    def __init__(self, null=False, non_blocking=False):
        self._null, self._captured = null, None

    def __enter__(self):
        Stream.current.append(self)
        return self

    def __exit__(self, *exception):
        Stream.current.pop()

    def submit(self, launch):
        if self._captured is None:
            card.transfer()  # which raises if the launch has missed the capturing stream
            launch()
        else:
            self._captured.append(launch)

    def begin_capture(self, mode=None):
        if self._null:
            raise CUDARuntimeError("cannot capture on the default stream")
        self._captured, card.capturing = [], True

    def end_capture(self):
        graph = Graph(self._captured)
        self._captured, card.capturing = None, False
        return graph

    def synchronize(self):
        card.transfer()


Stream.null = Stream(null=True)
Stream.current = [Stream.null]


class Device:
    id = 0

    def __init__(self, device=None):
        self.id, self._before = card.current if device is None else int(device), []
        getDeviceCount()

    def __int__(self):
        return self.id

    def __enter__(self):
        self._before.append(card.current)
        return self.use()

    def __exit__(self, *exception):
        card.current = self._before.pop()

    def __eq__(self, other):
        return isinstance(other, Device) and other.id == self.id

    def __hash__(self):
        return self.id

    def __repr__(self):
        return f"<CUDA Device {self.id}>"

    @property
    def mem_info(self):
        return memGetInfo()

    def use(self):
        if self.id >= card.count:
            raise CUDARuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
        card.current = self.id
        return self

    def synchronize(self):
        card.transfer()


def getDeviceCount():
    if not card.present:
        raise CUDARuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")
    if card.driver < card.cuda:
        raise CUDARuntimeError("cudaErrorInsufficientDriver")
    return card.count


def getDevice():
    return card.current


def driverGetVersion():
    return 1000 * card.driver * card.present


def getVersion():
    return card.cuda, 0


def getDeviceProperties(device):
    major, minor = card.capability
    return {"name": b"Emulated GPU", "uuid": bytes([device] * 16), "major": major, "minor": minor}


def memGetInfo():
    if card.busy:
        raise CUDARuntimeError("cudaErrorDevicesUnavailable: device(s) is/are busy or unavailable")
    return card.memory, card.memory
