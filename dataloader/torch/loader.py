"""`DataLoader`: torch's interface on this library's engine."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
import torch.utils.data as base

from dataloader.core.fetch import Job
from dataloader.core.options import check_order
from dataloader.engine.base import BaseLoader
from dataloader.torch.collate import default_collate, default_convert
from dataloader.torch.pinning import pinner
from dataloader.torch.samplers import BatchSampler, RandomSampler, SequentialSampler, draw_seed

_T_co = TypeVar("_T_co", covariant=True)


class DataLoader(BaseLoader, base.DataLoader[_T_co]):  # type: ignore[misc]
    """Batches of tensors from a dataset, with the arguments of `torch.utils.data.DataLoader`.

    It derives from torch's class only because frameworks test for that type.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Iterable[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        backend: str = "auto",
    ) -> None:
        check_order(batch_size, shuffle, sampler, batch_sampler, drop_last)
        if isinstance(dataset, base.IterableDataset) or not hasattr(dataset, "__getitem__"):
            raise TypeError(
                f"{type(dataset).__name__} is not a map-style dataset, "
                "and iterable datasets are not supported"
            )
        if sampler is None and shuffle:
            sampler = RandomSampler(dataset, generator=generator)
        elif sampler is None:
            sampler = SequentialSampler(dataset)
        if batch_sampler is not None:
            batch_size = None
        elif batch_size is not None:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        if collate_fn is None:
            collate_fn = default_convert if batch_sampler is None else default_collate

        self.dataset = dataset
        self.batch_size = batch_size
        self.sampler = sampler
        self.batch_sampler = batch_sampler
        self.num_workers = num_workers
        self.collate_fn = collate_fn
        self.pin_memory = pin_memory
        self.drop_last = drop_last
        self.timeout = timeout
        self.worker_init_fn = worker_init_fn
        self.generator = generator
        self.prefetch_factor = prefetch_factor
        self.persistent_workers = persistent_workers
        self.pin_memory_device = pin_memory_device
        self.in_order = in_order
        self.backend = backend
        self._check()
        self.multiprocessing_context = multiprocessing_context

        # Frameworks read these private attributes of torch's.
        self._dataset_kind = base._DatasetKind.Map
        self._iterator = None
        # The base class has the same name, so this arms its guard against changing the order.
        self.__initialized = True

    def _draw_seed(self) -> int:
        return draw_seed(self.generator)

    def _job(self) -> Job:
        # Look through subsets, so that a split of an image list keeps the tuned path.
        dataset, lookups = self.dataset, []
        while type(dataset) is base.Subset and self.batch_sampler is not None:
            lookups.append(dataset.indices)
            dataset = dataset.dataset
        return Job(
            dataset=dataset,
            lookups=lookups,
            batched=self.batch_sampler is not None,
            collate=self.collate_fn,
            filler=self._filler(dataset, default_collate, base.default_collate),
            adopt=torch.from_numpy,
            setup=[] if self.worker_init_fn is None else [self.worker_init_fn],
            finish=pinner() if self.pin_memory else None,
        )
