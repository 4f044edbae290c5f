"""`DataLoader`: Paddle's interface on this library's engine."""

import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import paddle
import paddle.io as base
from paddle.io.dataloader.collate import default_collate_fn

from dataloader.core.job import Front
from dataloader.core.options import check_stream
from dataloader.core.task import QuietSeeds
from dataloader.engine.base import BaseLoader, check_loader, make_recipe
from dataloader.engine.extras import Extras
from dataloader.engine.iterator import LoaderIterator
from dataloader.engine.loader import unchanged
from dataloader.engine.recipe import Recipe
from dataloader.paddle.datasets import WRAPPERS
from dataloader.paddle.orders import PaddleOrders
from dataloader.paddle.samplers import BatchSampler, SequenceSampler, require
from dataloader.paddle.tensors import PaddleFinish, as_places, collate_into, for_executor

FRONT = Front(collate_into, unchanged, WRAPPERS.unwrap, {}, orders=PaddleOrders())


class _NoLength(ValueError, TypeError):
    """Paddle raises the first, and `list(loader)` needs the second."""


class DataLoader(BaseLoader, base.DataLoader):
    """Batches of Paddle tensors, with the arguments of `paddle.io.DataLoader`.

    It derives from Paddle's class only because `paddle.Model` tests for that type.
    """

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
        num_workers: int = 0,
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
    ) -> None:
        require(num_workers >= 0, f"num_workers must be 0 or more, not {num_workers}")
        require(prefetch_factor > 0, f"prefetch_factor must be 1 or more, not {prefetch_factor}")
        require(timeout >= 0, f"timeout must be 0 or more seconds, not {timeout}")
        named = return_list or paddle.in_dynamic_mode() or feed_list is not None
        require(named, "return_list=False needs a feed_list, which names the tensors")
        if places is not None and device is not None:
            raise ValueError("pass either places or device: both say where the batches go")
        if stream := isinstance(dataset, base.IterableDataset):
            check_stream(shuffle, None, batch_sampler)
        if batch_sampler is not None:
            alone = batch_size == 1 and not shuffle and not drop_last
            require(alone, "with a batch_sampler, leave out batch_size, shuffle and drop_last")
            batch_size = None
        elif batch_size is not None:
            # A stream's only marks the loader as batched.
            source = range(0) if stream else dataset
            batch_sampler = BatchSampler(source, None, shuffle, batch_size, drop_last)

        self.dataset = dataset
        self.feed_list = feed_list
        self.places = as_places(places)
        self.return_list = return_list
        self.batch_sampler = batch_sampler
        self.batch_size = batch_size
        self.drop_last = drop_last
        self.collate_fn = collate_fn
        self.num_workers = num_workers
        self.use_buffer_reader = use_buffer_reader
        self.reader_buffer_size = reader_buffer_size
        self.prefetch_factor = prefetch_factor
        self.use_shared_memory = use_shared_memory and num_workers > 0
        self.timeout = timeout
        self.worker_init_fn = worker_init_fn
        self.persistent_workers = persistent_workers
        self.multiprocessing_context = multiprocessing_context
        self.in_order = in_order
        self.backend = backend
        Extras(batch_transform, device, on_error, max_errors, seed).attach(self)

        # Paddle's own code reads these.
        self.dataset_kind = int(stream)
        self.auto_collate_batch = batch_sampler is not None
        self.pin_memory = False

        self.__quiet = QuietSeeds()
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
        """An endless iterator: epoch after epoch, reshuffled, on the same workers."""
        return self.__for_mode(super().cycle())

    def _loader_recipe(self, running: bool) -> Recipe:
        extras, batched = Extras.of(self), self.batch_sampler is not None
        default = self.collate_fn is None or (batched and self.collate_fn is default_collate_fn)
        return make_recipe(
            self,
            FRONT,
            stream=bool(self.dataset_kind),
            sampler=None if batched or self.dataset_kind else SequenceSampler(self.dataset),
            collate=None if default else self.collate_fn,
            convert=unchanged,
            sources=WRAPPERS.sources(self.dataset),
            finish=PaddleFinish(
                extras.batch_transform,
                self.__places()[0],
                ahead=self.use_buffer_reader or extras.device is not None,
                borrowed=not (default and batched),
            ),
            draw_seed=partial(_draw_seed, self.__quiet),
            lenient=True,
        )

    def __places(self) -> list[Any]:
        device = Extras.of(self).device
        return as_places(self.places if device is None else device)

    def __for_mode(self, batches: LoaderIterator) -> Any:
        if paddle.in_dynamic_mode():
            return batches
        names = None if self.return_list else [value.name for value in self.feed_list or ()]
        return _Feeds(batches, self.__places(), names)


def _draw_seed(quiet: QuietSeeds, workers: bool) -> int:
    return int(np.random.randint(sys.maxsize, dtype=np.int64)) if workers else quiet()


class _Feeds(LoaderIterator):
    """In static mode, each step takes one batch for each place."""

    def __init__(self, batches: LoaderIterator, places: list[Any], names: list[str] | None) -> None:
        vars(self).update(vars(batches))
        self._places, self._names = places, names

    def __next__(self) -> Any:
        feeds = []
        try:
            for place in self._places:
                batch = super().__next__()
                try:
                    feeds.append(for_executor(batch, place, self._names))
                except Exception:
                    self.close()  # every batch would fail alike
                    raise
        except StopIteration:
            pass
        if not feeds:
            raise StopIteration
        return feeds[0] if self._names is None and len(self._places) == 1 else feeds
