"""What every loader does, whichever framework it serves."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any, TypeVar

from dataloader.core.job import Front, Job, Pinning
from dataloader.core.options import Options, check_context, check_count
from dataloader.engine.activity import Activity
from dataloader.engine.checkpoint import Checkpoint
from dataloader.engine.extras import Extras
from dataloader.engine.iterator import LoaderIterator
from dataloader.engine.lifecycle import close_together
from dataloader.engine.recipe import Recipe
from dataloader.engine.skips import Skipped
from dataloader.engine.stats import Meter, Stats

_L = TypeVar("_L", bound="BaseLoader")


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
    seed: Any = None
    skipped = _SkippedSamples()

    def __iter__(self) -> LoaderIterator:
        return self.__start(endless=False)

    def __len__(self) -> int:
        recipe = self._loader_recipe(running=False)
        if recipe.job.stream:
            self.__activity.promised = len(self.dataset)
        return recipe.length()

    def cycle(self) -> LoaderIterator:
        """An endless iterator: epoch after epoch, reshuffled, on the same workers."""
        return self.__start(endless=True)

    def set_epoch(self, epoch: int) -> None:
        """Choose the next epoch, and tell the samplers and the dataset if they have `set_epoch`."""
        number = check_count("epoch", epoch, 0)
        self.__activity.timeline.set_epoch(self._loader_recipe(running=False), number)

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch that the latest iterator has delivered."""
        recipe, activity = self._loader_recipe(running=False), self.__activity
        failed = 0 if activity.tally is None else activity.tally.count
        return activity.timeline.save(recipe, _options(self, recipe), failed).to_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Make the next loop go on from a saved place. An empty dict changes nothing."""
        if state_dict != {}:
            self._loader_resume(Checkpoint.from_dict(state_dict))

    def _loader_resume(self, state: Checkpoint, driven: bool = False) -> None:
        recipe = self._loader_recipe(running=False)
        self.__activity.timeline.load(recipe, _options(self, recipe), state, driven)
        self._loader_release()  # their copies of the dataset are out of date

    def _loader_release(self) -> None:
        """Persistent workers end once no iterator needs them."""
        self.__activity.crew = None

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
        return {**vars(self), "_loader_activity": Activity(copy.copy(self.__activity.timeline))}

    def _loader_recipe(self, running: bool) -> Recipe:
        """Describe the loader as it is now. Unless `running`, touch no device and do not warn."""
        raise NotImplementedError

    @property
    def __activity(self) -> Activity:
        activity: Activity = vars(self).get("_loader_activity") or vars(self).setdefault(
            "_loader_activity", Activity()
        )
        return activity

    def __start(self, endless: bool) -> LoaderIterator:
        began = perf_counter()
        recipe, activity = self._loader_recipe(running=True), self.__activity
        options = _options(self, recipe)
        if options.timeout and not options.num_workers and not recipe.lenient:
            raise ValueError("timeout needs workers: set num_workers to 1 or more")
        if not options.num_workers:
            options = replace(options, timeout=0)
        start = partial(activity.start, recipe, options, Extras.of(self).max_errors, endless)
        confirm = partial(activity.confirm, recipe, start)
        if endless:
            return LoaderIterator(start(began), None, None, confirm)
        return LoaderIterator(start(began), recipe.length, activity.promised, confirm)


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
        # A lost actor's work must come out the same on another.
        seeded=extras.seed is not None or (loader.backend == "ray" and loader.num_workers > 0),
    )
    order = None if stream else loader.batch_sampler if batched else sampler
    samplers = _samplers(loader.batch_sampler, sampler)
    return Recipe(job, order, samplers, default_collate=collate is None, seed=extras.seed, **rest)


def _options(loader: BaseLoader, recipe: Recipe) -> Options:
    options = Options.of(loader, recipe.auto_backend, recipe.finish.staged)
    shared = options.backend == "thread" and options.num_workers > 1
    if shared and recipe.job.stream and not recipe.thread_safe:
        raise ValueError(
            f"several threads cannot share the iterable dataset {type(loader.dataset).__name__}: "
            "a framework's get_worker_info and the global generators belong to the process, so "
            "samples would be repeated or lost. Use backend='process', or set thread_safe = True "
            "if the dataset shards itself with dataloader.get_worker_info()."
        )
    return options


def _samplers(batch_sampler: Any, sampler: Any) -> list[Any]:
    found = [batch_sampler, sampler]
    for outer in (batch_sampler, sampler):
        if hasattr(outer, "process_index"):  # accelerate's shard of a batch sampler
            found.append(outer := getattr(outer, "batch_sampler", None))
        elif outer is sampler:
            break
        found.append(getattr(outer, "sampler", None))
    return list({id(each): each for each in found if each is not None}.values())
