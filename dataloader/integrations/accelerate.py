"""accelerate's own `prepare` rebuilds torch's loader. This does its work on ours."""

import os
import weakref
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from operator import itemgetter
from typing import Any

import torch
import torch.utils.data as base

from dataloader._imports import require
from dataloader.core.errors import warn
from dataloader.core.options import read_extras
from dataloader.engine.base import BaseLoader, Bookmark
from dataloader.engine.config import LoaderConfig
from dataloader.engine.iterator import ClosingIterator, LoaderIterator
from dataloader.integrations.samplers import TrainerSamplerRules, is_accelerate_shard
from dataloader.sampling.ranked import RankSampler
from dataloader.torch.loader import DataLoader
from dataloader.torch.samplers import draw_seed

_KEPT = (
    "num_workers",
    "collate_fn",
    "pin_memory",
    "timeout",
    "worker_init_fn",
    "prefetch_factor",
    "multiprocessing_context",
    "persistent_workers",
    "in_order",
)

_hooked: "weakref.WeakSet[Any]" = weakref.WeakSet()


class PreparedLoader(DataLoader[Any]):
    """What accelerate's gradient accumulation, metrics and checkpoints expect of a loader."""

    _is_accelerate_prepared = True
    end_of_dataloader = False

    gradient_state: Any
    total_batch_size: int | None
    drawn_seed = False  # A seed that was drawn here gives way to that of a loaded state.
    _delivered: Bookmark | None = None  # This is the place from before reading ahead.
    _data_rank: int | None = None
    _epochs_ahead: int | None = 0  # This is added to a trainer's epoch, and None until it is known.

    def __iter__(self) -> Any:
        return _Batches(self, super().__iter__())

    @property
    def hides_padding(self) -> bool:
        """Whether there is no telling how many samples were repeated to fill the last step."""
        whole = _sharded_stream(self.dataset)
        if whole is None or self.dataset.drop_last:
            return False
        return self.num_workers > 1 or not hasattr(whole, "__len__")

    @property
    def remainder(self) -> int:
        """The samples of the last step that `gather_for_metrics` keeps."""
        if self.hides_padding:
            warn(
                "gather_for_metrics may count samples twice: it can drop an iterable dataset's "
                "padding only if that has a __len__ and at most one worker"
            )
        if self.total_batch_size and not getattr(self.batch_sampler, "drop_last", False):
            with suppress(TypeError):  # An iterable dataset need not have a length.
                keys = getattr(getattr(self.batch_sampler, "batch_sampler", None), "sampler", None)
                wholes = keys, _sharded_stream(self.dataset), self.dataset
                return len(next(w for w in wholes if w is not None)) % self.total_batch_size
        return -1

    def set_epoch(self, epoch: int) -> None:
        if self._epochs_ahead is None:
            state = self.state_dict()
            self._epochs_ahead = state["epoch"] + state["complete"] - epoch
        super().set_epoch(epoch + self._epochs_ahead)

    def _loader_config(self, running: bool) -> LoaderConfig:
        config = super()._loader_config(running)
        order = replace(
            config.order, sets_dataset_epoch=True, read_ahead=1, data_rank=self._data_rank
        )
        return replace(config, order=order)

    def state_dict(self) -> dict[str, Any]:
        if not isinstance(self._delivered, Bookmark):
            return super().state_dict()
        state = self._loader_state(self._delivered)
        return {**state, "complete": True} if self.end_of_dataloader else state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self.drawn_seed and type(state_dict.get("seed")) is int:
            self.seed = state_dict["seed"]
        super().load_state_dict(state_dict)
        self._delivered = None

    def get_sampler(self) -> Any:
        return self.sampler


class _Batches(ClosingIterator):
    """Reads one batch ahead, since accelerate must know the last batch when it gets it."""

    def __init__(self, loader: PreparedLoader, batches: LoaderIterator) -> None:
        self._loader, self._batches = loader, batches
        self._ahead: list[Any] = []  # It holds at most one pair, with a batch or an error.
        loader.end_of_dataloader, loader._delivered = False, None
        loader.gradient_state._add_dataloader(loader)
        self._leave = weakref.finalize(self, _leave, loader.gradient_state, weakref.ref(loader))

    def __next__(self) -> Any:
        loader = self._loader
        batch, error = self._ahead.pop() if self._ahead else self._read()
        loader._delivered = None
        if error is not None:
            if isinstance(error, StopIteration):
                self._leave()
            try:
                raise error
            finally:
                del error  # Otherwise this frame and the traceback would keep each other alive.
        loader._delivered = loader._loader_bookmark()
        self._ahead.append(self._read())
        if isinstance(self._ahead[0][1], StopIteration):
            loader.end_of_dataloader = True
        return batch

    def __len__(self) -> int:
        return len(self._batches)

    def close(self) -> None:
        self._ahead.clear()
        self._batches.close()
        self._leave()

    def _read(self) -> tuple[Any, Exception | None]:
        try:
            return next(self._batches), None
        except StopIteration:
            return None, StopIteration()  # The old one's traceback would hold this iterator.
        except Exception as error:
            return None, error


def _sharded_stream(dataset: Any) -> Any:
    shard = isinstance(dataset, base.IterableDataset) and is_accelerate_shard(dataset)
    return getattr(dataset, "dataset", None) if shard else None


def _leave(gradient_state: Any, reference: "weakref.ref[PreparedLoader]") -> None:
    if (loader := reference()) is not None:
        with suppress(ValueError):  # accelerate has been reset meanwhile.
            gradient_state._remove_dataloader(loader)


def prepare(accelerator: Any, loader: Any) -> DataLoader[Any]:
    """Prepare a loader in place of `accelerator.prepare`, which would replace it with torch's.

    Call it on every process. If the loader has no `seed`, the processes agree on one.

    Args:
        accelerator: The `accelerate.Accelerator`.
        loader: The loader of the whole dataset.

    Returns:
        A new loader of this process's share. It puts its batches on the accelerator's device, and
        is part of `accelerator.save_state`.
    """
    if isinstance(loader, PreparedLoader):
        return loader
    prepared = convert(accelerator, loader, {})
    accelerator._dataloaders.append(prepared)
    if accelerator not in _hooked:
        # Left to accelerate, all ranks would write their states into one file at once.
        _hooked.add(accelerator)
        accelerator.register_save_state_pre_hook(partial(_save, weakref.proxy(accelerator)))
        accelerator.register_load_state_pre_hook(partial(_load, weakref.proxy(accelerator)))
    return prepared


def save_state(loader: Any, folder: str, name: str, rank: int) -> None:
    os.makedirs(folder, exist_ok=True)
    torch.save(loader.state_dict(), os.path.join(folder, f"{name}_state_{rank}.pt"))


def read_state(folder: str, name: str, rank: int) -> dict[str, Any] | None:
    """Rank 0's state stands in for one that is missing, or left over from an earlier save."""
    files = (os.path.join(folder, f"{name}_state_{each}.pt") for each in (rank, 0))
    states = [torch.load(file, weights_only=True) for file in files if os.path.exists(file)]
    place = itemgetter("world", "epoch", "running", "batches")
    fresh = (state for state in states if place(state) == place(states[-1]))
    return next(fresh, None)


def _named(accelerator: Any) -> list[tuple[str, PreparedLoader]]:
    ours = (each for each in accelerator._dataloaders if isinstance(each, PreparedLoader))
    return [(f"loader_{number}", loader) for number, loader in enumerate(ours)]


def _save(accelerator: Any, models: Any, weights: Any, folder: str) -> None:
    for name, loader in _named(accelerator):
        save_state(loader, folder, name, accelerator.process_index)


def _load(accelerator: Any, models: Any, folder: str) -> None:
    for name, loader in _named(accelerator):
        if (state := read_state(folder, name, accelerator.process_index)) is None:
            warn(f"{folder} has no state for {name}, which therefore does not resume")
        else:
            loader.load_state_dict(state)


def convert(accelerator: Any, loader: Any, options: dict[str, Any]) -> PreparedLoader:
    """Convert this library's loader, torch's, or one that accelerate has prepared."""
    require("accelerate", "accelerate", "dataloader.integrations")
    if not isinstance(loader, base.DataLoader):
        raise TypeError(f"expected a DataLoader, not {type(loader).__name__}")
    kept = {name: getattr(loader, name) for name in _KEPT}
    if isinstance(loader, BaseLoader):
        kept |= read_extras(loader)
    kept |= options
    if kept.get("device") is None and accelerator.device_placement:
        kept["device"] = None if accelerator.device.type == "cpu" else accelerator.device
    if drawn := kept.get("seed") is None:
        seeds = [draw_seed(loader.generator)]
        kept["seed"] = import_module("accelerate.utils").broadcast_object_list(seeds)[0]
    rank, world = _data_parallel(accelerator)
    shares, total = _share_out(accelerator, loader, rank, world)
    prepared = PreparedLoader(**shares, **kept)
    prepared.gradient_state, prepared.total_batch_size = accelerator.gradient_state, total
    prepared.drawn_seed = drawn
    if world < accelerator.num_processes:
        prepared._data_rank = rank
    return prepared


def _data_parallel(accelerator: Any) -> tuple[int, int]:
    """Find this process's share and the number of shares, which tensor parallelism lowers."""
    probe = base.DataLoader([0], accelerator.num_processes)  # type: ignore[arg-type, var-annotated]
    # Dispatching would hide the shares, and batches are never dispatched here.
    config = accelerator.dataloader_config
    dispatches, config.dispatch_batches = config.dispatch_batches, False
    try:
        shard = accelerator.prepare_data_loader(probe).batch_sampler
    finally:
        config.dispatch_batches = dispatches
    accelerator._dataloaders.pop()
    # If there is only one share, accelerate leaves the batch sampler as it is.
    return getattr(shard, "process_index", 0), getattr(shard, "num_processes", 1)


def _share_out(
    accelerator: Any, loader: Any, rank: int, world: int
) -> tuple[dict[str, Any], int | None]:
    """Return the arguments that give this process its share, and the total batch size."""
    theirs = import_module("accelerate.data_loader")
    dataset, split, size = loader.dataset, accelerator.split_batches, loader.batch_size
    if isinstance(dataset, base.IterableDataset):
        if world > 1 and type(loader) is not theirs.DataLoaderShard:
            dataset = theirs.IterableDatasetShard(
                dataset, size or 1, loader.drop_last, world, rank, split
            )
            size = size and size // (world if split else 1)
        stream = {"dataset": dataset, "batch_size": size, "drop_last": loader.drop_last}
        return stream, (size or 1) * world

    batched, several = loader.batch_sampler is not None, accelerator.num_processes > 1
    order = loader.batch_sampler if batched else loader.sampler
    inner = getattr(getattr(order, "batch_sampler", order), "sampler", None)
    if isinstance(getattr(inner, "generator", None), torch.Generator) and several:
        # The seed that the processes share takes its place.
        inner.generator = None  # type: ignore[union-attr]
    shard = TrainerSamplerRules().find_shard([order, inner])
    if shard and isinstance(shard.sampler, RankSampler) and shard.world_size == 1 < world:
        shard = None  # It has been told to leave the sharing to accelerate.
    if shard is None and (batched or world > 1):
        if not batched and not isinstance(order, base.BatchSampler):
            raise ValueError("to be sharded, the loader needs a batch_size or a batch sampler")
        even = accelerator.even_batches and world > 1
        order = theirs.BatchSamplerShard(order, world, rank, split, even)
    size = getattr(order, "batch_size", None)
    total = size and size * (1 if getattr(order, "split_batches", False) else world)
    keys = {"batch_sampler": order} if batched else {"sampler": order, "batch_size": None}
    return {"dataset": dataset, **keys}, total
