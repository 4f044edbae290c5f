"""A loader's cache, which it keeps from one loop to the next."""

from collections.abc import Sized
from typing import Any

from dataloader.core.tasks import Task
from dataloader.core.wrappers import without_subsets
from dataloader.engine.config import LoaderConfig, length_of
from dataloader.pixels.cache import make_cache
from dataloader.storage.cache.cache import Cache

_MOST_CHAINS = 1 << 20
_BUDGET_PER_CHAIN = 4096  # The table of chains then takes a 500th of the budget.
_FIRST_PASS = 1.25  # A look at some batches before the first epoch must not cut that short.


class LoaderCache:
    def __init__(self) -> None:
        self.cache: Cache | None = None
        self.name = ""
        self._options: tuple[Any, ...] = (None, None)
        self.first_pass_left = 0.0  # This counts samples.

    def follow(self, config: LoaderConfig) -> None:
        """Have the cache that the loader's attributes ask for now."""
        place = config.options.cache
        budget = config.options.cache_size
        spec = config.spec
        if (place, budget) == self._options:
            return
        dataset, _ = without_subsets(spec.dataset, spec.adapter.framework)
        # A stream may count its samples by reading them.
        length = 0 if spec.iterable else length_of(dataset)
        # The keys tell all images apart, so the name only decides who shares a budget. A folder
        # has one file for all loaders. Memory must not stay full of another job's images.
        name = f"/loader {type(dataset).__qualname__} {length} {budget}"
        self.name = name if place == "memory" else "/loaders"
        chains = min(budget // _BUDGET_PER_CHAIN, _MOST_CHAINS) if budget else _MOST_CHAINS
        self.cache = make_cache(place, budget, self.name, chains)
        self._options = place, budget
        self.first_pass_left = _FIRST_PASS * length

    def with_pass(self, task: Task) -> Task:
        """Tell a task whether it is among those that go through the dataset for the first time."""
        if self.cache is None or self.first_pass_left <= 0:
            return task
        self.first_pass_left -= len(task.keys) if isinstance(task.keys, Sized) else 1
        return task._replace(is_first_pass=True)
