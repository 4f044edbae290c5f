"""Datasets for the torch front."""

from typing import Any, TypeVar

import torch.utils.data as base

from dataloader.vision.dataset import ImageList

_T_co = TypeVar("_T_co", covariant=True)


class Dataset(base.Dataset[_T_co]):
    """Samples by key. Subclasses define `__getitem__`, and `__len__` for the default samplers."""


class ImageListDataset(ImageList, Dataset[tuple[Any, Any]]):
    """The images listed in a text file, as a torch dataset. See `ImageList` for the arguments."""
