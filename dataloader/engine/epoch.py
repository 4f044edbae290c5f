"""One epoch's tasks, and the record from which they can be made again."""

import copy
import reprlib
import zlib
from collections.abc import Iterator, Sized
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, count, islice
from typing import Any, NamedTuple

import numpy as np

from dataloader.core import generators, stateful
from dataloader.core.errors import DataLoaderError
from dataloader.core.generators import Realm, States
from dataloader.core.order import as_ints, count_batches, in_batches
from dataloader.core.task import Task
from dataloader.engine.recipe import Recipe

_SPARES = 64
_END: Any = object()


@dataclass(eq=False)
class Origin:
    """How an epoch began."""

    number: int
    seed: int  # of its tasks
    since: int  # epochs since that was drawn
    told: int | None = None  # the samplers' epoch
    at_iter: States = field(default_factory=dict)  # the generators that `iter(order)` drew from
    at_first: States | None = None  # the generators before the first key
    # For each earlier world size, the samples that each of its ranks took in this epoch.
    resized: list[list[int]] = field(default_factory=list)
    spares: list[Any] = field(default_factory=list)  # its first keys, for on_error="replace"
    total: int | None = None  # batches, once that is known

    @cached_property
    def encoded(self) -> list[str]:
        return [generators.encode(states or {}) for states in (self.at_iter, self.at_first)]


class Mark(NamedTuple):
    """The place after a batch."""

    origin: Origin
    batches: int = 0
    samples: int = 0
    keys: Any = None  # of that batch
    saved: stateful.Saved = None  # the samplers' own states


def digest(keys: Any) -> int | None:
    """Of keys that are numbers or strings. Others may print their address."""
    with suppress(Exception):
        plain = [key.item() if hasattr(key, "item") else key for key in keys]
        if all(type(key) in (int, str) for key in plain):
            return zlib.crc32(repr(plain).encode())
    return None


class Epoch:
    """`realm` keeps the order's draws away from the global generators."""

    def __init__(self, recipe: Recipe, origin: Origin, lap: int, realm: Realm | None) -> None:
        self.mark = Mark(origin)
        self._recipe, self._origin, self._lap = recipe, origin, lap
        self._realm: AbstractContextManager[Any] = realm or nullcontext()
        self._order: Iterator[Any] = iter(())
        self._holders: list[Any] = []
        self._spares = origin.spares
        self._eager: dict[int | None, int | None] = {}
        self._drawn = False

    def open(self) -> None:
        recipe = self._recipe
        if recipe.order is None:
            return
        with self._realm:
            before = {} if recipe.stock else generators.get_states(recipe.generators())
            told = recipe.told(None)
            self._use(iter(recipe.order))
            self._eager = {recipe.told(None): told}  # a sampler may move its epoch on in `iter`
            if before:
                after = generators.get_states(recipe.generators())
                self._origin.at_iter = {
                    name: state
                    for name, state in before.items()
                    if not generators.same(state, after.get(name))
                }

    def reopen(self, mark: Mark, check: int | None, complete: bool) -> None:
        """Go to where `mark` was made, without loading a sample."""
        recipe, origin = self._recipe, self._origin
        self.mark = mark
        if recipe.order is None:
            return
        with self._realm:
            if (states := stateful.unpack(mark.saved)) is not None:
                # To make a short batch, stock batching has run the sampler to its end.
                short = (size := recipe.rank_batch_size) and mark.samples % size
                stock = recipe.job.front.orders.unbatch(recipe.order) is not None
                self.restore(states, ended=bool(short) and (stock or complete))
            else:
                last = self._replay(mark.batches)
                self.mark = mark._replace(keys=last)
                if check is not None and digest(last) != check:
                    raise DataLoaderError(
                        f"cannot resume: batch {mark.batches} is now {reprlib.repr(last)}, which "
                        "is not what it was. Build the sampler as before. One that draws in some "
                        "other way than from its own or a global generator needs a state_dict"
                    )
        self._drawn = origin.at_first is not None and mark.batches > 0

    def restore(self, states: list[Any], ended: bool) -> None:
        """Give the samplers their states. If the epoch has `ended`, ready them for the next."""
        recipe = self._recipe
        if len(states) != len(recipe.samplers) + 1:
            raise DataLoaderError("cannot resume: the checkpoint is for other samplers")

        def hand_over() -> None:
            for sampler, state in zip(recipe.samplers, states, strict=False):
                stateful.restore(sampler, state)

        hand_over()
        if recipe.order is None:
            return
        self._use(iter(recipe.order))
        stateful.restore(self._order, states[-1])
        if ended:  # some still have to see their end, and others have started over
            started_over = next(self._order, _END) is not _END
            self._use(iter(()))
            if started_over:
                hand_over()

    def steps(self, news: int | None = None) -> Iterator[tuple[Task, Mark]]:
        origin, recipe = self._origin, self._recipe
        if recipe.order is None:
            for position in count(0, recipe.job.batch_size):
                task = Task(None, origin.seed, origin.since, position, self._lap, news=news)
                yield task, self.mark
        _, done, position, *_ = self.mark
        batches, first = iter(self._pull, _END), []
        if recipe.job.on_error == "replace" and not self._spares:
            while len(self._spares) < _SPARES and (step := next(batches, None)):
                first.append(step)
                self._spares += list(step[0])[: _SPARES - len(self._spares)]
        for keys, saved in chain(first, batches):
            task = Task(
                keys, origin.seed, origin.since, position, self._lap, self._spares, None, news
            )
            done, position = done + 1, position + len(keys)
            yield task, Mark(origin, done, position, keys, saved)
        origin.total = done

    def _use(self, order: Iterator[Any]) -> None:
        self._order = order
        holders = [*self._recipe.samplers, None if order is self._recipe.order else order]
        self._holders = holders if any(map(stateful.is_stateful, holders)) else []

    def _pull(self) -> Any:
        recipe = self._recipe
        if self._drawn and recipe.stock:  # it has made all its draws from the global generators
            item = next(self._order, _END)
        else:
            with self._realm:
                if not self._drawn and self._origin.at_first is None:
                    self._origin.at_first = generators.get_states(recipe.generators())
                    told = recipe.told(self._origin.told)
                    self._origin.told = self._eager.get(told, told)
                self._drawn = True
                item = next(self._order, _END)
        return item if item is _END else (self._keys(item), stateful.save(self._holders))

    def _keys(self, item: Any) -> Any:
        """Samplers may refill one batch. Its type stays, because `__getitems__` may rely on it."""
        if not self._recipe.job.batched:
            return [item]
        if not isinstance(item, Sized):
            return list(item)  # type: ignore[unreachable, unused-ignore]
        return item.clone() if hasattr(item, "clone") else copy.copy(item)

    def _replay(self, batches: int) -> Any:
        """Leave the order after that many batches, and return the last of them."""
        recipe, origin = self._recipe, self._origin
        own, replacing = recipe.generators(), recipe.job.on_error == "replace"
        generators.set_states(own, origin.at_iter)
        skipped = 0 if replacing else max(batches - 1, 0)
        if origin.resized:
            generators.set_states(own, origin.at_first or {})
            order, skipped = self._reshared(), 0
        else:
            order = recipe.seek(skipped) if skipped and recipe.stock else None  # type: ignore[assignment]
            if order is None:
                order, skipped = iter(recipe.order), 0
            generators.set_states(own, origin.at_first or {})
        self._use(order)
        last = None
        for item in islice(order, batches - skipped):
            last = item if isinstance(item, Sized) or not recipe.job.batched else list(item)
            if replacing and len(self._spares) < _SPARES:
                self._spares += list(self._keys(last))[: _SPARES - len(self._spares)]
        if 0 < len(self._spares) < _SPARES:
            ahead = []
            while len(self._spares) < _SPARES and (item := next(order, _END)) is not _END:
                ahead.append(self._keys(item) if recipe.job.batched else item)
                self._spares += list(self._keys(ahead[-1]))[: _SPARES - len(self._spares)]
            self._order = chain(ahead, order)
        return None if last is None else self._keys(last)

    def _reshared(self) -> Iterator[Any]:
        """This rank's share of what the earlier worlds have left of the epoch."""
        recipe, ((world, taken), *later) = self._recipe, self._origin.resized
        assert recipe.placement is not None
        rest = recipe.job.front.orders.remainder(recipe.placement.sampler, world, taken)
        rest = rest[sum(world * taken for world, taken in later) :]
        sampler, rank, world = recipe.placement
        if getattr(sampler, "pad", True):
            rest = np.resize(rest, -(-len(rest) // world) * world)
        share, size = rest[rank::world], recipe.rank_batch_size
        drop_last = getattr(recipe.order, "drop_last", False) and recipe.job.batched
        self._origin.total = count_batches(len(share), size or 1, drop_last)
        keys = as_ints(share)
        return in_batches(keys, size or 1, drop_last) if recipe.job.batched else keys
