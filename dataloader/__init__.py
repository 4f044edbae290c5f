"""A fast, leak-free data loader for training loops."""

from typing import TYPE_CHECKING, Any

from dataloader.core import lazy as _lazy
from dataloader.core.errors import (
    DataLoaderError,
    ImageError,
    IndexFileError,
    WorkerDiedError,
    WorkerTimeoutError,
)

if TYPE_CHECKING:
    from dataloader.core.info import get_worker_info
    from dataloader.core.task import rng
    from dataloader.engine.loader import Loader
    from dataloader.torch.collate import default_collate, default_convert
    from dataloader.torch.datasets import (
        ChainDataset,
        ConcatDataset,
        Dataset,
        ImageListDataset,
        IterableDataset,
        StackDataset,
        Subset,
        TensorDataset,
        random_split,
    )
    from dataloader.torch.loader import DataLoader
    from dataloader.torch.padding import pad_collate
    from dataloader.torch.samplers import (
        BatchSampler,
        DistributedSampler,
        RandomSampler,
        Sampler,
        SequentialSampler,
        SubsetRandomSampler,
        WeightedRandomSampler,
    )
    from dataloader.vision import Preprocess, read_index

__version__ = "0.1.0"

__all__ = [
    "BatchSampler",
    "ChainDataset",
    "ConcatDataset",
    "DataLoader",
    "DataLoaderError",
    "Dataset",
    "DistributedSampler",
    "ImageError",
    "ImageListDataset",
    "IndexFileError",
    "IterableDataset",
    "Loader",
    "Preprocess",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "StackDataset",
    "Subset",
    "SubsetRandomSampler",
    "TensorDataset",
    "WeightedRandomSampler",
    "WorkerDiedError",
    "WorkerTimeoutError",
    "default_collate",
    "default_convert",
    "get_worker_info",
    "pad_collate",
    "random_split",
    "read_index",
    "rng",
]

_HOMES = {
    "core.info": ["get_worker_info"],
    "core.task": ["rng"],
    "engine.loader": ["Loader"],
    "torch.collate": ["default_collate", "default_convert"],
    "torch.datasets": [
        "ChainDataset",
        "ConcatDataset",
        "Dataset",
        "ImageListDataset",
        "IterableDataset",
        "StackDataset",
        "Subset",
        "TensorDataset",
        "random_split",
    ],
    "torch.loader": ["DataLoader"],
    "torch.padding": ["pad_collate"],
    "torch.samplers": [
        "BatchSampler",
        "DistributedSampler",
        "RandomSampler",
        "Sampler",
        "SequentialSampler",
        "SubsetRandomSampler",
        "WeightedRandomSampler",
    ],
    "vision": ["Preprocess", "read_index"],
}

if not TYPE_CHECKING:  # type checkers should still catch a misspelt name

    def __getattr__(name: str) -> Any:
        return _lazy.export(__name__, _HOMES, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
