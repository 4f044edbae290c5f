"""torchvision's `ImageFolder` on the tuned path, with its own reading of files."""

import os
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from PIL import Image

from dataloader.core.abilities import Abilities
from dataloader.core.batch_loader import BatchLoader
from dataloader.core.errors import add_note
from dataloader.core.sizes import Size
from dataloader.core.unsupported import Unsupported
from dataloader.pixels.pillow import drafted
from dataloader.storage.folder import LOCAL_FILES
from dataloader.torch.stock_datasets import is_stock, refuse_changed
from dataloader.translators.torchvision.pipeline import as_pipeline
from dataloader.vision.batch import image_batch_loader
from dataloader.vision.image_files import ImageFiles

_HOME = "torchvision.datasets.folder"
_READ = frozenset({"samples", "loader", "transform", "target_transform"})


class _FolderFiles(ImageFiles):
    """torchvision's loader defines the pixels, and its errors keep their types."""

    source = LOCAL_FILES
    decoder_key = "torchvision;"

    def __init__(self, folder: Any) -> None:
        self._samples = folder.samples
        self._loader = folder.loader
        self.target_transform = folder.target_transform

    def paths(self, keys: Sequence[Any]) -> list[str]:
        return [os.fsdecode(self._samples[key][0]) for key in keys]

    def path(self, key: Any) -> Any:
        return self._samples[key][0]  # An error shows it as torchvision would.

    def stored_label(self, key: Any) -> Any:
        _, label = self._samples[key]
        return label

    def stored_labels(self, keys: Sequence[Any]) -> list[Any]:
        return list(map(self.stored_label, keys))

    def load_for_kernel(self, path: str, draft: Size | None) -> Image.Image:
        if draft is None:
            image: Image.Image = self._loader(path)
            return image
        with open(path, "rb") as file:
            return drafted(Image.open(file), draft).convert("RGB")

    def blame(self, key: Any, error: Exception) -> None:
        add_note(error, f"The image is {self.path(key)}.")

    def fail(self, key: Any, path: str, error: Exception) -> None:
        self.blame(key, error)


class _FolderAbilities(Abilities):
    def batch_loader(self) -> BatchLoader | Unsupported:
        refusal = _refuse(self.dataset, sys.modules[_HOME])
        if refusal is not None:
            return refusal
        files = _FolderFiles(self.dataset)
        return image_batch_loader(lambda: files, self.dataset.transform, as_pipeline)


def abilities_of_folder(dataset: Any) -> Abilities | None:
    """It knows `ImageFolder` and any other `DatasetFolder`."""
    home = sys.modules.get(_HOME)
    is_folder = home is not None and isinstance(dataset, home.DatasetFolder)
    return _FolderAbilities(dataset) if is_folder else None


def _refuse(dataset: Any, home: ModuleType) -> Unsupported | None:
    refusal = refuse_changed(dataset, home, _READ)
    if refusal is not None:
        return refusal
    kind = type(dataset)
    if type(dataset.samples) not in (list, tuple) and kind is not home.ImageFolder:
        return Unsupported(f"{kind.__name__} does not keep its samples in a list")
    loader = dataset.loader
    pillow = loader in (home.default_loader, home.pil_loader) and is_stock(loader, home)
    backend = sys.modules["torchvision"].get_image_backend()
    if not (pillow and is_stock(home.pil_loader, home)) or backend != "PIL":
        return Unsupported("the ImageFolder has its own loader")
    return None
