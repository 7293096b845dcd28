"""The array operations that the array API standard leaves to each library, or that it slows."""

import math
import operator
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np
from array_api_compat import array_namespace, is_cupy_array, is_torch_array

# A NumPy, CuPy or torch array, and the array API namespace that goes with one.
Array = Any
Namespace = Any


def to_host(array: Array) -> np.ndarray:
    """`array` as a NumPy array, which shares its memory if it is on the host already."""
    if is_cupy_array(array):
        return array.get()
    if is_torch_array(array):
        return array.numpy(force=True)
    return np.asarray(array)


def on_device_of(array: Any) -> AbstractContextManager[Any]:
    """CuPy allocates and computes on the current card, wherever its operands lie."""
    return array.device if is_cupy_array(array) else nullcontext()


def to_floats(vector: Array) -> list[float]:
    """In one read, if the library offers that. The standard only has one number at a time."""
    return vector.tolist() if hasattr(vector, "tolist") else [float(x) for x in vector]


def namespace_of(array: Array) -> Namespace:
    """NumPy follows the standard by itself, and its compat layer is slow to call and import."""
    return np if isinstance(array, np.ndarray) else array_namespace(array)


def product_for(array: Array) -> Callable[[Array, Array], Array]:
    """`@` for vectors and matrices. Where there is a `dot` for both, it has less overhead."""
    if isinstance(array, np.ndarray) or is_cupy_array(array):
        return type(array).dot
    return _torch_product if is_torch_array(array) else operator.matmul


def copier_for(array: Array) -> Callable[[Array], Array]:
    if isinstance(array, np.ndarray):
        return np.array
    return partial(namespace_of(array).asarray, copy=True)


def _torch_product(a: Array, b: Array) -> Array:
    """torch.autocast leaves alone a call with `out`, and no setting lowers `mv`'s precision."""
    import torch

    if (a.ndim, b.ndim) == (1, 2):
        return torch.mv(b.T, a, out=b.new_empty(b.shape[1]))
    return torch.matmul(a, b, out=b.new_empty((*a.shape[:-1], *b.shape[1:])))


def larger_size(xp: Namespace, a: Array, b: Array) -> Array:
    """max(|a|, |b|). The standard has no `out`, which saves an array."""
    size = abs(a)
    if isinstance(size, np.ndarray) or is_cupy_array(size) or is_torch_array(size):
        return xp.maximum(size, abs(b), out=size)
    return xp.maximum(size, abs(b))


def reshaped(array: Array, shape: tuple[int, ...]) -> Array:
    if array.shape == shape:
        return array
    if hasattr(array, "reshape"):
        return array.reshape(shape)
    return array_namespace(array).reshape(array, shape)


def all_finite(array: Array) -> bool:
    xp = namespace_of(array)
    return int(xp.count_nonzero(xp.isfinite(array))) == math.prod(array.shape)
