"""Lazy images, fusing and the cache in the workers of torchdata's `StatefulDataLoader`.

It keeps its iterators, its workers and its states. Each of its workers asks torch for a *fetcher*,
which turns keys into a batch, and passes the loader's `collate_fn` along. So an iterator gets a
`collate_fn` that carries what we need, and a fetcher that is made with one of those is ours.
"""

import functools
import itertools
import multiprocessing
import operator
import sys
import weakref
from collections.abc import Callable
from dataclasses import replace
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
import torch.utils.data as base
from torch.utils.data._utils import fetch

from dataloader.core.spec import Reducers
from dataloader.core.tasks import Report
from dataloader.engine.base import loops_of
from dataloader.torch import handover, hooks
from dataloader.torch.takeover.foreign import Inbox
from dataloader.torch.tensors import is_ordinary, reduce_tensor
from dataloader.workers import stand_ins
from dataloader.workers.guest import Guest, Invitation
from dataloader.workers.process.environment import stack_without_files
from dataloader.workers.transport.codec import Call
from dataloader.workers.transport.parcels import Parcel, Receiver, Sender

is_serving = True  # A comparison turns this off, to see the loader as it is without us.

_inboxes: weakref.WeakValueDictionary[int, Inbox] = weakref.WeakValueDictionary()
_numbers = itertools.count()


def serve_torchdatas_workers() -> None:
    hooks.on_subclass.append(_adopt)
    original = base._DatasetKind.create_fetcher

    @functools.wraps(original)
    def create_fetcher(
        kind: Any, dataset: Any, auto_collation: Any, collate_fn: Any, drop_last: Any
    ) -> Any:
        if type(collate_fn) is not _Carrier:
            return original(kind, dataset, auto_collation, collate_fn, drop_last)  # type: ignore[no-untyped-call]
        ours = _StreamFetcher if kind == base._DatasetKind.Iterable else _MapFetcher
        return ours(dataset, auto_collation, collate_fn, drop_last)

    base._DatasetKind.create_fetcher = staticmethod(create_fetcher)  # type: ignore[method-assign]


def _adopt(kind: Any) -> None:
    if not handover.is_torchdatas(kind):
        return
    original = kind._get_iterator

    @functools.wraps(original)
    def get_iterator(loader: Any) -> Any:
        hooks.call(hooks.before_loop, loader)
        if not is_serving or handover.find_obstacle(loader) is not None:
            return original(loader)
        collate_fn = loader.collate_fn
        vars(loader)["collate_fn"] = _Carrier(loader)
        try:
            return original(loader)
        finally:
            vars(loader)["collate_fn"] = collate_fn

    kind._get_iterator = get_iterator


class _Carrier:
    """It goes to each worker in place of the loader's `collate_fn`."""

    def __init__(self, loader: Any) -> None:
        config = loader._loader_config(running=False)
        loops = loops_of(loader)
        loops.cache.follow(config)
        loops.timing.begin_loop(config.inner_datasets)
        workers = loader.num_workers
        context = loader.multiprocessing_context or multiprocessing
        is_forked = bool(workers) and context.get_start_method() == "fork"
        if is_forked:
            stand_ins.of_libraries()  # Each worker would otherwise import their code anew.
        spec = replace(
            config.spec,
            dataset=None,  # The worker has its own.
            collate_fn=loader.collate_fn,
            worker_init_fn=None,
            cache=loops.cache.cache,
            lessons=loops.lessons,
        )
        self._invitation = Invitation(
            spec=spec,
            has_process=bool(workers),
            is_forked=is_forked,
            first_pass=loops.cache.first_pass_left / max(workers, 1),
            timing_credit=loops.timing.take_credit() / max(workers, 1),
        )
        self._number = next(_numbers)
        self.inbox = _inboxes[self._number] = Inbox(config.options)
        if sys.platform != "win32" and spec.fuse:
            self.inbox.receivers += (Receiver() for _ in range(workers))
        self._returns = [receiver.returns for receiver in self.inbox.receivers]
        # A worker makes these. If it is persistent, they serve all its fetchers.
        self._guest: Guest | None = None
        self._sender: Sender | None = None
        self._worker = 0

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "inbox": None}

    def __call__(self, samples: Any) -> Any:
        """Only a worker that has not started under `dataloader run` calls this."""
        assert self._invitation.spec.collate_fn is not None
        return self._invitation.spec.collate_fn(samples)

    def guest_for(self, dataset: Any) -> Guest:
        if self._guest is not None:
            return self._guest
        info = base._utils.worker.get_worker_info()
        if self._returns and info is not None:
            self._worker = info.id
            self._sender = Sender(self._returns[info.id], _reducers())
            stack_without_files(torch)
        spec = replace(self._invitation.spec, dataset=dataset)
        allocate = None if self._sender is None else self._sender.allocate
        self._guest = Guest(self._invitation._replace(spec=spec), allocate)
        return self._guest

    def fetch(self, load: Callable[[Any], Any], keys: Any) -> Any:
        assert self._guest is not None
        if self._sender is not None:
            return self._fetch_parcel(self._guest, self._sender, load, keys)
        batch, report = self._guest.run(load, keys)
        if self._invitation.has_process:
            return Call(_file_report, self._number, report, batch)
        return _file_report(self._number, report, batch)

    def _fetch_parcel(
        self, guest: Guest, sender: Sender, load: Callable[[Any], Any], keys: Any
    ) -> Call:
        """The result unpickles as the bare batch, so torchdata sees only that."""
        sender.begin_batch()
        try:
            batch, report = guest.run(load, keys)
            data = sender.pickle(batch)
        except BaseException:
            sender.fail_batch()
            raise
        del batch
        return Call(_open_parcel, self._number, report, self._worker, sender.parcel_of(data))


def _reducers() -> Reducers:
    """All but plain tensors travel as they would in torchdata's queue."""
    theirs = dict(ForkingPickler._extra_reducers)  # type: ignore[attr-defined]

    def reduce(tensor: torch.Tensor) -> Any:
        is_plain = is_ordinary(tensor) and not tensor.is_shared()  # type: ignore[no-untyped-call]
        return reduce_tensor(tensor) if is_plain else theirs[torch.Tensor](tensor)

    return {**theirs, torch.Tensor: reduce}


def _open_parcel(number: int, report: Report, worker: int, parcel: Parcel) -> Any:
    inbox = _inboxes.get(number)
    if inbox is None:  # The iterator is being collected, and its pinning thread has yet to end.
        return None
    return _file_report(number, report, inbox.receivers[worker].open(parcel))


def _file_report(number: int, report: Report, batch: Any) -> Any:
    inbox = _inboxes.get(number)
    if inbox is not None:
        inbox.reports.append(report)
    return batch


class _StreamFetcher(fetch._IterableDatasetFetcher):
    def __init__(self, dataset: Any, is_batched: bool, carrier: _Carrier, drop_last: bool) -> None:
        self._carrier = carrier
        self._guest = carrier.guest_for(dataset)
        super().__init__(dataset, is_batched, self._guest.collate, drop_last)

    def fetch(self, keys: Any) -> Any:
        return self._carrier.fetch(super().fetch, keys)


class _MapFetcher(fetch._MapDatasetFetcher):
    def __init__(self, dataset: Any, is_batched: bool, carrier: _Carrier, drop_last: bool) -> None:
        self._carrier = carrier
        self._guest = carrier.guest_for(dataset)
        super().__init__(dataset, is_batched, self._guest.collate, drop_last)

    def fetch(self, keys: Any) -> Any:
        return self._carrier.fetch(self._load, keys)

    def _load(self, keys: Any) -> Any:
        """Call the dataset as torch does, but so that single samples can be timed."""
        timer = self._guest.timer
        getitems = getattr(self.dataset, "__getitems__", None) if self.auto_collation else None
        if getitems:
            return self.collate_fn(timer.if_due(getitems, len(keys))(keys))
        load = timer.if_due(functools.partial(operator.getitem, self.dataset))
        return self.collate_fn([load(key) for key in keys] if self.auto_collation else load(keys))
