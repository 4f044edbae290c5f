"""What every loader does, whichever framework it serves."""

from functools import partial
from time import perf_counter
from typing import Any, ClassVar, NamedTuple, TypeVar

from dataloader.core.batch_loader import BatchLoader
from dataloader.core.compiling import uncompiled
from dataloader.core.imports import is_library_module
from dataloader.core.options import PASSED, check_context, check_count, resolve_workers
from dataloader.core.stored import Keys, Stored
from dataloader.core.unsupported import Unsupported
from dataloader.engine.config import LoaderConfig
from dataloader.engine.iterator import LoaderIterator
from dataloader.engine.loops import LoaderLoops
from dataloader.engine.skips import Skipped
from dataloader.pixels.choosing import warn_of_missing_extension
from dataloader.resume.checkpoint import Checkpoint
from dataloader.resume.tracker import EpochTracker
from dataloader.stats.budget import TimingBudget
from dataloader.stats.collector import StatsCollector
from dataloader.stats.report import Stats
from dataloader.stats.summary import summarize

_L = TypeVar("_L", bound="BaseLoader")
_LOOPS = "_loader_activity"


class Bookmark(NamedTuple):
    epochs: EpochTracker
    failed_samples: int


class _SkippedSamples:
    """Each sample that `on_error` has let pass, once, as `(index, error)`.

    This is not a property, because a subclass may assign an attribute of this name.
    """

    def __get__(self, loader: Any, kind: type | None = None) -> list[Skipped]:
        loops = None if loader is None else vars(loader).get(_LOOPS)
        return [] if loops is None else list(loops.skipped.values())


class _UnsetOption:
    """It is None. A subclass lacks it, since that may ask `hasattr` about a cache of its own."""

    def __set_name__(self, kind: type, name: str) -> None:
        self._name = name

    def __get__(self, loader: Any, kind: type) -> None:
        if not is_library_module(kind.__module__):
            raise AttributeError(f"{kind.__name__!r} object has no attribute {self._name!r}")


class BaseLoader(Stored):
    """A front sets the attributes, calls `check_loader` and defines `_loader_config`.

    Users subclass loaders, so the private names here are mangled or start with `_loader`.
    """

    _stored_as: ClassVar[Keys] = {_LOOPS: "epochs", PASSED: "options"}

    dataset: Any
    sampler: Any
    batch_sampler: Any
    backend: str = "auto"
    batch_transform: Any = None
    device: Any = None
    on_error: Any = "raise"
    max_errors: Any = 100
    seed: Any = None
    fuse: Any = True
    cache: Any = _UnsetOption()
    cache_size: Any = _UnsetOption()
    skipped = _SkippedSamples()

    def __iter__(self) -> LoaderIterator:
        return self.__start(endless=False)

    @uncompiled
    def __len__(self) -> int:
        config = self._loader_config(running=False)
        if config.spec.iterable:
            self.__loops.reported_length = len(self.dataset)
        return config.order.length()

    def cycle(self) -> LoaderIterator:
        """Return an endless iterator, which reshuffles for each epoch and keeps its workers."""
        return self.__start(endless=True)

    @uncompiled
    def set_epoch(self, epoch: int) -> None:
        """Choose the next epoch, and tell the samplers and the dataset if they have `set_epoch`.

        Args:
            epoch: The epoch's number, counted from 0.
        """
        number = check_count("epoch", epoch, 0)
        self.__loops.epochs.set_epoch(self._loader_config(running=False).order, number)

    def state_dict(self) -> dict[str, Any]:
        """Return the place after the last batch that the latest iterator has delivered.

        It is a small dict of plain values. Save it beside the model's, and pass it to
        `load_state_dict` to resume.
        """
        return self._loader_state(self._loader_bookmark())

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Make the next loop go on from a saved place.

        Args:
            state_dict: What `state_dict` returned. An empty dict changes nothing.

        Raises:
            DataLoaderError: The state is damaged, or is from a loader with another order.
        """
        if state_dict != {}:
            self._loader_resume(Checkpoint.from_dict(state_dict))

    def stats(self) -> Stats:
        """Report on the latest loop. Print the result to see where the time went."""
        collector = self.__loops.collector
        if collector is None:
            config = self._loader_config(running=False)
            route = self._loader_route(config)
            collector = StatsCollector(config.options, route, config.circumstances, TimingBudget())
        return summarize(collector, self.__loops.cache_remedy)

    @uncompiled
    def close(self) -> None:
        """End this loader's iterators and join its workers. Iterating again starts new ones."""
        self.__loops.close()

    def __enter__(self: _L) -> _L:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, resolve_workers(value) if name == "num_workers" else value)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), _LOOPS: LoaderLoops(self.__loops.epochs.for_copy())}

    def _loader_config(self, running: bool) -> LoaderConfig:
        """Describe the loader as it is now. Unless `running`, touch no device and do not warn."""
        raise NotImplementedError

    def _loader_route(self, config: LoaderConfig) -> BatchLoader | Unsupported:
        return config.spec.batch_loader()

    def _loader_bookmark(self, behind: bool = False) -> Bookmark:
        """Note the present place, or that before the last batch. It costs less than a state."""
        loops = self.__loops
        failed = 0 if loops.error_budget is None else loops.error_budget.failed_samples
        return Bookmark((behind and loops.epochs.previous) or loops.epochs.frozen(), failed)

    @uncompiled
    def _loader_state(self, place: Bookmark) -> dict[str, Any]:
        config = self._loader_config(running=False)
        return place.epochs.save(config.order, config.options, place.failed_samples).to_dict()

    @uncompiled
    def _loader_resume(self, state: Checkpoint, by_trainer: bool = False) -> None:
        config = self._loader_config(running=False)
        self.__loops.epochs.load(config.order, config.options, state, by_trainer)
        self._loader_release_workers()  # Their copies of the dataset are out of date.

    def _loader_open_cache(self, config: LoaderConfig) -> None:
        """A new loader joins the cache of the one that it replaces, before that one goes."""
        if config.options.cache is not None:
            self.__loops.cache.follow(config)

    def _loader_release_workers(self) -> None:
        """Let persistent workers end once no iterator needs them."""
        self.__loops.persistent_pool = None

    @property
    def __loops(self) -> LoaderLoops:
        return loops_of(self)

    @uncompiled
    def __start(self, endless: bool) -> LoaderIterator:
        began = perf_counter()
        config = self._loader_config(running=True)
        loops = self.__loops
        options = config.options
        if options.timeout and not options.num_workers and not config.ignores_unused_options:
            raise ValueError("timeout needs workers: set num_workers to 1 or more")
        prefetcher = loops.start(config, endless, began)
        confirm = partial(loops.confirm, config, endless)
        length = None if endless else config.order.length
        reported = None if endless else loops.reported_length
        remember = loops.epochs.remember if config.may_be_read_ahead else None
        return LoaderIterator(
            prefetcher,
            confirm=confirm,
            length=length,
            reported_length=reported,
            profiler=config.profiler,
            remember=remember,
        )


def loops_of(loader: Any) -> LoaderLoops:
    loops: LoaderLoops = vars(loader).get(_LOOPS) or vars(loader).setdefault(_LOOPS, LoaderLoops())
    return loops


@uncompiled
def check_loader(loader: Any) -> None:
    """Check a new loader's arguments, so that a mistake shows in its constructor."""
    config = loader._loader_config(running=False)
    options = config.options
    config.order.watch_for_set_epoch()
    loader._loader_open_cache(config)
    requested = config.requested
    check_context(loader.multiprocessing_context, requested.num_workers)
    if options.fuse and not options.shares_dataset:
        warn_of_missing_extension()
    if config.ignores_unused_options:
        return
    if not requested.num_workers and loader.prefetch_factor is not None:
        raise ValueError(
            "prefetch_factor option could only be specified in multiprocessing: it needs workers, "
            "so set num_workers to 1 or more"
        )
    if not requested.num_workers and loader.persistent_workers:
        raise ValueError("persistent_workers option needs num_workers > 0: set it to 1 or more")
    loader.prefetch_factor = requested.prefetch_factor
