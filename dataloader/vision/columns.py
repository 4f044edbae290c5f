"""Columns of an index, held in a few arrays.

A Python object for each row would cost several times the memory, and forked workers would
each copy it by touching its reference count.
"""

import operator
import os
from array import array
from collections.abc import Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray


class Strings(Sequence[str]):
    """A list of strings that can only grow."""

    def __init__(self) -> None:
        self._text = bytearray()
        self._bounds = array("q", [0])

    def append(self, text: str) -> None:
        self._text += text.encode("utf-8", "surrogatepass")
        self._bounds.append(len(self._text))

    def __len__(self) -> int:
        return len(self._bounds) - 1

    @overload
    def __getitem__(self, row: int) -> str: ...
    @overload
    def __getitem__(self, row: slice) -> list[str]: ...
    def __getitem__(self, row: int | slice) -> str | list[str]:
        if isinstance(row, slice):
            return self.take(range(len(self))[row])
        return self.take([row_number(row, len(self))])[0]

    def __repr__(self) -> str:
        return f"<{len(self)} strings: {self[:3]}{' ...' if len(self) > 3 else ''}>"

    def take(self, rows: Sequence[int]) -> list[str]:
        """Many at once, for rows that are known to be in range and not negative."""
        text, bounds = self._text, self._bounds
        return [text[bounds[r] : bounds[r + 1]].decode("utf-8", "surrogatepass") for r in rows]


class Paths(Strings):
    """Paths that are stored as listed, and read with `root` in front."""

    root = ""

    def take(self, rows: Sequence[int]) -> list[str]:
        paths = [p[2:].lstrip("/") if p[:2] == "./" else p for p in super().take(rows)]
        if os.sep != "/":
            return [os.path.join(self.root, path) for path in paths]
        start = os.path.join(self.root, "")  # joining each would take most of the time here
        return [path if path[:1] == "/" else start + path for path in paths]


def row_number(key: Any, rows: int) -> int:
    row = operator.index(key)
    if not -rows <= row < rows:
        raise IndexError(f"row {row} is out of range: there are {rows} rows")
    return row % rows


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
            if self._shape == ():  # nearly every row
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

    def column(self, rows: int) -> NDArray[Any] | Strings:
        if self._shape is None:
            return self._strings
        dtype = np.int64 if self._numbers.typecode == "q" else np.float64
        return np.frombuffer(self._numbers, dtype).reshape(rows, *self._shape)
