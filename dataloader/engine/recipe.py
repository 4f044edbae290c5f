"""What a front tells the engine about a loader."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

from dataloader.core.epochs import hides_repeats, telling
from dataloader.core.fill import is_library_code
from dataloader.core.finish import Finish
from dataloader.core.generators import Realm, global_generators, owned_by
from dataloader.core.job import Job
from dataloader.core.order import count_batches, in_batches
from dataloader.core.ranks import Placement, find_placement, process_rank
from dataloader.core.task import mix


@dataclass(frozen=True)
class Recipe:
    job: Job
    order: Any  # yields batches of keys, or keys if the job is not batched; None for a stream
    samplers: list[Any]
    sources: list[Any]  # the datasets inside the framework's wrappers
    default_collate: bool
    finish: Finish
    seed: int | None
    draw_seed: Callable[[bool], int]  # without `seed`; is told whether there are workers
    false_start: bool = False  # whether new workers mean a second `iter(order)`, as in torch
    lenient: bool = False  # whether options for workers are ignored without any, as in Paddle
    tells_dataset: bool = False  # whether each loop gives it its epoch, as with accelerate
    ahead: int = 0  # batches that the front takes before the loop asks for them
    before_first: Callable[[], None] = lambda: None  # is called at an iterator's first `next`

    @property
    def thread_safe(self) -> bool:
        return all(map(_is_declared_safe, self.sources))

    @property
    def auto_backend(self) -> str:
        """Threads, unless they would run code of the user's that is not declared safe."""
        if self.thread_safe:
            return "thread"
        if not self.default_collate or self.job.worker_init_fn is not None:
            return "process"
        if all(is_library_code(source) or _is_declared_safe(source) for source in self.sources):
            return "thread"
        filler = self.job.filler()
        return "process" if isinstance(filler, str) or not filler.library_only else "thread"

    def length(self) -> int:
        job = self.job
        if job.stream:
            return count_batches(len(job.dataset), job.batch_size, job.drop_last)
        return len(self.order)

    def fit(self) -> dict[str, Any]:
        """What a saved state must have in common with the loader."""
        size, job = None, self.job
        with suppress(Exception):  # a sampler of its own may need no length
            size = None if job.stream else len(job.dataset)
        drop_last = job.drop_last if job.stream else getattr(self.order, "drop_last", False)
        fit = {"stream": job.stream, "size": size, "batch_size": self.rank_batch_size}
        sampler = self.placement.sampler if self.placement and self.stock else None
        seed = getattr(sampler, "seed", None)  # other ranks have no keys to compare
        fit["sampler_seed"] = int(seed) if isinstance(seed, Integral) else None
        return {**fit, "drop_last": drop_last is True, "shuffled": self._shuffled()}

    @cached_property
    def placement(self) -> Placement | None:
        return find_placement(self.samplers)

    @property
    def rank(self) -> int:
        return self.placement.rank if self.placement else process_rank()

    @property
    def sample_rank(self) -> int:
        """accelerate's ranks each read a whole stream to keep a part, so they must draw alike."""
        return 0 if self._shares_stream else self.rank

    @property
    def rank_batch_size(self) -> int | None:
        if self.job.stream or not self.job.batched:
            return self.job.batch_size
        if not isinstance(size := getattr(self.order, "batch_size", None), Integral):
            return None
        split = self.placement is not None and getattr(self.order, "split_batches", False)
        return int(size) // (self.placement.world if self.placement and split else 1)

    @cached_property
    def stock(self) -> bool:
        """Whether the order makes all its draws for its first key, and from one generator."""
        return self.order is None or self.job.front.orders.is_stock(self._key_sampler())

    @property
    def draws(self) -> list[str] | None:
        """The global generators that the order may draw from. None is all."""
        return [self.job.front.orders.generator] if self.stock else None

    def realm(self, epoch: int) -> Realm:
        """Ranks that share one order out must draw the same."""
        assert self.seed is not None
        return Realm.seeded(mix(self.seed, epoch, 0 if self.placement else self.rank), self.draws)

    def own_generators(self) -> dict[str, Any]:
        # Lightning hides the user's sampler inside its DistributedSampler.
        hidden = [getattr(getattr(s, "dataset", None), "_sampler", None) for s in self.samplers]
        return {
            f"{at}.{name}": generator
            for at, sampler in enumerate([*self.samplers, *hidden])
            for name, generator in owned_by(sampler, depth=1)
        }

    def generators(self) -> dict[str, Any]:
        """Those whose states decide the order. With a seed, the global ones do not."""
        shared = global_generators(self.draws) if self.seed is None else {}
        return {**shared, **self.own_generators()}

    def seek(self, batches: int) -> Iterator[Any]:
        """A stock order from that batch on."""
        size, orders = self.rank_batch_size or 1, self.job.front.orders
        keys = orders.seek(self._key_sampler(), batches * size)
        return in_batches(keys, size, self.order.drop_last) if self.job.batched else keys

    def own_epoch(self, default: Any) -> Any:
        own = (getattr(sampler, "epoch", None) for sampler in self.samplers)
        return next((int(epoch) for epoch in own if isinstance(epoch, Integral)), default)

    def told(self, default: int | None) -> int | None:
        """The epoch that the samplers were last given, where that can be seen."""
        # Beside a user's batch sampler, the loader has a stock one that only listens.
        showing = [sampler for sampler in self.samplers if hasattr(sampler, "epoch")]
        epochs = (telling(sampler).epoch for sampler in (*showing, *reversed(self.samplers)))
        return next((epoch for epoch in epochs if epoch is not None), default)

    @property
    def forgives_peeks(self) -> bool:
        """Whether a look at one batch must not count as an epoch: one rank alone may have taken
        it, or a `set_epoch` with the same number would not show."""
        shared = self.placement.world > 1 if self.placement else self._shares_stream
        return self.seed is not None and (shared or any(map(hides_repeats, self.samplers)))

    @property
    def _shares_stream(self) -> bool:
        return self.job.stream and hasattr(self.job.dataset, "process_index")

    def _key_sampler(self) -> Any:
        return self.job.front.orders.unbatch(self.order) if self.job.batched else self.order

    def _shuffled(self) -> bool | None:
        """Only as far as a stock sampler shows it."""
        return self.job.front.orders.shuffles(self._key_sampler())


def _is_declared_safe(dataset: Any) -> bool:
    return getattr(dataset, "thread_safe", False) is True
