"""Batches of sequences whose lengths differ."""

from collections.abc import Mapping, Sequence
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
import torch

from dataloader.core.errors import DataLoaderError, require_same
from dataloader.torch.collate import as_tensor, merge
from dataloader.workers.collate import collate, map_leaves


class Padded(NamedTuple):
    """A padded batch and its lengths. Both have the structure of one sample."""

    batch: Any
    lengths: Any  # It has a tensor for each sequence, and None for each other field.


class _Field:
    """A finished field. It is no container, so `map_leaves` stops here."""

    def __init__(self, value: Any, lengths: torch.Tensor | None) -> None:
        self.value = value
        self.lengths = lengths


def pad_collate(batch: Sequence[Any], *, padding_value: Any = 0) -> Padded:
    """Collate like `default_collate`, but pad each sequence at its end.

    A sequence is a tensor or array, along its first dimension, or a list of numbers.

    Args:
        batch: A list of samples.
        padding_value: One number, or a tuple or dict with one for each field of a sample.

    Returns:
        The padded batch and the lengths, each with the structure of one sample.

    Example:
        >>> from dataloader import pad_collate
        >>> tokens, lengths = pad_collate([[5, 8, 2], [7]])
        >>> tokens.tolist(), lengths.tolist()
        ([[5, 8, 2], [7, 0, 0]], [3, 1])
    """
    padder = _Padder(padding_value)
    fields = collate(batch, padder.merge)
    if padder.unmatched:
        field = min(padder.unmatched)
        raise ValueError(f"padding_value is given for {field}, but there is no such field")
    return Padded(map_leaves(_pick("value"), fields), map_leaves(_pick("lengths"), fields))


class _Padder:
    def __init__(self, padding_value: Any) -> None:
        self._fills = dict(_name_fields(padding_value, "sample"))
        self.unmatched = set(self._fills)  # No field has had these names so far.

    def merge(self, values: Sequence[Any], field: str) -> Any:
        self.unmatched.discard(field)
        kinds = _item_types(values)
        if _are_all(kinds, str):
            return _Field(list(values), _lengths(values))
        if _are_all(kinds, Number | np.bool_) or getattr(values[0], "ndim", 0) > 0:
            return _Field(_pad(values, self._fill_for(field), field), _lengths(values))
        if isinstance(values[0], list | tuple) and len(set(map(len, values))) > 1:
            raise DataLoaderError(
                f"cannot pad {field}: a tuple or a nested list holds fields, and their number "
                "differs between samples. Make it a tensor, an array or a list of numbers."
            )
        merged = merge(None, values, field)
        return merged if merged is NotImplemented else _Field(merged, None)

    def _fill_for(self, field: str) -> Any:
        """A field takes the value of the innermost one around it that has any."""
        around = [name for name in self._fills if field.startswith(name)]
        return self._fills[max(around, key=len)] if around else 0


def _item_types(values: Sequence[Any]) -> set[type]:
    """The result is empty unless the values are lists. Empty ones count as lists of integers."""
    if not isinstance(values[0], list):
        return set()
    return {type(item) for value in values for item in value} or {int}


def _are_all(kinds: set[type], base: Any) -> bool:
    return bool(kinds) and all(issubclass(kind, base) for kind in kinds)


def _name_fields(value: Any, field: str) -> list[tuple[str, Any]]:
    if not isinstance(value, Mapping | tuple | list):
        return [(field, value)]
    parts = value.items() if isinstance(value, Mapping) else enumerate(value)
    return [named for key, part in parts for named in _name_fields(part, f"{field}[{key!r}]")]


def _pick(part: str) -> Any:
    return lambda field: getattr(field, part) if isinstance(field, _Field) else NotImplemented


def _lengths(values: Sequence[Any]) -> torch.Tensor:
    return torch.tensor([len(value) for value in values])


def _pad(values: Sequence[Any], fill: Any, field: str) -> torch.Tensor:
    rows = [as_tensor(value) for value in values]
    # An empty list has no dtype of its own.
    typed = [
        row for row, value in zip(rows, values, strict=True) if len(row) or type(value) is not list
    ]
    require_same("dimensions", [row.ndim for row in rows], field)
    require_same("item shape", [tuple(row.shape[1:]) for row in rows], field)
    dtype = typed[0].dtype if typed else torch.int64
    for row in typed:
        dtype = torch.promote_types(dtype, row.dtype)
    if not (dtype.is_floating_point or dtype.is_complex) and not _holds(dtype, fill):
        raise ValueError(f"cannot pad {field} with {fill!r}, which its dtype {dtype} cannot hold")
    out = rows[0].new_full((len(rows), max(map(len, rows)), *rows[0].shape[1:]), fill, dtype=dtype)
    for at, row in enumerate(rows):
        out[at, : len(row)] = row
    return out


def _holds(dtype: torch.dtype, value: Any) -> bool:
    limits = (0, 1) if dtype is torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return bool(limits[0] <= value <= limits[1] and value == int(value))
