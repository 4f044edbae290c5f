"""Reading thousands of ordinary rows at once.

Python needs microseconds to split one line, and a list may have many millions. So a whole chunk is
taken as an array of bytes, and NumPy finds where every field starts and ends.

The reader of single lines in `table` defines the result. Nothing here reports an error or settles
a doubt. At the first sign of anything unusual, such as a comment, a blank or a stray quote, the
chunk is handed back whole, to be read line by line. That is why the labels are added last, once
nothing else can refuse the chunk.
"""

import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dataloader.index.labels import Classes, Numbers, Texts
from dataloader.index.layout import LabelLayout

Bytes = NDArray[np.uint8]

_UNUSUAL = re.compile(r"[^\S \t\n]|[\ufeff\ud800-\udfff]")
_NOT_IN_NUMBERS = re.compile(rb"[^-+.0-9eE\n]")
_TAB, _FEED, _SPACE, _QUOTE = b'\t\n "'
_LONGEST_FIELD = 1 << 16  # The csv module has a limit, which its own error should report.


class FieldBounds(NamedTuple):
    """Where fields start and end in a chunk's bytes. Each array has a row for each line."""

    start: NDArray[Any]
    end: NDArray[Any]

    def of_columns(self, columns: int | list[int]) -> "FieldBounds":
        return FieldBounds(self.start.take(columns, axis=1), self.end.take(columns, axis=1))


class PackedPaths(NamedTuple):
    data: Bytes
    lengths: NDArray[Any]


def read(first_line: int, chunk: str, layout: LabelLayout) -> PackedPaths | None:
    """Add the labels to the layout's, and return the paths."""
    if not chunk.isascii() and _UNUSUAL.search(chunk):
        return None
    if layout.header is not None and f"{layout.header}\n" in chunk:
        return None  # Joined files repeat their header.
    data = np.frombuffer(chunk.encode(), np.uint8)
    ends = _line_ends(data)
    if ends is None:
        return None
    before = np.append(-1, ends[:-1])
    fields = _fields(data, before, ends, layout, has_quotes='"' in chunk)
    if fields is None or not _fit_layout(data, fields, layout):
        return None
    paths = fields.of_columns(layout.splitter.path)
    labels = fields.of_columns(layout.columns)
    if not _are_ordinary(data, before, paths, labels):
        return None
    if not _add_labels(data, labels.start, labels.end, first_line, layout.labels):
        return None
    return PackedPaths(_gather(data, paths.start, paths.end), paths.end - paths.start)


def _line_ends(data: Bytes) -> NDArray[Any] | None:
    """Return None if there is any control character but a line feed or a tab."""
    controls = np.flatnonzero(data < _SPACE)
    ends = controls[data[controls] == _FEED]
    tabs = np.count_nonzero(data[controls] == _TAB)
    return ends if len(ends) + tabs == len(controls) else None


def _fields(
    data: Bytes, before: NDArray[Any], ends: NDArray[Any], layout: LabelLayout, has_quotes: bool
) -> FieldBounds | None:
    """Each line lies between its entries of `before` and `ends`."""
    delimiter = layout.splitter.delimiter
    if delimiter:
        return _delimited(data, before, ends, ord(delimiter), has_quotes)
    if has_quotes:
        return None
    if layout.is_plain:
        return _path_and_last_word(data, before, ends)
    return _words(data, before, ends)


def _fit_layout(data: Bytes, fields: FieldBounds, layout: LabelLayout) -> bool:
    used = [layout.splitter.path, *layout.columns]
    count = fields.start.shape[1]
    if not layout.min_fields <= count <= layout.max_fields or max(used) >= count:
        return False
    if layout.splitter.delimiter or layout.is_plain or len(set(used)) == count:
        return True
    # Only numbers around it show that a path is one word.
    others = fields.of_columns([at for at in range(count) if at not in used])
    return _integers(data, others.start, others.end) is not None


def _are_ordinary(
    data: Bytes, before: NDArray[Any], paths: FieldBounds, labels: FieldBounds
) -> bool:
    """Whether no field is blank, no path has spaces around it, and no line may be a comment."""
    if (paths.end <= paths.start).any() or (labels.end <= labels.start).any():
        return False
    if (data[paths.end - 1] <= _SPACE).any():
        return False
    firsts = np.concatenate([data[paths.start], data[before + 1]])
    return not ((firsts <= _SPACE).any() or np.isin(firsts, list(b"#,;")).any())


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
    return FieldBounds(start + quoted, end - quoted)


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
    if not (edges[:, 1:] > edges[:, :-1]).all():
        return None
    return FieldBounds(start=edges[:, :-1] + 1, end=edges[:, 1:])


def _words(data: Bytes, before: NDArray[Any], ends: NDArray[Any]) -> FieldBounds | None:
    edges = np.flatnonzero(np.diff(data > _SPACE, prepend=False))
    if not len(edges) or len(edges) % (2 * len(ends)):
        return None
    start = edges[::2].reshape(len(ends), -1)
    end = edges[1::2].reshape(len(ends), -1)
    stay_in_lines = (start[:, 0] > before).all() and (end[:, -1] <= ends).all()
    return FieldBounds(start, end) if stay_in_lines else None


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
