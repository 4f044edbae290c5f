"""torchvision's datasets that hold their images in one array, such as CIFAR, on the tuned path."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from dataloader.core.abilities import Abilities
from dataloader.core.batch_loader import BatchLoader
from dataloader.core.unsupported import Unsupported
from dataloader.pixels.arrays import ImageStack
from dataloader.pixels.images import Pixels
from dataloader.torch.stock_datasets import refuse_changed
from dataloader.torch.tensors import is_ordinary
from dataloader.translators.torchvision.pipeline import as_pipeline
from dataloader.vision.batch import image_batch_loader
from dataloader.vision.image_files import ImageFiles


class _Family(NamedTuple):
    """A class of torchvision's, and those that inherit its `__getitem__`."""

    module: str
    name: str
    container: Any  # This is the type of its `data`.
    axes: str  # These are those of an image in `data`.
    labels: str
    label_of: Callable[[Any], Any]


def _unchanged(label: Any) -> Any:
    return label


def _first(label: Any) -> int:
    return int(label[0])


_FAMILIES = (
    _Family("cifar", "CIFAR10", np.ndarray, "HWC", "targets", _unchanged),
    _Family("mnist", "QMNIST", torch.Tensor, "HW", "targets", _first),
    _Family("mnist", "MNIST", torch.Tensor, "HW", "targets", int),
    _Family("stl10", "STL10", np.ndarray, "CHW", "labels", int),
    _Family("svhn", "SVHN", np.ndarray, "CHW", "labels", int),
    _Family("usps", "USPS", np.ndarray, "HW", "targets", int),
)


class _HeldImages(ImageFiles):
    is_in_memory = True

    def __init__(self, dataset: Any, family: _Family, stack: ImageStack) -> None:
        self._data = dataset.data
        self._stack = stack
        self._labels = getattr(dataset, family.labels)
        self._label_of = family.label_of
        self.target_transform = dataset.target_transform
        # Each look into a tensor would hand the GIL over.
        is_tensor = type(self._labels) is torch.Tensor
        self._quick_labels = self._labels.numpy() if is_tensor else self._labels

    def held_pixels(self, keys: Sequence[Any]) -> list[Pixels] | None:
        if not all(isinstance(key, int | np.integer) and type(key) is not bool for key in keys):
            return None
        is_inside = min(keys, default=0) >= 0 and max(keys, default=0) < len(self._stack.owner)
        return self._stack.pixels(map(int, keys)) if is_inside else None

    def paths(self, keys: Sequence[Any]) -> list[str]:
        return [f"the image at {key!r}" for key in keys]

    def read(self, key: Any, load: Callable[[str], Any], path: str | None = None) -> Any:
        self._data[key]  # This raises what the dataset would.
        levels = self._stack.owner[int(key)]
        return Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels)

    def stored_label(self, key: Any) -> Any:
        return self._label_of(self._labels[key])

    def stored_labels(self, keys: Sequence[Any]) -> list[Any] | None:
        try:
            return [self._label_of(self._quick_labels[key]) for key in keys]
        except Exception:  # The sample's own turn will raise that again.
            return None

    def blame(self, key: Any, error: Exception) -> None:
        pass  # The loader names the sample, and there is no file.


class _ArrayAbilities(Abilities):
    def __init__(self, dataset: Any, family: _Family) -> None:
        super().__init__(dataset)
        self._family = family

    def batch_loader(self) -> BatchLoader | Unsupported:
        dataset = self.dataset
        family = self._family
        read = {"data", family.labels, "transform", "target_transform"}
        refusal = refuse_changed(dataset, _home_of(family), read)
        if refusal is not None:
            return refusal
        stack = _stack_of(dataset.data, family)
        if stack is None or not _has_usual_labels(dataset, family):
            return Unsupported(f"{type(dataset).__name__} holds unusual images or labels")
        files = _HeldImages(dataset, family, stack)
        mode = "L" if family.axes == "HW" else "RGB"
        return image_batch_loader(lambda: files, dataset.transform, partial(as_pipeline, mode=mode))


def abilities_of_arrays(dataset: Any) -> Abilities | None:
    for family in _FAMILIES:
        if issubclass(type(dataset), getattr(_home_of(family), family.name, ())):
            return _ArrayAbilities(dataset, family)
    return None


def _home_of(family: _Family) -> Any:
    return sys.modules.get(f"torchvision.datasets.{family.module}")


def _is_plain(tensor: torch.Tensor) -> bool:
    return is_ordinary(tensor) and not tensor.requires_grad


def _stack_of(data: Any, family: _Family) -> ImageStack | None:
    if type(data) is not family.container or data.ndim != len(family.axes) + 1:
        return None
    if isinstance(data, torch.Tensor):
        if not _is_plain(data) or data.dtype != torch.uint8:
            return None
        data = data.numpy()
    if family.axes == "HW":
        data = data[..., None]
    elif family.axes == "CHW":
        data = data.transpose(0, 2, 3, 1)
    has_depth = data.shape[3] == (1 if family.axes == "HW" else 3)
    return ImageStack.of(data) if has_depth else None


def _has_usual_labels(dataset: Any, family: _Family) -> bool:
    """Any other container may run the user's code, which threads must not share."""
    labels = getattr(dataset, family.labels)
    if family.name == "QMNIST" and vars(dataset).get("compat") is not True:
        return False
    if type(labels) is torch.Tensor:
        is_whole = labels.dtype in (torch.int64, torch.int32, torch.uint8)
        return _is_plain(labels) and is_whole and family.label_of is not _unchanged
    return type(labels) in (list, tuple, np.ndarray)
