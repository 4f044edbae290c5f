"""Reading thousands of ordinary rows at once. Whatever is unusual is left to the line reader."""

import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dataloader.vision.index.fields import Delimited, Spaced
from dataloader.vision.index.labels import Numbers
from dataloader.vision.index.layout import Layout

_UNUSUAL = re.compile(r"[^\S \t\n]|[\ufeff\ud800-\udfff]")
_TAB, _FEED, _SPACE = b"\t\n "


class Rows(NamedTuple):
    text: NDArray[np.uint8]  # of the paths
    lengths: NDArray[Any]
    labels: NDArray[np.int64]


def suits(layout: Layout) -> bool:
    """Whether each row is a path and one integer."""
    labels = layout.collector
    if not isinstance(labels, Numbers) or labels.length or labels.classes or labels.kind == "float":
        return False
    return isinstance(layout.splitter, Delimited) or is_classic(layout)


def is_classic(layout: Layout) -> bool:
    single = layout.kind == "number" and layout.columns == (1,) and layout.most == 2
    plain = isinstance(layout.collector, Numbers) and not layout.collector.length
    return single and plain and layout.splitter in (Spaced(0), Spaced(0, last=True))


def read(chunk: str, layout: Layout) -> Rows | None:
    if '"' in chunk or (not chunk.isascii() and _UNUSUAL.search(chunk)):
        return None
    if layout.header is not None and f"{layout.header}\n" in chunk:  # as in joined files
        return None
    data = np.frombuffer(chunk.encode(), np.uint8)
    marks = np.flatnonzero(data <= _SPACE)
    kinds = data[marks]
    ends = marks[kinds == _FEED]
    gaps = marks[(kinds == _SPACE) | (kinds == _TAB)]
    if len(ends) + len(gaps) != len(marks):
        return None
    before = np.append(-1, ends[:-1])
    if isinstance(splitter := layout.splitter, Delimited):
        cuts = np.flatnonzero(data == ord(splitter.delimiter))
        if len(cuts) != len(ends) * (layout.width - 1) or layout.columns[0] >= layout.width:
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
    if (edges[:, 1:] <= edges[:, :-1]).any():
        return None
    start, end = edges[:, splitter.path] + 1, edges[:, splitter.path + 1]
    rims = np.concatenate([data[start], data[end - 1], data[before + 1]])
    if (end <= start).any() or ((rims <= _SPACE) | (rims == ord("#"))).any():
        return None
    column = layout.columns[0]
    labels = _integers(data, edges[:, column] + 1, edges[:, column + 1])
    if labels is None:
        return None
    runs = np.diff(np.column_stack([start, end]).ravel(), prepend=0, append=len(data))
    return Rows(data[np.repeat(np.arange(len(runs)) % 2 == 1, runs)], end - start, labels)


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
