"""Hashes of which samples a dataset's keys stand for, so that a state fits only those."""

import os
import weakref
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from operator import itemgetter
from typing import Any

import numpy as np

from dataloader.core.names import hash_names
from dataloader.core.references import attributes
from dataloader.core.wrappers import datasets_in, parts_of

_FOLDER = "folder"

# A copy of each list shows at a small cost that its hash still holds.
_known: "weakref.WeakKeyDictionary[Any, dict[str, tuple[list[Any], int | None]]]"
_known = weakref.WeakKeyDictionary()


def digests_of(dataset: Any) -> dict[str, int]:
    """Hash the indices of subsets, and each list that has a path or a name for every sample.

    Checkpoints rely on these keys and values.
    """
    found = {}
    for number, each in enumerate(datasets_in(dataset)):
        with suppress(Exception):  # A dataset need not have a length.
            for name, digest in _digests(each):
                if digest is not None:
                    found[f"{number}.{name}"] = digest
    return found


def differ(saved: dict[str, int], own: dict[str, int], only_folders: bool) -> bool:
    """A folder is listed once, whereas a program may choose any other list anew for each epoch."""
    keys = (key for key in saved.keys() & own.keys() if key.endswith(_FOLDER) or not only_folders)
    return any(saved[key] != own[key] for key in keys)


def _digests(dataset: Any) -> Iterator[tuple[str, int | None]]:
    is_folder = any(kind.__name__ == "DatasetFolder" for kind in type(dataset).__mro__)
    for name, value in list(attributes(dataset).items()):
        if name == "indices" and parts_of(dataset):
            yield name, _remembered(dataset, name, value, _hash_indices)
        elif is_folder and name == "samples":
            yield _FOLDER, _remembered(dataset, name, value, _hash_names)
        elif not is_folder and (rows := _rows_with_names(value, len(dataset))):
            yield f"{name}[]", _remembered(dataset, name, rows, _hash_names)


def _rows_with_names(value: Any, count: int) -> Any:
    """Of a frame, return the first column of text."""
    is_frame = str(type(value).__module__).startswith("pandas") and hasattr(value, "iloc")
    is_array = type(value) is np.ndarray and value.ndim > 0
    if not (is_frame or is_array or type(value) in (list, tuple)) or not 0 < len(value) == count:
        return None
    if is_frame:
        return _first_column_of_text(value)
    if is_array:
        return value.tolist() if value.dtype.kind in "OU" and _has_name(value[0]) else None
    return value if _has_name(value[0]) else None


def _first_column_of_text(frame: Any) -> list[Any] | None:
    columns = [frame] if frame.ndim == 1 else [column for _, column in frame.items()]
    return next((each.tolist() for each in columns if _is_name(each.iloc[0])), None)


def _has_name(row: Any) -> bool:
    return _is_name(row) or _find_name(row) is not None


def _remembered(
    dataset: Any, name: str, value: Any, hash: Callable[[Any], int | None]
) -> int | None:
    with suppress(TypeError, ValueError):  # It cannot be a key, or its rows cannot be compared.
        if type(value) is list:
            known = _known.setdefault(dataset, {})
            if name not in known or known[name][0] != value:
                known[name] = value.copy(), hash(value)
            return known[name][1]
    return hash(value)


def _hash_indices(indices: Any) -> int | None:
    with suppress(TypeError, ValueError):  # A subclass may have any kind of index.
        if type(indices) is range:
            indices = np.arange(indices.start, indices.stop, indices.step)
        plain = indices.tolist() if hasattr(indices, "clone") else indices
        return zlib.crc32(np.asarray(plain, "<i8").tobytes())
    return None


def _hash_names(rows: Any) -> int | None:
    with suppress(TypeError, LookupError):  # Not every row has a name.
        fields = rows if _is_name(rows[0]) else map(itemgetter(_find_name(rows[0])), rows)
        return hash_names(list(map(os.fspath, fields)))
    return None


def _find_name(row: Any) -> Any:
    """Return the key of a row's first field that is a path or other text."""
    if type(row) is dict:
        return next((key for key, value in row.items() if _is_name(value)), None)
    has_fields = isinstance(row, list | tuple) or (type(row) is np.ndarray and row.ndim == 1)
    return next(
        (at for at, value in enumerate(row[:8] if has_fields else ()) if _is_name(value)), None
    )


def _is_name(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)
