"""Looking inside the wrappers that accelerate and Lightning put around samplers and datasets."""

import sys
from itertools import chain, islice
from traceback import walk_stack
from typing import Any

import numpy as np

from dataloader.sampling.samplers import SamplerRules


def is_accelerate_shard(value: Any) -> bool:
    return hasattr(value, "process_index")


def is_called_by_accelerate_shard() -> bool:
    """accelerate tells a sampler nothing when it wraps it, so only the stack can show that."""
    frames = (frame for frame, _ in islice(walk_stack(sys._getframe()), 8))
    theirs = (f for f in frames if f.f_globals.get("__name__") == "accelerate.data_loader")
    return any(getattr(frame.f_locals.get("self"), "num_processes", 1) > 1 for frame in theirs)


class TrainerSamplerRules(SamplerRules):
    rank_attributes = (("process_index", "num_processes"), *SamplerRules.rank_attributes)

    def all_samplers(self, batch_sampler: Any, sampler: Any) -> list[Any]:
        found = super().all_samplers(batch_sampler, sampler)
        for outer in filter(is_accelerate_shard, (batch_sampler, sampler)):
            inner = getattr(outer, "batch_sampler", None)
            found += [inner, getattr(inner, "sampler", None)]
        return found

    def hidden_sampler(self, sampler: Any) -> Any:
        """Lightning hides the user's sampler in the dataset of its `DistributedSampler`."""
        return getattr(getattr(sampler, "dataset", None), "_sampler", None)

    def splits_batches(self, batch_sampler: Any) -> bool:
        return bool(getattr(batch_sampler, "split_batches", False))

    def is_shared_stream(self, dataset: Any) -> bool:
        return is_accelerate_shard(dataset)

    def remainder(self, sampler: Any, world_size: int, taken: int) -> Any:
        if not is_accelerate_shard(sampler):
            return super().remainder(sampler, world_size, taken)
        # accelerate deals whole batches to the ranks in turn.
        keys = chain.from_iterable(sampler.batch_sampler)
        return np.array(list(islice(keys, world_size * taken, None)))
