"""Datasets for the torch front."""

import functools
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import numpy as np
import torch
import torch.utils.data as base
from numpy.typing import NDArray

from dataloader.core.abilities import Abilities, HasAbilities
from dataloader.core.batch_loader import Allocate, BatchLoader, Column
from dataloader.core.classes import require_same_numbers
from dataloader.core.context import SampleContext
from dataloader.core.imports import optional
from dataloader.core.sizes import Size
from dataloader.core.stored import Stored
from dataloader.core.tally import timing
from dataloader.core.unsupported import Unsupported
from dataloader.core.wrappers import locate, sources_of
from dataloader.fusion.fuser import as_written
from dataloader.generic.datasets import FrameworkSubclassMixin, split
from dataloader.index.box_column import Target
from dataloader.pixels.choosing import choose_kernel
from dataloader.pixels.pipeline import Pipeline
from dataloader.sampling.clocks import refuse_split
from dataloader.streams import mixture, sharded
from dataloader.translators.torchvision.pipeline import as_pipeline, as_pipeline_for_masks
from dataloader.vision import shard_dataset as shards
from dataloader.vision.image_dataset import KEPT_MODE
from dataloader.vision.image_list import ImageList

_T = TypeVar("_T")
_T_co = TypeVar("_T_co", covariant=True)

# Each class lists its namesake in torch first, so no second base of a user's hides its methods.
# Where torch refuses an argument with an AssertionError, so does this module, in its key words.


class Dataset(FrameworkSubclassMixin, base.Dataset[_T_co]):
    """The base of datasets that look samples up by index.

    A subclass defines `__getitem__` and `__len__`. It may set `thread_safe = True` to have
    threads load its samples instead of processes.
    """

    def __add__(self, other: base.Dataset[_T_co]) -> "ConcatDataset[_T_co]":
        return ConcatDataset([self, other])


class IterableDataset(Dataset[_T_co], base.IterableDataset[_T_co]):
    """The base of datasets that are a stream of samples.

    A subclass defines `__iter__`. Each worker calls that, so use `get_worker_info` there to yield
    only that worker's share.
    """

    def __add__(self, other: base.Dataset[_T_co]) -> "ChainDataset":  # type: ignore[override]
        return ChainDataset([self, other])


class ImageListDataset(ImageList, Dataset[tuple[Any, Any]]):
    __doc__ = ImageList.__doc__

    def _loader_pipeline(self, transform: Any) -> Pipeline | Unsupported:
        if self._overrides("load_image"):  # Its images may have any mode.
            reason = "overrides load_image, and the transform is no Preprocess"
            return Unsupported(f"{type(self).__name__} {reason}")
        if self._keeps_mode:
            return KEPT_MODE
        if self._has_spatial_labels and _is_v2(transform):
            what = "masks" if self._has_masks else "boxes"
            return Unsupported(f"torchvision's v2 transforms move the {what} themselves")
        return (as_pipeline_for_masks if self._has_spatial_labels else as_pipeline)(transform)

    def _mask_tensor(self, ids: NDArray[np.int64]) -> Any:
        return torch.from_numpy(ids)

    def _box_tensors(self, target: Target, size: Size) -> Target:
        boxes = torch.from_numpy(target["boxes"])
        labels = torch.from_numpy(target["labels"])
        tv_tensors = _tv_tensors()
        if tv_tensors is not None:
            boxes = tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=size[::-1])
        return {"boxes": boxes, "labels": labels}

    def _use(self, *arguments: Any) -> None:
        super()._use(*arguments)
        if self._has_spatial_labels and not self._has_masks:
            _tv_tensors()  # Otherwise each worker would take seconds to import it.

    def _transform_pair(self, image: Any, label: Any) -> tuple[Any, Any] | None:
        transform = as_written(self.transform)
        if _is_v2(transform):
            if not self._has_masks:
                image, label = cast(Any, self.transform)(image, self._for_framework(label, image))
                return image, label
            ids = _tv_tensors().Mask(np.array(label, np.int64))
            image, ids = cast(Any, self.transform)(image, ids)
            return image, ids.as_subclass(torch.Tensor)
        kernel = choose_kernel()
        fused = kernel if isinstance(kernel, Unsupported) else self._loader_pipeline(transform)
        if isinstance(fused, Unsupported):
            return super()._transform_pair(image, label)
        array, label = self._transform_both(fused, image, label)
        return torch.from_numpy(array), label


class ShardDataset(shards.ShardDataset, Dataset[tuple[Any, Any]]):
    __doc__ = shards.ShardDataset.__doc__

    def _loader_pipeline(self, transform: Any) -> Pipeline | Unsupported:
        return as_pipeline(transform)


class ShardedStream(sharded.ShardedStream, IterableDataset[Any]):
    __doc__ = sharded.ShardedStream.__doc__


class MixedStream(mixture.MixedStream, IterableDataset[Any]):
    __doc__ = mixture.MixedStream.__doc__


class MixedDataset(mixture.MixedDataset, Dataset[Any]):
    __doc__ = mixture.MixedDataset.__doc__
    _loader_stream_class = MixedStream


@functools.cache
def _tv_tensors() -> Any:
    return optional("torchvision.tv_tensors")


def _is_v2(transform: Any) -> bool:
    v2 = sys.modules.get("torchvision.transforms.v2")
    return v2 is not None and isinstance(transform, v2.Transform)


class TensorDataset(base.TensorDataset, Dataset[tuple[torch.Tensor, ...]], HasAbilities, Stored):
    """A dataset whose sample `i` is row `i` of each tensor.

    Args:
        *tensors: Tensors with equally many rows.
    """

    def __init__(self, *tensors: torch.Tensor) -> None:
        rows = [tensor.size(0) for tensor in tensors]
        if len(set(rows)) > 1:
            raise AssertionError(f"Size mismatch between tensors: they have {rows} rows")
        self.tensors = tensors

    def _loader_abilities(self) -> Abilities:
        return _TensorAbilities(self)


class _TensorAbilities(Abilities):
    def is_library_code(self) -> bool:
        return type(self.dataset) is TensorDataset and all(map(_is_dense, self.dataset.tensors))

    def batch_loader(self) -> BatchLoader | Unsupported:
        if not self.is_library_code():
            return Unsupported("the tensors are read row by row")
        return _TensorRows(self.dataset)


def _is_dense(tensor: Any) -> bool:
    return type(tensor) is torch.Tensor and tensor.layout is torch.strided


@dataclass(frozen=True)
class _TensorRows:
    dataset: TensorDataset
    description = "one lookup for each tensor"
    library_only = True
    cache_remedy = ""

    def load(
        self, keys: Sequence[Any], context: SampleContext, allocate: Allocate, wants_levels: bool
    ) -> Sequence[Column]:
        if type(keys) is list and keys and all(type(key) is int for key in keys):
            with timing("lookup"):
                rows = torch.tensor(keys, device="cpu")
                return [tensor[rows].contiguous() for tensor in self.dataset.tensors]
        return [list(column) for column in zip(*map(self.dataset.__getitem__, keys), strict=True)]


class StackDataset(base.StackDataset[Any], Dataset[Any], Stored):
    """A dataset whose sample `i` holds sample `i` of several others, which are equally long.

    Args:
        *args: The datasets, if a sample is to be a tuple.
        **kwargs: The datasets by name, if a sample is to be a dict.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if args and kwargs:
            raise ValueError("Supported either by position or by keyword: pass all datasets alike")
        if not args and not kwargs:
            raise ValueError("At least one dataset should be passed to StackDataset")
        self.datasets = args or kwargs
        lengths = [len(part) for part in args or kwargs.values()]
        if len(set(lengths)) > 1:
            raise ValueError(f"Size mismatch between datasets: they have lengths {lengths}")
        self._length = lengths[0]


class ConcatDataset(base.ConcatDataset[_T_co], Dataset[_T_co], Stored):
    """A dataset that has the samples of several others, one after another.

    Args:
        datasets: Datasets with `__getitem__` and `__len__`.
    """

    def __init__(self, datasets: Iterable[base.Dataset[_T_co]]) -> None:
        self.datasets = list(datasets)
        if not self.datasets:
            raise AssertionError("datasets should not be an empty iterable: pass at least one")
        if any(isinstance(part, base.IterableDataset) for part in self.datasets):
            raise AssertionError("ConcatDataset does not support IterableDataset: use ChainDataset")
        require_same_numbers(each for part in self.datasets for each in sources_of(part))
        self.cumulative_sizes = self.cumsum(self.datasets)  # type: ignore[no-untyped-call]

    def __getitem__(self, idx: int) -> _T_co:
        part, at = locate(self.cumulative_sizes, idx)
        sample: _T_co = self.datasets[part][at]
        return sample


class ChainDataset(base.ChainDataset, IterableDataset[Any], Stored):
    """A stream that yields the samples of several others, one after another.

    Args:
        datasets: Iterable datasets.
    """


class Subset(base.Subset[_T_co], Dataset[_T_co], Stored):
    """A dataset that has some of the samples of another.

    Args:
        dataset: The whole dataset.
        indices: The indices to keep, in their new order.
    """

    def __init__(self, dataset: base.Dataset[_T_co], indices: Sequence[int]) -> None:
        self.dataset = dataset
        self.indices = indices

    def __getitems__(self, indices: list[int]) -> list[_T_co]:
        if type(self).__getitem__ is not Subset.__getitem__:  # An override must not be bypassed.
            return [self[index] for index in indices]
        return super().__getitems__(indices)


def random_split(
    dataset: base.Dataset[_T],
    lengths: Sequence[int | float],
    generator: torch.Generator | None = torch.default_generator,
) -> list[Subset[_T]]:
    """Split a dataset at random, and return a `Subset` for each part.

    Args:
        dataset: The dataset to split.
        lengths: The parts' numbers of samples, or their shares, which add up to 1.
        generator: The torch generator that decides the split.
    """
    refuse_split(dataset)
    size = len(dataset)  # type: ignore[arg-type]
    cuts = split(size, lengths)
    order = torch.randperm(size, generator=generator).tolist()
    return [Subset(dataset, order[cut]) for cut in cuts]
