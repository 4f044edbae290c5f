"""Columns of an index, held in a few arrays.

A Python object for each row would cost several times the memory, and forked workers would
each copy it by touching its reference count. Pickled datasets hold these classes and the names of
their attributes.
"""

import operator
import os
import sys
import zlib
from array import array
from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from typing import Any, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

NARROW = 1 << 32  # 32-bit offsets reach this many bytes of text.
_ROWS_AT_ONCE = 1 << 16
_T = TypeVar("_T")
_S = TypeVar("_S", bound="Strings")


class Rows(Sequence[_T]):
    """A sequence that is indexed as a list is. A subclass defines `__len__` and `_row`."""

    def _row(self, row: int) -> _T:
        raise NotImplementedError

    @overload
    def __getitem__(self, row: int) -> _T: ...
    @overload
    def __getitem__(self, row: slice) -> list[_T]: ...
    def __getitem__(self, row: int | slice) -> _T | list[_T]:
        if isinstance(row, slice):
            return [self._row(at) for at in range(len(self))[row]]
        return self._row(row_number(row, len(self)))


class Strings(Rows[str]):
    """A list of strings that can only grow."""

    def __init__(self) -> None:
        self._text = bytearray()
        self._bounds = array("I", [0])

    def append(self, text: str) -> None:
        self._text += text.encode("utf-8", "surrogatepass")
        self._widen()
        self._bounds.append(len(self._text))

    def extend(self, text: NDArray[np.uint8], lengths: NDArray[Any]) -> None:
        ends = len(self._text) + np.cumsum(lengths)
        self._text += text.data
        self._widen()
        self._bounds.frombytes(ends.astype(self._bounds.typecode).tobytes())

    def select(self: _S, rows: NDArray[np.int64]) -> _S:
        chosen, text, bounds = type(self)(), self._text, np.asarray(self._bounds, np.int64)
        for first in range(0, len(rows), _ROWS_AT_ONCE):
            some = rows[first : first + _ROWS_AT_ONCE]
            starts, ends = bounds[some], bounds[some + 1]
            pieces = map(text.__getitem__, map(slice, starts.tolist(), ends.tolist()))
            chosen.extend(np.frombuffer(b"".join(pieces), np.uint8), ends - starts)
        return chosen

    def _widen(self) -> None:
        if len(self._text) >= NARROW and self._bounds.typecode == "I":
            self._bounds = array("q", self._bounds)

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def _row(self, row: int) -> str:
        return self.take([row])[0]

    def __repr__(self) -> str:
        return f"<{len(self)} strings: {self[:3]}{' ...' if len(self) > 3 else ''}>"

    def take(self, rows: Sequence[int]) -> list[str]:
        """Return many at once. The rows must be in range, and not negative."""
        text, bounds = self._text, self._bounds
        return [text[bounds[r] : bounds[r + 1]].decode("utf-8", "surrogatepass") for r in rows]


def for_system(path: str) -> str:
    """Names on a disk are UTF-8 even where the locale is plain ASCII."""
    if sys.getfilesystemencoding() != "ascii":
        return path
    return os.fsdecode(path.encode("utf-8", "surrogateescape"))


class Paths(Strings):
    """Paths that are stored as listed, and read with `root` in front."""

    root = ""

    @cached_property
    def digest(self) -> int:
        """A hash of the finished list, wherever its root is. Checkpoints rely on this value."""
        return zlib.crc32(self._text)

    def select(self, rows: NDArray[np.int64]) -> "Paths":
        chosen = super().select(rows)
        chosen.root = self.root
        return chosen

    def as_listed(self, rows: Sequence[int]) -> list[str]:
        return super().take(rows)

    def rows_beyond_ascii(self) -> list[int]:
        if self._text.isascii():
            return []
        text, starts = np.frombuffer(self._text, np.uint8), np.array(self._bounds, np.intp)[:-1]
        rows: list[int] = np.flatnonzero(np.maximum.reduceat(text, starts) > 127).tolist()
        return rows

    def turn_backslashes(self) -> None:
        if b"\\" in self._text:
            text = np.frombuffer(self._text, np.uint8)
            for start in range(0, len(text), 1 << 20):
                part = text[start : start + (1 << 20)]
                part[part == ord("\\")] = ord("/")

    def take(self, rows: Sequence[int]) -> list[str]:
        paths = super().take(rows)
        if sys.getfilesystemencoding() == "ascii":
            paths = list(map(for_system, paths))
        if os.sep != "/":
            return [
                os.path.join(self.root, p[2:].lstrip("/") if p[:2] == "./" else p) for p in paths
            ]
        start = os.path.join(self.root, "")  # Joining each would take most of the time here.
        return [
            start + p[2:].lstrip("/") if p[:2] == "./" else p if p[:1] == "/" else start + p
            for p in paths
        ]


class Lines(Rows[int]):
    """Each row's line number, stored as the runs in which no line is skipped."""

    def __init__(self) -> None:
        self._rows, self._lines = array("q"), array("q")
        self._count, self._next = 0, -1

    def append(self, line: int, count: int = 1) -> None:
        if line != self._next:
            self._rows.append(self._count)
            self._lines.append(line)
        self._count, self._next = self._count + count, line + count

    def __len__(self) -> int:
        return self._count

    def _row(self, row: int) -> int:
        run = bisect_right(self._rows, row) - 1
        return self._lines[run] + row - self._rows[run]

    def select(self, rows: NDArray[np.int64]) -> "array[int]":
        starts, lines = np.asarray(self._rows), np.asarray(self._lines)
        runs = np.searchsorted(starts, rows, "right") - 1
        return array("q", (lines[runs] + rows - starts[runs]).astype(np.int64).tobytes())

    def tolist(self) -> list[int]:
        return self[:]


def select(column: Any, rows: NDArray[np.int64]) -> Any:
    """Copy these rows of a column, which may also be a list or a tensor that a user has put in."""
    if column is None:
        return None
    if isinstance(column, Rows) and hasattr(column, "select"):
        return column.select(rows)
    if hasattr(column, "shape") and not hasattr(column, "iloc"):  # pandas would keep its index.
        return column[rows]
    chosen = [column[row] for row in rows.tolist()]
    return array(column.typecode, chosen) if isinstance(column, array) else chosen


class SealedRow:
    """A row's number that only `row_number` can read. Any other use of it raises a TypeError."""

    def __init__(self, row: int) -> None:
        self._row = row

    def _refuse(self, *_: Any) -> Any:
        raise TypeError("the index is used outside the dataset's own columns")

    __eq__ = __hash__ = __bool__ = __str__ = __format__ = _refuse


def row_number(key: Any, rows: int) -> int:
    row = key._row if type(key) is SealedRow else operator.index(key)
    if not -rows <= row < rows:
        raise IndexError(f"row {row} is out of range: there are {rows} rows")
    return row % rows


def row_numbers(keys: Sequence[Any], rows: int) -> list[int]:
    found = list(map(operator.index, keys))
    if found and min(found) >= 0 and max(found) < rows:
        return found
    return [row_number(key, rows) for key in found]


def label_at(targets: Any, row: int) -> Any:
    label = None if targets is None else targets[row]
    if isinstance(label, np.ndarray):
        return label.copy()  # A transform may change it in place.
    return label.item() if isinstance(label, np.generic) else label


class Labels:
    """Collects labels of one kind: numbers, equally long lists of numbers, or strings."""

    def __init__(self) -> None:
        self._numbers: array[Any] = array("q")
        self._strings = Strings()
        self._shape: tuple[int, ...] | None = None

    def append(self, label: Any) -> None:
        if type(label) is int:
            if label.bit_length() > 63:
                raise ValueError(f"the label {label} is too large for 64 bits")
            if self._shape == ():  # Nearly every row takes this short way.
                self._numbers.append(label)
                return
        elif type(label) is float and self._shape == () and self._numbers.typecode == "d":
            self._numbers.append(label)
            return
        if isinstance(label, str):
            if self._shape is not None:
                raise ValueError(f"the label {label!r} is text, but earlier labels are numbers")
            self._strings.append(label)
            return
        values = np.asarray(label)
        if values.dtype.kind not in "biuf":
            raise ValueError(f"the label {label!r} is not a number, a list of numbers or a string")
        if self._strings:
            raise ValueError(f"the label {label!r} is a number, but earlier labels are text")
        if self._shape not in (None, values.shape):
            raise ValueError(
                f"the label's shape is {values.shape}, but {self._shape} on earlier lines"
            )
        self._shape = values.shape
        if values.dtype.kind == "f" and self._numbers.typecode == "q":
            self._numbers = array("d", self._numbers)
        self._numbers.extend(values.ravel().tolist())

    def extend(self, labels: NDArray[Any]) -> None:
        self._shape = labels.shape[1:]
        if labels.dtype.kind == "f" and self._numbers.typecode == "q":
            self._numbers = array("d", self._numbers)
        self._numbers.frombytes(labels.astype(self._numbers.typecode, copy=False).tobytes())

    def __len__(self) -> int:
        return len(self._numbers) + len(self._strings)

    def column(self, rows: int) -> NDArray[Any] | Strings:
        if self._shape is None:
            return self._strings
        dtype = np.int64 if self._numbers.typecode == "q" else np.float64
        return np.frombuffer(self._numbers, dtype).reshape(rows, *self._shape)
