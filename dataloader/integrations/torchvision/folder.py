"""torchvision's `ImageFolder` on the tuned path, with its own reading of files."""

import os
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

from PIL import Image

from dataloader.core.dataset import BatchLoader, Unsupported
from dataloader.core.errors import add_note
from dataloader.integrations.torchvision.fuse import fuse
from dataloader.vision.batch import image_batch_loader
from dataloader.vision.decode import drafted
from dataloader.vision.ops import Size
from dataloader.vision.part import ImageFiles
from dataloader.vision.sources.folder import LOCAL_FILES

_READ = frozenset({"samples", "loader", "transform", "target_transform"})


def _image_files(samples: Any, loader: Any, target_transform: Any) -> ImageFiles:
    def label(key: Any) -> Any:
        _, label = samples[key]
        return label if target_transform is None else target_transform(label)

    def labels(keys: Sequence[Any]) -> list[Any]:
        return list(map(label, keys))

    def blame(key: Any, error: Exception) -> None:
        add_note(error, f"The image is {samples[key][0]}.")

    def decode(key: Any, draft: Size | None) -> Image.Image:
        try:
            if draft is not None:
                with open(samples[key][0], "rb") as file:
                    return drafted(Image.open(file), draft).convert("RGB")
            image: Image.Image = loader(samples[key][0])
        except Exception as error:
            blame(key, error)
            raise
        return image

    return ImageFiles(
        source=LOCAL_FILES,
        paths=lambda keys: [os.fsdecode(samples[key][0]) for key in keys],
        label=label,
        decode=decode,
        blame=blame,
        how_to_cache="load the folder with ImageListDataset, and pass cache= to that",
        own_labels=target_transform is not None,
        labels=labels if target_transform is None else None,
    )


def folder_batch_loader(dataset: Any) -> BatchLoader | Unsupported | None:
    """Return None if the dataset is no `ImageFolder`, nor another `DatasetFolder`."""
    home = sys.modules.get("torchvision.datasets.folder")
    if home is None or not isinstance(dataset, home.DatasetFolder):
        return None

    def is_stock(function: Any) -> bool:
        """Judge by its globals, because a patch may have taken its place and its name."""
        return getattr(function, "__globals__", None) is vars(home)

    kind = type(dataset)
    if not is_stock(kind.__getitem__) or hasattr(dataset, "__getitems__"):
        return Unsupported(f"{kind.__name__} has replaced how a sample is made")
    # These are read once for a whole loop, where a property might change from sample to sample.
    has_property = any(hasattr(type(getattr(kind, name, None)), "__get__") for name in _READ)
    has_hook = any("__getattribute__" in vars(base) for base in kind.__mro__[:-1])
    if has_property or has_hook or not vars(dataset).keys() >= _READ:
        return Unsupported(f"{kind.__name__} computes its samples, loader or transforms")
    if type(dataset.samples) not in (list, tuple) and kind is not home.ImageFolder:
        return Unsupported(f"{kind.__name__} does not keep its samples in a list")
    loader = dataset.loader
    pillow = loader in (home.default_loader, home.pil_loader) and is_stock(loader)
    backend = sys.modules["torchvision"].get_image_backend()
    if not (pillow and is_stock(home.pil_loader)) or backend != "PIL":
        return Unsupported("the ImageFolder has its own loader")
    files = partial(_image_files, dataset.samples, loader, dataset.target_transform)
    return image_batch_loader(files, dataset.transform, fuse)
