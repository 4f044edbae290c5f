"""A loader as it is at one moment, which is all that a front tells the engine."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from dataloader.core.abilities import abilities_of, is_declared_thread_safe
from dataloader.core.options import LoaderOptions
from dataloader.core.spec import FrameworkAdapter, Pinning, WorkerSpec
from dataloader.core.stateful import is_stateful
from dataloader.core.unsupported import Unsupported
from dataloader.core.wrappers import (
    innermost,
    is_frameworks_chain,
    is_stock_wrapper,
    some_datasets_in,
)
from dataloader.engine.frozen import hold_few_images, is_cheap_to_freeze
from dataloader.resume.order import SampleOrder
from dataloader.stats.collector import Circumstances
from dataloader.workers import mps
from dataloader.workers.postprocessing import BatchPostprocessor


class Profiler(NamedTuple):
    """A framework's profiler, in which the wait for each batch is a range."""

    is_on: Callable[[], bool]
    range: Callable[[], AbstractContextManager[Any]]


@dataclass(frozen=True)
class LoaderConfig:
    requested: LoaderOptions
    order: SampleOrder
    default_collate: bool
    postprocessor: BatchPostprocessor | None
    before_first_batch: Callable[[], None] | None = None
    # Paddle ignores the options for workers if there are none, where torch refuses them.
    ignores_unused_options: bool = False
    profiler: Profiler | None = None
    may_be_read_ahead: bool = False  # If so, a trainer may ask for the place one batch back.

    @property
    def spec(self) -> WorkerSpec:
        return self.order.spec

    @cached_property
    def inner_datasets(self) -> list[Any]:
        return inner_datasets(self.spec.dataset, self.spec.adapter.framework)

    @cached_property
    def options(self) -> LoaderOptions:
        """The requested options, with the backend chosen."""
        options = self.requested
        if any(map(mps.is_read_from_device, self.inner_datasets)):
            options = replace(
                options, backend="inline", num_workers=0, prefetch_factor=None, persistent=False
            )
        backend = options.backend
        thread_safe = all(map(is_declared_thread_safe, self.inner_datasets))
        if backend == "auto":
            # A dataset's `thread_safe` does not promise that `collate_fn` stays off Apple's GPU.
            is_declared = thread_safe and (self.default_collate or not mps.may_be_in_use())
            backend = "thread" if is_declared or self._suits_threads() else "process"
        shared_by_threads = backend == "thread" and options.num_workers > 1
        if shared_by_threads and self.spec.iterable and not thread_safe:
            claim = "the dataset shards itself with dataloader.get_worker_info()"
            if self.order.clocks:
                claim = "its sources draw random numbers from dataloader.rng() alone"
            raise ValueError(
                "several threads cannot share the iterable dataset "
                f"{type(self.spec.dataset).__name__}: a framework's get_worker_info and the global "
                "generators belong to the process, so samples would be repeated or lost. Use "
                f"backend='process', or set thread_safe = True if {claim}."
            )
        has_work = self.postprocessor is not None and self.postprocessor.has_work
        staged = has_work and not mps.may_be_in_use()
        return replace(options, backend=backend, staged=staged)

    @property
    def circumstances(self) -> Circumstances:
        spec = self.spec
        return Circumstances(
            length=0 if spec.iterable else length_of(spec.dataset),
            is_batched=spec.batched,
            is_stream=spec.iterable,
            is_remote=spec.reads_ahead,
            scatters_row_groups=self.order.scatters_row_groups,
        )

    def is_loaded_by_library(self, dataset: Any) -> bool:
        """Whether none of the user's code makes the samples of a dataset inside the wrappers."""
        if is_declared_thread_safe(dataset) or is_stateful(dataset):
            return False
        if _is_library_code(dataset):
            return True
        batch_loader = self.spec.adapter.find_batch_loader(dataset, None)
        return not isinstance(batch_loader, Unsupported) and batch_loader.library_only

    def _suits_threads(self) -> bool:
        if not self.default_collate or self.spec.worker_init_fn is not None:
            return False
        datasets = some_datasets_in(self.spec.dataset)
        if any(abilities_of(each).makes_many_requests() for each in datasets):
            return False
        if not is_cheap_to_freeze(list(filter(_is_library_code, self.inner_datasets))):
            return False
        if not hold_few_images(self.inner_datasets):
            return False
        if all(_is_library_code(d) or is_declared_thread_safe(d) for d in self.inner_datasets):
            return True
        batch_loader = self.spec.batch_loader()
        return not isinstance(batch_loader, Unsupported) and batch_loader.library_only


def make_spec(
    loader: Any,
    options: LoaderOptions,
    adapter: FrameworkAdapter,
    iterable: bool,
    collate_fn: Callable[[Any], Any] | None,
    pinning: Pinning | None = None,
    sends_levels: bool = False,
) -> WorkerSpec:
    if iterable and options.on_error != "raise":
        raise ValueError(
            f"on_error={options.on_error!r} needs a map-style dataset, because an error ends a "
            "generator: catch it inside __iter__"
        )
    return WorkerSpec(
        adapter=adapter,
        dataset=loader.dataset,
        iterable=iterable,
        batched=loader.batch_sampler is not None,
        batch_size=loader.batch_size or 1,
        drop_last=loader.drop_last,
        collate_fn=collate_fn,
        worker_init_fn=loader.worker_init_fn,
        pinning=pinning,
        on_error=options.on_error,
        # The work of a lost Ray actor must come out the same on another.
        seeded=options.seed is not None or options.backend == "ray",
        fuse=options.fuse,
        sends_levels=sends_levels,
        reads_ahead=not iterable and _has_remote_part(loader.dataset),
    )


def inner_datasets(dataset: Any, framework: str) -> list[Any]:
    """List the datasets in the framework's wrappers. One that has `thread_safe` speaks for all.

    The framework's own chain counts as one dataset, and so keeps its processes. Its streams may ask
    the framework's `get_worker_info`, which does not answer on a thread.
    """

    def enters(each: Any) -> bool:
        if hasattr(each, "thread_safe") or is_frameworks_chain(each):
            return False
        return is_stock_wrapper(each, framework)

    return innermost(dataset, enters)


def length_of(dataset: Any) -> int:
    with suppress(Exception):  # With a sampler, a dataset needs none.
        return len(dataset)
    return 0


def _is_library_code(dataset: Any) -> bool:
    return abilities_of(dataset).is_library_code()


def _has_remote_part(dataset: Any) -> bool:
    return any(abilities_of(each).is_remote() for each in some_datasets_in(dataset))
