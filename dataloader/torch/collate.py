"""Samples into tensors."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from dataloader.core.collate import collate, like, require_same


def _merge(values: Sequence[Any], field: str) -> Any:
    first = values[0]
    if isinstance(first, str | bytes):
        return values
    if isinstance(first, np.ndarray):
        if first.dtype.kind in "SUO":
            raise TypeError(f"cannot collate {field}: a tensor cannot hold dtype {first.dtype}")
        values = [_as_tensor(value) for value in values]
    if isinstance(values[0], torch.Tensor):
        try:
            return torch.stack(list(values))
        except RuntimeError:
            require_same("shape", [tuple(value.shape) for value in values], field)
            raise
    if isinstance(first, np.number | np.bool_ | int):
        return torch.tensor(values)
    if isinstance(first, float):
        return torch.tensor(values, dtype=torch.float64)
    return NotImplemented


def _as_tensor(value: Any) -> torch.Tensor:
    # torch refuses a reversed view, such as image[..., ::-1], and warns about a read-only one.
    if isinstance(value, np.ndarray) and (
        not value.flags.writeable or min(value.strides, default=0) < 0
    ):
        value = value.copy()
    return torch.as_tensor(value)


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack the samples' tensors, arrays and numbers into tensors, keeping their structure."""
    return collate(batch, _merge)


def map_leaves(change: Callable[[Any], Any], value: Any) -> Any:
    """Rebuild nested containers. `change` returns NotImplemented for what it leaves alone."""
    changed = change(value)
    if changed is not NotImplemented:
        return changed
    if isinstance(value, Mapping):
        return like(value, {key: map_leaves(change, value[key]) for key in value})
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return like(value, [map_leaves(change, item) for item in value])
    return value


def _convert(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "SUO":
        return _as_tensor(value)
    return NotImplemented


def default_convert(data: Any) -> Any:
    """Turn the NumPy values of one sample into tensors."""
    return map_leaves(_convert, data)
