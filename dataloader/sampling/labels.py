"""Reading a label for each sample, as the samplers by group and by class take them."""

import zlib
from collections.abc import Iterable, Mapping
from collections.abc import Set as AbstractSet
from typing import Any

import numpy as np
from numpy.typing import NDArray


def number_labels(labels: Any, name: str) -> NDArray[np.int64]:
    """Number the distinct labels in the order in which they first come."""
    is_list = isinstance(labels, Iterable) and getattr(labels, "ndim", 1) > 0
    if not is_list or isinstance(labels, str | bytes | Mapping | AbstractSet):
        raise TypeError(
            f"{name} must be a list with an entry for each sample, not a {type(labels).__name__}"
        )
    if hasattr(labels, "columns"):  # Iterating over a frame gives the names of its columns.
        labels = np.asarray(labels)
    numbers: dict[Any, int] = {}
    found = []
    for at, label in enumerate(labels.tolist() if hasattr(labels, "tolist") else labels):
        try:
            found.append(numbers.setdefault(_as_key(label), len(numbers)))
        except (TypeError, ValueError):
            raise ValueError(
                f"{name}[{at}] must be a number, a name or a tuple of those, not {label!r:.80}"
            ) from None
    if not found:
        raise ValueError(f"{name} is empty: it needs an entry for each sample")
    return np.array(found, np.int64)


def _as_key(label: Any) -> Any:
    if type(label) in (int, str):
        return label
    if hasattr(label, "tolist"):  # Equal tensors would be different keys.
        label = label.tolist()
    if isinstance(label, list | tuple):
        return tuple(map(_as_key, label))
    if label != label:  # Each NaN would be a class of its own.
        raise ValueError
    return label


def digest_of(numbers: NDArray[np.int64]) -> str:
    return f"{zlib.crc32(numbers.astype('<i8').tobytes()):08x}"


def require_one_each(sampler: Any, name: str, count: int, samples: int) -> None:
    if count != samples:
        raise ValueError(
            f"{type(sampler).__name__} has {count:,} {name}, but the dataset has {samples:,} "
            "samples. Give it one for each, or take a Subset of the dataset"
        )
