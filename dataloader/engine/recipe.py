"""What a front tells the engine, and the epochs of tasks that follow from it."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sized
from dataclasses import dataclass
from itertools import chain, count
from typing import Any

from dataloader.core.fill import is_library_code
from dataloader.core.finish import Finish
from dataloader.core.job import Job
from dataloader.core.task import Task
from dataloader.engine.crew import Crew

_SPARES = 64


@dataclass(frozen=True)
class Recipe:
    job: Job
    order: Any  # yields batches of keys, or keys if the job is not batched; None for a stream
    samplers: list[Any]
    sources: list[Any]  # the datasets inside the framework's wrappers
    default_collate: bool
    finish: Finish
    draw_seed: Callable[[], int]
    false_start: bool = False  # whether new workers mean a second `iter(order)`, as in torch
    lenient: bool = False  # whether options for workers are ignored without any, as in Paddle

    @property
    def thread_safe(self) -> bool:
        return all(map(_is_declared_safe, self.sources))

    @property
    def auto_backend(self) -> str:
        """Threads, unless they would run code of the user's that is not declared safe."""
        if self.thread_safe:
            return "thread"
        if not self.default_collate or self.job.worker_init_fn is not None:
            return "process"
        if all(is_library_code(source) or _is_declared_safe(source) for source in self.sources):
            return "thread"
        filler = self.job.filler()
        return "process" if isinstance(filler, str) or not filler.library_only else "thread"

    def epoch(self, crew: Crew | None, lap: int = 0) -> Iterator[Task]:
        """Start an epoch. The order of these steps decides what each takes from a generator."""
        order = None if self.order is None else iter(self.order)
        if crew is not None and crew.seed is not None:
            crew.epoch += 1
            return self._tasks(order, crew.seed, crew.epoch, lap)
        seed = self.draw_seed()
        if crew is not None:
            crew.seed = seed
        if self.false_start and order is not None:
            order = iter(self.order)
        return self._tasks(order, seed, 0, lap)

    def later_epochs(self, crew: Crew | None, first: int) -> Iterator[Iterator[Task]]:
        own = (getattr(sampler, "epoch", None) for sampler in self.samplers)
        first = next((epoch for epoch in own if isinstance(epoch, int)), first)
        for lap in count(1):
            # Not the dataset: workers are still loading the last epoch from it.
            tell_epoch(self.samplers, first + lap)
            yield self.epoch(crew, lap)

    def _tasks(
        self, order: Iterator[Any] | None, seed: int, epoch: int, lap: int
    ) -> Iterator[Task]:
        if order is None:
            yield from (Task(None, seed, epoch, at, lap) for at in count(0, self.job.batch_size))
            return
        batches: Iterator[Any] = (_copy(item) if self.job.batched else [item] for item in order)
        position, first = 0, []
        spares: list[Any] = []
        if self.job.on_error == "replace":
            while len(spares) < _SPARES and (keys := next(batches, None)) is not None:
                first.append(keys)
                spares += list(keys)[: _SPARES - len(spares)]
        for keys in chain(first, batches):
            yield Task(keys, seed, epoch, position, lap, spares)
            position += len(keys)


def _is_declared_safe(dataset: Any) -> bool:
    return getattr(dataset, "thread_safe", False) is True


def tell_epoch(listeners: Iterable[Any], epoch: int) -> None:
    for listener in listeners:
        if callable(set_epoch := getattr(listener, "set_epoch", None)):
            set_epoch(epoch)


def _copy(keys: Any) -> Any:
    """Samplers may refill one batch. Its type stays, because `__getitems__` may rely on it."""
    if not isinstance(keys, Sized):
        return list(keys)
    return keys.clone() if hasattr(keys, "clone") else copy.copy(keys)
