"""Merging samples of one structure into a batch of that structure."""

import copy
from collections.abc import Callable, Mapping, MutableMapping, MutableSequence, Sequence
from functools import partial
from typing import Any

import numpy as np

from dataloader.core.batch_loader import Allocate
from dataloader.core.errors import DataLoaderError, require_same
from dataloader.fusion.slots import already_stacked

# This merges the values of the named field, or returns NotImplemented for a container.
Merge = Callable[[Sequence[Any], str], Any]

ALLOWED_IN_BATCH = (
    "batch must contain tensors, numpy arrays, numbers, dicts or lists"  # As in torch.
)


def collate(values: Sequence[Any], merge: Merge, field: str = "sample") -> Any:
    if len(values) == 0:
        raise DataLoaderError("cannot collate a batch without samples")
    merged = merge(values, field)
    if merged is not NotImplemented:
        return merged
    first = values[0]
    if isinstance(first, Mapping):
        parts = {k: collate(_pick(values, k, field), merge, f"{field}[{k!r}]") for k in first}
        return container_like(first, parts)
    if isinstance(first, Sequence):
        require_same("length", [len(value) for value in values], field)
        columns = enumerate(zip(*values, strict=True))
        return container_like(
            first, [collate(column, merge, f"{field}[{i}]") for i, column in columns]
        )
    raise TypeError(
        f"cannot collate {field}, which is a {type(first).__module__}.{type(first).__name__}: a "
        f"{ALLOWED_IN_BATCH}. Turn it into an array or a number with a transform, or pass a "
        "collate_fn."
    )


def _pick(values: Sequence[Any], key: Any, field: str) -> list[Any]:
    try:
        return [value[key] for value in values]
    except KeyError:
        at = next(i for i, value in enumerate(values) if key not in value)
        raise KeyError(f"{field}[{key!r}] is missing at position {at} of the batch") from None


def container_like(model: Any, parts: dict[Any, Any] | list[Any]) -> Any:
    """Put `parts` into a container of `model`'s type, where that type allows it."""
    if type(model) in (dict, list):
        return parts
    if isinstance(model, tuple):
        return type(model)(*parts) if hasattr(model, "_fields") else parts
    try:
        if not isinstance(model, MutableMapping | MutableSequence):
            return type(model)(parts)
        filled = copy.copy(model)  # A copy keeps a subclass's own attributes.
        for key, part in parts.items() if isinstance(parts, dict) else enumerate(parts):
            filled[key] = part
        return filled
    except TypeError:
        return parts


def map_leaves(change: Callable[[Any], Any], value: Any, keep_tuples: bool = False) -> Any:
    """Rebuild nested containers. `change` returns NotImplemented for what it leaves alone."""
    changed = change(value)
    if changed is not NotImplemented:
        return changed
    if isinstance(value, Mapping):
        return container_like(
            value, {key: map_leaves(change, value[key], keep_tuples) for key in value}
        )
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        parts = [map_leaves(change, item, keep_tuples) for item in value]
        return (
            tuple(parts) if keep_tuples and type(value) is tuple else container_like(value, parts)
        )
    return value


def merge_numpy(allocate: Allocate, values: Sequence[Any], field: str) -> Any:
    first = values[0]
    if isinstance(first, str | bytes):
        return values
    if not isinstance(first, int | float | complex) and not hasattr(first, "__array__"):
        return NotImplemented
    arrays = [np.asarray(value) for value in values]
    require_same("shape", [array.shape for array in arrays], field)
    # NumPy would turn a batch with one None or one string into objects or text.
    kinds = ["number" if a.dtype.kind in "biufc" else a.dtype.type.__name__ for a in arrays]
    require_same("type", kinds, field)
    if kinds[0] != "number":
        return np.stack(arrays)
    dtype = np.result_type(*{array.dtype for array in arrays})
    addresses = (a.ctypes.data if a.dtype == dtype and a.flags.c_contiguous else 0 for a in arrays)
    # A user's call of this function has no memory to offer, and must get a copy.
    is_ours = allocate is not np.empty
    if is_ours and (memory := already_stacked(addresses, arrays[0].nbytes)) is not None:
        return memory.view(dtype).reshape(len(arrays), *arrays[0].shape)
    return np.stack(arrays, out=allocate((len(arrays), *arrays[0].shape), dtype))


def numpy_collate(samples: Sequence[Any], allocate: Allocate = np.empty) -> Any:
    """Stack the samples' arrays and numbers into NumPy arrays."""
    return collate(samples, partial(merge_numpy, allocate))
