"""The rule that one class has one number, for datasets whose samples are put together."""

from collections.abc import Iterable
from itertools import zip_longest
from typing import Any, NamedTuple


class ClassNumbers(NamedTuple):
    """What a dataset's `_class_numbers` gives, if its labels have names."""

    names: list[str]
    target_transform: Any
    is_vector: bool = False  # If so, a label has a place for each name.


def require_same_numbers(datasets: Iterable[Any]) -> None:
    """Datasets with different target transforms are left alone, as those may renumber."""
    longest: dict[int, tuple[Any, list[str]]] = {}
    for dataset in datasets:
        ask = getattr(type(dataset), "_class_numbers", None)
        if (found := ask and ask(dataset)) is None:
            continue
        other, names = longest.setdefault(id(found.target_transform), (dataset, found.names))
        shared = None if found.is_vector else min(len(names), len(found.names))
        if names[:shared] != found.names[:shared]:
            raise ValueError(_clash(other, names, dataset, found.names))
        if len(found.names) > len(names):
            longest[id(found.target_transform)] = dataset, found.names


def _clash(first: Any, first_names: list[str], second: Any, second_names: list[str]) -> str:
    pairs = enumerate(zip_longest(first_names, second_names))
    number, (one, other) = next(each for each in pairs if each[1][0] != each[1][1])
    return (
        f"the concatenated datasets number their classes differently: {number} is {one!r} in "
        f"{first!r} and {other!r} in {second!r}. Open each with the same classes=, such as "
        "sorted({*first.classes, *second.classes}). If you renumber the labels yourself, or do not "
        "use them, set each dataset's classes to None"
    )
