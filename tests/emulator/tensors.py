"""Lets a CPU build of torch put tensors on the emulated card, and be as strict about them.

Such a tensor lies in host memory like any other, but its storage is marked with the card.
"""

from contextlib import contextmanager
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from .arrays import ndarray
from .card import card
from .driver import memGetInfo

_READS = {"item", "tolist", "numpy", "__bool__", "__float__", "__int__", "__index__"}
# These take tensors from both sides. An index may lie on the host.
_MIXING = {"copy_", "__getitem__", "__setitem__", "__set__", "_has_compatible_shallow_copy_type"}


def card_of(tensor):
    """None for a tensor of the host's."""
    if torch.nn.parameter.is_lazy(tensor):
        tensor = tensor.data
    return getattr(tensor.untyped_storage(), "card", None)


def _put(result, card_id):
    for tensor in tree_leaves(result):
        if isinstance(tensor, Tensor):
            tensor.untyped_storage().card = card_id
    return result


def _card_named(device):
    device = torch.device(device)
    if device.type != "cuda":
        return None
    return card.current if device.index is None else device.index


def _moved(tensor, target, dtype=None, copy=False):
    source = card_of(tensor)
    if source is not None and target is None:
        card.read(tensor.numel())
    return _put(tensor.to(dtype or tensor.dtype, copy=copy or source != target), target)


class _OnTheCard(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        if function == Tensor.device.__get__ and card_of(args[0]) is not None:
            return torch.device("cuda", card_of(args[0]))
        if function == Tensor.is_cuda.__get__:
            return card_of(args[0]) is not None
        if function == Tensor.is_cpu.__get__:
            return card_of(args[0]) is None
        if name == "cpu":
            return _moved(args[0], None)
        if name == "to":
            copy = kwargs.pop("copy", False)
            device, dtype, *_ = torch._C._nn._parse_to(*args[1:], **kwargs)
            return _moved(args[0], _card_named(device) if device else card_of(args[0]), dtype, copy)
        if kwargs.get("device") is not None and name != "_parse_to":
            target = _card_named(kwargs["device"])
            if target is not None:
                result = function(*args, **kwargs | {"device": "cpu"})
                is_new = card_of(result) is None and name not in ("asarray", "as_tensor")
                return _put(result, target) if is_new else _moved(result, target)

        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        cards = {card_of(tensor) for tensor in tensors} - {None}
        if not cards:
            return function(*args, **kwargs)
        if name in _MIXING:
            return _put(function(*args, **kwargs), card_of(args[0]))
        if len(cards) > 1 or any(card_of(tensor) is None and tensor.ndim for tensor in tensors):
            raise RuntimeError(f"{name}: Expected all tensors to be on the same device")
        if name == "__array__" or (name == "numpy" and not kwargs.get("force")):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name in _READS:
            card.read(args[0].numel())
            return function(args[0].clone(), *args[1:], **kwargs)
        return _put(function(*args, **kwargs), *cards)


@contextmanager
def torch_on_the_card():
    plain = torch.from_dlpack

    def from_dlpack(array):
        return _put(plain(array), array.card_id) if isinstance(array, ndarray) else plain(array)

    with (
        mock.patch.object(torch, "from_dlpack", from_dlpack),
        mock.patch.object(torch.cuda, "is_available", lambda: card.present),
        mock.patch.object(torch.cuda, "mem_get_info", lambda device=None: memGetInfo()),
        mock.patch.object(torch.version, "cuda", "13.0"),
        _OnTheCard(),
    ):
        yield
