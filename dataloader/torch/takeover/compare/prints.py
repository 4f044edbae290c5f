"""A batch as a list of small *prints*, which show where two batches differ.

Batches are too large to keep or to send, so each sample's part of each field becomes a hash, with
a few words that say what it held.
"""

import reprlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from dataloader.core.digests import digest
from dataloader.core.references import attributes

_DEEPEST = 8
_SHOWN_VALUES = 6
_SCALARS = (type(None), bool, int, float, complex, str, bytes, np.generic)


class Print(NamedTuple):
    field: str
    position: int | None  # This is the sample's place in the batch, if the value is one sample's.
    mark: int | None  # It is None if the value cannot be read.
    words: str


class _Place(NamedTuple):
    field: str
    position: int | None
    depth: int

    def inside(self, step: str) -> "_Place":
        return _Place(self.field + step, self.position, self.depth + 1)

    def print_of(self, value: Any, words: str) -> Print:
        return Print(self.field, self.position, digest(value), words)


def prints_of(batch: Any, size: int | None) -> list[Print]:
    """`size` is the number of samples, if that is known."""
    return list(_walk(batch, _Place("", position=None, depth=0), size))


def first_difference(theirs: list[Print], ours: list[Print]) -> tuple[Print, Print] | None:
    """Return the prints of the earliest sample that differs."""
    pairs = []
    for one, other in zip(theirs, ours, strict=False):
        if one[:2] != other[:2]:  # A print of their container has differed before.
            break
        if one.mark != other.mark:
            pairs.append((one, other))
    return min(pairs, key=lambda pair: pair[0].position or 0, default=None)


def _walk(value: Any, place: _Place, size: int | None) -> Iterator[Print]:
    kind = type(value).__name__
    if isinstance(value, torch.Tensor | np.ndarray):
        yield from _of_array(value, place, size)
    elif isinstance(value, Image.Image):
        content = value.mode, value.size, value.getpalette(), value.tobytes()
        yield place.print_of(content, f"an image of mode {value.mode} and size {value.size}")
    elif isinstance(value, _SCALARS) or place.depth == _DEEPEST:
        yield place.print_of((kind, value), reprlib.repr(value))
    elif isinstance(value, list | tuple):
        yield from _of_sequence(value, place, size)
    elif isinstance(value, Mapping):
        yield _of_form(place, f"a {kind} with the keys {list(value)}")
        for key, each in value.items():
            yield from _walk(each, place.inside(f"[{key!r}]"), size)
    elif attributes(value) and not callable(value):
        yield _of_form(place, f"a {kind} with the attributes {list(attributes(value))}")
        for name, each in attributes(value).items():
            yield from _walk(each, place.inside(f".{name}"), size)
    else:
        yield place.print_of(value, f"a {kind}")


def _of_form(place: _Place, words: str) -> Print:
    return place.print_of(words, words)


def _of_sequence(
    values: list[Any] | tuple[Any, ...], place: _Place, size: int | None
) -> Iterator[Print]:
    yield _of_form(place, f"a {type(values).__name__} of {len(values)}")
    # A batch of two pairs is itself a list of two, whose entries are fields and not samples.
    has_fields = not place.depth and any(_length_of(each) == size for each in values)
    if place.position is None and len(values) == size and not has_fields:
        for position, each in enumerate(values):
            yield from _walk(each, place.inside(f"[{position}]")._replace(position=position), size)
    elif all(isinstance(each, _SCALARS) for each in values):
        yield place.print_of(values, reprlib.repr(values))
    else:
        for at, each in enumerate(values):
            yield from _walk(each, place.inside(f"[{at}]"), size)


def _length_of(value: Any) -> int | None:
    return next(iter(getattr(value, "shape", ())), None) if _is_array(value) else None


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or (
        isinstance(value, torch.Tensor) and not value.is_nested
    )


def _of_array(array: Any, place: _Place, size: int | None) -> Iterator[Print]:
    if not _is_array(array):
        yield from _of_sequence(array.unbind(), place.inside(""), size)
        return
    yield _of_form(
        place, f"a {type(array).__name__} of {array.dtype} and shape {tuple(array.shape)}"
    )
    if isinstance(array, torch.Tensor) and array.is_sparse:
        entries = array.coalesce()
        yield place.print_of((entries.indices(), entries.values()), "some entries")
    elif place.position is None and size and _length_of(array) == size:
        for position in range(size):
            row = array[position : position + 1]
            yield place._replace(position=position).print_of(row, _describe(row))
    else:
        yield place.print_of(array, _describe(array))


def _describe(array: Any) -> str:
    with suppress(Exception):  # Not all values are numbers.
        flat = array.reshape(-1)
        if len(flat) <= _SHOWN_VALUES:
            return ", ".join(map(repr, flat.tolist()))
        wide = flat.double() if isinstance(flat, torch.Tensor) else flat.astype(np.float64)
        return f"values with a mean of {float(wide.mean()):.9g}"
    return "some values"
