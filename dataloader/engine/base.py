"""What every loader does, whichever framework it serves."""

import dataclasses
import weakref
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from typing import Any, TypeVar

from dataloader.core.errors import DataLoaderError
from dataloader.core.fetch import Job
from dataloader.core.fill import Filler, find_filler
from dataloader.core.options import Options, check_count
from dataloader.core.task import Task
from dataloader.engine.crew import Crew
from dataloader.engine.iterator import LoaderIterator
from dataloader.engine.lifecycle import close_together
from dataloader.engine.run import Run
from dataloader.engine.stats import Stats

_L = TypeVar("_L", bound="BaseLoader")


class BaseLoader:
    """A front sets the attributes, calls `_check` and supplies the hooks at the end."""

    dataset: Any
    sampler: Any
    batch_sampler: Any
    collate_fn: Any
    num_workers: int
    prefetch_factor: int | None
    persistent_workers: bool
    timeout: float
    backend: str

    _crew: Crew | None = None
    _epoch = 0

    def __iter__(self) -> LoaderIterator:
        options, crew = self._prepare()
        return self._start(self._begin(options, crew), options, crew, self._order)

    def __len__(self) -> int:
        return len(self._order)

    def cycle(self) -> LoaderIterator:
        """An endless iterator: epoch after epoch, reshuffled, with no pause between them."""
        options, crew = self._prepare()
        tasks = self._endless(self._begin(options, crew), options, crew)
        return self._start(tasks, options, crew, None)

    def set_epoch(self, epoch: int) -> None:
        """Pass the epoch on to the samplers and the dataset, where they have `set_epoch`."""
        self._epoch = check_count("epoch", epoch, 0)
        _tell_epoch([*self._samplers(), self.dataset], self._epoch)

    def stats(self) -> Stats:
        """Which backend and which path this loader's batches take."""
        backend, filler = Options.of(self).backend, self._job().filler
        if isinstance(filler, str):
            return Stats(backend, "plain", filler)
        return Stats(backend, "tuned", filler.description)

    def close(self) -> None:
        """End this loader's iterators and join its workers. Iterating again starts new ones."""
        runs = [run for ref in self._runs.copy() if (run := ref()) is not None]
        crew, self._crew = self._crew, None
        for run in runs:
            run.abort("the loader was closed before this iterator was finished")
        close_together([run.scope for run in runs] + ([crew.scope] if crew else []))
        for run in runs:
            run.close()

    def __enter__(self: _L) -> _L:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("_crew", "_run_refs")}

    @property
    def _runs(self) -> set["weakref.ref[Run]"]:
        # Not a WeakSet, which cannot be read while another thread adds to it.
        runs: set[weakref.ref[Run]] = vars(self).setdefault("_run_refs", set())
        return runs

    @property
    def _order(self) -> Any:
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    def _check(self) -> None:
        options = Options.of(self)
        if not options.num_workers and self.prefetch_factor is not None:
            raise ValueError("prefetch_factor needs workers: set num_workers to 1 or more")
        if not options.num_workers and self.persistent_workers:
            raise ValueError("persistent_workers needs workers: set num_workers to 1 or more")
        self.prefetch_factor = options.prefetch_factor

    def _prepare(self) -> tuple[Options, Crew | None]:
        options = Options.of(self)
        if options.timeout and not options.num_workers:
            raise ValueError("timeout needs workers: set num_workers to 1 or more")
        crew = self._crew
        if not options.persistent:
            crew = None
        elif crew is None or dataclasses.replace(crew.options, timeout=options.timeout) != options:
            crew = Crew(options)
        self._crew = crew
        return options, crew

    def _start(
        self, tasks: Iterator[Task], options: Options, crew: Crew | None, order: Any
    ) -> LoaderIterator:
        run = Run(self._job(), tasks, options, crew)
        self._runs.add(weakref.ref(run, self._runs.discard))
        run.start()
        return LoaderIterator(run, order)

    def _begin(self, options: Options, crew: Crew | None) -> Iterator[Task]:
        """Start an epoch. The order of these steps decides what each takes from a generator."""
        order = iter(self._order)
        if crew is not None and crew.seed is not None:
            crew.epoch += 1
            return _tasks(order, self.batch_sampler is not None, crew.seed, crew.epoch)
        seed = self._draw_seed()
        if crew is not None:
            crew.seed = seed
        return _tasks(order, self.batch_sampler is not None, seed, 0)

    def _endless(
        self, tasks: Iterator[Task], options: Options, crew: Crew | None
    ) -> Iterator[Task]:
        own = (getattr(sampler, "epoch", None) for sampler in self._samplers())
        first = next((epoch for epoch in own if isinstance(epoch, int)), self._epoch)
        for epoch in count(first + 1):
            task = next(tasks, None)
            if task is None:
                raise DataLoaderError(
                    "cannot cycle over an epoch without batches: the dataset is empty, it is "
                    "smaller than one batch with drop_last=True, or the sampler works only once"
                )
            yield task
            yield from tasks
            # Not the dataset: workers are still loading the last epoch from it.
            _tell_epoch(self._samplers(), epoch)
            tasks = self._begin(options, crew)

    def _samplers(self) -> list[Any]:
        inner = getattr(self.batch_sampler, "sampler", None)
        return [self.batch_sampler, self.sampler] + ([] if inner is self.sampler else [inner])

    def _filler(self, dataset: Any, *default_collates: Callable[..., Any]) -> Filler | str:
        if self.batch_sampler is None:
            return "batch_size is None"
        if not any(self.collate_fn is default for default in default_collates):
            return "the loader has its own collate_fn"
        return find_filler(dataset)

    def _draw_seed(self) -> int:
        """The seed of an epoch's random streams, from the framework's generator."""
        raise NotImplementedError

    def _job(self) -> Job:
        raise NotImplementedError


def _tasks(order: Iterator[Any], batched: bool, seed: int, epoch: int) -> Iterator[Task]:
    position = 0
    for item in order:
        keys = list(item) if batched else [item]  # a copy: some samplers refill one list
        yield Task(keys, seed, epoch, position)
        position += len(keys)


def _tell_epoch(listeners: Iterable[Any], epoch: int) -> None:
    for listener in listeners:
        if callable(set_epoch := getattr(listener, "set_epoch", None)):
            set_epoch(epoch)
