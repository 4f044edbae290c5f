"""What resuming knows about torch's samplers."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch.utils.data as base

from dataloader.core.generators import get_states, global_generators, owned_by, set_states
from dataloader.sampling.keys import from_runs
from dataloader.sampling.trainers import TrainerSamplerRules
from dataloader.torch.samplers import BatchSampler, NoKeys, StockSampler

# torch's samplers have the same attributes and give the same keys, so ours can seek for them.
_OURS = [kind for kind in StockSampler.__subclasses__() if kind is not NoKeys]
_STOCK = {kind: ours for ours in _OURS for kind in (ours, getattr(base, ours.__name__))}


class TorchSamplerRules(TrainerSamplerRules):
    global_generator = "torch"

    def unbatch(self, batch_sampler: Any) -> Any:
        return (
            batch_sampler.sampler
            if type(batch_sampler) in (BatchSampler, base.BatchSampler)
            else None
        )

    def is_stock(self, sampler: Any) -> bool:
        return type(sampler) in _STOCK

    def shuffles(self, sampler: Any) -> bool | None:
        if not self.is_stock(sampler):
            return None
        return bool(getattr(sampler, "shuffle", not isinstance(sampler, base.SequentialSampler)))

    def seek(self, sampler: Any, start: int) -> Iterator[Any]:
        yield from from_runs(_STOCK[type(sampler)]._runs_from(sampler, start))

    def remainder(self, sampler: Any, world_size: int, taken: int) -> Any:
        if isinstance(sampler, base.DistributedSampler):
            whole = copy.copy(sampler)
            whole.num_replicas = 1
            whole.rank = 0
            whole.num_samples = whole.total_size = len(sampler.dataset)  # type: ignore[arg-type]
            if self.is_stock(sampler) or _takes_turns(sampler, whole):
                return np.fromiter(whole, np.int64)[world_size * taken :]
        return super().remainder(sampler, world_size, taken)


def _takes_turns(sampler: Any, whole: Any) -> bool:
    """Whether a subclass still deals one order out to the ranks, key by key."""
    keys = []
    for each in (sampler, whole):
        generators = {**global_generators(), **dict(owned_by(each))}
        states = get_states(generators)
        keys.append(np.fromiter(copy.copy(each), np.int64))
        set_states(generators, states)
    share = keys[1][sampler.rank :: sampler.num_replicas][: len(keys[0])]
    return len(keys[0]) - len(share) <= 1 and np.array_equal(share, keys[0][: len(share)])
