"""Telling samplers and datasets their epoch, and seeing what the program has told them."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple


class Listener:
    """A sampler that counts its `set_epoch` calls, so that even a repeated number shows."""

    _told_epoch: int | None = None
    _tellings = 0

    def set_epoch(self, epoch: int) -> None:
        """With the loader's `seed`, this chooses its epoch. Otherwise the order stays random."""
        self._told_epoch, self._tellings = epoch, self._tellings + 1


class Telling(NamedTuple):
    epoch: int | None = 0
    calls: int = 0


def telling(sampler: Any) -> Telling:
    epoch = getattr(sampler, "epoch", getattr(sampler, "_told_epoch", None))
    shown = isinstance(epoch, Integral) and hasattr(sampler, "set_epoch")
    return Telling(int(epoch) if shown else None, getattr(sampler, "_tellings", 0))  # type: ignore[arg-type]


def hides_repeats(sampler: Any) -> bool:
    """Whether the program may have told it its present epoch again, unseen."""
    counts = getattr(getattr(type(sampler), "set_epoch", None), "__module__", "")
    return telling(sampler).epoch is not None and not (
        isinstance(sampler, Listener) and counts.startswith("dataloader.")
    )


def tell_epoch(listeners: Sequence[Any], epoch: int) -> None:
    """A loader's own calls do not count, since another loader may share the sampler."""
    counts = [(each, each._tellings) for each in listeners if isinstance(each, Listener)]
    for listener in listeners:
        if callable(set_epoch := getattr(listener, "set_epoch", None)):
            set_epoch(epoch)
    for listener, count in counts:
        listener._tellings = count
