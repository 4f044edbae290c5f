"""What resuming knows about Paddle's samplers and this package's."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import paddle.io as base
from numpy.typing import NDArray

from dataloader.core.order import Orders, as_ints
from dataloader.paddle import samplers


def _is(value: Any, name: str) -> bool:
    return type(value) in (getattr(samplers, name), getattr(base, name))


class PaddleOrders(Orders):
    def unbatch(self, order: Any) -> Any:
        return order.sampler if _is(order, "BatchSampler") and order._acc_steps == 1 else None

    def is_stock(self, sampler: Any) -> bool:
        drawn = _is(sampler, "RandomSampler") and not sampler.generator
        return drawn or _is(sampler, "SequenceSampler")

    def shuffles(self, sampler: Any) -> bool | None:
        return _is(sampler, "RandomSampler") if self.is_stock(sampler) else None

    def seek(self, sampler: Any, start: int) -> Iterator[Any]:
        if self.shuffles(sampler):
            yield from as_ints(samplers.RandomSampler._draw(sampler)[start:])
        else:
            yield from range(start, len(sampler))

    def remainder(self, sampler: Any, world: int, taken: int) -> NDArray[Any]:
        if not _is(sampler, "DistributedBatchSampler"):
            return np.asarray(super().remainder(sampler, world, taken))
        return samplers.DistributedBatchSampler._shuffle(sampler, world)[world * taken :]
