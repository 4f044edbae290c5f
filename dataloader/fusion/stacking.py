"""`torch.stack` in a user's `collate_fn`, straight into the memory in which the batch travels.

Otherwise the samples would be copied into a new tensor, and that one again for sending. If the
function keeps the tensor, the worker sends a copy after all.
"""

import math
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from dataloader.core.batch_loader import Allocate
from dataloader.core.compiling import is_under_compile

_LEAST_BYTES = 1 << 18


class _Offer(threading.local):
    allocate: Allocate | None = None
    is_taken = False


offer = _Offer()


def is_offered(*args: Any, **kwargs: Any) -> bool:
    return not is_under_compile() and offer.allocate is not None


def are_plain(tensors: Any) -> bool:
    """If not, other code will see the call, and may compare the function with `torch.stack`."""
    torch = sys.modules["torch"]
    if type(tensors) not in (list, tuple) or torch.overrides.has_torch_function(tensors):
        return False
    return all(type(tensor) is torch.Tensor for tensor in tensors)


def stack(original: Callable[..., Any], tensors: Any) -> Any:
    """Stack plain tensors along a new first axis. Return None if they are small or unusual."""
    torch = sys.modules["torch"]
    if not tensors or not all(_is_like(tensor, tensors[0]) for tensor in tensors):
        return None
    first = tensors[0]
    size = len(tensors) * first.nbytes
    is_recorded = torch.jit.is_tracing() or torch._C._len_torch_dispatch_stack()
    has_tangents = torch.autograd.forward_ad._current_level >= 0
    if size < _LEAST_BYTES or is_recorded or has_tangents or offer.allocate is None:
        return None
    strides = _strides_of_stack(original, tensors)
    if strides is None:
        return None
    offer.is_taken = True
    memory = torch.from_numpy(offer.allocate((size,), np.dtype(np.uint8)))
    out = memory.view(first.dtype).as_strided((len(tensors), *first.shape), strides).detach()
    return original(tensors, out=out)


def _is_like(tensor: Any, first: Any) -> bool:
    torch = sys.modules["torch"]
    if not tensor.is_cpu or tensor.layout is not torch.strided or tensor.requires_grad:
        return False
    if (
        tensor.is_nested
        or tensor.is_quantized
        or torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    ):
        return False
    is_alike = tensor.dtype == first.dtype and tensor.shape == first.shape
    return bool(is_alike and tensor.stride() == first.stride())


def _strides_of_stack(original: Callable[..., Any], tensors: Any) -> tuple[int, ...] | None:
    """torch may keep the channels last. It shows what it does on a corner of the first tensors."""
    first = tensors[0]
    corner = first[tuple(slice(2) for _ in first.shape)]
    model = original([corner] * min(len(tensors), 2))
    if model.stride() != _dense_strides(model.shape):
        return None
    return _dense_strides((len(tensors), *first.shape))


def _dense_strides(shape: Any) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
