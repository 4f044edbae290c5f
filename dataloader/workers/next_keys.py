"""Telling each worker which samples it will be asked for next."""

import operator
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any

from dataloader.core.tasks import Task

# A worker learns of this many samples, in no fewer and no more batches than these.
_SAMPLES = 256
_FEWEST_BATCHES = 2
_MOST_BATCHES = 32


def as_rows(keys: Any) -> tuple[int, ...]:
    """Return no rows if a key is not a number, since loading it will say what is wrong."""
    try:
        return tuple(map(operator.index, keys))
    except TypeError:
        return ()


def with_next_keys(tasks: Iterator[Task], workers: int) -> Iterator[Task]:
    """Fill in each task's `next_keys`, given that the workers take the tasks in turn."""
    drawn: deque[tuple[Task, tuple[int, ...]]] = deque()

    def oldest() -> Task:
        later = tuple(rows for _, rows in islice(drawn, workers, None, workers))
        return drawn.popleft()[0]._replace(next_keys=later)

    try:
        for task in tasks:
            drawn.append((task, rows := as_rows(task.keys)))
            depth = min(max(_SAMPLES // max(len(rows), 1), _FEWEST_BATCHES), _MOST_BATCHES)
            while len(drawn) > depth * workers:
                yield oldest()
    except Exception:  # The sampler's error must come after the batches that it has given.
        while drawn:
            yield oldest()
        raise
    while drawn:
        yield oldest()
