"""The loader for programs without a framework."""

from collections.abc import Callable, Iterable
from typing import Any

from dataloader.core.collate import numpy_collate
from dataloader.core.finish import Finish
from dataloader.core.job import Front
from dataloader.core.options import check_order, check_stream
from dataloader.core.order import Batches, Indices
from dataloader.core.task import draw_seed
from dataloader.engine.base import BaseLoader, check_loader, make_recipe
from dataloader.engine.extras import Extras
from dataloader.engine.recipe import Recipe


def unchanged(value: Any) -> Any:
    return value


def _no_subsets(dataset: Any) -> tuple[Any, list[Any]]:
    return dataset, []


FRONT = Front(collate=numpy_collate, adopt=unchanged, unwrap=_no_subsets, reducers={})


def _is_stream(dataset: Any) -> bool:
    # The frameworks' iterable datasets inherit a `__getitem__` that only raises.
    if any(kind.__name__ == "IterableDataset" for kind in type(dataset).__mro__):
        return True
    if not hasattr(dataset, "__getitem__") and not isinstance(dataset, Iterable):
        raise TypeError(f"a dataset needs __getitem__ or __iter__, which {dataset!r} lacks")
    return not hasattr(dataset, "__getitem__")


class Loader(BaseLoader):
    """Batches of NumPy arrays from anything with `__getitem__` and `__len__`, or `__iter__`.

    The arguments mean what they mean for `DataLoader`. Shuffling, `Preprocess` and the workers
    are seeded from NumPy's global generator.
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
    ) -> None:
        check_order(batch_size, shuffle, sampler, batch_sampler, drop_last)
        self.__stream = _is_stream(dataset)
        if self.__stream:
            check_stream(shuffle, sampler, batch_sampler)
        self.dataset = dataset
        self.batch_size = batch_size if batch_sampler is None else None
        self.drop_last = drop_last
        self.sampler = Indices(dataset, bool(shuffle)) if sampler is None else sampler
        self.batch_sampler = batch_sampler
        if self.batch_size is not None:
            self.batch_sampler = Batches(self.sampler, self.batch_size, drop_last)
        default = unchanged if self.batch_sampler is None else numpy_collate
        self.collate_fn = default if collate_fn is None else collate_fn
        self.num_workers = num_workers
        self.timeout = timeout
        self.worker_init_fn = worker_init_fn
        self.multiprocessing_context = multiprocessing_context
        self.prefetch_factor = prefetch_factor
        self.persistent_workers = persistent_workers
        self.in_order = in_order
        self.backend = backend
        Extras(batch_transform, device, on_error, max_errors, seed).attach(self)
        check_loader(self)

    def _loader_recipe(self, running: bool) -> Recipe:
        extras = Extras.of(self)
        if extras.device is not None and str(extras.device) != "cpu":
            raise ValueError(
                f"NumPy batches cannot be on device={extras.device!r}: use a DataLoader, or copy "
                "them in a batch_transform"
            )
        default = unchanged if self.batch_sampler is None else numpy_collate
        return make_recipe(
            self,
            FRONT,
            stream=self.__stream,
            sampler=self.sampler,
            collate=None if self.collate_fn is default else self.collate_fn,
            convert=unchanged,
            sources=[self.dataset],
            finish=Finish(extras.batch_transform),
            draw_seed=lambda workers: draw_seed(),
        )
