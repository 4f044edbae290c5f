"""Samples into tensors."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils import collate as theirs

from dataloader.core.batch_loader import Allocate, Levels
from dataloader.core.errors import require_same
from dataloader.core.worker_info import is_thread, this_worker
from dataloader.fusion.slots import already_stacked
from dataloader.torch.tensors import is_ordinary
from dataloader.workers.collate import ALLOWED_IN_BATCH, collate, map_leaves
from dataloader.workers.transport.buffers import SMALL

_BYTE = np.dtype(np.uint8)


def merge(allocate: Allocate | None, values: Sequence[Any], field: str) -> Any:
    """Merge one field's values, or return NotImplemented if they are containers."""
    first = values[0]
    custom = _registered(first)
    if custom is not None:
        return custom(values, collate_fn_map=theirs.default_collate_fn_map)
    if isinstance(first, np.ndarray):
        if first.dtype.kind in "SUO":
            raise TypeError(
                f"cannot collate {field}: a tensor cannot hold dtype {first.dtype}, and a "
                f"{ALLOWED_IN_BATCH}"
            )
        return _stack([as_tensor(value) for value in values], field, allocate)
    if isinstance(first, torch.Tensor):
        return _stack(list(values), field, allocate)
    if (
        type(first) is int
        and allocate
        and is_thread(this_worker.info)
        and set(map(type, values)) == {int}
    ):
        with suppress(OverflowError):  # Unlike `torch.tensor`, this keeps the GIL.
            return torch.from_numpy(np.array(values, np.int64))
    if isinstance(first, np.number | np.bool_ | int):
        return torch.tensor(values)
    if isinstance(first, float):
        return torch.tensor(values, dtype=torch.float64)
    return values if isinstance(first, str | bytes) else NotImplemented


def _registered(value: Any) -> Any:
    """Find the function that a user has put into torch's table for this value, if any."""
    table = theirs.default_collate_fn_map
    found = table.get(type(value))
    if found is None:
        found = next((f for kinds, f in table.items() if isinstance(value, kinds)), None)
    stock = found is None or found is vars(theirs).get(getattr(found, "__name__", ""))
    return None if stock else found


def _stack(tensors: list[torch.Tensor], field: str, allocate: Allocate | None) -> torch.Tensor:
    first = tensors[0]
    if first.is_nested or first.layout is not torch.strided:
        raise RuntimeError(
            f"cannot collate {field}: {'nested' if first.is_nested else 'sparse'} tensors are not "
            "currently supported by the default collate_fn, so pass your own"
        )
    if _stacks_as_plain_tensor(first):
        tensors = [t.as_subclass(torch.Tensor) if type(t) is type(first) else t for t in tensors]
        first = tensors[0]
    size = first.nbytes * len(tensors)
    if allocate and size >= SMALL and all(_stacks_into(tensor, first) for tensor in tensors):
        return _stack_in_place(tensors, allocate)
    try:
        return torch.stack(tensors)
    except RuntimeError:
        require_same("shape", [tuple(tensor.shape) for tensor in tensors], field)
        raise


def _stack_in_place(tensors: list[torch.Tensor], allocate: Allocate) -> torch.Tensor:
    """Stack into the batch's own memory, where a fused transform may have put them already."""
    first = tensors[0]
    addresses = (tensor.data_ptr() if tensor.is_contiguous() else 0 for tensor in tensors)
    filled = already_stacked(addresses, first.nbytes)
    memory = allocate((first.nbytes * len(tensors),), _BYTE) if filled is None else filled
    whole: torch.Tensor = from_array(memory)
    out = whole.view(first.dtype).view(len(tensors), *first.shape)
    if filled is None:
        torch.stack(tensors, out=out)
    return out.detach()


def _stacks_as_plain_tensor(tensor: torch.Tensor) -> bool:
    """torchvision's images and masks lose their type, unless `set_return_type` says otherwise."""
    is_theirs = type(tensor).__module__.startswith("torchvision.tv_tensors.")
    return is_theirs and type(tensor[None]) is torch.Tensor


def _stacks_into(tensor: Any, first: torch.Tensor) -> bool:
    if type(tensor) is not torch.Tensor or tensor.requires_grad:
        return False
    return is_ordinary(tensor) and tensor.dtype == first.dtype and tensor.shape == first.shape


def from_array(array: Any) -> Any:
    """Wrap an array that the engine has allocated, without a copy."""
    if isinstance(array, torch.Tensor):
        return array
    if isinstance(array, Levels):
        return replace(array, levels=from_array(array.levels))
    # torch tracks copies from pinned memory through the tensor that owns it.
    return array.base if isinstance(array.base, torch.Tensor) else torch.from_numpy(array)


def as_tensor(value: Any) -> torch.Tensor:
    # torch refuses a reversed view, such as image[..., ::-1], and warns about a read-only one.
    if isinstance(value, np.ndarray) and (
        not value.flags.writeable or min(value.strides, default=0) < 0
    ):
        value = value.copy()
    return torch.as_tensor(value)


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack the samples' tensors, arrays and numbers into tensors, keeping their structure.

    Args:
        batch: A list of samples. Each may be a tuple, a list or a dict of such values.

    Example:
        >>> from dataloader import default_collate
        >>> default_collate([{"x": 1, "name": "a"}, {"x": 2, "name": "b"}])
        {'x': tensor([1, 2]), 'name': ['a', 'b']}
    """
    return collate_into(batch, None)


def collate_into(batch: Sequence[Any], allocate: Allocate | None) -> Any:
    # Labels and other bare values need no walk through containers.
    merged = merge(allocate, batch, "sample") if len(batch) else NotImplemented
    return collate(batch, partial(merge, allocate)) if merged is NotImplemented else merged


def _convert(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "SUO":
        return as_tensor(value)
    return NotImplemented


def default_convert(data: Any) -> Any:
    """Turn the NumPy values of one sample into tensors, as `batch_size=None` does.

    Args:
        data: The sample, which may be a tuple, a list or a dict.
    """
    return map_leaves(_convert, data)
