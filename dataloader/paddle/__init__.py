"""A replacement for `paddle.io`. `batch` and `reader` work without Paddle."""

from typing import TYPE_CHECKING

from dataloader.core import imports as _imports
from dataloader.core.worker_info import get_worker_info
from dataloader.paddle import reader
from dataloader.paddle.reader.serial import batch
from dataloader.storage.shared_list import SharedList
from dataloader.vision import fuse, open_image

if TYPE_CHECKING:
    from dataloader.paddle.datasets import (
        ChainDataset,
        ComposeDataset,
        ConcatDataset,
        Dataset,
        ImageListDataset,
        IterableDataset,
        MixedDataset,
        ShardDataset,
        ShardedStream,
        Subset,
        TensorDataset,
        random_split,
    )
    from dataloader.paddle.loader import DataLoader
    from dataloader.paddle.samplers import (
        BalancedBatchSampler,
        BatchSampler,
        BlockShuffleSampler,
        BucketBatchSampler,
        DistributedBatchSampler,
        GroupedBatchSampler,
        RandomSampler,
        Sampler,
        SequenceSampler,
        ShardedSampler,
        SubsetRandomSampler,
        WeightedRandomSampler,
    )

__all__ = [
    "BalancedBatchSampler",
    "BatchSampler",
    "BlockShuffleSampler",
    "BucketBatchSampler",
    "ChainDataset",
    "ComposeDataset",
    "ConcatDataset",
    "DataLoader",
    "Dataset",
    "DistributedBatchSampler",
    "GroupedBatchSampler",
    "ImageListDataset",
    "IterableDataset",
    "MixedDataset",
    "RandomSampler",
    "Sampler",
    "SequenceSampler",
    "ShardDataset",
    "ShardedSampler",
    "ShardedStream",
    "SharedList",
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

_OF_DATASETS = ("Dataset", "Stream", "Subset", "split")
_HOMES = {
    "datasets": [name for name in __all__ if name.endswith(_OF_DATASETS)],
    "loader": ["DataLoader"],
    "samplers": [name for name in __all__ if name.endswith("Sampler")],
}
_imports.export_lazily(__name__, _HOMES, needs="paddle")
