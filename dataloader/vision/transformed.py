"""What the datasets of images share about their pixels and their two transforms."""

from collections.abc import Callable
from typing import Any

from dataloader.core.dataset import Unsupported
from dataloader.core.errors import warn
from dataloader.core.options import check_choice
from dataloader.vision.cache.session import Cache
from dataloader.vision.kernel import Pipeline
from dataloader.vision.pitfalls import begins_with_preprocess, check_steps_after_preprocess
from dataloader.vision.preprocess import Preprocess

KEPT_MODE = Unsupported("with mode=None, the images may have any depth")


class TransformedImages:
    transform: Callable[[Any], Any] | None = None
    target_transform: Callable[[Any], Any] | None = None

    # Subclasses often have a `mode` of their own, such as "train", so these have other names.
    _on_white = True
    _keeps_mode = False

    def _set_pixel_options(self, alpha: str, mode: str | None) -> None:
        check_choice("alpha", alpha, ("white", "drop"))
        check_choice("mode", mode, ("RGB", None))
        if mode is None and alpha == "drop":
            raise ValueError("mode=None keeps every channel, so leave out alpha")
        self._on_white, self._keeps_mode = alpha == "white", mode is None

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

    def _has_library_transforms(self) -> bool:
        plain = self.transform is None or type(self.transform) is Preprocess
        return plain and self.target_transform is None

    def _fuse(self, transform: Any) -> Pipeline | Unsupported:
        """A framework's subclass knows that framework's transforms."""
        return Unsupported("the transform is not a Preprocess", "make the transform a Preprocess")
