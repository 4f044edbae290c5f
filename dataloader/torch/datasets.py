"""Datasets for the torch front."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np
import torch
import torch.utils.data as base

from dataloader.core.fill import Allocate, Column, Filler
from dataloader.core.fill import find_filler as find_own_filler
from dataloader.core.parts import Wrappers, locate, split
from dataloader.core.task import Cursor
from dataloader.core.twin import Twin
from dataloader.torch.fusion import folder_filler, fuse
from dataloader.vision.dataset import ImageList
from dataloader.vision.kernel import Kernel, choose_kernel
from dataloader.vision.masks import together
from dataloader.vision.plan import Pipeline

_T = TypeVar("_T")
_T_co = TypeVar("_T_co", covariant=True)

# Where torch refuses an argument with an AssertionError, so does this module.


class Dataset(Twin, base.Dataset[_T_co]):
    """Samples by key. Subclasses define `__getitem__`, and `__len__` for the default samplers.

    Set `thread_safe = True` to have threads load the samples instead of processes.
    """

    def __add__(self, other: base.Dataset[_T_co]) -> "ConcatDataset[_T_co]":
        return ConcatDataset([self, other])


class IterableDataset(Dataset[_T_co], base.IterableDataset[_T_co]):
    """A stream of samples. Each worker calls `__iter__`; shard with `get_worker_info`."""

    def __add__(self, other: base.Dataset[_T_co]) -> "ChainDataset":  # type: ignore[override]
        return ChainDataset([self, other])


class ImageListDataset(ImageList, Dataset[tuple[Any, Any]]):
    """The images listed in a text file, as a torch dataset. See `ImageList` for the arguments."""

    def _fuse(self, transform: Any, kernel: Kernel) -> Pipeline | str:
        if self._overrides("load_image"):  # its images may have any mode
            return f"{type(self).__name__} overrides load_image, and the transform is no Preprocess"
        return fuse(transform, kernel)

    def _transform_pair(self, image: Any, mask: Any) -> Any:
        transform: Any = self.transform
        v2 = sys.modules.get("torchvision.transforms.v2")
        if v2 is not None and isinstance(transform, v2.Transform):
            ids = torch.from_numpy(np.array(mask, np.int64))
            image, ids = transform(image, sys.modules["torchvision"].tv_tensors.Mask(ids))
            return image, ids.as_subclass(torch.Tensor)
        kernel = choose_kernel()
        fused = kernel if isinstance(kernel, str) else self._fuse(transform, kernel)
        if isinstance(fused, str):
            return super()._transform_pair(image, mask)
        return tuple(map(torch.from_numpy, together(fused, image, mask)))


class TensorDataset(Dataset[tuple[torch.Tensor, ...]], base.TensorDataset):
    """Sample `i` is row `i` of each tensor."""

    def __init__(self, *tensors: torch.Tensor) -> None:
        if len(set(rows := [tensor.size(0) for tensor in tensors])) > 1:
            raise AssertionError(f"the tensors must have equally many rows, but have {rows}")
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[torch.Tensor, ...]:
        return tuple([tensor[index] for tensor in self.tensors])

    def __len__(self) -> int:
        return self.tensors[0].size(0)

    def _is_library_code(self) -> bool:
        plain = (type(t) is torch.Tensor and t.layout is torch.strided for t in self.tensors)
        return type(self) is TensorDataset and all(plain)

    def _batch_filler(self) -> Filler | str:
        return _Rows(self) if self._is_library_code() else "the tensors are read row by row"


@dataclass(frozen=True)
class _Rows:
    dataset: TensorDataset
    description = "one lookup for each tensor"
    library_only = True

    @property
    def remedies(self) -> dict[str, str]:
        return {}

    def fill(self, keys: Sequence[Any], cursor: Cursor, allocate: Allocate) -> Sequence[Column]:
        if type(keys) is list and keys and all(type(key) is int for key in keys):
            rows = torch.tensor(keys, device="cpu")
            columns = [tensor[rows].contiguous() for tensor in self.dataset.tensors]
            cursor.watch.lap("lookup")
            return columns
        return [list(column) for column in zip(*map(self.dataset.__getitem__, keys), strict=True)]


def _load_many(dataset: Any, keys: list[Any]) -> Any:
    if callable(load := getattr(dataset, "__getitems__", None)):
        return load(keys)
    return [dataset[key] for key in keys]


class StackDataset(Dataset[Any], base.StackDataset[Any]):
    """Datasets side by side: samples are tuples, or dicts if the datasets are given by keyword."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if bool(args) == bool(kwargs):
            raise ValueError("pass at least one dataset, and all by position or all by keyword")
        self.datasets = args or kwargs
        if len(set(lengths := [len(part) for part in self._parts()])) > 1:
            raise ValueError(f"the datasets must be equally long, but have lengths {lengths}")
        self._length = lengths[0]

    def __getitem__(self, index: Any) -> Any:
        return self._join([part[index] for part in self._parts()])

    def __getitems__(self, indices: list[Any]) -> list[Any]:
        columns = []
        for part in self._parts():
            columns.append(_load_many(part, indices))
            if (found := len(columns[-1])) != len(indices):
                raise ValueError(
                    f"{type(part).__name__} gave {found} samples for {len(indices)} keys"
                )
        return [self._join(row) for row in zip(*columns, strict=True)]

    def __len__(self) -> int:
        return self._length

    def _parts(self) -> Iterable[Any]:
        return self.datasets.values() if isinstance(self.datasets, dict) else self.datasets

    def _join(self, row: Sequence[Any]) -> Any:
        named = isinstance(self.datasets, dict)
        return dict(zip(self.datasets, row, strict=True)) if named else tuple(row)


class ConcatDataset(Dataset[_T_co], base.ConcatDataset[_T_co]):
    """Map-style datasets, one after another."""

    def __init__(self, datasets: Iterable[base.Dataset[Any]]) -> None:
        self.datasets = list(datasets)
        if not self.datasets:
            raise AssertionError("ConcatDataset needs at least one dataset")
        if any(isinstance(part, base.IterableDataset) for part in self.datasets):
            raise AssertionError("ConcatDataset cannot index an iterable dataset; use ChainDataset")
        self.cumulative_sizes = self.cumsum(self.datasets)

    @staticmethod
    def cumsum(sequence: Iterable[Any]) -> list[int]:
        return list(accumulate(map(len, sequence)))

    def __getitem__(self, idx: int) -> _T_co:
        part, at = locate(self.cumulative_sizes, idx)
        sample: _T_co = self.datasets[part][at]
        return sample

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class ChainDataset(IterableDataset[Any], base.ChainDataset):
    """Iterable datasets, one after another."""

    def __init__(self, datasets: Iterable[base.Dataset[Any]]) -> None:
        self.datasets = datasets

    def __iter__(self) -> Iterator[Any]:
        for part in self._parts():
            yield from part

    def __len__(self) -> int:
        return sum(map(len, self._parts()))

    def _parts(self) -> Iterator[Any]:
        for part in self.datasets:
            if not isinstance(part, base.IterableDataset):
                raise AssertionError(
                    f"ChainDataset takes iterable datasets, not {type(part).__name__}"
                )
            yield part


class Subset(Dataset[_T_co], base.Subset[_T_co]):
    """The samples of a dataset at some indices."""

    def __init__(self, dataset: base.Dataset[_T_co], indices: Sequence[int]) -> None:
        self.dataset = dataset
        self.indices = indices

    def __getitem__(self, idx: Any) -> _T_co:
        return self.dataset[self._translate(idx) if isinstance(idx, list) else self.indices[idx]]

    def __getitems__(self, indices: list[int]) -> list[_T_co]:
        if type(self).__getitem__ is not Subset.__getitem__:  # an override must not be bypassed
            return [self[index] for index in indices]
        samples: list[_T_co] = _load_many(self.dataset, self._translate(indices))
        return samples

    def __len__(self) -> int:
        return len(self.indices)

    def _translate(self, indices: list[int]) -> list[int]:
        return [self.indices[index] for index in indices]


def random_split(
    dataset: base.Dataset[_T],
    lengths: Sequence[int | float],
    generator: torch.Generator | None = torch.default_generator,
) -> list[Subset[_T]]:
    """Split a dataset at random into parts of these lengths, or fractions that add up to 1."""
    size = len(dataset)  # type: ignore[arg-type]
    cuts = split(size, lengths)
    order = torch.randperm(size, generator=generator).tolist()
    return [Subset(dataset, order[cut]) for cut in cuts]


def find_filler(dataset: Any) -> Filler | str:
    return folder_filler(dataset) or find_own_filler(dataset)


WRAPPERS = Wrappers(
    (Subset, base.Subset),
    (ConcatDataset, StackDataset, ChainDataset, base.ConcatDataset, base.StackDataset),
)
