"""What the torch and Paddle fronts share for their datasets."""

import math
import warnings
from abc import ABCMeta
from collections.abc import Sequence
from itertools import accumulate
from typing import Any


class FrameworkSubclassMixin(metaclass=ABCMeta):  # noqa: B024
    """Makes instances of a framework's class count as instances of this package's namesake."""

    @classmethod
    def __subclasshook__(cls, other: type) -> Any:
        if cls.__module__.startswith(("dataloader.torch.", "dataloader.paddle.")):
            for base in other.__mro__:
                if base.__name__ == cls.__name__ and base in cls.__bases__:
                    return True
        return NotImplemented


def split(size: int, lengths: Sequence[int | float]) -> list[slice]:
    """Cut `size` into these lengths, or fractions that add up to 1."""
    total = sum(lengths)
    counts: list[Any] = list(lengths)
    if min(counts, default=0) < 0:
        raise ValueError(
            f"lengths must not be negative, but are {counts}: one is not between 0 and 1, "
            "and no count either"
        )
    if total <= 1 and math.isclose(total, 1):
        counts = [math.floor(size * fraction) for fraction in lengths]
        rounds, rest = divmod(size - sum(counts), len(counts))
        counts = [count + rounds + (part < rest) for part, count in enumerate(counts)]
        if 0 in counts:
            warnings.warn(
                f"Length of split at index {counts.index(0)} is 0: it is empty", stacklevel=3
            )
    if sum(counts) != size:
        raise ValueError(
            "Sum of input lengths does not equal the length of the input dataset: they must add "
            f"up to its {size} or to 1, not to {total}"
        )
    return [slice(end - n, end) for end, n in zip(accumulate(counts), counts, strict=True)]
