"""Whether stand-ins act for this thread.

A worker process turns them on for all its threads. In the user's own process they act only for the
thread that is loading a batch. A trial turns them off, since it has to see the library's own code.
"""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from dataloader.core.compiling import is_under_compile

# It maps each transform that is fused unasked to its fuser. None turns all stand-ins off.
Fusers = Mapping[Any, Any] | None


class _Switch(threading.local):
    fusers: Fusers = None


switch = _Switch()


def is_fusing(*args: Any, **kwargs: Any) -> bool:
    """Under `torch.compile`, the compiler's own arithmetic and random numbers apply."""
    return not is_under_compile() and switch.fusers is not None


def set_for_process(fusers: Fusers) -> None:
    _Switch.fusers = fusers
    vars(switch).clear()  # A fork has copied the setting of the thread that made it.


@contextmanager
def set_for_thread(fusers: Fusers) -> Iterator[None]:
    outer = dict(vars(switch))
    switch.fusers = fusers
    try:
        yield
    finally:
        vars(switch).clear()
        vars(switch).update(outer)
