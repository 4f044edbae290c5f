"""The loader for programs without a framework."""

from collections.abc import Callable, Iterable
from typing import Any

from dataloader.core.collate import numpy_collate
from dataloader.core.fetch import Job
from dataloader.core.options import check_order
from dataloader.core.order import Batches, Indices
from dataloader.core.task import draw_seed
from dataloader.engine.base import BaseLoader


def _unchanged(value: Any) -> Any:
    return value


class Loader(BaseLoader):
    """Batches of NumPy arrays from anything with `__getitem__` and `__len__`.

    The arguments mean what they mean for `DataLoader`. Shuffling and `Preprocess` are seeded
    from NumPy's global generator.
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
        *,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        backend: str = "auto",
    ) -> None:
        check_order(batch_size, shuffle, sampler, batch_sampler, drop_last)
        if not hasattr(dataset, "__getitem__"):
            raise TypeError(f"a dataset needs __getitem__, which {type(dataset).__name__} lacks")
        self.dataset = dataset
        self.batch_size = batch_size if batch_sampler is None else None
        self.drop_last = drop_last
        self.sampler = Indices(dataset, bool(shuffle)) if sampler is None else sampler
        self.batch_sampler = batch_sampler
        if self.batch_size is not None:
            self.batch_sampler = Batches(self.sampler, self.batch_size, drop_last)
        default = _unchanged if self.batch_sampler is None else numpy_collate
        self.collate_fn = default if collate_fn is None else collate_fn
        self.num_workers = num_workers
        self.timeout = timeout
        self.worker_init_fn = worker_init_fn
        self.prefetch_factor = prefetch_factor
        self.persistent_workers = persistent_workers
        self.backend = backend
        self._check()

    def _draw_seed(self) -> int:
        return draw_seed()

    def _job(self) -> Job:
        return Job(
            dataset=self.dataset,
            lookups=(),
            batched=self.batch_sampler is not None,
            collate=self.collate_fn,
            filler=self._filler(self.dataset, numpy_collate),
            adopt=_unchanged,
            setup=[] if self.worker_init_fn is None else [self.worker_init_fn],
            finish=None,
        )
