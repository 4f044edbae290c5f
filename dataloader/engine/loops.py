"""What a loader keeps from one loop to the next, and how it starts a loop."""

import weakref
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any

from dataloader.core.batch_loader import BatchLoader
from dataloader.core.classes import require_same_numbers
from dataloader.core.lessons import Lessons
from dataloader.core.options import LoaderOptions
from dataloader.core.ranks import Job
from dataloader.core.spec import WorkerSpec
from dataloader.core.stored import stored_value
from dataloader.core.unsupported import Unsupported
from dataloader.core.wrappers import sources_of
from dataloader.engine.cache import LoaderCache
from dataloader.engine.config import LoaderConfig
from dataloader.engine.copies import GeneratorCopies
from dataloader.engine.frozen import frozen
from dataloader.engine.lifecycle import close_together
from dataloader.engine.mistakes import refuse_idle_transforms
from dataloader.engine.persistent import PersistentPool
from dataloader.engine.prefetch import Prefetcher
from dataloader.engine.skips import ErrorBudget, Skipped
from dataloader.resume.epoch import EpochStart
from dataloader.resume.state import EpochState
from dataloader.resume.tracker import EpochTracker, Schedule
from dataloader.stats.budget import TimingBudget
from dataloader.stats.collector import StatsCollector
from dataloader.workers.next_keys import with_next_keys

# Each of these is told of every loop that starts, with its dataset. Only `dataloader run` adds one.
observers: list[Callable[["LoaderLoops", Any], None]] = []


class LoaderLoops:
    def __init__(self, epochs: EpochTracker | None = None) -> None:
        self.epochs = epochs or EpochTracker()
        self.persistent_pool: PersistentPool | None = None
        self.reported_length: int | None = None  # An iterable dataset has given this to `len`.
        self.cache = LoaderCache()
        self.timing = TimingBudget()
        self.lessons = Lessons()
        self.skipped: dict[Any, Skipped] = {}
        # These three belong to the latest loop.
        self.collector: StatsCollector | None = None
        self.error_budget: ErrorBudget | None = None
        self._route: BatchLoader | Unsupported | None = None
        # A WeakSet cannot be read while another thread adds to it.
        self._prefetchers: set[weakref.ref[Prefetcher]] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled loader keeps only its epochs."""
        return stored_value("epochs of a loader", self.epochs.lasting_state().to_dict())

    @property
    def cache_remedy(self) -> str | None:
        route = self._route
        if route is not None and not isinstance(route, Unsupported):
            own = route.cache_remedy
            if own is not None:
                return own
        return None if self.cache.cache is None else self.cache.cache.remedy()

    def start(self, config: LoaderConfig, endless: bool, began: float) -> Prefetcher:
        options = config.options
        self.cache.follow(config)
        spec = replace(config.spec, cache=self.cache.cache, lessons=self.lessons)
        pending = self.epochs.state.pending
        _check_before_loop(config, endless)
        # Asking for the batch loader also chooses the kernel, so any warning comes only once.
        route = spec.batch_loader()
        if isinstance(route, Unsupported):
            self.timing.begin_loop(config.inner_datasets)
        collector = StatsCollector(options, route, config.circumstances, self.timing)
        pool = self.persistent_pool = self._choose_pool(config)
        budget = self.error_budget = ErrorBudget(self.skipped, options)
        schedule = self.epochs.start(config.order, options, pool.seed if pool else None, endless)
        if spec.reads_ahead and options.in_order:  # Otherwise nobody knows who gets which task.
            schedule = _with_next_keys(schedule, workers=options.num_workers or 1)
        if pending is not None or schedule.worker_states:
            spec = replace(spec, resuming=True)
        if pending is not None and schedule.resumed:
            budget.resume(pending.checkpoint)
        pool = self.persistent_pool = self._up_to_date(pool, spec, schedule)
        spec, copies = _for_workers(config, spec, schedule.progress.position.start, pool)
        prefetcher = Prefetcher(
            config,
            spec,
            schedule,
            persistent_pool=pool,
            error_budget=budget,
            collector=collector,
            cache=self.cache,
        )
        if copies is not None:
            copies.note_loop(prefetcher.is_open)
        self._prefetchers.add(weakref.ref(prefetcher, self._prefetchers.discard))
        prefetcher.start()
        self.epochs.note_samplers(config.order)  # A sampler may move its own epoch on as it draws.
        collector.startup = perf_counter() - began
        self.note_loop(collector, route, spec.dataset)
        return prefetcher

    def note_loop(
        self, collector: StatsCollector, route: BatchLoader | Unsupported, dataset: Any
    ) -> None:
        """Make this loop the one that `stats()` describes."""
        self.collector = collector
        self._route = route
        for observe in observers:
            observe(self, dataset)

    def confirm(self, config: LoaderConfig, endless: bool, prefetcher: Prefetcher) -> Prefetcher:
        """Before the first batch, start again if the epoch has been changed since `iter`."""
        if prefetcher.closed:
            return prefetcher
        if config.before_first_batch is not None:
            config.before_first_batch()
        if not self.epochs.confirm(config.order, prefetcher.progress):
            prefetcher.close()
            prefetcher = self.start(config, endless, perf_counter())
            self.epochs.confirm(config.order, prefetcher.progress)
        return prefetcher

    def close(self) -> None:
        living = self._living_prefetchers()
        pool = self.persistent_pool
        self.persistent_pool = None
        for prefetcher in living:
            prefetcher.interrupt()
        close_together([each.scope for each in living] + ([pool.scope] if pool else []))
        for prefetcher in living:
            prefetcher.close()

    def _living_prefetchers(self) -> list[Prefetcher]:
        found = (reference() for reference in self._prefetchers.copy())
        return [each for each in found if each is not None]

    def _choose_pool(self, config: LoaderConfig) -> PersistentPool | None:
        options = config.options
        pool = self.persistent_pool
        if pool is None or pool.options != options:
            return PersistentPool(options) if options.persistent else None
        if _told_to_workers(pool.options) == _told_to_workers(options) or options.shares_dataset:
            return pool
        return PersistentPool(options, replace(pool.seed, has_served=False))

    def _up_to_date(
        self, pool: PersistentPool | None, spec: WorkerSpec, schedule: Schedule
    ) -> PersistentPool | None:
        living = self._living_prefetchers()
        is_busy = any(each.uses(pool) for each in living)
        if pool is None or pool.catch_up(spec, schedule.dataset_epoch, is_busy):
            return pool
        if not schedule.worker_states:  # The states of the old workers end with them.
            schedule.progress.workers = {}
        return pool.successor(is_busy)


def loops_from_stored(state: dict[str, Any]) -> LoaderLoops:
    return LoaderLoops(EpochTracker(EpochState.from_dict(state), is_copy=True))


def _check_before_loop(config: LoaderConfig, endless: bool) -> None:
    spec = config.spec
    if endless or spec.iterable:
        config.options.check_endless_prefetch()
    refuse_idle_transforms(spec.dataset)
    require_same_numbers(sources_of(spec.dataset))


def _with_next_keys(schedule: Schedule, workers: int) -> Schedule:
    tell = partial(with_next_keys, workers=workers)
    later_epochs = schedule.later_epochs and map(tell, schedule.later_epochs)
    return schedule._replace(tasks=tell(schedule.tasks), later_epochs=later_epochs)


def _for_workers(
    config: LoaderConfig, spec: WorkerSpec, start: EpochStart, pool: PersistentPool | None
) -> tuple[WorkerSpec, GeneratorCopies | None]:
    """Complete the spec with what this loop's workers need to know."""
    options = config.options
    spec = replace(spec, epoch=start.number, is_persistent=options.persistent)
    if spec.iterable:
        spec = replace(spec, job=Job.of_process())
    copies = None
    makes_copies = not options.shares_dataset and (pool is None or pool.is_new)
    if options.backend == "thread":
        spec = replace(spec, dataset=frozen(spec.dataset, config.is_loaded_by_library))
    elif makes_copies and not spec.seeded:
        is_alone = options.persistent and options.num_workers == 1 and not start.seed_age
        copies = GeneratorCopies(spec, start.seed, is_alone)
        spec = copies.spec
    states = {} if pool is None else pool.take_generator_states()
    if states:
        spec = replace(spec, generator_states=states)
    return spec, copies


def _told_to_workers(options: LoaderOptions) -> tuple[Any, ...]:
    """A worker process learns these options only when it starts."""
    return options.on_error, options.seed is None, str(options.device)
