"""What resuming knows about torch's samplers and this package's."""

import copy
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import numpy as np
import torch.utils.data as base
from numpy.typing import NDArray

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
        return np.fromiter(whole, np.int64)[world * taken :]
