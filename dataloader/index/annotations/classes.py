"""Numbering the classes of annotations as torchvision's models need them, with 0 the background."""

import reprlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from dataloader.core.messages import Option, option_error
from dataloader.index.boxes import BACKGROUND, is_background
from dataloader.index.doubts import second_spellings
from dataloader.index.labels import composed, in_order
from dataloader.index.reading import Reading

ClassKey = int | str  # A file has a number or a name for the class of each box.

MOST_CLASSES = 1 << 20


class Numbering(NamedTuple):
    """What the files say about their classes, apart from the boxes."""

    names: Mapping[ClassKey, str] | None = None  # These are in the order of the classes.
    first_id: int | None = (
        None  # If the keys are ids that may have gaps, this one gets the label 1.
    )


class ClassTable(NamedTuple):
    labels: list[int]  # There is one for each key.
    names: list[str] | None
    is_fixed: bool


def as_key(value: Any) -> ClassKey:
    """Return a number wherever a class is written as one."""
    value = value.item() if hasattr(value, "item") else value
    if isinstance(value, str):
        value = value.strip()
        whole, _, decimals = value.partition(".")
        if not whole.removeprefix("-").isdecimal() or decimals.strip("0"):
            if not value:
                raise ValueError("the box has no class")
            return composed(value)
        value = float(value)
    if not isinstance(value, int | float) or not 0 <= value < MOST_CLASSES or value % 1:
        problem = f"a name, or a whole number from 0 to {MOST_CLASSES - 1:,}"
        raise ValueError(f"a class is {problem}, and not {reprlib.repr(value)}")
    return int(value)


def number_classes(keys: list[ClassKey], numbering: Numbering, how: Reading) -> ClassTable:
    given = how.classes
    if given and is_background(given[0]):
        given = given[1:]
    named = numbering.names
    numbers = [key for key in keys if isinstance(key, int)]
    is_numbered = len(numbers) == len(keys) and numbering.first_id != 1
    if given is not None:
        # Names that the files have none of can only be meant for their numbers.
        own = map(str.casefold, (named or {}).values())
        if is_numbered and set(map(str.casefold, given)).isdisjoint(own):
            return _by_number(numbers, given)
        return _by_name([named[key] if named else str(key) for key in keys], given, is_fixed=True)
    if named is None and is_numbered and (keys or not how.known):
        return _by_number(numbers, None)
    if named is None:
        return _by_own_names(list(map(str, keys)), how.known)
    order: Sequence[ClassKey] = list(named)
    if numbering.first_id is not None:
        order = range(numbering.first_id, max(map(int, named), default=0) + 1)
    labels = {key: label for label, key in enumerate(order, 1)}
    names = [named.get(key, f"__unused_{key}__") for key in order]
    return ClassTable([labels[key] for key in keys], [BACKGROUND, *names], is_fixed=True)


def _by_number(numbers: list[int], given: list[str] | None) -> ClassTable:
    if given is not None and max(numbers, default=-1) >= len(given):
        raise ValueError(f"there is no class {max(numbers)} among the {len(given)} classes")
    names = None if given is None else [BACKGROUND, *given]
    return ClassTable([number + 1 for number in numbers], names, is_fixed=True)


def _by_own_names(used: list[str], known: Sequence[str]) -> ClassTable:
    new = in_order(set(used).difference(known))
    doubt = second_spellings(dict.fromkeys(new), known, "")
    if doubt is not None:
        raise option_error(doubt)
    return _by_name(used, [*known, *new], is_fixed=False)


def _by_name(used: list[str], order: list[str], is_fixed: bool) -> ClassTable:
    labels = {composed(name): label for label, name in enumerate(order, 1)}
    for name in used:
        if composed(name) not in labels:
            raise option_error(
                f"the class {name!r} is not among those given as ", Option("classes")
            )
    return ClassTable([labels[composed(name)] for name in used], [BACKGROUND, *order], is_fixed)
