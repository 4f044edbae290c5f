"""The dataset of images in tar shards or Parquet files."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

from PIL import Image

from dataloader.core.abilities import Abilities
from dataloader.core.rows import row_number
from dataloader.core.stored import Keys
from dataloader.index.read import PathLike
from dataloader.index.shards.opening import open_table
from dataloader.index.shards.table import LabelChoice
from dataloader.pixels.cache import cache_for
from dataloader.vision.image_dataset import ImageDataset
from dataloader.vision.image_files import ImageFiles
from dataloader.vision.shard_files import ShardAbilities, ShardFiles, start_row_reads


class ShardDataset(ImageDataset):
    """Samples of `(image, label)` from WebDataset's tar shards or Hugging Face's Parquet files.

    Without labels, a sample is the image alone.

    Args:
        shards: Paths or URLs: a list, a glob, or a range such as "train-{000..127}.tar".
        transform: Called on each PIL RGB image. A `Preprocess` runs on the tuned path.
        target_transform: Called on each label.
        image: The extension of the image's member, or its column, if there is more than one.
        label: The same for the label. A list of names gives a dict, and False gives no label.
        storage_options: What fsspec needs for the URLs, such as credentials.
        cache: A folder or "memory". It keeps what is downloaded, or for local shards the
            decoded images.
        cache_size: The cache's budget in bytes, as for `ImageListDataset`.
        alpha: "white" lays transparent pixels on white. "drop" ignores alpha, as Pillow does.
        mode: "RGB", or None to keep each image's depth and channels as they are stored.
    """

    _stored_as: ClassVar[Keys] = {"_table": "table", "_label_keys": "label keys"}

    def __init__(
        self,
        shards: PathLike | Iterable[PathLike],
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        *,
        image: str | None = None,
        label: LabelChoice = None,
        storage_options: Mapping[str, Any] | None = None,
        cache: PathLike | None = None,
        cache_size: float | None = None,
        alpha: str = "white",
        mode: str | None = "RGB",
    ) -> None:
        self._set_pixel_options(alpha, mode)
        self._set_transforms(transform, target_transform)
        _check_names(image, label)
        Image.init()  # A fork during the import of a plugin would leave a lock held.
        self._table = table = open_table(shards, storage_options, image, label)
        if not table.label_names and target_transform is not None:
            raise ValueError("there is a target_transform, but the shards have no labels")
        self._label_keys = list(label) if isinstance(label, list | tuple) else None
        records = len(table) * (1 + len(table.label_names))
        first = table.files[0].name
        self._image_cache = self._usable(
            cache_for(table.storage, cache, cache_size, first, records)
        )
        self.classes = table.classes  # Hugging Face's files may name their labels.

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, index: int) -> Any:
        row = row_number(index, len(self._table))
        # While this is held, the image and its labels are one request.
        _reads = start_row_reads(self._table, [row], retry=False)
        files = self._loader_files()
        image = files.transformed_image(row)
        return (image, files.label(row)) if files.has_labels else image

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self._table):,} images from {self._table.title}>"

    def _makes_own_samples(self) -> bool:
        is_own = type(self).__getitem__ is not ShardDataset.__getitem__
        return is_own or bool(getattr(self, "__getitems__", None))

    def _has_own_rows(self) -> bool:
        return type(self).__len__ is not ShardDataset.__len__

    def _loader_files(self) -> ImageFiles:
        return ShardFiles(self)

    def _loader_abilities(self) -> Abilities:
        return ShardAbilities(self)


def _check_names(image: Any, label: Any) -> None:
    if not isinstance(image, str | None):
        raise TypeError(f"image must be the name of an extension or a column, not {image!r}")
    names = label if isinstance(label, list | tuple) else [label]
    if label is not None and label is not False and not all(isinstance(n, str) for n in names):
        raise TypeError(f"label must be a name, a list of names or False, not {label!r}")
