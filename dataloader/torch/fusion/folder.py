"""torchvision's `ImageFolder` on the tuned path, with its own reading of files."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from PIL import Image

from dataloader.core.errors import add_note
from dataloader.core.fill import Filler
from dataloader.torch.fusion.pipeline import fuse
from dataloader.vision.filler import image_filler


@dataclass(frozen=True)
class _Folder:
    dataset: Any
    exif = False
    cache = None
    own_loading = False

    @property
    def own_labels(self) -> bool:
        return self.dataset.target_transform is not None

    def paths(self, keys: Sequence[Any]) -> list[str]:
        return [os.fsdecode(self.dataset.samples[key][0]) for key in keys]

    def label(self, key: Any) -> Any:
        label = self.dataset.samples[key][1]
        return self.dataset.target_transform(label) if self.own_labels else label

    def decode(self, key: Any) -> Image.Image:
        try:
            image: Image.Image = self.dataset.loader(self.dataset.samples[key][0])
        except Exception as error:
            self.blame(key, error)
            raise
        return image

    def blame(self, key: Any, error: Exception) -> None:
        add_note(error, f"The image is {self.dataset.samples[key][0]}.")


def folder_filler(dataset: Any) -> Filler | str | None:
    """None if the dataset is no `ImageFolder`."""
    home = sys.modules.get("torchvision.datasets.folder")
    if home is None or not isinstance(dataset, home.ImageFolder):
        return None
    if type(dataset) is not home.ImageFolder or hasattr(dataset, "__getitems__"):
        return f"{type(dataset).__name__} is not a stock ImageFolder"
    # A patch may have replaced torchvision's functions, so look at where they come from.
    stock = dataset.loader in (home.default_loader, home.pil_loader) and all(
        getattr(load, "__module__", "") == home.__name__
        for load in (dataset.loader, home.pil_loader)
    )
    if not stock or sys.modules["torchvision"].get_image_backend() != "PIL":
        return "the ImageFolder has its own loader"
    return image_filler(_Folder(dataset), dataset.transform, fuse)
