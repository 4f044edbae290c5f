"""Knowing whether a program has ever told a distributed sampler its epoch.

Until it has, the loader counts the epochs, or each would have the same order. Another library's
sampler shows nothing of a call to `set_epoch` but the number, which may be the one it had. So the
loader leaves a number of its own type there, and any call replaces that with a plain one.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any


class _Counted(int):
    is_spent = False  # If so, a loader has drawn all the keys of this epoch.

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


def is_untold(sampler: Any) -> bool:
    return type(getattr(sampler, "epoch", None)) is _Counted


def mark_untold(samplers: Iterable[Any]) -> None:
    _convert(samplers, _Counted)


def mark_spent(samplers: Iterable[Any]) -> None:
    for sampler in filter(is_untold, samplers):
        sampler.epoch.is_spent = True


def pass_spent_epochs(samplers: Iterable[Any]) -> None:
    """A program may make a new loader for each epoch, around the same sampler."""
    for sampler in filter(is_untold, samplers):
        if sampler.epoch.is_spent:
            sampler.set_epoch(sampler.epoch + 1)
            mark_untold([sampler])


def mark_told(samplers: Iterable[Any]) -> None:
    _convert(filter(is_untold, samplers), int)


def _convert(samplers: Iterable[Any], kind: type[int]) -> None:
    for sampler in samplers:
        with suppress(AttributeError, TypeError):  # It computes its epoch.
            sampler.epoch = kind(sampler.epoch)
