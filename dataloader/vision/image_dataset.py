"""What our datasets of images share: their options for pixels, and their two transforms."""

from collections.abc import Callable
from typing import Any, ClassVar

from dataloader.core.abilities import Abilities, HasAbilities
from dataloader.core.batch_loader import BatchLoader
from dataloader.core.errors import warn
from dataloader.core.options import check_choice
from dataloader.core.stored import Keys, Stored
from dataloader.core.unsupported import Unsupported
from dataloader.pixels.pipeline import Pipeline
from dataloader.storage.cache.cache import Cache
from dataloader.vision.batch import image_batch_loader
from dataloader.vision.image_files import ImageFiles
from dataloader.vision.pitfalls import begins_with_preprocess, check_steps_after_preprocess
from dataloader.vision.preprocessing.transform import Preprocess

KEPT_MODE = Unsupported("with mode=None, the images may have any depth")


class ImageDataset(HasAbilities, Stored):
    _stored_as: ClassVar[Keys] = {
        "_on_white": "on white",
        "_keeps_mode": "keeps mode",
        "_image_cache": "cache",
    }

    transform: Callable[[Any], Any] | None = None
    target_transform: Callable[[Any], Any] | None = None

    # Subclasses often have a `mode` of their own, such as "train", so these have other names.
    _on_white = True
    _keeps_mode = False
    _image_cache: Cache | None = None

    def _loader_files(self) -> ImageFiles:
        raise NotImplementedError

    def _makes_own_samples(self) -> bool:
        raise NotImplementedError

    def _set_pixel_options(self, alpha: str, mode: str | None) -> None:
        check_choice("alpha", alpha, ("white", "drop"))
        check_choice("mode", mode, ("RGB", None))
        if mode is None and alpha == "drop":
            raise ValueError("mode=None keeps every channel, so leave out alpha")
        self._on_white = alpha == "white"
        self._keeps_mode = mode is None

    def _usable(self, cache: Cache | None) -> Cache | None:
        if cache is not None and self._keeps_mode:
            warn("Images are not cached: the cache holds 8-bit pixels, and mode=None keeps any.")
            return None
        return cache

    def _set_transforms(self, transform: Any, target_transform: Any) -> None:
        for name, given in (("transform", transform), ("target_transform", target_transform)):
            if given is not None and not callable(given):
                raise TypeError(f"{name} must be callable, not {given!r}")
        self.transform = transform
        self.target_transform = target_transform

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "transform":
            check_steps_after_preprocess(value)
            if self._keeps_mode and begins_with_preprocess(value):
                raise ValueError("a Preprocess takes 8-bit pixels, so it cannot go with mode=None")
        super().__setattr__(name, value)

    def _loader_pipeline(self, transform: Any) -> Pipeline | Unsupported:
        """A framework's subclass knows that framework's transforms."""
        return Unsupported("the transform is not a Preprocess", "make the transform a Preprocess")


class DatasetFiles(ImageFiles):
    """The files of one of our own datasets."""

    def __init__(self, dataset: ImageDataset) -> None:
        self.transform = dataset.transform
        self.target_transform = dataset.target_transform
        self.on_white = dataset._on_white
        self.keeps_mode = dataset._keeps_mode
        self.cache = dataset._image_cache


class ImageAbilities(Abilities):
    dataset: ImageDataset
    may_name_classes = True

    def is_library_code(self) -> bool:
        dataset = self.dataset
        if dataset._makes_own_samples() or dataset.target_transform is not None:
            return False
        return dataset.transform is None or type(dataset.transform) is Preprocess

    def batch_loader(self) -> BatchLoader | Unsupported:
        dataset = self.dataset
        return self._refusal() or image_batch_loader(
            dataset._loader_files, dataset.transform, dataset._loader_pipeline
        )

    def _refusal(self) -> Unsupported | None:
        if self.dataset._makes_own_samples():
            return Unsupported(f"{type(self.dataset).__name__} overrides how a sample is made")
        return KEPT_MODE if self.dataset._keeps_mode else None
