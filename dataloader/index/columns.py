"""The columns of an index: paths, line numbers and labels, each in a few arrays."""

import os
import sys
import zlib
from array import array
from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from dataloader.core.rows import Rows, Strings
from dataloader.core.stored import Keys, Stored
from dataloader.storage.urls import joined


def for_system(path: str) -> str:
    """Names on a disk are UTF-8 even where the locale is plain ASCII."""
    if sys.getfilesystemencoding() != "ascii":
        return path
    return os.fsdecode(path.encode("utf-8", "surrogateescape"))


class Paths(Strings):
    """Paths that are stored as listed, and read with `root` in front."""

    _stored_as: ClassVar[Keys] = {"root": "root", "digest": "digest"}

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
        text = np.frombuffer(self._text, np.uint8)
        starts = np.array(self._bounds, np.intp)[:-1]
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
            return [joined(self.root, p[2:].lstrip("/") if p[:2] == "./" else p) for p in paths]
        start = os.path.join(self.root, "")  # Joining each would take most of the time here.
        return [
            start + p[2:].lstrip("/") if p[:2] == "./" else p if p[:1] == "/" else start + p
            for p in paths
        ]


class Lines(Rows[int], Stored):
    """Each row's line number, stored as the runs in which no line is skipped."""

    _stored_as: ClassVar[Keys] = {
        "_rows": "first rows",
        "_lines": "first lines",
        "_count": "count",
        "_next": "next line",
    }

    def __init__(self) -> None:
        self._rows = array("q")
        self._lines = array("q")
        self._count = 0
        self._next = -1

    def append(self, line: int, count: int = 1) -> None:
        if line != self._next:
            self._rows.append(self._count)
            self._lines.append(line)
        self._count = self._count + count
        self._next = line + count

    def __len__(self) -> int:
        return self._count

    def _row(self, row: int) -> int:
        run = bisect_right(self._rows, row) - 1
        return self._lines[run] + row - self._rows[run]

    def select(self, rows: NDArray[np.int64]) -> "array[int]":
        starts = np.asarray(self._rows)
        lines = np.asarray(self._lines)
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
