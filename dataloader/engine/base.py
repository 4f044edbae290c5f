"""What every loader does, whichever framework it serves."""

import weakref
from collections.abc import Callable
from dataclasses import replace
from time import perf_counter
from typing import Any, TypeVar

from dataloader.core.job import Front, Job, Pinning
from dataloader.core.options import Options, check_context, check_count
from dataloader.core.order import count_batches
from dataloader.engine.crew import Crew
from dataloader.engine.extras import Extras
from dataloader.engine.iterator import LoaderIterator
from dataloader.engine.lifecycle import close_together
from dataloader.engine.recipe import Recipe, tell_epoch
from dataloader.engine.run import Run
from dataloader.engine.skips import Skipped, Tally
from dataloader.engine.stats import Meter, Stats
from dataloader.engine.window import Window

_L = TypeVar("_L", bound="BaseLoader")


class _Activity:
    """A loader's runs and workers. A copy of the loader starts without any."""

    def __init__(self, epoch: int = 0) -> None:
        self.epoch = epoch
        self.crew: Crew | None = None
        self.promised: int | None = None
        self.skipped: dict[Any, Skipped] = {}
        self.meter: Meter | None = None  # the latest run's
        # Not a WeakSet, which cannot be read while another thread adds to it.
        self.runs: set[weakref.ref[Run]] = set()


class _SkippedSamples:
    """Each sample that `on_error` has let pass, once, as `(index, error)`.

    Not a property, because a subclass may assign an attribute of this name.
    """

    def __get__(self, loader: Any, kind: type | None = None) -> list[Skipped]:
        activity = None if loader is None else vars(loader).get("_loader_activity")
        return [] if activity is None else list(activity.skipped.values())


class BaseLoader:
    """A front sets the attributes, calls `check_loader` and defines `_loader_recipe`.

    Users subclass loaders, so other private names here are mangled.
    """

    dataset: Any
    sampler: Any
    batch_sampler: Any
    batch_size: int | None
    drop_last: bool
    collate_fn: Any
    worker_init_fn: Any
    num_workers: int
    prefetch_factor: int | None
    persistent_workers: bool
    timeout: float
    in_order: bool
    backend: str
    batch_transform: Any = None
    device: Any = None
    on_error: Any = "raise"
    max_errors: Any = 100
    skipped = _SkippedSamples()

    def __iter__(self) -> LoaderIterator:
        return self.__start(endless=False)

    def __len__(self) -> int:
        recipe = self._loader_recipe(running=False)
        if recipe.job.stream:
            self.__activity.promised = len(self.dataset)
        return _length(recipe)

    def cycle(self) -> LoaderIterator:
        """An endless iterator: epoch after epoch, reshuffled, on the same workers."""
        return self.__start(endless=True)

    def set_epoch(self, epoch: int) -> None:
        """Pass the epoch on to the samplers and the dataset, where they have `set_epoch`."""
        self.__activity.epoch = check_count("epoch", epoch, 0)
        tell_epoch([*self._loader_recipe(running=False).samplers, self.dataset], epoch)

    def stats(self) -> Stats:
        """Which path the batches take, how the latest iterator fared, and what to change."""
        if (meter := self.__activity.meter) is None:
            recipe = self._loader_recipe(running=False)
            meter = Meter(_options(self, recipe), recipe.job.filler())
        return meter.stats()

    def close(self) -> None:
        """End this loader's iterators and join its workers. Iterating again starts new ones."""
        activity = self.__activity
        runs = [run for ref in activity.runs.copy() if (run := ref()) is not None]
        crew, activity.crew = activity.crew, None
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
        return {**vars(self), "_loader_activity": _Activity(self.__activity.epoch)}

    def _loader_recipe(self, running: bool) -> Recipe:
        """Describe the loader as it is now. Unless `running`, touch no device and do not warn."""
        raise NotImplementedError

    @property
    def __activity(self) -> _Activity:
        activity: _Activity = vars(self).setdefault("_loader_activity", _Activity())
        return activity

    def __start(self, endless: bool) -> LoaderIterator:
        began = perf_counter()
        recipe, activity = self._loader_recipe(running=True), self.__activity
        options = _options(self, recipe)
        if options.timeout and not options.num_workers and not recipe.lenient:
            raise ValueError("timeout needs workers: set num_workers to 1 or more")
        if not options.num_workers:
            options = replace(options, timeout=0)
        # This also chooses the kernel and warns here, and not in every worker.
        meter = Meter(options, recipe.job.filler())
        crew = activity.crew
        if crew is None or crew.options != options:
            crew = activity.crew = Crew(options) if options.persistent else None
        more = recipe.later_epochs(crew, activity.epoch) if endless else None
        tally = Tally(activity.skipped, recipe.job.on_error, Extras.of(self).max_errors)
        run = Run(recipe, Window(recipe.epoch(crew), more, options), options, crew, meter, tally)
        activity.runs.add(weakref.ref(run, activity.runs.discard))
        run.start()
        activity.meter, meter.startup = meter, perf_counter() - began
        if endless:
            return LoaderIterator(run, None, None)
        return LoaderIterator(run, lambda: _length(recipe), activity.promised)


def check_loader(loader: Any) -> None:
    """The checks of a constructor."""
    recipe = loader._loader_recipe(running=False)
    options = _options(loader, recipe)
    check_context(loader.multiprocessing_context, options.num_workers)
    if recipe.lenient:
        return
    if not options.num_workers and loader.prefetch_factor is not None:
        raise ValueError("prefetch_factor needs workers: set num_workers to 1 or more")
    if not options.num_workers and loader.persistent_workers:
        raise ValueError("persistent_workers needs workers: set num_workers to 1 or more")
    loader.prefetch_factor = options.prefetch_factor


def make_recipe(
    loader: BaseLoader,
    front: Front,
    *,
    stream: bool,
    sampler: Any,
    collate: Callable[[Any], Any] | None,
    convert: Callable[[Any], Any],
    pinning: Pinning | None = None,
    **rest: Any,
) -> Recipe:
    """`collate` is None for the front's default, which for single samples is `convert`."""
    batched, extras = loader.batch_sampler is not None, Extras.of(loader)
    if stream and extras.on_error != "raise":
        raise ValueError(
            f"on_error={extras.on_error!r} needs a map-style dataset, because an error ends a "
            "generator: catch it inside __iter__"
        )
    job = Job(
        front=front,
        dataset=loader.dataset,
        stream=stream,
        batched=batched,
        batch_size=loader.batch_size or 1,
        drop_last=loader.drop_last,
        collate=convert if collate is None and not batched else collate,
        worker_init_fn=loader.worker_init_fn,
        pinning=pinning,
        on_error=extras.on_error,
    )
    order = None if stream else loader.batch_sampler if batched else sampler
    samplers = _samplers(loader.batch_sampler, sampler)
    return Recipe(job, order, samplers, default_collate=collate is None, **rest)


def _options(loader: BaseLoader, recipe: Recipe) -> Options:
    options = Options.of(loader, recipe.auto_backend, recipe.finish.staged)
    shared = options.backend == "thread" and options.num_workers > 1
    if shared and recipe.job.stream and not recipe.thread_safe:
        raise ValueError(
            f"several threads cannot share the iterable dataset {type(loader.dataset).__name__}: "
            "torch's get_worker_info and the global generators belong to the whole process, so "
            "samples would be repeated or lost. Use backend='process', or set thread_safe = True "
            "if the dataset shards itself with dataloader.get_worker_info()."
        )
    return options


def _length(recipe: Recipe) -> int:
    job = recipe.job
    if job.stream:
        return count_batches(len(job.dataset), job.batch_size, job.drop_last)
    return len(recipe.order)


def _samplers(batch_sampler: Any, sampler: Any) -> list[Any]:
    inner = getattr(batch_sampler, "sampler", None)
    return [batch_sampler, sampler] + ([] if inner is sampler else [inner])
