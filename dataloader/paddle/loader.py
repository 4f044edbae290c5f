"""`DataLoader`: Paddle's interface on this library's engine."""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np
import paddle
import paddle.io as base
from paddle.io.dataloader.collate import default_collate_fn

from dataloader.core.generators import DerivedSeeds
from dataloader.core.options import (
    LoaderOptions,
    check_stream,
    read_extras,
    resolve_workers,
    set_extras,
)
from dataloader.core.spec import FrameworkAdapter
from dataloader.core.stored import Keys
from dataloader.engine.base import BaseLoader, check_loader
from dataloader.engine.config import LoaderConfig, make_spec
from dataloader.engine.iterator import LoaderIterator
from dataloader.generic.loader import unchanged
from dataloader.paddle.samplers import BatchSampler, PaddleSamplerRules, SequenceSampler, require
from dataloader.paddle.tensors import PaddlePostprocessor, as_places, collate_into, for_executor
from dataloader.resume.order import SampleOrder
from dataloader.streams.base import SeatedStream
from dataloader.vision.finder import BatchLoaderFinder

_ADAPTER = FrameworkAdapter(
    framework="paddle",
    collate=collate_into,
    from_array=unchanged,
    find_batch_loader=BatchLoaderFinder("paddle"),
)


class _NoLength(ValueError, TypeError):
    """Paddle raises the first, and `list(loader)` needs the second."""


class DataLoader(BaseLoader, base.DataLoader):
    """Load batches of Paddle tensors, in place of `paddle.io.DataLoader`.

    It has the methods of `dataloader.DataLoader`. It derives from Paddle's class, because
    `paddle.Model` tests for that type.

    Args:
        dataset: An object with `__getitem__` and `__len__`, or an `IterableDataset`.
        feed_list: The variables that name a batch's tensors in static mode.
        places: The place, or the list of places, that batches are put on.
        return_list: Whether a batch is a list. In static mode it can be a dict by name instead.
        batch_sampler: The list of indices for each batch. It takes the place of the next three.
        batch_size: The number of samples in a batch. With None, samples come one by one.
        shuffle: Whether each epoch has a new random order.
        drop_last: Whether to leave out a last batch that is too small.
        collate_fn: The function that makes a batch from a list of samples.
        num_workers: The number of workers that load ahead, or "auto" for one on each core.
        use_buffer_reader: Whether batches are copied to a GPU ahead of the loop.
        reader_buffer_size, use_shared_memory: These are accepted and ignored.
        prefetch_factor: The number of batches that each worker loads ahead.
        timeout: The seconds to wait for one batch before `WorkerTimeoutError`, or 0 for no limit.
        worker_init_fn: A function that each worker calls with its id when it starts.
        persistent_workers: Whether to keep the workers between epochs.
        device: A place or its name. It takes the place of `places`.
        multiprocessing_context, in_order, backend, batch_transform: These are as for
            `dataloader.DataLoader`.
        on_error, max_errors, seed, fuse: These are as for `dataloader.DataLoader`.
        cache, cache_size: These keep decoded images for later epochs, as they do there.
    """

    _stored_as: ClassVar[Keys] = {"_DataLoader__derived_seeds": "derived seeds"}

    def __init__(
        self,
        dataset: Any,
        feed_list: Sequence[Any] | None = None,
        places: Any = None,
        return_list: bool = True,
        batch_sampler: Iterable[Iterable[Any]] | None = None,
        batch_size: int | None = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        collate_fn: Callable[[Any], Any] | None = None,
        num_workers: int | Literal["auto"] = 0,
        use_buffer_reader: bool = True,
        reader_buffer_size: int = 2,
        prefetch_factor: int = 2,
        use_shared_memory: bool = True,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        persistent_workers: bool = False,
        *,
        multiprocessing_context: Any = None,
        in_order: bool = True,
        backend: str = "auto",
        batch_transform: Callable[[Any], Any] | None = None,
        device: Any = None,
        on_error: str = "raise",
        max_errors: int | None = 100,
        seed: int | None = None,
        fuse: bool = True,
        cache: str | os.PathLike[str] | Literal[False] | None = None,
        cache_size: float | None = None,
    ) -> None:
        workers = resolve_workers(num_workers)
        require(workers >= 0, f"num_workers must be 0 or more, not {num_workers}")
        require(prefetch_factor > 0, f"prefetch_factor must be 1 or more, not {prefetch_factor}")
        require(timeout >= 0, f"timeout must be 0 or more seconds, not {timeout}")
        named = return_list or paddle.in_dynamic_mode() or feed_list is not None
        require(named, "return_list=False needs a feed_list, which names the tensors")
        if places is not None and device is not None:
            raise ValueError("pass either places or device: both say where the batches go")
        stream = isinstance(dataset, base.IterableDataset | SeatedStream)
        if stream:
            check_stream(shuffle, None, batch_sampler)
        if batch_sampler is not None:
            alone = batch_size == 1 and not shuffle and not drop_last
            require(alone, "with a batch_sampler, leave out batch_size, shuffle and drop_last")
            batch_size = None
        elif batch_size is not None:
            # With an iterable dataset, the batch sampler only marks the loader as batched.
            source = range(0) if stream else dataset
            batch_sampler = BatchSampler(
                dataset=source, shuffle=shuffle, batch_size=batch_size, drop_last=drop_last
            )

        self.dataset = dataset
        self.feed_list = feed_list
        self.places = as_places(places)
        self.return_list = return_list
        self.batch_sampler = batch_sampler
        self.batch_size = batch_size
        self.drop_last = drop_last
        self.collate_fn = collate_fn
        self.num_workers = workers
        self.use_buffer_reader = use_buffer_reader
        self.reader_buffer_size = reader_buffer_size
        self.prefetch_factor = prefetch_factor
        self.use_shared_memory = use_shared_memory and workers > 0
        self.timeout = timeout
        self.worker_init_fn = worker_init_fn
        self.persistent_workers = persistent_workers
        self.multiprocessing_context = multiprocessing_context
        self.in_order = in_order
        set_extras(
            self,
            backend=backend,
            batch_transform=batch_transform,
            device=device,
            on_error=on_error,
            max_errors=max_errors,
            seed=seed,
            fuse=fuse,
            cache=cache,
            cache_size=cache_size,
        )

        # Paddle's own code reads these.
        self.dataset_kind = int(stream)
        self.auto_collate_batch = batch_sampler is not None
        self.pin_memory = False

        self.__derived_seeds = DerivedSeeds()
        check_loader(self)

    def __len__(self) -> int:
        if self.dataset_kind:
            raise _NoLength("a loader over an iterable dataset has no length")
        return super().__len__()

    def __iter__(self) -> Any:
        return self.__for_mode(super().__iter__())

    def __call__(self) -> Any:
        return iter(self)

    def cycle(self) -> Any:
        """Return an endless iterator, which reshuffles for each epoch and keeps its workers."""
        return self.__for_mode(super().cycle())

    def _loader_config(self, running: bool) -> LoaderConfig:
        options = LoaderOptions.of(self)
        batched = self.batch_sampler is not None
        is_default = self.collate_fn is None or (batched and self.collate_fn is default_collate_fn)
        default = None if batched else unchanged
        iterable = bool(self.dataset_kind)
        collate = default if is_default else self.collate_fn
        order = SampleOrder(
            spec=make_spec(self, options, _ADAPTER, iterable, collate),
            rules=PaddleSamplerRules(),
            sampler=None if batched or iterable else SequenceSampler(self.dataset),
            batch_sampler=self.batch_sampler,
            seed=options.seed,
            draw_seed=partial(_draw_seed, self.__derived_seeds),
        )
        postprocessor = PaddlePostprocessor(
            options.batch_transform,
            self.__places()[0],
            ahead=self.use_buffer_reader or options.device is not None,
            borrowed=not (is_default and batched),
        )
        return LoaderConfig(options, order, is_default, postprocessor, ignores_unused_options=True)

    def __places(self) -> list[Any]:
        device = read_extras(self)["device"]
        return as_places(self.places if device is None else device)

    def __for_mode(self, batches: LoaderIterator) -> Any:
        if paddle.in_dynamic_mode():
            return batches
        names = None if self.return_list else [value.name for value in self.feed_list or ()]
        return _Feeds(batches, self.__places(), names)


def _draw_seed(derive: DerivedSeeds, has_workers: bool) -> int:
    """Paddle draws from NumPy's global generator only if it has workers."""
    return int(np.random.randint(sys.maxsize, dtype=np.int64)) if has_workers else derive()


class _Feeds(LoaderIterator):
    """In static mode, each step takes one batch for each place."""

    def __init__(self, batches: LoaderIterator, places: list[Any], names: list[str] | None) -> None:
        vars(self).update(vars(batches))
        self._places = places
        self._names = names

    def __next__(self) -> Any:
        feeds = []
        try:
            for place in self._places:
                batch = super().__next__()
                try:
                    feeds.append(for_executor(batch, place, self._names))
                except Exception:
                    self.close()  # Every batch would fail alike.
                    raise
        except StopIteration:
            pass
        if not feeds:
            raise StopIteration
        return feeds[0] if self._names is None and len(self._places) == 1 else feeds
