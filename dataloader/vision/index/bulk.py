"""Reading thousands of ordinary rows at once, each a path and one integer."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dataloader.vision.index.layout import Layout

_UNUSUAL = re.compile(r"[^\S \t\n]|[\ufeff\ud800-\udfff]")
_TAB, _FEED, _SPACE = b"\t\n "


def read(chunk: str, layout: Layout) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]] | None:
    """Return the bytes of the paths, their lengths and the labels, or None for an unusual chunk."""
    if '"' in chunk or (not chunk.isascii() and _UNUSUAL.search(chunk)):
        return None
    if (
        layout.header is not None and f"{layout.header}\n" in chunk
    ):  # Joined files repeat their header.
        return None
    data = np.frombuffer(chunk.encode(), np.uint8)
    blanks = np.flatnonzero(data <= _SPACE)
    kinds = data[blanks]
    ends = blanks[kinds == _FEED]
    gaps = blanks[(kinds == _SPACE) | (kinds == _TAB)]
    if len(ends) + len(gaps) != len(blanks):
        return None
    before = np.append(-1, ends[:-1])
    splitter, column = layout.splitter, layout.columns[0]
    if splitter.delimiter:
        cuts = np.flatnonzero(data == ord(splitter.delimiter))
        if len(cuts) != len(ends) * (layout.min_fields - 1) or column >= layout.min_fields:
            return None
        edges = np.column_stack([before, cuts.reshape(len(ends), -1), ends])
    elif len(gaps) >= len(ends):
        last = gaps if len(gaps) == len(ends) else gaps[np.searchsorted(gaps, ends) - 1]
        # With several spaces, a path that ends in a digit may hide more labels.
        if last is not gaps and not ((data[last - 1] | 32) - ord("a") < 26).all():
            return None
        edges = np.column_stack([before, last, ends])
    else:
        return None
    # Each row of `edges` now holds the positions around one line's fields.
    if (edges[:, 1:] <= edges[:, :-1]).any():
        return None
    start, end = edges[:, splitter.path] + 1, edges[:, splitter.path + 1]
    outer = np.concatenate([data[start], data[end - 1], data[before + 1]])
    if (end <= start).any() or ((outer <= _SPACE) | (outer == ord("#"))).any():
        return None
    labels = _integers(data, edges[:, column] + 1, edges[:, column + 1])
    if labels is None:
        return None
    runs = np.diff(np.column_stack([start, end]).ravel(), prepend=0, append=len(data))
    return data[np.repeat(np.arange(len(runs)) % 2 == 1, runs)], end - start, labels


def _integers(data: NDArray[np.uint8], start: NDArray[Any], end: NDArray[Any]) -> Any:
    negative = data[start] == ord("-")
    lengths = end - start - negative
    if lengths.min() < 1 or lengths.max() > 18:
        return None
    values = np.zeros(len(start), np.int64)
    for place in range(lengths.max()):
        digits = np.where(place < lengths, data[np.maximum(end - 1 - place, 0)] - ord("0"), 0)
        if digits.max() > 9:
            return None
        values += digits.astype(np.int64) * 10**place
    return np.where(negative, -values, values)
