"""Moving a stream's own generators on, when workers have drawn only from their copies of them.

Such a generator may decide the shards, so all workers and all ranks must begin each epoch with the
same state. Ranks often have different seeds. So the next state follows from the last one alone.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from dataloader.core import generators
from dataloader.core.held import find_generators


class Moves:
    """How often one loader has moved each generator on. They go by their paths."""

    def __init__(self) -> None:
        self.counts: dict[str, int] = {}
        self.before_loop: dict[str, int] = {}
        self._first_states: dict[str, Any] = {}

    def begin_loop(self) -> None:
        self.before_loop = self.counts

    def note_draws(self, dataset: Any, paths: Iterable[str]) -> None:
        """Move each of these on, once in a loop."""
        new = [path for path in paths if self.counts.get(path) == self.before_loop.get(path)]
        if not new:
            return
        found = _by_path(dataset)
        for path in filter(found.__contains__, new):
            self._first_states.setdefault(path, generators.get_state(found[path]))
            generators.move_on(found[path])
        # A bookmark may still hold the old dict.
        self.counts = self.counts | {path: self.counts.get(path, 0) + 1 for path in new}

    def go_to(self, dataset: Any, counts: Mapping[str, int]) -> None:
        if not counts and not self.counts:
            return
        for path, generator in _by_path(dataset).items():
            if path in counts or path in self._first_states:
                first = self._first_states.setdefault(path, generators.get_state(generator))
                generators.set_state(generator, first)
                for _ in range(counts.get(path, 0)):
                    generators.move_on(generator)
        self.counts = self.before_loop = dict(counts)


def _by_path(dataset: Any) -> dict[str, Any]:
    return {held.path: held.generator for held in find_generators(dataset)}
