"""Columns that are held in a few arrays, and the numbers of their rows.

A Python object for each row would cost several times the memory, and forked workers would each
copy it by touching its reference count.
"""

import operator
from array import array
from collections.abc import Sequence
from typing import Any, ClassVar, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from dataloader.core.stored import Keys, Stored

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


class Strings(Rows[str], Stored):
    """A list of strings that can only grow."""

    _stored_as: ClassVar[Keys] = {"_text": "text", "_bounds": "bounds"}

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
        chosen = type(self)()
        text = self._text
        bounds = np.asarray(self._bounds, np.int64)
        for first in range(0, len(rows), _ROWS_AT_ONCE):
            some = rows[first : first + _ROWS_AT_ONCE]
            starts = bounds[some]
            ends = bounds[some + 1]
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
        text = self._text
        bounds = self._bounds
        return [text[bounds[r] : bounds[r + 1]].decode("utf-8", "surrogatepass") for r in rows]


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
