"""`DataLoader`: torch's interface on this library's engine."""

import os
import sys
from collections.abc import Callable, Iterable, Sized
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeVar, cast

import torch
import torch.utils.data as base

from dataloader.core.abilities import Abilities, abilities_of
from dataloader.core.batch_loader import BatchLoader
from dataloader.core.compiling import uncompiled
from dataloader.core.errors import warn
from dataloader.core.machine import allowed_cores
from dataloader.core.options import (
    LoaderOptions,
    check_context,
    check_order,
    check_stream,
    resolve_workers,
    set_extras,
)
from dataloader.core.spec import FrameworkAdapter
from dataloader.core.stored import Keys
from dataloader.core.unsupported import Unsupported
from dataloader.engine.base import BaseLoader, check_loader
from dataloader.engine.config import LoaderConfig, Profiler, inner_datasets, make_spec
from dataloader.engine.iterator import LoaderIterator
from dataloader.resume.order import SampleOrder
from dataloader.streams.base import SeatedStream
from dataloader.torch import handover, hooks, lightning, ray_train
from dataloader.torch.array_datasets import abilities_of_arrays
from dataloader.torch.collate import collate_into, default_collate, default_convert, from_array
from dataloader.torch.device import LOOKS_UP_LEVELS, TorchPostprocessor, find_device
from dataloader.torch.image_folder import abilities_of_folder
from dataloader.torch.pinning import find_pinner
from dataloader.torch.sampler_rules import TorchSamplerRules
from dataloader.torch.samplers import (
    BatchSampler,
    NoKeys,
    RandomSampler,
    default_sampler,
    draw_seed,
)
from dataloader.torch.tensors import reduce_tensor
from dataloader.vision.finder import BatchLoaderFinder
from dataloader.vision.pitfalls import check_held_transforms

if TYPE_CHECKING:  # With a default, a loader of a plain list needs no annotation.
    import typing_extensions

    _T_co = typing_extensions.TypeVar("_T_co", covariant=True, default=Any)
else:
    _T_co = TypeVar("_T_co", covariant=True)

TORCHS = base.DataLoader  # `dataloader run` gives that name to our class.


def _abilities_of(dataset: Any) -> Abilities:
    return abilities_of_folder(dataset) or abilities_of_arrays(dataset) or abilities_of(dataset)


_ADAPTER = FrameworkAdapter(
    framework="torch",
    collate=collate_into,
    from_array=from_array,
    find_batch_loader=BatchLoaderFinder("torch", _abilities_of),
    reducers={torch.Tensor: reduce_tensor},
)


class DataLoader(BaseLoader, base.DataLoader[_T_co]):
    """Load batches of tensors from a dataset, in place of `torch.utils.data.DataLoader`.

    The arguments up to `in_order` are torch's, and give the same batches as there. Leaving a loop
    joins its workers. It derives from torch's class, because frameworks test for that type.

    Args:
        dataset: An object with `__getitem__` and `__len__`, or an `IterableDataset`.
        batch_size: The number of samples in a batch. With None, samples come one by one.
        shuffle: Whether each epoch has a new random order.
        sampler: The indices to load, in their order. It takes the place of `shuffle`.
        batch_sampler: The list of indices for each batch. It takes the place of `batch_size`,
            `shuffle`, `sampler` and `drop_last`.
        num_workers: The number of workers that load ahead. With 0 the loop loads each batch
            itself, and "auto" starts one for each core that this rank may use.
        collate_fn: The function that makes a batch from a list of samples.
        pin_memory: Whether to pin the batches, for a faster copy to a GPU.
        drop_last: Whether to leave out a last batch that is too small.
        timeout: The seconds to wait for one batch before `WorkerTimeoutError`, or 0 for no limit.
        worker_init_fn: A function that each worker calls with its id when it starts.
        multiprocessing_context: "fork", "spawn" or "forkserver". By default Python chooses.
        generator: The torch generator that decides the order and the workers' seeds.
        prefetch_factor: The number of batches that each worker loads ahead, by default 2.
        persistent_workers: Whether to keep the workers between epochs.
        pin_memory_device: It is ignored, with a warning. Memory is pinned for the current device.
        in_order: If false, the loop gets whichever batch is ready first.
        backend: Where the workers run: "thread", "process" or "ray". With "auto" they are
            processes, unless none of your code runs in them or the dataset is `thread_safe`.
        batch_transform: A function that is called on each whole batch, ahead of the loop.
        device: The device that each batch is copied to, ahead of the loop.
        on_error: What to do with a sample that fails: "raise", "skip" or "replace".
        max_errors: The most failed samples that an epoch may have, or None for no limit.
        seed: A number that fixes the order and the augmentation. Unless the dataset is iterable,
            they are then the same with any number of workers.
        fuse: Whether worker processes may speed up the dataset's images and transforms. The
            batches are the same either way.
        cache: "memory" or a folder, in which each image that the dataset decodes is kept for later
            epochs. The batches are the same as without it. False declines `dataloader run --cache`.
        cache_size: The most bytes that the cache may take. By default that is a quarter of the
            free memory, or half of the disk's free space.

    Attributes:
        skipped: A list of `(index, error)` for the samples that `on_error` has let pass.

    Example:
        >>> from dataloader import DataLoader
        >>> for batch in DataLoader(range(5), batch_size=2):
        ...     print(batch)
        tensor([0, 1])
        tensor([2, 3])
        tensor([4])
    """

    _stored_as: ClassVar[Keys] = {handover.REASON: "handed over"}

    def __init__(
        self,
        dataset: base.Dataset[_T_co] | object,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Iterable[Any]] | None = None,
        num_workers: int | Literal["auto"] = 0,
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
        batch_transform: Callable[[Any], Any] | None = None,
        device: Any = None,
        on_error: str = "raise",
        max_errors: int | None = 100,
        seed: int | None = None,
        fuse: bool = True,
        cache: str | os.PathLike[str] | Literal[False] | None = None,
        cache_size: float | None = None,
    ) -> None:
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
        if seed is not None and generator is not None:
            raise ValueError("pass either seed or generator: each would decide the order")
        if isinstance(dataset, base.IterDataPipe):
            TORCHS.__init__(
                self,
                dataset,
                batch_size,
                shuffle,
                sampler,
                cast(Any, batch_sampler),
                resolve_workers(num_workers),
                collate_fn,
                pin_memory,
                drop_last,
                timeout,
                worker_init_fn,
                multiprocessing_context,
                generator,
                prefetch_factor=prefetch_factor,
                persistent_workers=persistent_workers,
                pin_memory_device=pin_memory_device,
            )
            self.in_order = in_order  # The oldest torch does not take this argument.
            return
        check_order(batch_size, shuffle, sampler, batch_sampler, drop_last)
        stream = isinstance(dataset, base.IterableDataset | SeatedStream)
        if stream:
            check_stream(shuffle, sampler, batch_sampler)
            sampler = NoKeys()
        elif sampler is None and shuffle:
            sampler = RandomSampler(cast(Sized, dataset), generator=generator)
        elif sampler is None:
            sampler = default_sampler(dataset, batch_sampler)
        if batch_sampler is not None:
            batch_size = None
        elif batch_size is not None:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        if collate_fn is None:
            collate_fn = default_convert if batch_sampler is None else default_collate

        self.dataset: Any = dataset
        self.batch_size = batch_size
        self.sampler = sampler
        self.batch_sampler = batch_sampler
        self.num_workers = resolve_workers(num_workers)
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
        self.multiprocessing_context = multiprocessing_context

        # Frameworks read these private attributes of torch's.
        self._dataset_kind = base._DatasetKind.Iterable if stream else base._DatasetKind.Map
        self._IterableDataset_len_called = None

        hooks.call(hooks.on_loader, self)
        ray_train.keep_options(DataLoader)
        check_loader(self)
        check_held_transforms(inner_datasets(dataset, "torch"))
        self.check_worker_number_rationality()
        # The base class has the same name, so this arms its guard against changing the order.
        self.__initialized = True

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        hooks.call(hooks.on_subclass, cls)

    def __setstate__(self, state: Any) -> None:
        super().__setstate__(state)
        ray_train.keep_options(DataLoader)

    @property
    def multiprocessing_context(self) -> Any:
        return self.__multiprocessing_context

    @multiprocessing_context.setter
    def multiprocessing_context(self, context: Any) -> None:
        self.__multiprocessing_context = check_context(context, self.num_workers)

    @property
    def _iterator(self) -> Any:
        return vars(self).get("_iterator")

    @_iterator.setter
    def _iterator(self, value: Any) -> None:
        """Lightning sets this to None to end persistent workers."""
        vars(self)["_iterator"] = value
        if value is None:
            self._loader_release_workers()

    def state_dict(self) -> dict[str, Any]:
        """Return the place after the last batch that the latest iterator has delivered.

        It is a small dict of plain values. Save it beside the model's, and pass it to
        `load_state_dict` to resume.
        """
        is_for_lightning = lightning.is_asking(sys._getframe(1))
        if is_for_lightning and handover.find_reason(self) is not None:
            return {}  # Lightning asks any loader that has this method.
        handover.refuse_state(self)
        return lightning.save(self) if is_for_lightning else super().state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Make the next loop go on from a saved place.

        Args:
            state_dict: What `state_dict` returned. An empty dict changes nothing.

        Raises:
            DataLoaderError: The state is damaged, or is from a loader with another order.
        """
        if state_dict == {}:
            return
        handover.refuse_state(self)
        if lightning.is_asking(sys._getframe(1)):
            lightning.load(self, state_dict)
        else:
            super().load_state_dict(state_dict)

    @uncompiled
    def check_worker_number_rationality(self) -> None:
        """Warn if there are more workers than this process has cores."""
        if self.num_workers > (cores := len(allowed_cores())):
            message = (
                f"{self.num_workers} workers will share {cores} cores, and excessive worker "
                "creation might get DataLoader running slow or even freeze: try num_workers='auto'"
            )
            warn(message)

    @uncompiled
    def __iter__(self) -> LoaderIterator:  # type: ignore[override]
        if handover.is_torchs(self._iterator):  # It has persistent workers.
            return cast(LoaderIterator, TORCHS.__iter__(self))
        batches = self._get_iterator()
        if handover.is_torchs(batches):
            handover.accept(self, batches)
        return batches

    def _get_iterator(self) -> LoaderIterator:  # type: ignore[override]
        """Subclasses of torch's class call or override this."""
        hooks.call(hooks.before_loop, self)
        if handover.find_obstacle(self) is not None:
            return cast(LoaderIterator, TORCHS._get_iterator(self))
        lightning.before_loop()
        return BaseLoader.__iter__(self)

    def _loader_route(self, config: LoaderConfig) -> BatchLoader | Unsupported:
        reason = handover.find_reason(self)
        return super()._loader_route(config) if reason is None else handover.route(self, reason)

    def _loader_config(self, running: bool) -> LoaderConfig:
        options = LoaderOptions.of(self)
        batched = self.batch_sampler is not None
        defaults = (default_collate, base.default_collate) if batched else (default_convert,)
        is_default = any(self.collate_fn is default for default in defaults)
        collate_fn = None if is_default and batched else self.collate_fn
        device = find_device(options.device, running)
        is_staged = options.batch_transform is not None or device is not None
        pinning = None
        if running:
            copies = collate_fn is not None and bool(is_staged or options.num_workers)
            pinning = find_pinner(self.pin_memory, self.pin_memory_device, device, copies)
        spec = make_spec(
            self,
            options,
            _ADAPTER,
            iterable=self._dataset_kind == base._DatasetKind.Iterable,
            collate_fn=collate_fn,
            pinning=pinning,
            sends_levels=device is not None and device.type in LOOKS_UP_LEVELS,
        )
        generator = self.generator
        order = SampleOrder(
            spec=spec,
            rules=TorchSamplerRules(),
            sampler=self.sampler,
            batch_sampler=self.batch_sampler,
            seed=options.seed,
            draw_seed=lambda has_workers: draw_seed(generator),
            iterates_twice=True,
            generator=generator,
        )
        postprocessor = TorchPostprocessor(options, device, pinning, running) if is_staged else None
        return LoaderConfig(
            requested=options,
            order=order,
            default_collate=is_default,
            postprocessor=postprocessor,
            before_first_batch=lightning.catch_up,
            profiler=_profiler(options.num_workers),
            may_be_read_ahead=lightning.is_imported(),
        )


def _profiler(num_workers: int) -> Profiler:
    """Tools that read traces find the loader's time under the names of torch's iterators."""
    kind = "_MultiProcessingDataLoaderIter" if num_workers else "_SingleProcessDataLoaderIter"
    name = f"enumerate(DataLoader)#{kind}.__next__"
    return Profiler(
        torch._C._autograd._profiler_enabled, partial(torch.profiler.record_function, name)
    )
