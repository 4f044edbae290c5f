"""The pass over the data that a thread is loading for.

A mixture and a sharded stream depend on the epoch, and a stream on the rank too. A worker's copy of
the dataset cannot be told these in time: a wrapper of the user's may hide it, `cycle` has two
epochs under way at once, and a spawned worker has no process group. So they come with each task.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from dataloader.core.ranks import Job


class Pass(NamedTuple):
    epoch: int
    seed: int | None = None  # This is the loader's.
    batch_size: int = 1
    job: Job | None = None  # Only the loader of an iterable dataset tells this.


class _Present(threading.local):
    value: Pass | None = None  # It is None outside this library's loaders.


present_pass = _Present()


@contextmanager
def during(value: Pass) -> Iterator[None]:
    outer = present_pass.value
    present_pass.value = value
    try:
        yield
    finally:
        present_pass.value = outer
