"""Reading thousands of ordinary rows at once. Anything unusual is left to be read line by line."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dataloader.index.labels import Classes, Numbers, Texts
from dataloader.index.layout import LabelLayout

Bytes = NDArray[np.uint8]
# These say where the fields start and end. Each has a row for each line.
FieldBounds = tuple[NDArray[Any], NDArray[Any]]

_UNUSUAL = re.compile(r"[^\S \t\n]|[\ufeff\ud800-\udfff]")
_NOT_IN_NUMBERS = re.compile(rb"[^-+.0-9eE\n]")
_TAB, _FEED, _SPACE, _QUOTE = b'\t\n "'
_LONGEST_FIELD = 1 << 16  # The csv module has a limit, which its own error should report.


def read(first_line: int, chunk: str, layout: LabelLayout) -> tuple[Bytes, NDArray[Any]] | None:
    """Add the labels to the layout's, and return the bytes of the paths and their lengths."""
    if not chunk.isascii() and _UNUSUAL.search(chunk):
        return None
    if layout.header is not None and f"{layout.header}\n" in chunk:
        return None  # Joined files repeat their header.
    data = np.frombuffer(chunk.encode(), np.uint8)
    controls = np.flatnonzero(data < _SPACE)
    ends = controls[data[controls] == _FEED]
    if len(ends) + np.count_nonzero(data[controls] == _TAB) != len(controls):
        return None
    splitter = layout.splitter
    before = np.append(-1, ends[:-1])
    if splitter.delimiter:
        fields = _delimited(data, before, ends, ord(splitter.delimiter), '"' in chunk)
    elif '"' in chunk:
        return None
    else:
        fields = (_path_and_last_word if layout.is_plain else _words)(data, before, ends)
    if fields is None:
        return None
    start, end = fields
    used = [splitter.path, *layout.columns]
    count = start.shape[1]
    if not layout.min_fields <= count <= layout.max_fields or max(used) >= count:
        return None
    if not (splitter.delimiter or layout.is_plain or len(set(used)) == count):
        # Only numbers around it show that a path is one word.
        others = [at for at in range(count) if at not in used]
        if _integers(data, start[:, others], end[:, others]) is None:
            return None
    labels = start.take(layout.columns, axis=1), end.take(layout.columns, axis=1)
    start = start[:, splitter.path]
    end = end[:, splitter.path]
    if (end <= start).any() or (labels[1] <= labels[0]).any() or (data[end - 1] <= _SPACE).any():
        return None
    firsts = np.concatenate([data[start], data[before + 1]])
    if (firsts <= _SPACE).any() or np.isin(firsts, list(b"#,;")).any():
        return None
    if not _add_labels(data, *labels, first_line, layout.labels):
        return None
    return _gather(data, start, end), end - start


def _delimited(
    data: Bytes, before: NDArray[Any], ends: NDArray[Any], delimiter: int, has_quotes: bool
) -> FieldBounds | None:
    cuts = np.flatnonzero(data == delimiter)
    if has_quotes:
        quotes = np.flatnonzero(data == _QUOTE)
        cuts = cuts[np.searchsorted(quotes, cuts) & 1 == 0]
    if len(cuts) % len(ends):
        return None
    fields = _between(before, cuts.reshape(len(ends), -1), ends)
    if fields is None or not has_quotes:
        return fields
    start, end = fields
    quoted = (data[start] == _QUOTE) & (data[end - 1] == _QUOTE) & (end - start > 1)
    if 2 * np.count_nonzero(quoted) != len(quotes) or (end - start).max() > _LONGEST_FIELD:
        return None
    return start + quoted, end - quoted


def _path_and_last_word(
    data: Bytes, before: NDArray[Any], ends: NDArray[Any]
) -> FieldBounds | None:
    gaps = np.flatnonzero((data == _SPACE) | (data == _TAB))
    if len(gaps) < len(ends):
        return None
    last = gaps if len(gaps) == len(ends) else gaps[np.searchsorted(gaps, ends) - 1]
    # With several spaces, a path that ends in a digit may hide more labels.
    if last is not gaps and not ((data[last - 1] | 32) - ord("a") < 26).all():
        return None
    return _between(before, last, ends)


def _between(before: NDArray[Any], cuts: NDArray[Any], ends: NDArray[Any]) -> FieldBounds | None:
    edges = np.column_stack([before, cuts, ends])
    return (edges[:, :-1] + 1, edges[:, 1:]) if (edges[:, 1:] > edges[:, :-1]).all() else None


def _words(data: Bytes, before: NDArray[Any], ends: NDArray[Any]) -> FieldBounds | None:
    edges = np.flatnonzero(np.diff(data > _SPACE, prepend=False))
    if not len(edges) or len(edges) % (2 * len(ends)):
        return None
    start = edges[::2].reshape(len(ends), -1)
    end = edges[1::2].reshape(len(ends), -1)
    return (start, end) if (start[:, 0] > before).all() and (end[:, -1] <= ends).all() else None


def _add_labels(
    data: Bytes, start: NDArray[Any], end: NDArray[Any], first_line: int, labels: object
) -> bool:
    if isinstance(labels, Numbers):
        values = None if labels.kind == "float" else _integers(data, start, end)
        if values is None:
            values = _floats(data, start, end, among_integers=labels.kind != "float")
        return values is not None and labels.extend(values)
    start = start[:, 0]
    end = end[:, 0]
    if (data[start] <= _SPACE).any() or (data[end - 1] <= _SPACE).any():
        return False
    if isinstance(labels, Classes):
        return labels.extend(_as_lines(data, start, end).decode().split("\n"), first_line)
    assert isinstance(labels, Texts) and labels.strings is not None
    labels.strings.extend(_gather(data, start, end), end - start)
    return True


def _gather(data: Bytes, start: NDArray[Any], end: NDArray[Any]) -> Bytes:
    runs = np.diff(np.column_stack([start, end]).ravel(), prepend=0, append=len(data))
    gathered: Bytes = data[np.repeat(np.arange(len(runs)) % 2 == 1, runs)]
    return gathered


def _as_lines(data: Bytes, start: NDArray[Any], end: NDArray[Any]) -> bytes:
    """The fields have to be in the order of the file."""
    marked = data.copy()
    marked[end] = _FEED
    return _gather(marked, start, end + 1)[:-1].tobytes()


def _integers(data: Bytes, start: NDArray[Any], end: NDArray[Any]) -> NDArray[Any] | None:
    negative = data.take(start) == ord("-")
    lengths = end - start
    lengths -= negative
    if lengths.min() < 1 or (longest := int(lengths.max())) > 18:
        return None
    # Most labels are small, and narrow arrays stay in the CPU's cache.
    values = np.zeros(start.shape, np.int16 if longest < 5 else np.int64)
    for place in range(longest, 0, -1):
        digits = (data.take(end - place, mode="clip") - ord("0")) * (place <= lengths)
        if digits.max() > 9:
            return None
        values = values * 10 + digits
    values *= 1 - 2 * negative.view(np.int8)
    return values


def _floats(
    data: Bytes, start: NDArray[Any], end: NDArray[Any], among_integers: bool
) -> NDArray[Any] | None:
    """With `among_integers`, a number without a point is an integer, and those have no -0."""
    _, columns, places = np.unique(start[0], return_index=True, return_inverse=True)
    text = _as_lines(data, start[:, columns].ravel(), end[:, columns].ravel())
    if _NOT_IN_NUMBERS.search(text) or (among_integers and b"." not in text):
        return None
    try:
        values = np.array(list(map(float, text.split(b"\n"))))
    except ValueError:
        return None
    if among_integers and np.signbit(values[values == 0]).any():
        return None
    return values.reshape(len(start), -1)[:, places]
