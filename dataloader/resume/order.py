"""A loader's samplers and seed, and the questions that epochs and checkpoints ask of them."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

from dataloader.core.abilities import abilities_of
from dataloader.core.generators import IsolatedRNG, global_generators, owned_by
from dataloader.core.ranks import process_rank
from dataloader.core.references import attributes
from dataloader.core.seeds import mix_seed
from dataloader.core.spec import WorkerSpec
from dataloader.core.wrappers import parts_of, some_datasets_in
from dataloader.sampling import agreement
from dataloader.sampling.blocks import BlockShuffleSampler
from dataloader.sampling.clocks import (
    Clock,
    RankClock,
    carries_on,
    find_clocks,
    require_free_indices,
)
from dataloader.sampling.keys import count_batches, in_batches
from dataloader.sampling.ranked import RankSampler, follows_loader
from dataloader.sampling.samplers import (
    SamplerEpoch,
    SamplerRules,
    Shard,
    hides_repeated_epochs,
)
from dataloader.sampling.sharding import ShardedSampler
from dataloader.sampling.untold import is_untold, mark_untold, pass_spent_epochs


@dataclass(frozen=True)
class SampleOrder:
    spec: WorkerSpec
    rules: SamplerRules
    sampler: Any
    batch_sampler: Any
    seed: int | None
    # Without `seed`, this draws one as the framework would. It is told whether there are workers.
    draw_seed: Callable[[bool], int]
    # torch calls `iter` on the sampler a second time when it starts workers, which may draw.
    iterates_twice: bool = False
    sets_dataset_epoch: bool = False  # If so, each loop calls the dataset's `set_epoch`.
    read_ahead: int = 0  # The front takes this many batches before the loop asks for them.
    generator: Any = None  # This is the loader's own, from which `draw_seed` draws.
    data_rank: int | None = None  # Processes that must get the same batches share this.

    @cached_property
    def index_sampler(self) -> Any:
        """This yields batches of keys, or else single keys. An iterable dataset has none."""
        if self.spec.iterable:
            return None
        return self.batch_sampler if self.spec.batched else self.sampler

    @cached_property
    def samplers(self) -> list[Any]:
        found = self.rules.all_samplers(self.batch_sampler, self.sampler)
        # A `ShardedSampler` looks after the epoch, generators and state of the sampler inside it.
        for outer in [each for each in found if isinstance(each, ShardedSampler)]:
            found = [each for each in found if each is not outer.sampler] + [outer._place]
        found += self.clocks
        return list({id(each): each for each in found if each is not None}.values())

    @cached_property
    def clocks(self) -> list[Clock]:
        """The epochs of the datasets that make their own order."""
        return find_clocks(self.spec.dataset)

    def length(self) -> int:
        spec = self.spec
        if spec.iterable:
            return count_batches(len(spec.dataset), spec.batch_size, spec.drop_last)
        return len(self.index_sampler)

    def signature(self) -> dict[str, Any]:
        """Return what a checkpoint must have in common with the loader, under its stored keys."""
        spec = self.spec
        drop_last = getattr(spec if spec.iterable else self.index_sampler, "drop_last", False)
        # One rank's state cannot vouch for the keys of another, so the sampler's seed does.
        seed = getattr(self.shard.sampler, "seed", None) if self.shard and self.is_stock else None
        ranked = (each for each in self.samplers if isinstance(each, RankSampler))
        ours = (each for each in ranked if not isinstance(each, Clock))
        return {
            **{each._signature_key: each._signature() for each in ours},
            **({"dataset": self._clock_signature} if self.clocks else {}),
            **({"carries on": True} if carries_on(spec.dataset) else {}),
            "stream": spec.iterable,
            "size": self._dataset_size(),
            "batch_size": self.rank_batch_size,
            "sampler_seed": int(seed) if isinstance(seed, Integral) else None,
            "drop_last": drop_last is True,
            "shuffled": self.rules.shuffles(self._key_sampler),
        }

    @property
    def _clock_signature(self) -> str:
        return "; ".join(clock.description for clock in self.clocks)

    def dataset_digest(self) -> int | None:
        """Hash which samples the keys stand for, if the datasets can say so."""
        marks: list[Any] = []
        for dataset in some_datasets_in(self.spec.dataset):
            marks += abilities_of(dataset).digests()
            if parts_of(dataset) and (indices := getattr(dataset, "indices", None)) is not None:
                with suppress(Exception):  # A subclass may have any kind of index.
                    places = range(0, len(indices), len(indices) // 64 + 1)
                    marks.append([int(indices[place]) for place in places])
        return mix_seed(*marks) >> 31 if int in map(type, marks) else None

    @cached_property
    def shard(self) -> Shard | None:
        return self.rules.find_shard(self.samplers)

    @property
    def world_size(self) -> int | None:
        return self.shard.world_size if self.shard else None

    @property
    def rank(self) -> int:
        if self.shard:
            return self.shard.rank
        return process_rank() if self.data_rank is None else self.data_rank

    @property
    def rank_batch_size(self) -> int | None:
        if self.spec.iterable or not self.spec.batched:
            return self.spec.batch_size
        size = getattr(self.index_sampler, "batch_size", None)
        if not isinstance(size, Integral):
            return None
        if self.shard and self.rules.splits_batches(self.index_sampler):
            return int(size) // self.shard.world_size
        return int(size)

    @cached_property
    def is_stock(self) -> bool:
        return self.index_sampler is None or self.rules.is_stock(self._key_sampler)

    @property
    def global_generator_names(self) -> list[str] | None:
        """The global generators that the samplers may draw from. None stands for all."""
        return [self.rules.global_generator] if self.is_stock else None

    def task_seed(self) -> int:
        """With `seed`, derive the tasks' seed. Ranks that read one stream must draw alike."""
        assert self.seed is not None
        return mix_seed(self.seed, 0 if self._is_shared_stream else self.rank)

    def seeded_rng(self, epoch: int) -> IsolatedRNG:
        """With `seed`, make the samplers' generators. Ranks that share an order draw alike."""
        assert self.seed is not None
        seed = mix_seed(self.seed, epoch, 0 if self.shard else self.rank)
        return IsolatedRNG.seeded(seed, self.global_generator_names)

    def own_generators(self) -> dict[str, Any]:
        """Find the generators of the samplers and the loader. Checkpoints hold these names."""
        hidden = map(self.rules.hidden_sampler, self.samplers)
        found = {
            f"{at}.{name}": generator
            for at, sampler in enumerate([*self.samplers, *hidden])
            for name, generator in owned_by(sampler)
        }
        if self.generator is not None and all(
            each is not self.generator for each in found.values()
        ):
            found[f"loader of rank {self.rank}"] = self.generator
        return found

    def generators(self) -> dict[str, Any]:
        """Find all generators whose states decide the order. With `seed`, no global one does."""
        shared = global_generators(self.global_generator_names) if self.seed is None else {}
        return {**shared, **self.own_generators()}

    def seek(self, batches: int) -> Iterator[Any]:
        """Iterate over a stock order without its first batches."""
        size = self.rank_batch_size or 1
        keys = self.rules.seek(self._key_sampler, batches * size)
        return in_batches(keys, size, self.index_sampler.drop_last) if self.spec.batched else keys

    def epoch_attribute(self, default: int) -> int:
        """Return the first `epoch` attribute among the samplers."""
        epochs = (getattr(sampler, "epoch", None) for sampler in self.samplers)
        return next((int(epoch) for epoch in epochs if isinstance(epoch, Integral)), default)

    def sampler_epoch(self, default: int | None = None) -> int | None:
        """Return the epoch that the samplers were last given, where that can be seen."""
        # A sampler with an `epoch` comes first, because the loader may have an unused one too.
        showing = [sampler for sampler in self.samplers if hasattr(sampler, "epoch")]
        epochs = (SamplerEpoch.of(each).epoch for each in (*showing, *reversed(self.samplers)))
        return next((epoch for epoch in epochs if epoch is not None), default)

    @cached_property
    def counts_epochs(self) -> bool:
        """Whether the loader numbers the epochs, and tells each to the samplers."""
        followers = (each for each in self.samplers if follows_loader(each) or is_untold(each))
        return self.seed is not None or bool(self.clocks) or next(followers, None) is not None

    def shuffling_shards(self) -> list[Any]:
        """List the distributed samplers that need `set_epoch` for a new order."""
        return [
            each
            for each in self.samplers
            if "epoch" in attributes(each)
            and getattr(each, "shuffle", True)
            and not follows_loader(each)
            and self.rules.find_shard([each])
        ]

    def watch_for_set_epoch(self) -> bool:
        """Have the loader count their epochs until the program does. Say if there are any."""
        pass_spent_epochs(self.samplers)
        new = [each for each in self.shuffling_shards() if SamplerEpoch.of(each) == SamplerEpoch()]
        mark_untold(new)
        return bool(new)

    def check_samplers(self, num_workers: int) -> None:
        """Refuse samplers with which samples would be lost."""
        if self.clocks:
            require_free_indices(self.spec.dataset, self._with_wrapped_samplers)
        for sampler in self.samplers:
            if isinstance(sampler, RankClock):
                sampler._require_known_rank("ShardedStream")
            if isinstance(sampler, RankSampler) and (size := self._dataset_size()) is not None:
                sampler._require_fit(size)
        if self.shard is None or self.shard.world_size == 1:
            return
        sampler, rank, world_size = self.shard
        if isinstance(sampler, ShardedSampler) or not agreement.can_compare(rank, world_size):
            return
        if self.clocks:
            self._require_same_datasets(num_workers)
        if isinstance(sampler, RankClock):
            return
        if isinstance(sampler, RankSampler):
            mark = sampler._signature()
        elif self.rules.shuffles(sampler):
            mark = getattr(sampler, "seed", "")
        else:
            return
        subject = f"{type(sampler).__name__}/{self._dataset_size()}"
        remedy = "Build it alike on every rank, and with the same seed: each takes another share"
        agreement.require_same_order(sampler, subject, mark, remedy)

    def epoch_check(self) -> agreement.EpochCheck | None:
        """Ranks that share out a shuffled order need one epoch, which each has counted itself."""
        if self.shard is None or self.shard.world_size == 1:
            return None
        sampler, rank, world_size = self.shard
        if isinstance(sampler, ShardedSampler):
            is_counted = self.rules.shuffles(sampler.sampler) is not False
        else:
            is_counted = follows_loader(sampler) and getattr(sampler, "_shuffle", True)
        is_at_risk = is_counted or is_untold(sampler) or bool(self.clocks)
        can_compare = agreement.can_compare(rank, world_size)
        return agreement.EpochCheck() if is_at_risk and can_compare else None

    def _require_same_datasets(self, num_workers: int) -> None:
        mark = self._clock_signature
        remedy = "Build it alike on every rank, with the same seed and sorted lists of files"
        if self.spec.iterable:
            mark += f", {max(num_workers, 1)} workers"
            remedy += ". Give every rank's loader the same num_workers too"
        agreement.require_same_order(self.spec.dataset, "dataset", mark, remedy)

    def _dataset_size(self) -> int | None:
        with suppress(Exception):  # With a sampler of its own, a dataset needs no length.
            return None if self.spec.iterable else len(self.spec.dataset)
        return None

    @property
    def deals_whole_items(self) -> bool:
        """Whether the ranks share out just what the loader takes, be that batches or keys."""
        return isinstance(self.index_sampler, RankSampler)

    @property
    def forgives_peeks(self) -> bool:
        """Whether a look at one batch must not count as an epoch.

        One rank alone may have looked, or a `set_epoch` with the same number might not show.
        """
        several_ranks = self.shard.world_size > 1 if self.shard else self._is_shared_stream
        at_risk = several_ranks or any(map(hides_repeated_epochs, self.samplers))
        at_risk = at_risk or any(map(is_untold, self.samplers))
        return self.counts_epochs and at_risk

    @property
    def _is_shared_stream(self) -> bool:
        return self.spec.iterable and self.rules.is_shared_stream(self.spec.dataset)

    @property
    def scatters_row_groups(self) -> bool:
        """Whether the keys jump between runs of samples that can only be read whole."""
        has_blocks = any(isinstance(s, BlockShuffleSampler) for s in self._with_wrapped_samplers)
        if has_blocks or self.rules.shuffles(self._key_sampler) is False:
            return False
        datasets = some_datasets_in(self.spec.dataset)
        return any(abilities_of(each).row_groups() is not None for each in datasets)

    @property
    def _with_wrapped_samplers(self) -> list[Any]:
        inner = (each.sampler for each in self.samplers if isinstance(each, ShardedSampler))
        return [*self.samplers, *inner]

    @property
    def _key_sampler(self) -> Any:
        return self.rules.unbatch(self.index_sampler) if self.spec.batched else self.index_sampler
