"""What the datasets of images share about their two transforms."""

from collections.abc import Callable
from typing import Any

from dataloader.core.dataset import Unsupported
from dataloader.vision.kernel import Pipeline
from dataloader.vision.pitfalls import warn_of_steps_after_preprocess
from dataloader.vision.preprocess import Preprocess


class TransformedImages:
    transform: Callable[[Any], Any] | None = None
    target_transform: Callable[[Any], Any] | None = None

    def _set_transforms(self, transform: Any, target_transform: Any) -> None:
        for name, given in (("transform", transform), ("target_transform", target_transform)):
            if given is not None and not callable(given):
                raise TypeError(f"{name} must be callable, not {given!r}")
        self.transform = transform
        self.target_transform = target_transform

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "transform":
            warn_of_steps_after_preprocess(value)
        super().__setattr__(name, value)

    def _has_library_transforms(self) -> bool:
        plain = self.transform is None or type(self.transform) is Preprocess
        return plain and self.target_transform is None

    def _fuse(self, transform: Any) -> Pipeline | Unsupported:
        """A framework's subclass knows that framework's transforms."""
        return Unsupported("the transform is not a Preprocess", "make the transform a Preprocess")
