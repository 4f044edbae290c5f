"""Just enough of Thrift's compact encoding to read the header of a page."""

from typing import Any

from dataloader.storage.spans import Content

_TRUE = 1
_FALSE = 2
_INTEGERS = (4, 5, 6)
_BINARY = 8
_STRUCT = 12
_DEEPEST = 4

Struct = dict[int, Any]  # They go by their numbers in Parquet's parquet.thrift.


def read_struct(data: Content, at: int = 0, depth: int = 0) -> tuple[Struct, int]:
    """Return the fields and where they end. An IndexError says that `data` ends before them."""
    fields: Struct = {}
    number = 0
    while head := data[at]:
        step = head >> 4
        kind = head & 15
        at = at + 1
        if step:
            number += step
        else:
            number, at = _read_signed(data, at)
        if kind in (_TRUE, _FALSE):
            fields[number] = kind == _TRUE
        elif kind in _INTEGERS:
            fields[number], at = _read_signed(data, at)
        elif kind == _BINARY:  # Only statistics are of this kind.
            length, at = read_varint(data, at)
            at += length
        elif kind == _STRUCT and depth < _DEEPEST:
            fields[number], at = read_struct(data, at, depth + 1)
        else:
            raise ValueError("a page's header has an unknown field")
    return fields, at + 1


def read_varint(data: Content, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte = data[at]
        at = at + 1
        value |= (byte & 127) << shift
        if byte < 128:
            return value, at
    raise ValueError("a number has no end")


def _read_signed(data: Content, at: int) -> tuple[int, int]:
    value, at = read_varint(data, at)
    return value >> 1 ^ -(value & 1), at
