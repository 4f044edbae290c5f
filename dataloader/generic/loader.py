"""The loader for programs without a framework."""

import os
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Literal

from dataloader.core.options import LoaderOptions, check_order, check_stream, set_extras
from dataloader.core.seeds import draw_numpy_seed
from dataloader.core.spec import FrameworkAdapter
from dataloader.core.stored import Keys
from dataloader.engine.base import BaseLoader, check_loader
from dataloader.engine.config import LoaderConfig, make_spec
from dataloader.resume.order import SampleOrder
from dataloader.sampling.samplers import IndexBatchSampler, IndexSampler
from dataloader.sampling.trainers import TrainerSamplerRules
from dataloader.streams.source import is_stream
from dataloader.vision.finder import BatchLoaderFinder
from dataloader.workers.collate import numpy_collate
from dataloader.workers.postprocessing import BatchPostprocessor


def unchanged(value: Any) -> Any:
    return value


_ADAPTER = FrameworkAdapter(
    framework="numpy",
    collate=numpy_collate,
    from_array=unchanged,
    find_batch_loader=BatchLoaderFinder("numpy"),
)


def _is_iterable(dataset: Any) -> bool:
    if not hasattr(dataset, "__getitem__") and not isinstance(dataset, Iterable):
        raise TypeError(f"a dataset needs __getitem__ or __iter__, which {dataset!r} lacks")
    return is_stream(dataset)


class Loader(BaseLoader):
    """Load batches of NumPy arrays, without importing torch.

    It has the methods of `DataLoader`. Without `seed`, the order, `Preprocess` and the workers
    are seeded from NumPy's global generator.

    Args:
        dataset: An object with `__getitem__` and `__len__`, or with `__iter__`.
        batch_size, shuffle, sampler, batch_sampler, drop_last, collate_fn: These choose and form
            the batches, as for `DataLoader`.
        num_workers, backend, prefetch_factor, persistent_workers, in_order: These say where and
            how far ahead the loading runs, as for `DataLoader`.
        timeout, worker_init_fn, multiprocessing_context: These are as for `DataLoader`.
        batch_transform, on_error, max_errors, seed, fuse: These are as for `DataLoader`.
        cache, cache_size: These keep decoded images for later epochs, as for `DataLoader`.
        device: It can only be "cpu".

    Example:
        >>> from dataloader import Loader
        >>> list(Loader(range(4), batch_size=2))
        [array([0, 1]), array([2, 3])]
    """

    _stored_as: ClassVar[Keys] = {"_Loader__stream": "is iterable"}

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Iterable[Any]] | None = None,
        num_workers: int | Literal["auto"] = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        *,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        multiprocessing_context: Any = None,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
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
        check_order(batch_size, shuffle, sampler, batch_sampler, drop_last)
        self.__stream = _is_iterable(dataset)
        if self.__stream:
            check_stream(shuffle, sampler, batch_sampler)
        self.dataset = dataset
        self.batch_size = batch_size if batch_sampler is None else None
        self.drop_last = drop_last
        self.sampler = IndexSampler(dataset, bool(shuffle)) if sampler is None else sampler
        self.batch_sampler = batch_sampler
        if self.batch_size is not None:
            self.batch_sampler = IndexBatchSampler(self.sampler, self.batch_size, drop_last)
        default = unchanged if self.batch_sampler is None else numpy_collate
        self.collate_fn = default if collate_fn is None else collate_fn
        self.num_workers = num_workers
        self.timeout = timeout
        self.worker_init_fn = worker_init_fn
        self.multiprocessing_context = multiprocessing_context
        self.prefetch_factor = prefetch_factor
        self.persistent_workers = persistent_workers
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
        check_loader(self)

    def _loader_config(self, running: bool) -> LoaderConfig:
        options = LoaderOptions.of(self)
        batched = self.batch_sampler is not None
        if options.device is not None and str(options.device) != "cpu":
            raise ValueError(
                f"NumPy batches cannot be on device={options.device!r}: use a DataLoader, or copy "
                "them in a batch_transform"
            )
        is_default = self.collate_fn is (numpy_collate if batched else unchanged)
        collate_fn = None if is_default and batched else self.collate_fn
        order = SampleOrder(
            spec=make_spec(self, options, _ADAPTER, self.__stream, collate_fn),
            rules=TrainerSamplerRules(),
            sampler=self.sampler,
            batch_sampler=self.batch_sampler,
            seed=options.seed,
            draw_seed=lambda has_workers: draw_numpy_seed(),
        )
        transform = options.batch_transform
        postprocessor = None if transform is None else BatchPostprocessor(transform)
        return LoaderConfig(options, order, is_default, postprocessor)
