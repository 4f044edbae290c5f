"""One epoch: how it began, its keys in batches, and the tasks that are made of them."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, count
from typing import Any, NamedTuple

from dataloader.core import generators, stateful
from dataloader.core.generators import IsolatedRNG, States
from dataloader.core.tasks import Saved, Task
from dataloader.resume.order import SampleOrder
from dataloader.sampling.keys import copy_keys
from dataloader.sampling.untold import mark_spent

END: Any = object()
_FALLBACK_KEYS = 64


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
        self, order: SampleOrder, position: Position, lap: int, rng: IsolatedRNG | None
    ) -> None:
        self.order = order
        self.position = position
        self.start = position.start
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
        start = self.start
        spec = self.order.spec
        if self.order.index_sampler is None:
            model = Task(
                keys=None,
                seed=start.seed,
                seed_age=start.seed_age,
                position=0,
                lap=self._lap,
                epoch=start.number,
                loader_seed=self.order.seed,
            )
            for samples in count(0, spec.batch_size):
                yield model._replace(position=samples), self.position
        drawn = iter(self._draw, END)
        drawn_early = []
        if spec.on_error == "replace" and not start.fallback_keys:
            while self.lacks_fallback_keys() and (batch := next(drawn, None)):
                drawn_early.append(batch)
                self.add_fallback_keys(batch[0])
        batches = self.position.batches
        samples = self.position.samples
        for keys, sampler_states in chain(drawn_early, drawn):
            task = Task(
                keys=keys,
                seed=start.seed,
                seed_age=start.seed_age,
                position=samples,
                lap=self._lap,
                fallback_keys=start.fallback_keys,
                epoch=start.number,
            )
            batches = batches + 1
            samples = samples + len(keys)
            yield (
                task,
                Position(
                    start=start,
                    batches=batches,
                    samples=samples,
                    last_keys=keys,
                    sampler_states=sampler_states,
                ),
            )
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
        order = self.order
        start = self.start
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
