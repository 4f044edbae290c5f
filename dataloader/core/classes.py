"""The rule that one class has one number, for datasets whose samples are put together."""

from collections.abc import Iterable
from itertools import zip_longest
from typing import Any

import numpy as np

from dataloader.core.abilities import ClassNumbers, abilities_of
from dataloader.core.generators import IsolatedRNG, get_states, global_generators
from dataloader.core.messages import Message, Option, option_error

_Numbered = tuple[Any, ClassNumbers]  # This is a dataset with its numbers.


def require_same_numbers(datasets: Iterable[Any]) -> None:
    """A program with only torchvision's folders is left to run as it does under torch."""
    datasets = list(datasets)
    if len(datasets) < 2 or not any(abilities_of(each).may_name_classes for each in datasets):
        return
    found = ((dataset, _numbers_of(dataset)) for dataset in datasets)
    numbered = [(dataset, numbers) for dataset, numbers in found if numbers is not None]
    if _first_clash(numbered) is None:  # The user's transforms then need not be called.
        return
    # Datasets that renumber their classes are compared only if one transform does so for both.
    groups: dict[int | None, list[_Numbered]] = {}
    for dataset, numbers in numbered:
        key = None if _keeps_numbers(numbers) else id(numbers.target_transform)
        groups.setdefault(key, []).append((dataset, numbers))
    for group in groups.values():
        clash = _first_clash(group)
        if clash:
            raise option_error(_describe(*clash))


def _numbers_of(dataset: Any) -> ClassNumbers | None:
    abilities = abilities_of(dataset)
    if abilities.may_name_classes:
        return abilities.class_numbers()
    names = getattr(dataset, "classes", None)
    if type(dataset).__module__ != "torchvision.datasets.folder" or not isinstance(names, list):
        return None
    return ClassNumbers(names, dataset.target_transform)


def _first_clash(numbered: list[_Numbered]) -> tuple[_Numbered, _Numbered] | None:
    longest = None
    known = list[str]()
    for each in numbered:
        _, numbers = each
        shared = None if numbers.is_vector else min(len(known), len(numbers.names))
        if longest is not None and known[:shared] != numbers.names[:shared]:
            return longest, each
        if len(numbers.names) > len(known):
            longest = each
            known = numbers.names
    return None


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


def _describe(earlier: _Numbered, later: _Numbered) -> Message:
    first, first_numbers = earlier
    second, second_numbers = later
    pairs = enumerate(zip_longest(first_numbers.names, second_numbers.names))
    number, (one, other) = next(each for each in pairs if each[1][0] != each[1][1])
    return Message(
        f"the concatenated datasets number their classes differently: {number} is {one!r} in "
        f"{first!r} and {other!r} in {second!r}. Open each with the same ",
        Option("classes"),
        ", such as sorted({*first.classes, *second.classes}). If you renumber the labels "
        "yourself, or do not use them, set each dataset's classes to None",
    )
