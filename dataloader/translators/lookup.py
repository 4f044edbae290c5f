"""Finding the translator that knows a transform."""

from importlib import import_module
from typing import Any

from dataloader.fusion.fuser import FusedTransform, fuse_with
from dataloader.fusion.translator import Translator

# A translator needs its framework, so it is imported only for an object from one of these packages.
_HOMES = {
    "torchvision.transforms.": "dataloader.translators.torchvision.translator",
    "timm.data.": "dataloader.translators.torchvision.translator",
    "paddle.vision.transforms.": "dataloader.translators.paddle",
}


def fuse(transform: Any) -> Any:
    """Return a faster form of a transform, with the same random draws and the same values.

    It is called on a PIL image, and is fastest on one from `open_image`. Later changes to
    `transform` count. If nothing in it can be fused, the result is `transform` itself.

    Args:
        transform: A transform of torchvision or timm, a Paddle `Compose`, or any other callable.

    Example:
        >>> from torchvision import transforms as t
        >>> from dataloader import fuse, open_image
        >>> transform = fuse(t.Compose([t.RandomResizedCrop(224), t.ToTensor()]))
        >>> transform(open_image("Data/train/0/0.png").convert("RGB")).shape
        torch.Size([3, 224, 224])
    """
    if not callable(transform):
        raise TypeError(f"transform must be callable, not {transform!r}")
    translator = find_translator(transform)
    return transform if translator is None else fuse_with(translator, transform)


def fuse_untried(transform: Any) -> Any:
    """Do as `fuse` for a transform from a pickle, whose attributes may not be there yet."""
    translator = find_translator(transform)
    return transform if translator is None else FusedTransform(transform, translator)


def find_translator(transform: Any) -> Translator | None:
    module = str(getattr(type(transform), "__module__", "")) if callable(transform) else ""
    for package, home in _HOMES.items():
        if module.startswith(package):
            translator: Translator = import_module(home).TRANSLATOR
            return translator if translator.knows(transform) else None
    return None
