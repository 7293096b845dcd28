"""Device arrays: NumPy's underneath, but as strict as CuPy's about the host."""

import functools
from types import SimpleNamespace

import numpy as np

from .card import card


def to_numpy(value):
    """An argument of a device function, as NumPy takes it."""
    if isinstance(value, ndarray):
        card.require_current(value.card_id)
        return value.memory
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(value, list | tuple):
        return type(value)(map(to_numpy, value))
    return value


def from_numpy(value):
    if isinstance(value, np.ndarray | np.generic):
        return ndarray(np.asarray(value))
    if type(value) in (list, tuple):
        return type(value)(map(from_numpy, value))
    return value


def _count(arguments, result):
    nested = (value if type(value) in (list, tuple) else [value] for value in arguments)
    operands = [a for values in nested for a in values if isinstance(a, np.ndarray)]
    if isinstance(result, np.ndarray | np.generic):
        in_place = any(result is a for a in operands)
        if in_place or not any(np.may_share_memory(result, a) for a in operands):
            card.operations += 1
            card.bytes_moved += result.nbytes + sum(a.nbytes for a in operands)


def on_device(function):
    @functools.wraps(function)
    def wrapped(*args, **kwargs):
        args = to_numpy(args)
        with np.errstate(all="ignore"):
            result = function(*args, **{k: to_numpy(v) for k, v in kwargs.items()})
        _count(args, result)
        return from_numpy(result)

    return wrapped


class ndarray:
    __array_ufunc__ = None  # so that a NumPy scalar leaves arithmetic to this class

    def __init__(self, memory, card_id=None):
        self.memory, self.card_id = memory, card.current if card_id is None else card_id

    @property
    def data(self):
        return SimpleNamespace(ptr=self.memory.ctypes.data)

    @property
    def device(self):
        from .driver import Device

        return Device(self.card_id)

    def get(self, stream=None, order="C", out=None, blocking=True):
        card.read(self.size)
        if out is None:
            return self.memory.copy(order)
        self._check_host_twin(out)
        out[...] = self.memory
        return out

    def set(self, arr, stream=None):
        card.transfer()
        self._check_host_twin(arr)
        if not self.flags.c_contiguous:
            raise RuntimeError("Cannot set to non-contiguous array")
        self.memory[...] = arr

    def __setitem__(self, index, value):
        if isinstance(value, list | tuple):
            raise TypeError(f"Unsupported type {type(value)}")
        memory, index, value = to_numpy((self, index, value))
        memory[index] = value
        card.operations += 1
        card.bytes_moved += memory[index].nbytes + getattr(value, "nbytes", 0)

    def _check_host_twin(self, array):
        if not isinstance(array, np.ndarray) or array.dtype != self.dtype:
            raise TypeError(f"a NumPy array of {self.dtype} is needed")
        if array.shape != self.shape:
            raise ValueError(f"Shape mismatch: {array.shape} for {self.shape}")

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`")

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        return self.memory.__dlpack__(max_version=max_version)

    def __dlpack_device__(self):
        return self.memory.__dlpack_device__()

    def __len__(self):
        return len(self.memory)

    def __repr__(self):
        return f"device {self.memory!r}"


def _reading(name):
    return lambda self, *args: getattr(self.get(), name)(*args)


def _computing(name):
    def method(memory, *args, **kwargs):
        is_operator = name[0] == "_" and name != "__getitem__"
        if is_operator and any(isinstance(operand, list | tuple) for operand in args):
            raise TypeError("Unsupported type <class 'list'>")
        if name == "dot" and not isinstance(args[0], np.ndarray):
            raise TypeError("Argument 'b' has incorrect type (expected cupy.ndarray)")
        if unknown := kwargs.keys() & {"initial", "where"}:
            raise TypeError(f"{name}() got an unexpected keyword argument {unknown.pop()!r}")
        return getattr(memory, name)(*args, **kwargs)

    return on_device(method)


def _viewing(view):
    """A view takes no kernel, so its array may lie on any card."""

    def method(self, *args, **kwargs):
        with self.device:
            return view(self, *args, **kwargs)

    return method


_BINARY = "add sub mul truediv floordiv mod pow matmul and or xor"
_SPECIAL = "getitem neg pos abs invert lt le gt ge eq ne"
_METHODS = "all any astype conj copy dot fill max mean min ravel reshape sum transpose view"
_PROPERTIES = "T dtype flags imag itemsize nbytes ndim real shape size strides"
for _name in (*_SPECIAL.split(), *(side + op for op in _BINARY.split() for side in ("", "r", "i"))):
    setattr(ndarray, f"__{_name}__", _computing(f"__{_name}__"))
for _name in _METHODS.split():
    setattr(ndarray, _name, _computing(_name))
for _name in ("__bool__", "__float__", "__int__", "__complex__", "item", "tolist"):
    setattr(ndarray, _name, _reading(_name))
for _name in _PROPERTIES.split():
    _get = _viewing(lambda self, n=_name: from_numpy(getattr(self.memory, n)))
    setattr(ndarray, _name, property(_get))
for _name in ("__getitem__", "reshape", "transpose", "view"):
    setattr(ndarray, _name, _viewing(getattr(ndarray, _name)))


def array(obj, dtype=None, copy=True, order="K"):
    if isinstance(obj, ndarray):
        copy = copy or obj.card_id != card.current
        return ndarray(np.array(obj.memory, dtype, copy=copy or None, order=order))
    if np.asarray(obj, dtype).dtype.kind not in "biufc":
        raise ValueError(f"Unsupported dtype {np.asarray(obj).dtype}")
    card.transfer()
    card.uploads += 1
    return ndarray(np.array(obj, dtype, order=order))


def asarray(a, dtype=None, order=None):
    return array(a, dtype, copy=False, order=order or "K")


def asnumpy(a):
    return a.get() if isinstance(a, ndarray) else np.asarray(a)


def empty(shape, dtype=float, order="C"):
    """Full of NaN, so that a value which is used before it is set spoils the result."""
    memory = np.empty(shape, dtype, order)
    memory[...] = np.nan if memory.dtype.kind in "fc" else 1
    return ndarray(memory)


def from_dlpack(array, *, device=None, copy=None):
    if isinstance(array, ndarray):
        return array[...]
    place = getattr(array, "device", None)
    if getattr(place, "type", "cpu") != "cuda":
        raise TypeError("CPU arrays cannot be directly imported to CuPy")
    if place.index != card.current:
        raise BufferError("Can't export tensors on a different CUDA device index")  # torch's words
    return ndarray(np.from_dlpack(array), place.index)
