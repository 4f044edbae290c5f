"""Sharing any sampler out among the ranks.

The ranks exchange no keys. Each runs the whole sampler with the same random numbers, and keeps its
turns. A sampler that draws from anything else would lose samples without a word, so the first keys
are compared: between the ranks, or without a process group with those of a copy.
"""

import copy
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import cycle, islice
from typing import Any, ClassVar

from dataloader.core import generators, stateful
from dataloader.core.digests import digest
from dataloader.core.held import Loan, find_generators
from dataloader.core.references import attributes, is_closed
from dataloader.core.seeds import mix_seed
from dataloader.core.stored import Keys, Stored
from dataloader.core.wrappers import is_stock
from dataloader.sampling import agreement
from dataloader.sampling.keys import copy_keys, count_batches
from dataloader.sampling.ranked import RankSampler, Worlds
from dataloader.sampling.samplers import SamplerRules, tell_epoch

_AT_ONCE = 512  # Exchanging the generators takes as long as drawing about this many keys.
_DEEPEST = 8  # No more samplers than this are looked for, one inside another.
_REMEDY = (
    "Build it alike on every rank, with one seed. Let it draw only from the global generators or "
    "from one that it holds, and sort any set that it goes through"
)


class ShardedSampler(RankSampler):
    """One rank's share of any sampler's keys, or of any batch sampler's batches.

    Every rank runs the whole sampler with the same random numbers, and they take its items in turn.

    Args:
        sampler: It must be built alike on every rank. Its own generators and the global ones are
            seeded from `seed` and the epoch while it draws, and are otherwise left as they were.
        num_replicas, rank: As for `DistributedSampler`. Outside a job there is one rank.
        seed: With the epoch, this decides the order. It must be the same on every rank.
        drop_last: Make the ranks' shares equal by leaving items out, not by repeating some.
    """

    _stored_as: ClassVar[Keys] = {"_is_checked": "is checked", "_place": "inner states"}

    _is_checked = False  # This is set once the ranks' orders have been compared.

    def __init__(
        self,
        sampler: Iterable[Any],
        num_replicas: int | None = None,
        rank: int | None = None,
        *,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        if not isinstance(sampler, Iterable):
            raise TypeError(f"ShardedSampler needs a sampler, not a {type(sampler).__name__}")
        super().__init__(num_replicas, rank, seed)
        self.sampler = sampler
        self.drop_last = drop_last
        for inner in self._samplers():
            if isinstance(inner, RankSampler) and inner._num_replicas is None:
                inner.num_replicas = 1  # Otherwise it would find the job's ranks too.
            shard = SamplerRules().find_shard([inner])
            if shard and shard.world_size > 1:
                raise ValueError(
                    f"{type(inner).__name__} is shared out among {shard.world_size} ranks already, "
                    "so most samples would be lost: use it without ShardedSampler"
                )
        holders = list(filter(stateful.is_stateful, self._samplers()))
        self._place = InnerStates(holders) if holders else None

    def __len__(self) -> int:
        size = len(self.sampler)  # type: ignore[arg-type]
        return count_batches(size, self.num_replicas, self.drop_last)

    def _signature(self) -> str:
        return f"{self._size()} items, seed={self.seed}, drop_last={bool(self.drop_last)}"

    def _require_fit(self, samples: int) -> None:
        if isinstance(self.sampler, RankSampler):
            self.sampler._require_fit(samples)

    def _share_after(self, worlds: Worlds) -> tuple[int | None, Iterator[Any]]:
        epoch = self._begin_pass()
        size = self._size()
        gone = sum(ranks * taken for ranks, taken in worlds)
        if size is not None:
            size = count_batches(max(size - gone, 0), self.num_replicas, self.drop_last)
        if self._place is not None:
            return size, self._tracked(self._place, epoch)
        return size, self._share(epoch, gone)

    def _size(self) -> int | None:
        # A sampler need not have a length, and that of Paddle's weighted one fails for a list.
        with suppress(TypeError, NotImplementedError, AttributeError):
            return len(self.sampler)  # type: ignore[arg-type]
        return None

    def _samplers(self) -> list[Any]:
        """List the sampler and those inside it."""
        found: list[Any] = [self.sampler]
        while len(found) < _DEEPEST and not isinstance(outer := found[-1], ShardedSampler):
            inner = getattr(outer, "batch_sampler", getattr(outer, "sampler", None))
            if inner is None or inner is outer:
                break
            found.append(inner)
        return found

    def _share(self, epoch: int, gone: int = 0) -> Iterator[Any]:
        items = islice(self._whole(epoch), gone, None)
        ranks = self.num_replicas
        rank = self.rank
        first: list[Any] = []
        while len(turn := list(islice(items, ranks))) == ranks:
            first = first or turn
            yield turn[rank]
        if turn and not self.drop_last:  # The padding starts the order again.
            yield [*turn, *islice(cycle(first or turn), ranks)][rank]

    def _whole(self, epoch: int) -> Iterator[Any]:
        """Yield the items of all ranks. They are drawn in runs, since there may be no end."""
        twin = self._twin_to_try()
        runs = self._runs(epoch)
        expected = None if twin is None else twin._first_run(epoch)
        first = next(runs)
        self._check_order(epoch, first, expected)
        yield from first
        for run in runs:
            yield from run

    def _runs(self, epoch: int) -> Iterator[list[Any]]:
        samplers = self._samplers()
        seed = mix_seed(self.seed, epoch)
        own = [generator for each in samplers for _, generator in generators.owned_by(each)]
        with (rng := generators.IsolatedRNG.seeded(seed, None, own)):
            tell_epoch(samplers, epoch)
            items = map(_kept, self.sampler)
        run: list[Any] | None = None
        while run is None or len(run) == _AT_ONCE:
            with rng:
                run = list(islice(items, _AT_ONCE))
            yield run

    def _twin_to_try(self) -> "ShardedSampler | None":
        """Without a process group, a copy of the user's sampler has to stand for another rank."""
        if self._is_checked or self.num_replicas == 1:
            return None
        if agreement.can_compare(self.rank, self.num_replicas):
            return None
        samplers = self._samplers()
        if all(is_stock(type(each)) for each in samplers):
            return None
        held = (value for each in samplers for value in attributes(each).values())
        memo = {id(value): value for value in held if _is_dataset(value)}
        memo |= {id(each): each for each in generators.global_objects()}
        twin = copy.copy(self)
        with suppress(Exception):  # Then it cannot be tried.
            twin.sampler = copy.deepcopy(self.sampler, memo)
            return twin
        return None

    def _first_run(self, epoch: int) -> list[Any]:
        loan = Loan()  # It still shares some generators with the original, such as the dataset's.
        for held in find_generators(self.sampler):
            loan.take(held.generator)
        try:
            return next(self._runs(epoch))
        finally:
            loan.give_back()

    def _check_order(self, epoch: int, first: list[Any], expected: list[Any] | None) -> None:
        if self._is_checked or self.num_replicas == 1:
            return
        if expected is not None and digest(expected) != digest(first):
            raise agreement.different_orders(self.sampler, _REMEDY)
        if agreement.can_compare(self.rank, self.num_replicas):
            subject = f"ShardedSampler/{self._size()}/{epoch}"
            agreement.require_same_order(self.sampler, subject, digest(first), _REMEDY)
        self._is_checked = True

    def _tracked(self, place: "InnerStates", epoch: int) -> Iterator[Any]:
        skipped = 0
        if place.is_loaded and place.epoch == epoch:
            skipped = place.taken
        elif place.is_loaded and place.taken:  # The sampler goes on from where that epoch left it.
            deque(islice(self._share(place.epoch), place.taken + 1), maxlen=0)
        place.begin(epoch, skipped)
        for item in islice(self._share(epoch), skipped, None):
            place.taken += 1
            yield item
        place.end()


class InnerStates(Stored):
    """The state of samplers that have their own: that at the epoch's start, and the items since.

    Their present state would not do, because they have been read ahead.
    """

    _stored_as: ClassVar[Keys] = {
        "_samplers": "samplers",
        "_start": "start",
        "epoch": "epoch",
        "taken": "taken",
        "is_loaded": "is loaded",
    }

    def __init__(self, samplers: list[Any]) -> None:
        self._samplers = samplers
        self._start: list[Any] | None = None
        self.epoch = 0
        self.taken = 0
        self.is_loaded = False

    def begin(self, epoch: int, taken: int) -> None:
        self._start = self._states()
        self.epoch = epoch
        self.taken = taken
        self.is_loaded = False

    def end(self) -> None:
        self._start = None
        self.taken = 0

    def state_dict(self) -> dict[str, Any]:
        return {"start": self._start or self._states(), "epoch": self.epoch, "taken": self.taken}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for sampler, own in zip(self._samplers, state["start"], strict=True):
            sampler.load_state_dict(copy.deepcopy(own))
        self._start = state["start"]
        self.epoch = state["epoch"]
        self.taken = state["taken"]
        self.is_loaded = True

    def _states(self) -> list[Any]:
        return copy.deepcopy([sampler.state_dict() for sampler in self._samplers])


def _is_dataset(value: Any) -> bool:
    """It may be large, whereas a sampler may shuffle its own lists and arrays in place."""
    kind = type(value)
    return hasattr(kind, "__getitem__") and not is_closed(kind) and not hasattr(kind, "shape")


def _kept(item: Any) -> Any:
    """A batch sampler may refill one list or array, or make its batches on demand."""
    is_array = hasattr(item, "__array__") and hasattr(item, "__len__")
    is_batch = type(item) is list or is_array or hasattr(item, "__next__")
    return copy_keys(item) if is_batch else item
