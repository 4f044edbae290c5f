"""A replacement for `paddle.io`. `batch` and `reader` work without Paddle."""

from typing import TYPE_CHECKING, Any

from dataloader.core import lazy as _lazy
from dataloader.core.info import get_worker_info
from dataloader.paddle import reader
from dataloader.paddle.reader.serial import batch

if TYPE_CHECKING:
    from dataloader.paddle.datasets import (
        ChainDataset,
        ComposeDataset,
        ConcatDataset,
        Dataset,
        ImageListDataset,
        IterableDataset,
        Subset,
        TensorDataset,
        random_split,
    )
    from dataloader.paddle.loader import DataLoader
    from dataloader.paddle.samplers import (
        BatchSampler,
        DistributedBatchSampler,
        RandomSampler,
        Sampler,
        SequenceSampler,
        SubsetRandomSampler,
        WeightedRandomSampler,
    )

__all__ = [
    "BatchSampler",
    "ChainDataset",
    "ComposeDataset",
    "ConcatDataset",
    "DataLoader",
    "Dataset",
    "DistributedBatchSampler",
    "ImageListDataset",
    "IterableDataset",
    "RandomSampler",
    "Sampler",
    "SequenceSampler",
    "Subset",
    "SubsetRandomSampler",
    "TensorDataset",
    "WeightedRandomSampler",
    "batch",
    "get_worker_info",
    "random_split",
    "reader",
]

_HOMES = {
    "datasets": [name for name in __all__ if name.endswith(("Dataset", "Subset", "split"))],
    "loader": ["DataLoader"],
    "samplers": [name for name in __all__ if name.endswith("Sampler")],
}

if not TYPE_CHECKING:  # type checkers should still catch a misspelt name

    def __getattr__(name: str) -> Any:
        if name in __all__:
            _lazy.require("paddle", "paddle", f"{__name__}.{name}")
        return _lazy.export(__name__, _HOMES, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
