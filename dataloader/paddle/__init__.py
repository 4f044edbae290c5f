"""A replacement for `paddle.io`. `batch` and `reader` work without Paddle."""

from typing import TYPE_CHECKING

from dataloader.core import imports as _imports
from dataloader.core.worker_info import get_worker_info
from dataloader.paddle import reader
from dataloader.paddle.reader.serial import batch
from dataloader.vision import fuse, open_image

if TYPE_CHECKING:
    from dataloader.paddle.datasets import (
        ChainDataset,
        ComposeDataset,
        ConcatDataset,
        Dataset,
        ImageListDataset,
        IterableDataset,
        ShardDataset,
        Subset,
        TensorDataset,
        random_split,
    )
    from dataloader.paddle.loader import DataLoader
    from dataloader.paddle.samplers import (
        BatchSampler,
        BlockShuffleSampler,
        BucketBatchSampler,
        DistributedBatchSampler,
        RandomSampler,
        Sampler,
        SequenceSampler,
        ShardedSampler,
        SubsetRandomSampler,
        WeightedRandomSampler,
    )

__all__ = [
    "BatchSampler",
    "BlockShuffleSampler",
    "BucketBatchSampler",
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
    "ShardDataset",
    "ShardedSampler",
    "Subset",
    "SubsetRandomSampler",
    "TensorDataset",
    "WeightedRandomSampler",
    "batch",
    "fuse",
    "get_worker_info",
    "open_image",
    "random_split",
    "reader",
]

_HOMES = {
    "datasets": [name for name in __all__ if name.endswith(("Dataset", "Subset", "split"))],
    "loader": ["DataLoader"],
    "samplers": [name for name in __all__ if name.endswith("Sampler")],
}
_imports.export_lazily(__name__, _HOMES, needs="paddle")
