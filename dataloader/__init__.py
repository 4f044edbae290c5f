"""A fast, leak-free data loader for training loops."""

from typing import TYPE_CHECKING

from dataloader import _migrations  # noqa: F401
from dataloader.core import extension as _extension
from dataloader.core import imports as _imports
from dataloader.core.errors import (
    DataLoaderError,
    ImageError,
    IndexFileError,
    WorkerDiedError,
    WorkerTimeoutError,
)
from dataloader.core.version import __version__ as __version__

if TYPE_CHECKING:
    from dataloader import _utils as _utils
    from dataloader import dataloader as dataloader
    from dataloader import dataset as dataset
    from dataloader import distributed as distributed
    from dataloader import sampler as sampler
    from dataloader.core.context import rng
    from dataloader.core.worker_info import get_worker_info
    from dataloader.generic.loader import Loader
    from dataloader.storage.shared_list import SharedList
    from dataloader.torch.collate import default_collate, default_convert
    from dataloader.torch.datasets import (
        ChainDataset,
        ConcatDataset,
        Dataset,
        ImageListDataset,
        IterableDataset,
        MixedDataset,
        ShardDataset,
        ShardedStream,
        StackDataset,
        Subset,
        TensorDataset,
        random_split,
    )
    from dataloader.torch.loader import DataLoader
    from dataloader.torch.padding import pad_collate
    from dataloader.torch.samplers import (
        BalancedBatchSampler,
        BatchSampler,
        BlockShuffleSampler,
        BucketBatchSampler,
        DistributedSampler,
        GroupedBatchSampler,
        RandomSampler,
        Sampler,
        SequentialSampler,
        ShardedSampler,
        SubsetRandomSampler,
        WeightedRandomSampler,
    )
    from dataloader.vision import Preprocess, fuse, open_image, read_index


__all__ = [
    "BalancedBatchSampler",
    "BatchSampler",
    "BlockShuffleSampler",
    "BucketBatchSampler",
    "ChainDataset",
    "ConcatDataset",
    "DataLoader",
    "DataLoaderError",
    "Dataset",
    "DistributedSampler",
    "GroupedBatchSampler",
    "ImageError",
    "ImageListDataset",
    "IndexFileError",
    "IterableDataset",
    "Loader",
    "MixedDataset",
    "Preprocess",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "ShardDataset",
    "ShardedSampler",
    "ShardedStream",
    "SharedList",
    "StackDataset",
    "Subset",
    "SubsetRandomSampler",
    "TensorDataset",
    "WeightedRandomSampler",
    "WorkerDiedError",
    "WorkerTimeoutError",
    "default_collate",
    "default_convert",
    "fuse",
    "get_worker_info",
    "open_image",
    "pad_collate",
    "random_split",
    "read_index",
    "rng",
]

_OF_DATASETS = ("Dataset", "Stream", "Subset", "split")
_HOMES = {
    "dataloader": ["_DatasetKind"],
    "generic.loader": ["Loader"],
    "core.context": ["rng"],
    "core.worker_info": ["get_worker_info"],
    "torch.collate": ["default_collate", "default_convert"],
    "storage.shared_list": ["SharedList"],
    "torch.datasets": [name for name in __all__ if name.endswith(_OF_DATASETS)],
    "torch.loader": ["DataLoader"],
    "torch.padding": ["pad_collate"],
    "torch.samplers": [name for name in __all__ if name.endswith("Sampler")],
    "vision": ["Preprocess", "fuse", "open_image", "read_index"],
}
# As in `torch.utils.data`, these are attributes without an import of their own.
_MODULES = ["_utils", "dataloader", "dataset", "distributed", "sampler"]
_imports.export_lazily(__name__, _HOMES, modules=_MODULES)
_extension.warn_of_shadowing()
