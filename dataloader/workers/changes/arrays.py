"""Snapshots of arrays, tensors and frames."""

import ctypes
import mmap
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dataloader.workers.changes.identity import changeable_in
from dataloader.workers.changes.patches import Elements, NeedsNewWorkers, WholeCopy
from dataloader.workers.changes.places import is_instance

MOST_BYTES = 128 << 20  # A larger array is not copied, and only a sample of it is compared.
_SAMPLED = 1 << 16


def is_array(value: Any) -> bool:
    return issubclass(type(value), np.ndarray) or is_instance(value, "torch", "Tensor")


def is_shared(value: Any) -> bool:
    """Whether workers see the changes to an array or tensor without being told."""
    if is_instance(value, "torch", "Tensor"):
        return not value.is_cpu or bool(value.is_shared())
    if isinstance(value, np.memmap) and value.mode == "c":
        return False
    base = value.obj if isinstance(value, memoryview) else getattr(value, "base", None)
    if base is not None:
        return is_shared(base)
    return isinstance(value, mmap.mmap | ctypes.Array)


def elements_of(value: Any) -> NDArray[Any]:
    """View an array or tensor so that two elements are equal if their bits are. Do not keep it."""
    if isinstance(value, np.ndarray):
        plain = np.asarray(value)
        return plain if plain.dtype.hasobject else plain.view(_bits(plain.itemsize))
    size = value.element_size()
    if not value.numel():
        return np.empty(tuple(value.shape), _bits(size))
    # `numpy()` knows only some types, and would keep the user from resizing the tensor.
    storage = value.untyped_storage()
    if not storage.data_ptr() or value.is_quantized:
        raise TypeError("the tensor has no plain memory")
    memory = (ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())
    strides = [step * size for step in value.stride()]
    offset = value.storage_offset() * size
    return np.ndarray(tuple(value.shape), _bits(size), memory, offset, strides)


def differences(first: NDArray[Any], second: NDArray[Any]) -> NDArray[np.bool_]:
    if first.dtype.kind == "O":  # The bytes of such an array are the addresses of its objects.
        first, second = (np.frombuffer(each.tobytes(), np.uintp) for each in (first, second))
    found: NDArray[np.bool_] = np.ravel(first != second)
    return found


def objects_in(value: Any) -> Iterator[tuple[Any, ...]]:
    """Yield the objects of an array, or of each column of a frame, that may change inside."""
    for each in _columns_of(value) if hasattr(type(value), "iloc") else [value]:
        if isinstance(each, np.ndarray) and each.dtype.kind == "O":
            cells = each.ravel().tolist()
            yield tuple(changeable_in(cells, 0, len(cells)))


def checksum(value: Any) -> tuple[Any, ...]:
    elements = elements_of(value)
    return elements.shape, zlib.crc32(elements.tobytes())


def _bits(size: int) -> np.dtype[Any]:
    return np.dtype(f"u{size}" if size in (1, 2, 4, 8) else f"V{size}")


class ArraySnapshot:
    """It keeps a copy, so that only the elements that the program has changed are sent."""

    def __init__(self, value: Any) -> None:
        self._value = value
        self._dtype = value.dtype
        self._saved = elements_of(value).copy()

    def edit(self, whole: bool) -> Elements | None:
        now = elements_of(self._value)
        if now.shape != self._saved.shape or self._value.dtype != self._dtype:
            raise NeedsNewWorkers
        changed = differences(now, self._saved)
        if not changed.any():
            return None
        if whole or changed.all():
            return Elements(now.shape, None, now.flatten())
        return Elements(now.shape, np.packbits(changed), now[changed.reshape(now.shape)])


class SampledSnapshot:
    """It cannot say what has changed, but a tensor's version shows any change that torch makes."""

    def __init__(self, value: Any) -> None:
        self._value = value
        self._marks = self._read()

    def edit(self, whole: bool) -> None:
        if self._read() != self._marks:
            raise NeedsNewWorkers

    def _read(self) -> tuple[Any, ...]:
        value = self._value
        if is_instance(value, "paddle", "Tensor"):
            is_read = value.place.is_cpu_place() and value.size * value.element_size() <= MOST_BYTES
            return checksum(value.numpy()) if is_read else (value.inplace_version,)
        elements = elements_of(value)
        sample = elements.flat[:: elements.size // _SAMPLED + 1 | 1]
        has_version = is_instance(value, "torch", "Tensor") and not value.is_inference()
        return elements.shape, zlib.crc32(sample.tobytes()), has_version and value._version


class FrameSnapshot:
    """This is for a pandas `DataFrame` or `Series`."""

    def __init__(self, frame: Any) -> None:
        self._frame = frame
        self._axes = [(axis.view(), list(axis.names)) for axis in frame.axes]
        self._columns = [column.copy() for column in _columns_of(frame)]

    def edit(self, whole: bool) -> WholeCopy | None:
        axes = zip(self._frame.axes, self._axes, strict=True)
        holds = all(now.equals(axis) and list(now.names) == names for now, (axis, names) in axes)
        if holds and all(map(_same_column, _columns_of(self._frame), self._columns)):
            return None
        return WholeCopy(self._frame.copy(deep=False))


def _columns_of(frame: Any) -> list[Any]:
    columns = [frame] if frame.ndim == 1 else [column for _, column in frame.items()]
    return [each.to_numpy() if isinstance(each.dtype, np.dtype) else each.array for each in columns]


def _same_column(now: Any, saved: Any) -> bool:
    if type(now) is not type(saved) or now.dtype != saved.dtype:
        return False
    if getattr(now.dtype, "storage", None) == "python":  # Strings compare slowly by value.
        now = np.asarray(now)
        saved = np.asarray(saved)
    if isinstance(now, np.ndarray):
        return not differences(elements_of(now), elements_of(saved)).any()
    return bool(now.equals(saved))
