"""Bringing samplers and datasets to the place that a checkpoint records. No sample is loaded."""

import reprlib
from collections.abc import Iterator, Sized
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np

from dataloader.core import stateful
from dataloader.core.errors import DataLoaderError, warn
from dataloader.core.generators import COMMON, decode, encode, set_states
from dataloader.core.options import LoaderOptions
from dataloader.core.spec import WorkerSpec
from dataloader.core.tasks import Saved, WorkerState
from dataloader.resume.checkpoint import Checkpoint, Replay, StoredWorker, digest
from dataloader.resume.epoch import END, Epoch
from dataloader.resume.order import SampleOrder
from dataloader.resume.progress import Progress
from dataloader.sampling.keys import as_ints, count_batches, in_batches
from dataloader.sampling.ranked import RankSampler


def for_this_rank(state: Checkpoint, order: SampleOrder) -> Checkpoint:
    """Adapt a state that another rank has saved, perhaps among another number of ranks."""
    if (state.rank, state.world_size) == (order.rank, order.world_size):
        return state
    if state.world_size is not None and state.world_size != order.world_size:
        taken = state.batches if order.deals_whole_items else state.samples
        worlds = [*state.earlier_worlds, [state.world_size, taken]]
        state = replace(state, earlier_worlds=worlds, batches=0, samples=0)
    # Of what the other rank's workers have done, only the number of batches holds here too.
    counts = [StoredWorker(id=each.id, states=None, batches=each.batches) for each in state.workers]
    workers = counts if order.spec.iterable else []
    stream = state.stream and {**state.stream, "replays": []}
    return replace(state, keys_digest=None, out_of_order=[], workers=workers, stream=stream)


def seek(epoch: Epoch, state: Checkpoint) -> None:
    """Leave the epoch's sampler just after the last batch that was delivered."""
    order = epoch.order
    position = epoch.position
    if order.index_sampler is None:
        return
    with epoch.rng:
        states = stateful.unpack(position.sampler_states)
        if states is not None:
            # To make a short batch, a stock batch sampler has run its sampler to the end.
            size = order.rank_batch_size
            is_short = bool(size and position.samples % size)
            is_stock = order.rules.unbatch(order.index_sampler) is not None
            restore_samplers(epoch, states, ended=is_short and (is_stock or state.complete))
        else:
            last_keys = _replay(epoch, position.batches)
            epoch.position = position._replace(last_keys=last_keys)
            if state.keys_digest is not None and digest(last_keys) != state.keys_digest:
                raise DataLoaderError(
                    f"cannot resume: batch {position.batches} is now {reprlib.repr(last_keys)}, "
                    "which is not what it was. Build the sampler as before. One that draws in "
                    "some other way than from its own or a global generator needs a state_dict"
                )
    epoch.has_drawn = epoch.start.before_first_key is not None and position.batches > 0


def restore_samplers(epoch: Epoch, states: list[Any], ended: bool) -> None:
    """Give the samplers their states. If the epoch has `ended`, ready them for the next."""
    order = epoch.order
    if len(states) != len(order.samplers) + 1:  # The last state is that of their iterator.
        raise DataLoaderError("cannot resume: the checkpoint is for other samplers")

    def load_states() -> None:
        for sampler, state in zip(order.samplers, states, strict=False):
            stateful.restore(sampler, state)

    load_states()
    if order.index_sampler is None:
        return
    epoch.use(iter(order.index_sampler))
    stateful.restore(epoch.items, states[-1])
    if ended:  # Some samplers still have to see their end, and others have started over.
        started_over = next(epoch.items, END) is not END
        epoch.use(iter(()))
        if started_over:
            load_states()


def _replay(epoch: Epoch, batches: int) -> Any:
    """Draw the epoch's first batches again, and return the keys of the last of them."""
    order = epoch.order
    start = epoch.start
    generators = order.generators()
    needs_fallback = order.spec.on_error == "replace"
    set_states(generators, start.before_iter)
    if start.earlier_worlds:
        set_states(generators, start.before_first_key or {})
        items = _share_of_remainder(epoch)
    else:
        can_jump = batches > 1 and order.is_stock and not needs_fallback
        items = order.seek(batches - 1) if can_jump else iter(order.index_sampler)
        batches = 1 if can_jump else batches
        set_states(generators, start.before_first_key or {})
    epoch.use(items)
    last = None
    for item in islice(items, batches):
        last = item if isinstance(item, Sized) or not order.spec.batched else list(item)
        if needs_fallback and epoch.lacks_fallback_keys():
            epoch.add_fallback_keys(epoch.keys_of(last))
    epoch.items = chain(_draw_fallback_keys(epoch, items), items)
    return None if last is None else epoch.keys_of(last)


def _draw_fallback_keys(epoch: Epoch, items: Iterator[Any]) -> list[Any]:
    """Draw ahead until the epoch has all its fallback keys, and return what was drawn."""
    drawn = []
    while epoch.start.fallback_keys and epoch.lacks_fallback_keys():
        item = next(items, END)
        if item is END:
            break
        drawn.append(epoch.keys_of(item) if epoch.order.spec.batched else item)
        epoch.add_fallback_keys(epoch.keys_of(drawn[-1]))
    return drawn


def _share_of_remainder(epoch: Epoch) -> Iterator[Any]:
    """Iterate over this rank's share of what the earlier ranks have left of the epoch."""
    order = epoch.order
    first_world, *later_worlds = epoch.start.earlier_worlds
    assert order.shard is not None
    sampler, rank, world_size = order.shard
    if isinstance(sampler, RankSampler):
        count, keys = sampler._share_after(epoch.start.earlier_worlds)
        if order.deals_whole_items:
            epoch.start.total_batches = count
            return keys
    else:
        rest = order.rules.remainder(sampler, *first_world)
        rest = rest[sum(ranks * taken for ranks, taken in later_worlds) :]
        if getattr(sampler, "pad", True):
            rest = np.resize(rest, count_batches(len(rest), world_size, False) * world_size)
        share = rest[rank::world_size]
        count = len(share)
        keys = as_ints(share)
    size = order.rank_batch_size or 1
    drop_last = getattr(order.index_sampler, "drop_last", False) and order.spec.batched
    epoch.start.total_batches = count and count_batches(count, size, drop_last)
    return in_batches(keys, size, drop_last) if order.spec.batched else keys


def restore_datasets(
    spec: WorkerSpec, options: LoaderOptions, state: Checkpoint, progress: Progress
) -> dict[int, WorkerState]:
    """Restore the loader's own dataset, or return the states for the workers' copies of it."""
    saved = state.worker_states()
    latest = _of_last_worker(state, saved)
    if spec.iterable:
        if not state.batches and max(state.num_workers, 1) != max(options.num_workers, 1):
            saved = latest = {}  # No worker had begun, so any number of them can.
        _warn_of_replay(spec.dataset, saved)
        if state.batches:
            progress.twins.resume(state.of_stream("twins", [[], []]))
            saved = _with_unstarted_workers(saved, options.num_workers)
    elif state.shares_dataset or state.num_workers <= 1 or options.shares_dataset:
        saved = {}
        if latest:
            stateful.restore_dataset(spec.dataset, latest[0].saved)
    next_worker = state.next_worker if spec.iterable or saved else state.batches
    next_worker = next_worker % max(options.num_workers, 1) if state.running else 0
    progress.resume(state.out_of_order, saved or latest, next_worker)
    return saved


def _of_last_worker(state: Checkpoint, saved: dict[int, WorkerState]) -> dict[int, WorkerState]:
    """Give worker 0 the state of the worker that delivered the last batch."""
    if not saved:
        return {}
    last_worker = (state.next_worker - 1) % max(state.num_workers, 1)
    return {0: saved.get(last_worker) or saved[max(saved)]}


def _warn_of_replay(dataset: Any, saved: dict[int, WorkerState]) -> None:
    again = sum(worker.batches for worker in saved.values() if worker.saved is None)
    if again:
        warn(
            f"resuming reads {again} batches of {type(dataset).__name__} again and drops "
            "them, as there is no state_dict of its own for this rank"
        )


def _with_unstarted_workers(
    saved: dict[int, WorkerState], num_workers: int
) -> dict[int, WorkerState]:
    """One that had delivered nothing must still agree with the others on the stream's shards."""
    origin = decode(next((state.origin for state in saved.values()), ""))
    common = encode({name: state for name, state in origin.items() if name.startswith(COMMON)})
    unstarted = range(num_workers if common else 0)
    return {id: WorkerState(None, origin=common) for id in unstarted} | saved


def unstarted_states(
    spec: WorkerSpec, options: LoaderOptions, latest: Progress | None
) -> dict[int, WorkerState]:
    """Return the states that the datasets have before an epoch. `latest` is the loop before it."""
    if latest is not None and not latest.finished:  # `__iter__` may or may not go on from there.
        return {}
    if not options.shares_dataset:
        kept = latest.workers if latest is not None and options.persistent else {}
        return {
            id: WorkerState(_own_part(state.saved)) for id, state in kept.items() if state.saved
        }
    # Outside a loop, most iterable datasets show the place of whichever iterator came last.
    is_sure = latest is not None or not spec.iterable or isinstance(spec.dataset, Iterator)
    if is_sure and options.num_workers <= 1 and stateful.is_stateful(spec.dataset):
        saved = stateful.save([spec.dataset, None] if spec.iterable else [spec.dataset])
        if isinstance(saved, bytes):  # Some datasets have a state only once they have begun.
            return {0: WorkerState(saved)}
    return {}


def _own_part(saved: Saved) -> Saved:
    """Leave out the state of an iterable dataset's iterator, which ends with its epoch."""
    states = stateful.unpack(saved) if isinstance(saved, bytes) else None
    return stateful.pack([states[0], None]) if states and len(states) > 1 else saved


def lasting_states(state: Checkpoint, order: SampleOrder) -> Checkpoint | None:
    """Keep only the states of datasets that outlive the saved epoch, if there are any."""
    iterable = order.spec.iterable
    is_over = not state.running or (state.complete and not iterable)
    if not is_over or not (state.shares_dataset or state.persistent) or state.rank != order.rank:
        return None
    workers = []
    for worker in state.workers:
        if worker.states:
            # An iterable dataset keeps its own state, but not the state of its iterator.
            own = [worker.states[0], None] if iterable else [worker.states[0]]
            workers.append(StoredWorker(id=worker.id, states=own))
    # One without a state keeps its generators as the epoch has left them.
    replays = [Replay(id=each.id, origin=each.ending) for each in state.replays() if each.ending]
    workers += [StoredWorker(id=each.id, states=None) for each in replays]
    stream = state.stream and {"replays": list(map(list, replays))}
    return replace(state, running=False, out_of_order=[], workers=workers, stream=stream)
