"""What a loader keeps from one loop to the next, and how it starts a loop."""

import weakref
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any

from dataloader.core.dataset import BatchLoader, Unsupported
from dataloader.core.spec import WorkerSpec
from dataloader.engine.config import LoaderConfig
from dataloader.engine.copies import GeneratorCopies
from dataloader.engine.frozen import frozen
from dataloader.engine.iterator import StatsCollector
from dataloader.engine.lifecycle import close_together
from dataloader.engine.mistakes import refuse_idle_transforms
from dataloader.engine.persistent import PersistentPool
from dataloader.engine.prefetch import Prefetcher
from dataloader.engine.skips import ErrorBudget, Skipped
from dataloader.sampling.ahead import with_next_keys
from dataloader.sampling.classes import require_same_numbers
from dataloader.sampling.tracker import EpochTracker, Schedule
from dataloader.sampling.wrappers import sources_of

# Each of these is told of every loop that starts. Only `dataloader run` adds one.
observers: list[Callable[["LoaderRuns", LoaderConfig], None]] = []


class LoaderRuns:
    def __init__(self, epochs: EpochTracker | None = None) -> None:
        self.epochs = epochs or EpochTracker()
        self.persistent_pool: PersistentPool | None = None
        self.reported_length: int | None = None  # An iterable dataset has given this to `len`.
        self.skipped: dict[Any, Skipped] = {}
        # These three belong to the latest loop.
        self.collector: StatsCollector | None = None
        self.error_budget: ErrorBudget | None = None
        self._route: BatchLoader | Unsupported | None = None
        # A WeakSet cannot be read while another thread adds to it.
        self._prefetchers: set[weakref.ref[Prefetcher]] = set()

    def __getstate__(self) -> dict[str, Any]:
        """A pickled loader keeps only its epochs. This key must never change."""
        return {"timeline": self.epochs}

    def __setstate__(self, stored: dict[str, Any]) -> None:
        LoaderRuns.__init__(self, stored["timeline"])

    @property
    def remedies(self) -> Mapping[str, str]:
        route = self._route
        return {} if route is None or isinstance(route, Unsupported) else route.remedies

    def start(self, config: LoaderConfig, endless: bool, began: float) -> Prefetcher:
        options, spec, pending = config.options, config.spec, self.epochs.state.pending
        if endless or spec.iterable:
            options.check_endless_prefetch()
        refuse_idle_transforms(spec.dataset)
        require_same_numbers(sources_of(spec.dataset))
        # Asking for the batch loader also chooses the kernel, so any warning comes only once.
        route = spec.batch_loader()
        collector = StatsCollector(options, route, config.order.scatters_row_groups)
        pool = self.persistent_pool = self._choose_pool(config)
        budget = self.error_budget = ErrorBudget(self.skipped, options)
        schedule = self.epochs.start(config.order, options, pool.seed if pool else None, endless)
        if spec.reads_ahead and options.in_order:  # Otherwise nobody knows who gets which task.
            tell = partial(with_next_keys, workers=options.num_workers or 1)
            later = schedule.later_epochs and map(tell, schedule.later_epochs)
            schedule = schedule._replace(tasks=tell(schedule.tasks), later_epochs=later)
        if pending is not None:
            spec = replace(spec, resuming=True)
            if schedule.resumed:
                budget.resume(pending.checkpoint)
        pool = self.persistent_pool = self._up_to_date(pool, spec, schedule)
        start, copies = schedule.progress.position.start, None
        spec = replace(spec, epoch=start.number, is_persistent=options.persistent)
        if options.backend == "thread":
            spec = replace(spec, dataset=frozen(spec.dataset, config.is_loaded_by_library))
        elif not options.shares_dataset and not spec.seeded and (pool is None or pool.is_new):
            is_alone = options.persistent and options.num_workers == 1 and not start.seed_age
            copies = GeneratorCopies(spec, start.seed, is_alone)
            spec = copies.spec
        if pool is not None and (states := pool.take_generator_states()):
            spec = replace(spec, generator_states=states)
        prefetcher = Prefetcher(config, spec, schedule, pool, budget, collector.add)
        if copies is not None:
            copies.note_loop(prefetcher.is_open)
        self._prefetchers.add(weakref.ref(prefetcher, self._prefetchers.discard))
        prefetcher.start()
        self.epochs.note_samplers(config.order)  # A sampler may move its own epoch on as it draws.
        self.collector, self._route, collector.startup = collector, route, perf_counter() - began
        for observe in observers:
            observe(self, config)
        return prefetcher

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
        living = [each for ref in self._prefetchers.copy() if (each := ref()) is not None]
        pool, self.persistent_pool = self.persistent_pool, None
        for prefetcher in living:
            prefetcher.interrupt()
        close_together([each.scope for each in living] + ([pool.scope] if pool else []))
        for prefetcher in living:
            prefetcher.close()

    def _choose_pool(self, config: LoaderConfig) -> PersistentPool | None:
        options, pool = config.options, self.persistent_pool
        if pool is None or pool.options != options:
            return PersistentPool(options) if options.persistent else None
        was, now = (
            (each.on_error, each.seed is None, str(each.device)) for each in (pool.options, options)
        )
        if was == now or options.shares_dataset:
            return pool
        return PersistentPool(options, replace(pool.seed, has_served=False))

    def _up_to_date(
        self, pool: PersistentPool | None, spec: WorkerSpec, schedule: Schedule
    ) -> PersistentPool | None:
        living = [each for ref in self._prefetchers.copy() if (each := ref()) is not None]
        is_busy = any(each.uses(pool) for each in living)
        if pool is None or pool.catch_up(spec, schedule.dataset_epoch, is_busy):
            return pool
        if not schedule.worker_states:  # The states of the old workers end with them.
            schedule.progress.workers = {}
        return pool.successor(is_busy)
