"""One epoch: its keys in batches, the tasks made of them, and how far the loop has got."""

import copy
from collections import deque
from collections.abc import Iterable, Iterator, Sized
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, count, islice
from typing import TYPE_CHECKING, Any, NamedTuple

from dataloader.core.tasks import Result, Saved, Task, WorkerState
from dataloader.sampling import generators, stateful
from dataloader.sampling.generators import IsolatedRNG, States
from dataloader.sampling.twins import Twins
from dataloader.sampling.untold import mark_spent

if TYPE_CHECKING:
    from dataloader.sampling.order import SampleOrder

END: Any = object()
_FALLBACK_KEYS = 64


def as_ints(numbers: Any) -> Iterator[int]:
    """Iterate over an array or tensor, without a Python object for all its items at once."""
    for start in range(0, len(numbers), 4096):
        yield from numbers[start : start + 4096].tolist()


def flatten(runs: Iterable[Iterable[Any]]) -> Iterator[Any]:
    """Unlike `itertools.chain`, this gives a generator, as torch's samplers do."""
    for keys in runs:
        yield from keys


def in_batches(keys: Iterable[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    rest = iter(keys)
    while len(batch := list(islice(rest, size))) == size:
        yield batch
    if batch and not drop_last:
        yield batch


def copy_keys(batch: Any) -> Any:
    """Copy the keys, as a sampler may refill one list. `__getitems__` may rely on its type."""
    if type(batch) is list or not isinstance(batch, Sized):
        return list(batch)
    return batch.clone() if hasattr(batch, "clone") else copy.copy(batch)


def count_batches(samples: int, size: int, drop_last: bool) -> int:
    return samples // size if drop_last else -(-samples // size)


@dataclass(eq=False)
class EpochStart:
    """How an epoch began, which is enough to make its order again."""

    number: int
    seed: int = 0
    seed_age: int = 0
    sampler_epoch: int | None = None
    # A sampler may draw inside `iter`, or for its first key. These are the generators before each.
    before_iter: States = field(default_factory=dict)
    before_first_key: States | None = None
    # Each pair is an earlier world size, and the samples that each of its ranks took in this epoch.
    # Where the ranks share out a batch sampler of ours, it counts batches.
    earlier_worlds: list[list[int]] = field(default_factory=list)
    fallback_keys: list[Any] = field(default_factory=list)  # on_error="replace" needs these.
    total_batches: int | None = None

    @cached_property
    def encoded_generators(self) -> list[str]:
        return [generators.encode(self.before_iter), generators.encode(self.before_first_key or {})]


class Position(NamedTuple):
    """The place after a batch."""

    start: EpochStart
    batches: int = 0
    samples: int = 0
    last_keys: Any = None
    sampler_states: Saved = None


class Epoch:
    """Turns the sampler's keys into tasks. With `rng`, it leaves the global generators alone."""

    def __init__(
        self, order: "SampleOrder", position: Position, lap: int, rng: IsolatedRNG | None
    ) -> None:
        self.order, self.position, self.start = order, position, position.start
        self.rng: AbstractContextManager[Any] = rng or nullcontext()
        self.items: Iterator[Any] = iter(())  # Each item is a batch of keys, or a single key.
        self.has_drawn = False
        self._lap = lap
        self._state_holders: list[Any] = []
        # Some samplers move their epoch on inside `iter`. This maps it back.
        self._epoch_before_iter: dict[int | None, int | None] = {}

    def open(self) -> None:
        """Call `iter` on the sampler, and record the generators that this draws from."""
        order = self.order
        if order.index_sampler is None:
            return
        with self.rng:
            before = {} if order.is_stock else generators.get_states(order.generators())
            epoch_before = order.sampler_epoch()
            self.use(iter(order.index_sampler))
            self._epoch_before_iter = {order.sampler_epoch(): epoch_before}
            if before:
                after = generators.get_states(order.generators())
                self.start.before_iter = {
                    name: state
                    for name, state in before.items()
                    if not generators.same(state, after.get(name))
                }

    def use(self, items: Iterator[Any]) -> None:
        self.items = items
        holders = [*self.order.samplers, None if items is self.order.index_sampler else items]
        self._state_holders = holders if any(map(stateful.is_stateful, holders)) else []

    def tasks(self) -> Iterator[tuple[Task, Position]]:
        """Yield each task with the position that its delivery leads to."""
        start, spec = self.start, self.order.spec
        if self.order.index_sampler is None:
            model = Task(None, start.seed, start.seed_age, 0, self._lap)
            for samples in count(0, spec.batch_size):
                yield model._replace(position=samples), self.position
        drawn, drawn_early = iter(self._draw, END), []
        if spec.on_error == "replace" and not start.fallback_keys:
            while self.lacks_fallback_keys() and (batch := next(drawn, None)):
                drawn_early.append(batch)
                self.add_fallback_keys(batch[0])
        batches, samples = self.position.batches, self.position.samples
        for keys, sampler_states in chain(drawn_early, drawn):
            task = Task(keys, start.seed, start.seed_age, samples, self._lap, start.fallback_keys)
            batches, samples = batches + 1, samples + len(keys)
            yield task, Position(start, batches, samples, keys, sampler_states)
        start.total_batches = batches
        mark_spent(self.order.samplers)

    def keys_of(self, item: Any) -> Any:
        return copy_keys(item) if self.order.spec.batched else [item]

    def lacks_fallback_keys(self) -> bool:
        return len(self.start.fallback_keys) < _FALLBACK_KEYS

    def add_fallback_keys(self, keys: Any) -> None:
        self.start.fallback_keys += list(keys)[: _FALLBACK_KEYS - len(self.start.fallback_keys)]

    def _draw(self) -> Any:
        """Return the next keys with the samplers' states after them, or `END`."""
        order, start = self.order, self.start
        if self.has_drawn and order.is_stock:  # It needs the global generators no more.
            item = next(self.items, END)
        else:
            with self.rng:
                if start.before_first_key is None:
                    start.before_first_key = generators.get_states(order.generators())
                    epoch = order.sampler_epoch(start.sampler_epoch)
                    start.sampler_epoch = self._epoch_before_iter.get(epoch, epoch)
                self.has_drawn = True
                item = next(self.items, END)
        if item is END:
            return END
        holders = self._state_holders
        return self.keys_of(item), stateful.save(holders) if holders else None


@dataclass
class _Issued:
    position: Position
    lap: int
    delivered: bool = False


class Progress:
    """How far one iterator has got. Only the batches that the loop has been given count."""

    def __init__(self, epoch: Epoch, num_workers: int) -> None:
        self.position = epoch.position  # Everything up to here has been delivered.
        self.delivered = 0
        self.last_lap = -1  # This is the latest lap that has delivered a batch.
        self.finished = False  # This is set once the loop has been told of the end.
        self.workers: dict[int, WorkerState] = {}
        self.next_worker = 0
        self._iterable, self._batch_size = epoch.order.spec.iterable, epoch.order.spec.batch_size
        self.twins = Twins.begin(num_workers if self._iterable else 0, self._batch_size)
        self._after_position: deque[_Issued] = deque()
        self._undelivered: dict[int, _Issued] = {}
        self._delivered_before_resume: set[int] = set()
        self._drawn = self._issued = 0

    @property
    def out_of_order(self) -> list[int]:
        """The batches beyond `position` that have been delivered, counted from there."""
        passed = self._drawn - len(self._after_position)
        found = {at for at, batch in enumerate(self._after_position) if batch.delivered}
        found.update(at - passed for at in self._delivered_before_resume if at >= self._drawn)
        return sorted(found)

    def frozen(self) -> "Progress":
        """Return a copy that later deliveries leave as it is, for a checkpoint."""
        frozen = object.__new__(Progress)
        vars(frozen).update(vars(self), workers=dict(self.workers), _after_position=deque())
        frozen._drawn, frozen._delivered_before_resume = 0, set(self.out_of_order)
        if self._iterable:
            frozen.twins = self.twins.frozen()
        return frozen

    def resume(
        self, out_of_order: Iterable[int], workers: dict[int, WorkerState], next_worker: int
    ) -> None:
        self._delivered_before_resume = set(out_of_order)
        self.workers, self.next_worker = dict(workers), next_worker

    def follow(self, epoch: Epoch) -> Iterator[Task]:
        """Yield the tasks that are still to be done. Their results are numbered in this order."""
        for task, position in epoch.tasks():
            batch = _Issued(position, task.lap, self._drawn in self._delivered_before_resume)
            self._drawn += 1
            if not self._iterable:
                self._after_position.append(batch)
            if not batch.delivered:
                self._undelivered[self._issued] = batch
                self._issued += 1
                yield task

    def deliver(self, result: Result, worker: int) -> None:
        batch, report = self._undelivered.pop(result.number), result.report
        batch.delivered, self.delivered = True, self.delivered + 1
        if batch.lap > self.last_lap and not (result.ended or result.skipped):
            self.last_lap = batch.lap
        if self._iterable:
            self._deliver_from_stream(batch, result, worker)
        elif report is not None and report.saved is not None:
            self.workers[worker] = WorkerState(report.saved)
        while self._after_position and self._after_position[0].delivered:
            self.position = self._after_position.popleft().position
        self.next_worker = worker + 1

    def _deliver_from_stream(self, batch: _Issued, result: Result, worker: int) -> None:
        if batch.position.start is not self.position.start:  # `cycle` has begun another epoch.
            self.position, self.workers = batch.position, {}
            self.twins = Twins.begin(self.twins.num_workers, self._batch_size, batch.lap)
        state = self.workers.setdefault(worker, WorkerState(None))
        if (report := result.report) is None or (news := report.stream) is None:
            return
        if news.origin is not None:
            state = state._replace(origin=news.origin)
        if news.ending is not None:
            state = state._replace(ending=news.ending)
        if not state.ended:
            added = int(not result.ended)
            state = state._replace(
                saved=report.saved,
                batches=state.batches + added,
                ended=report.samples < self._batch_size,
                trail=news.trail,
            )
            self.position = self.position._replace(batches=self.position.batches + added)
        self.workers[worker] = state
