"""torchvision's `ImageFolder` on the tuned path, with its own reading of files."""

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from PIL import Image

from dataloader.core.errors import add_note
from dataloader.core.fill import Filler
from dataloader.torch.fusion.pipeline import fuse
from dataloader.vision.filler import image_filler


@dataclass(frozen=True)
class _Folder:
    samples: Sequence[Any]
    loader: Callable[[Any], Image.Image]
    target_transform: Callable[[Any], Any] | None
    exif = False
    cache = None
    own_loading = False
    labelled = True
    how_to_cache = "list the images in a text file, and use ImageListDataset with cache="

    @property
    def own_labels(self) -> bool:
        return self.target_transform is not None

    def paths(self, keys: Sequence[Any]) -> list[str]:
        return [os.fsdecode(self.samples[key][0]) for key in keys]

    def label(self, key: Any) -> Any:
        _, label = self.samples[key]
        return label if self.target_transform is None else self.target_transform(label)

    def decode(self, key: Any) -> Image.Image:
        try:
            return self.loader(self.samples[key][0])
        except Exception as error:
            self.blame(key, error)
            raise

    def blame(self, key: Any, error: Exception) -> None:
        add_note(error, f"The image is {self.samples[key][0]}.")


def folder_filler(dataset: Any) -> Filler | str | None:
    """None if the dataset is no `ImageFolder`."""
    home = sys.modules.get("torchvision.datasets.folder")
    if home is None or not isinstance(dataset, home.ImageFolder):
        return None

    def is_stock(function: Any) -> bool:
        """By its globals, because a patch may have taken its place and its name."""
        return getattr(function, "__globals__", None) is vars(home)

    kind = type(dataset)
    if kind is not home.ImageFolder or hasattr(dataset, "__getitems__"):
        return f"{kind.__name__} is not a stock ImageFolder"
    if not is_stock(kind.__getitem__):
        return "ImageFolder.__getitem__ has been replaced"
    loader = dataset.loader
    pillow = loader in (home.default_loader, home.pil_loader) and is_stock(loader)
    if not (pillow and is_stock(home.pil_loader)) or _image_backend() != "PIL":
        return "the ImageFolder has its own loader"
    files = _Folder(dataset.samples, loader, dataset.target_transform)
    return image_filler(files, dataset.transform, fuse)


def _image_backend() -> Any:
    return sys.modules["torchvision"].get_image_backend()
