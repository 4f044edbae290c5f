"""Datasets and samplers that keep their own state, as torchdata's protocol has them."""

import pickle
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from dataloader.core.errors import DataLoaderError
from dataloader.core.tasks import FailedSave, Saved


def is_stateful(value: Any) -> bool:
    # The type is asked, since a wrapper may forward any name. A module's state is only weights.
    kind = type(value)
    has_both = all(callable(getattr(kind, n, None)) for n in ("state_dict", "load_state_dict"))
    return has_both and not hasattr(kind, "named_parameters")


def save(holders: Sequence[Any]) -> Saved:
    """Pickle the states. A failure waits for `unpack`, since most loops never ask for them."""
    try:
        return pickle.dumps([h.state_dict() if is_stateful(h) else None for h in holders])
    except Exception as error:
        names = " or ".join(type(holder).__name__ for holder in holders if is_stateful(holder))
        return FailedSave(f"cannot save the state of {names}: {type(error).__name__}: {error}")


def unpack(saved: Saved) -> list[Any] | None:
    if isinstance(saved, FailedSave):
        raise DataLoaderError(saved.reason)
    return None if saved is None else list(pickle.loads(saved))


def pack(states: list[Any] | None) -> Saved:
    return None if states is None else pickle.dumps(states)


def restore(holder: Any, state: Any) -> None:
    if state is None:
        return
    if not is_stateful(holder):
        name = type(holder).__name__
        raise DataLoaderError(
            f"the checkpoint has a state for {name}, which has no load_state_dict"
        )
    holder.load_state_dict(state)


def has_state(holder: Any, state: Any) -> bool:
    with suppress(Exception):
        return _equal(holder.state_dict(), state)
    return False


def _equal(first: Any, second: Any) -> bool:
    if isinstance(first, dict):
        return first.keys() == second.keys() and all(_equal(v, second[k]) for k, v in first.items())
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(_equal, first, second))
    return bool((first == second).all() if hasattr(first, "shape") else first == second)


def restore_dataset(dataset: Any, saved: Saved) -> None:
    restore(dataset, (unpack(saved) or [None])[0])
