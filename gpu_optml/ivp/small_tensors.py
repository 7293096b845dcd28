"""Steps small CPU tensors with NumPy, whose calls cost a fraction of torch's.

The user's functions and the result still see tensors, on the same memory.
"""

from collections.abc import Callable

from array_api_compat import is_torch_array

from ..core.arrays import Array, to_host
from ..core.system import Function

# Above this, the calls' overhead matters less, and NumPy's threads would compete with torch's.
_LARGEST = 2**13

Export = Callable[[Array], Array]


def working_state(y0: Array) -> tuple[Array, Export]:
    """The array for the engine, and the function that turns one like it into the user's kind."""
    if is_torch_array(y0) and y0.is_cpu and y0.numel() <= _LARGEST:
        import torch

        if type(y0) is torch.Tensor:  # a subclass may have arithmetic of its own
            return to_host(y0), torch.from_numpy
    return y0, _unchanged


def _unchanged(array: Array) -> Array:
    return array


def on_views(rhs: Function, export: Export) -> Function:
    return lambda t, y: rhs(t, export(y)).numpy(force=True)
