"""The rule that one class has one number, for datasets whose samples are put together."""

from collections.abc import Iterable
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from dataloader.sampling.generators import IsolatedRNG, get_states, global_generators


class ClassNumbers(NamedTuple):
    """What a dataset's `_class_numbers` gives, if its labels have names."""

    names: list[str]
    target_transform: Any
    is_vector: bool = False  # If so, a label has a place for each name.


def require_same_numbers(datasets: Iterable[Any]) -> None:
    """A program with only torchvision's folders is left to run as it does under torch."""
    datasets = list(datasets)
    if len(datasets) < 2 or not any(hasattr(type(each), "_class_numbers") for each in datasets):
        return
    longest: dict[int, tuple[Any, ClassNumbers]] = {}  # Each target_transform has an entry.
    for dataset in datasets:
        if (own := _numbers_of(dataset)) is None:
            continue
        for other, theirs in longest.values():
            if _disagree(own, theirs):
                raise ValueError(_clash(other, theirs.names, dataset, own.names))
        _, known = longest.setdefault(id(own.target_transform), (dataset, own))
        if len(own.names) > len(known.names):
            longest[id(own.target_transform)] = dataset, own


def _numbers_of(dataset: Any) -> ClassNumbers | None:
    if ask := getattr(type(dataset), "_class_numbers", None):
        found: ClassNumbers | None = ask(dataset)
        return found
    names = getattr(dataset, "classes", None)
    if type(dataset).__module__ != "torchvision.datasets.folder" or not isinstance(names, list):
        return None
    return ClassNumbers(names, dataset.target_transform)


def _disagree(first: ClassNumbers, second: ClassNumbers) -> bool:
    shared = None if first.is_vector else min(len(first.names), len(second.names))
    if first.names[:shared] == second.names[:shared]:
        return False
    if first.target_transform is second.target_transform:
        return True
    return _keeps_numbers(first) and _keeps_numbers(second)


def _keeps_numbers(numbers: ClassNumbers) -> bool:
    """Whether the target_transform only gives each number another type, or makes it one-hot."""
    if numbers.target_transform is None:
        return True
    try:
        with IsolatedRNG(get_states(global_generators())):
            for number in range(len(numbers.names)):
                values = np.ravel(numbers.target_transform(number))
                if (values.item() if values.size == 1 else values.argmax()) != number:
                    return False
    except Exception:  # It takes or gives something other than one class.
        return False
    return True


def _clash(first: Any, first_names: list[str], second: Any, second_names: list[str]) -> str:
    pairs = enumerate(zip_longest(first_names, second_names))
    number, (one, other) = next(each for each in pairs if each[1][0] != each[1][1])
    return (
        f"the concatenated datasets number their classes differently: {number} is {one!r} in "
        f"{first!r} and {other!r} in {second!r}. Open each with the same classes=, such as "
        "sorted({*first.classes, *second.classes}). If you renumber the labels yourself, or do not "
        "use them, set each dataset's classes to None"
    )
