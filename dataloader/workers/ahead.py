"""Keeping the reads of a worker's next batches in flight."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from dataloader.core.abilities import READ_AHEAD_BYTES, Reads, abilities_of
from dataloader.core.tasks import Task
from dataloader.core.wrappers import find_sample
from dataloader.workers.next_keys import as_rows


class ReadAhead:
    """Holds the reads of one worker in one loop. Dropping it cancels them."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        self._held: dict[tuple[int, ...], Sequence[Reads]] = {}

    def advance(self, task: Task) -> int:
        """Let go of the batches before this task. Return how many of its samples are cached."""
        rows = as_rows(task.keys)
        batches = [rows, *task.next_keys]
        self._held = {each: self._held[each] for each in batches if each in self._held}
        for each in batches:
            if each not in self._held and (each is rows or self._size() < READ_AHEAD_BYTES):
                self._held[each] = self._start(each)
        shares = [reads.cached_share for reads in self._held[rows]]
        return round(len(rows) * sum(shares) / max(len(shares), 1))

    def _size(self) -> int:
        return sum(reads.size for reads in set().union(*self._held.values()))

    def _start(self, rows: tuple[int, ...]) -> list[Reads]:
        parts: dict[int, tuple[Any, list[Any]]] = {}
        for row in rows:
            part, key = find_sample(self._dataset, row)
            parts.setdefault(id(part), (part, []))[1].append(key)
        started: list[Reads] = []
        for part, keys in parts.values():
            abilities = abilities_of(part)
            if abilities.is_remote():
                with suppress(Exception):  # Loading the samples will say what is wrong.
                    started += abilities.start_reads(keys)
        return started
