"""Datasets and samplers that keep their own state, as torchdata's protocol has them."""

import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple

from dataloader.core.errors import DataLoaderError

# Pickled states, or why they could not be had, or None if there are none.
Saved = bytes | str | None


class Resume(NamedTuple):
    """Where one worker goes on."""

    saved: Saved
    batches: int = 0  # that its stream has delivered
    ended: bool = False


def is_stateful(value: Any) -> bool:
    kind = type(value)  # a module's state is its weights, and a wrapper may forward any name
    has_both = all(callable(getattr(kind, n, None)) for n in ("state_dict", "load_state_dict"))
    return has_both and not hasattr(kind, "named_parameters")


def save(holders: Sequence[Any]) -> Saved:
    """A failure waits for `unpack`, since this runs also for loops that save nothing."""
    if not holders:
        return None
    try:
        return pickle.dumps([h.state_dict() if is_stateful(h) else None for h in holders])
    except Exception as error:
        names = " or ".join(type(holder).__name__ for holder in holders if is_stateful(holder))
        return f"cannot save the state of {names}: {type(error).__name__}: {error}"


def unpack(saved: Saved) -> list[Any] | None:
    if isinstance(saved, str):
        raise DataLoaderError(saved)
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
