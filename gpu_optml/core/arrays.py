"""The few array operations that the array API standard leaves to each library."""

from typing import Any

import numpy as np
from array_api_compat import is_cupy_array, is_torch_array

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
