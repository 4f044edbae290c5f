"""accelerate's own `prepare` rebuilds torch's loader. This does its work on ours."""

import os
import weakref
from functools import partial
from importlib import import_module
from operator import itemgetter
from typing import Any, NamedTuple

import torch
import torch.utils.data as base

from dataloader.core.errors import escaped
from dataloader.core.imports import require
from dataloader.core.options import read_extras
from dataloader.engine.base import BaseLoader
from dataloader.integrations.prepared import DispatchedLoader, LoopState, PreparedLoader
from dataloader.resume.checkpoint import Checkpoint, CheckpointError
from dataloader.sampling.clocks import RankClock, find_clocks
from dataloader.sampling.ranked import RankSampler
from dataloader.sampling.trainers import TrainerSamplerRules, is_accelerate_shard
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


def save_state(state: dict[str, Any], folder: str, name: str, rank: int) -> None:
    os.makedirs(folder, exist_ok=True)
    torch.save(state, os.path.join(folder, f"{name}_state_{rank}.pt"))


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
    named = _named(accelerator)
    training = _find_training([loader for _, loader in named])
    for name, loader in named:
        state = loader.state_dict()
        if loader._loop is LoopState.LEFT and loader not in training:
            # The rest of an evaluation that was left early is no evaluation of its own.
            state |= {**Checkpoint.from_dict(state).ended().to_dict(), "skip": 0}
        save_state(state, folder, name, accelerator.process_index)


def _find_training(loaders: list[PreparedLoader]) -> list[PreparedLoader]:
    """Without a sign of training, it is the one whose loop is open, or else the first."""
    trained = [each for each in loaders if each.has_trained]
    return trained or [each for each in loaders if each._loop is LoopState.OPEN] or loaders[:1]


def _weights_version(models: list[Any]) -> list[int]:
    """Each step of an optimizer counts a parameter's version up."""
    trainable = ((p._version for p in model.parameters() if p.requires_grad) for model in models)
    return [next(versions, 0) for versions in trainable]


def _load(accelerator: Any, models: Any, folder: str) -> None:
    for name, loader in _named(accelerator):
        state = read_state(folder, name, accelerator.process_index)
        if state is None:
            raise CheckpointError(
                f"{escaped(str(folder))} has no state for {name}, so its epoch would start again. "
                "If it was saved without this loader, call load_state before you prepare that"
            )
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
    drawn = kept.get("seed") is None
    if drawn:
        seeds = [draw_seed(loader.generator)]
        kept["seed"] = import_module("accelerate.utils").broadcast_object_list(seeds)[0]
    rank, world = _data_parallel(accelerator)
    _require_same_share(loader.dataset, rank, world)
    share = _share_out(accelerator, loader, rank, world)
    if _is_dispatched(accelerator, loader):
        prepared: PreparedLoader = _dispatched(
            accelerator, {**share.arguments, **kept}, rank, world
        )
    else:
        prepared = PreparedLoader(**share.arguments, **kept)
    prepared.gradient_state = accelerator.gradient_state
    prepared.total_batch_size = share.total_batch_size
    prepared.drawn_seed = drawn
    prepared.weights_version = partial(_weights_version, accelerator._models)
    if world < accelerator.num_processes:
        prepared._data_rank = rank
    return prepared


def _is_dispatched(accelerator: Any, loader: Any) -> bool:
    """If asked to, accelerate gives each process its own shards of a Hugging Face dataset."""
    if not isinstance(loader.dataset, base.IterableDataset) or accelerator.num_processes == 1:
        return False
    if _own_share(loader.dataset) is not None:
        return False
    is_shared_out = type(loader) is import_module("accelerate.data_loader").DataLoaderShard
    return not is_shared_out or is_accelerate_shard(loader.dataset)


def _own_share(dataset: Any) -> RankClock | None:
    """Find the place of a `ShardedStream` that deals its sources to the ranks itself."""
    clocks = (each for each in find_clocks(dataset) if isinstance(each, RankClock))
    return next((each for each in clocks if each.num_replicas > 1), None)


def _require_same_share(dataset: Any, rank: int, world: int) -> None:
    own = _own_share(dataset)
    if own is not None and (own.rank, own.num_replicas) != (rank, world):
        raise ValueError(
            f"the stream is share {own.rank} of {own.num_replicas}, but accelerate gives this "
            f"process share {rank} of {world}: pass num_replicas={world} and rank={rank}"
        )


def _dispatched(accelerator: Any, options: dict[str, Any], rank: int, world: int) -> Any:
    loader = DispatchedLoader.__new__(DispatchedLoader)
    loader.is_reader = accelerator.process_index == 0
    loader.share = rank
    loader.shares = world
    DispatchedLoader.__init__(loader, **options)
    return loader


def _data_parallel(accelerator: Any) -> tuple[int, int]:
    """Find this process's share and the number of shares, which tensor parallelism lowers."""
    probe = base.DataLoader([0], accelerator.num_processes)  # type: ignore[arg-type, var-annotated]
    # Dispatching would hide the shares, and batches are never dispatched here.
    config = accelerator.dataloader_config
    dispatches = config.dispatch_batches
    config.dispatch_batches = False
    try:
        shard = accelerator.prepare_data_loader(probe).batch_sampler
    finally:
        config.dispatch_batches = dispatches
    accelerator._dataloaders.pop()
    # If there is only one share, accelerate leaves the batch sampler as it is.
    return getattr(shard, "process_index", 0), getattr(shard, "num_processes", 1)


class _Share(NamedTuple):
    arguments: dict[str, Any]  # With these, a loader gives this process its part of the data.
    total_batch_size: int | None


def _share_out(accelerator: Any, loader: Any, rank: int, world: int) -> _Share:
    if isinstance(loader.dataset, base.IterableDataset):
        return _share_of_stream(accelerator, loader, world)
    return _share_of_keys(accelerator, loader, rank, world)


def _share_of_stream(accelerator: Any, loader: Any, world: int) -> _Share:
    theirs = import_module("accelerate.data_loader")
    dataset = loader.dataset
    size = loader.batch_size
    if _is_dispatched(accelerator, loader) or _own_share(dataset) is not None:
        if is_accelerate_shard(dataset) and type(loader) is theirs.DataLoaderShard:
            dataset = loader.dataset.dataset
            size = size and loader.dataset.batch_size
        if accelerator.split_batches:
            if (size or 1) % world:
                raise ValueError(
                    f"split_batches needs a batch_size that {world} processes can share"
                )
            size = size and size // world
    arguments = {"dataset": dataset, "batch_size": size, "drop_last": loader.drop_last}
    return _Share(arguments, total_batch_size=(size or 1) * world)


def _share_of_keys(accelerator: Any, loader: Any, rank: int, world: int) -> _Share:
    batched = loader.batch_sampler is not None
    order = loader.batch_sampler if batched else loader.sampler
    inner: Any = getattr(getattr(order, "batch_sampler", order), "sampler", None)
    has_generator = isinstance(getattr(inner, "generator", None), torch.Generator)
    if has_generator and accelerator.num_processes > 1:
        inner.generator = None  # The seed that the processes share takes its place.
    if not _shards_itself([order, inner], world) and (batched or world > 1):
        if not batched and not isinstance(order, base.BatchSampler):
            raise ValueError("to be sharded, the loader needs a batch_size or a batch sampler")
        order = import_module("accelerate.data_loader").BatchSamplerShard(
            order,
            num_processes=world,
            process_index=rank,
            split_batches=accelerator.split_batches,
            even_batches=accelerator.even_batches and world > 1,
        )
    total = getattr(order, "batch_size", None)
    if total and not getattr(order, "split_batches", False):
        total = total * world
    keys = {"batch_sampler": order} if batched else {"sampler": order, "batch_size": None}
    return _Share({"dataset": loader.dataset, **keys}, total_batch_size=total)


def _shards_itself(samplers: list[Any], world: int) -> bool:
    shard = TrainerSamplerRules().find_shard(samplers)
    if shard is None:
        return False
    # With a world of one, it has been told to leave the sharing to accelerate.
    return not (isinstance(shard.sampler, RankSampler) and shard.world_size == 1 < world)
