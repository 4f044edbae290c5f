"""The copy of a dataset that worker threads get, so that a loop cannot change its own batches.

A worker process has the dataset as it was when the loop began. Threads run ahead of the loop, so
with the dataset itself, which batch first showed a change would depend on timing.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from dataloader.core.references import attributes
from dataloader.core.wrappers import is_stock_wrapper, parts_of, set_parts
from dataloader.workers.changes import arrays
from dataloader.workers.changes.places import is_instance

MOST_COPIED_BYTES = 64 << 20  # Starting processes takes less time than copying more than this.

# The stock datasets and wrappers read these for each sample.
_TABLES = ("indices", "cumulative_sizes", "tensors", "targets", "samples")
# Those that hold their images, such as CIFAR, read these too. Threads gain more on them.
_HELD_IMAGES = ("data", "labels")
_MOST_COPIED_IMAGES = 256 << 20


def frozen(dataset: Any, is_ours: Callable[[Any], bool]) -> Any:
    """`is_ours` says whether a dataset's samples are made without the user's code."""
    return _freeze(dataset, is_ours, {})


def _freeze(dataset: Any, is_ours: Callable[[Any], bool], copies: dict[int, Any]) -> Any:
    if id(dataset) in copies:
        return copies[id(dataset)]
    is_wrapper = is_stock_wrapper(dataset)
    if not is_wrapper and not is_ours(dataset):
        return dataset
    twin = copies[id(dataset)] = object.__new__(type(dataset))
    state = vars(twin)
    state.update(vars(dataset))
    for name in state.keys() & {*_TABLES, *_held_by(dataset)}:
        state[name] = _copy(state[name])
    if is_wrapper:
        set_parts(twin, [_freeze(part, is_ours, copies) for part in parts_of(dataset)])
    return twin


def _held_by(dataset: Any) -> tuple[str, ...]:
    home = str(getattr(getattr(type(dataset), "__getitem__", None), "__module__", ""))
    holds_images = home.startswith("torchvision.datasets.") and not home.endswith(".folder")
    return _HELD_IMAGES if holds_images else ()


def hold_few_images(datasets: list[Any]) -> bool:
    tables = (attributes(each).get(name) for each in datasets for name in _held_by(each))
    return sum(map(_bytes_to_copy, tables)) <= _MOST_COPIED_IMAGES


def is_cheap_to_freeze(datasets: list[Any]) -> bool:
    """Tensors on a GPU need threads in any case, as a forked worker cannot read them."""
    tensors = [each for dataset in datasets for each in attributes(dataset).get("tensors", ())]
    if any(map(_is_on_device, tensors)):
        return True
    return sum(map(_bytes_to_copy, tensors)) <= MOST_COPIED_BYTES


def _is_on_device(value: Any) -> bool:
    if is_instance(value, "paddle", "Tensor"):
        return not value.place.is_cpu_place()
    return is_instance(value, "torch", "Tensor") and not value.is_cpu


def _bytes_to_copy(value: Any) -> int:
    if is_instance(value, "paddle", "Tensor"):
        return 0 if _is_on_device(value) else int(value.size * value.element_size())
    return value.nbytes if arrays.is_array(value) and not arrays.is_shared(value) else 0


def _copy(table: Any) -> Any:
    """Shared memory stays as it is, since worker processes would see its changes too."""
    if type(table) in (list, tuple):
        first = table[0] if table else None
        is_nested = type(first) is list or hasattr(first, "clone") or type(first) is np.ndarray
        return type(table)(map(_copy, table) if is_nested else table)
    if not _bytes_to_copy(table):
        return table
    return table.copy(order="K") if isinstance(table, np.ndarray) else table.clone()
