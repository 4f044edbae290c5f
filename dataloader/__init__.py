"""A fast, leak-free data loader for training loops."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dataloader.core.errors import DataLoaderError, ImageError, IndexFileError, WorkerTimeoutError

if TYPE_CHECKING:
    from dataloader.engine.loader import Loader
    from dataloader.torch.collate import default_collate
    from dataloader.torch.datasets import Dataset, ImageListDataset
    from dataloader.torch.loader import DataLoader
    from dataloader.torch.samplers import BatchSampler, RandomSampler, Sampler, SequentialSampler
    from dataloader.vision import Preprocess, read_index

__version__ = "0.1.0"

__all__ = [
    "BatchSampler",
    "DataLoader",
    "DataLoaderError",
    "Dataset",
    "ImageError",
    "ImageListDataset",
    "IndexFileError",
    "Loader",
    "Preprocess",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "WorkerTimeoutError",
    "default_collate",
    "read_index",
]

# Imported on first use, so that programs without torch never pay for it.
_HOMES = {
    "engine.loader": ["Loader"],
    "torch.collate": ["default_collate"],
    "torch.datasets": ["Dataset", "ImageListDataset"],
    "torch.loader": ["DataLoader"],
    "torch.samplers": ["BatchSampler", "RandomSampler", "Sampler", "SequentialSampler"],
    "vision": ["Preprocess", "read_index"],
}

if not TYPE_CHECKING:  # type checkers should still catch a misspelt name

    def __getattr__(name: str) -> Any:
        for home, names in _HOMES.items():
            if name in names:
                value = globals()[name] = getattr(import_module(f"{__name__}.{home}"), name)
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
