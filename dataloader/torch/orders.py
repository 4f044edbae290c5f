"""What resuming knows about torch's samplers and this package's."""

import copy
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import numpy as np
import torch.utils.data as base
from numpy.typing import NDArray

from dataloader.core.generators import get_states, global_generators, owned_by, set_states
from dataloader.core.order import Orders
from dataloader.torch import samplers

_NAMES = ("Sequential", "Random", "SubsetRandom", "WeightedRandom", "Distributed")
# torch's own have the same attributes and give the same keys.
_STOCK = {
    getattr(home, f"{name}Sampler"): getattr(samplers, f"{name}Sampler")
    for name in _NAMES
    for home in (samplers, base)
}


class TorchOrders(Orders):
    generator = "torch"

    def unbatch(self, order: Any) -> Any:
        return order.sampler if type(order) in (samplers.BatchSampler, base.BatchSampler) else None

    def is_stock(self, sampler: Any) -> bool:
        return type(sampler) in _STOCK

    def shuffles(self, sampler: Any) -> bool | None:
        if not self.is_stock(sampler):
            return None
        return bool(getattr(sampler, "shuffle", not isinstance(sampler, base.SequentialSampler)))

    def seek(self, sampler: Any, start: int) -> Iterator[Any]:
        yield from _STOCK[type(sampler)]._keys_from(sampler, start)

    def remainder(self, sampler: Any, world: int, taken: int) -> NDArray[Any]:
        if hasattr(sampler, "process_index"):  # accelerate deals whole batches in turn
            return np.array(
                list(islice(chain.from_iterable(sampler.batch_sampler), world * taken, None))
            )
        if not isinstance(sampler, base.DistributedSampler):
            return np.asarray(super().remainder(sampler, world, taken))
        whole = copy.copy(sampler)
        whole.num_replicas, whole.rank = 1, 0
        whole.num_samples = whole.total_size = len(sampler.dataset)  # type: ignore[arg-type]
        if not self.is_stock(sampler) and not _takes_turns(sampler, whole):
            return np.asarray(super().remainder(sampler, world, taken))
        return np.fromiter(whole, np.int64)[world * taken :]


def _takes_turns(sampler: Any, whole: Any) -> bool:
    """Whether a subclass still deals one order out to the ranks, key by key."""
    keys = []
    for each in (sampler, whole):
        generators = {**global_generators(), **dict(owned_by(each, depth=1))}
        states = get_states(generators)
        keys.append(np.fromiter(copy.copy(each), np.int64))
        set_states(generators, states)
    share = keys[1][sampler.rank :: sampler.num_replicas][: len(keys[0])]
    return len(keys[0]) - len(share) <= 1 and np.array_equal(share, keys[0][: len(share)])
