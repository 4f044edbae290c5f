"""The rest of torch's names, for the modules that stand in for those of `torch.utils.data`."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from dataloader.core.worker_info import get_worker_info
from dataloader.torch import collate, datasets, loader, samplers

_NAMESAKES: dict[str, Any] = {
    each.__name__: each
    for each in (
        collate.default_collate,
        collate.default_convert,
        datasets.ChainDataset,
        datasets.ConcatDataset,
        datasets.Dataset,
        datasets.IterableDataset,
        datasets.StackDataset,
        datasets.Subset,
        datasets.TensorDataset,
        datasets.random_split,
        loader.DataLoader,
        samplers.BatchSampler,
        samplers.DistributedSampler,
        samplers.RandomSampler,
        samplers.Sampler,
        samplers.SequentialSampler,
        samplers.SubsetRandomSampler,
        samplers.WeightedRandomSampler,
        get_worker_info,
    )
}


def names_of_torch(module: str) -> Callable[[str], Any]:
    """Make a module's `__getattr__`. It gives this library's namesake, or else torch's own.

    Programs import more than a module's public names: its helpers and type variables, such as
    `_collate_fn_t`, and whatever it has itself imported, such as `Sampler` from `distributed`.
    """
    theirs = import_module(f"torch.utils.data.{module}")

    def find(name: str) -> Any:
        if name.startswith("__") or not hasattr(theirs, name):
            raise AttributeError(f"module 'dataloader.{module}' has no attribute {name!r}")
        return _NAMESAKES.get(name) or getattr(theirs, name)

    return find
