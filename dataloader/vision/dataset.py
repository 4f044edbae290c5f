"""The dataset of images that a file, a table or a folder lists."""

import operator
import os
from collections.abc import Callable, Sequence, Sized
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from dataloader.core.dataset import BatchLoader, Reads, Unsupported
from dataloader.core.errors import ImageError, add_note
from dataloader.core.options import check_choice
from dataloader.sampling.classes import ClassNumbers
from dataloader.vision import albumentations, boxes
from dataloader.vision.batch import image_batch_loader
from dataloader.vision.cache.files import cache_for
from dataloader.vision.cache.session import Cache
from dataloader.vision.columns import Paths, label_at, row_number, row_numbers
from dataloader.vision.decode import (
    decode,
    decode_as_stored,
    drafted_if_unread,
    grey_or_rgb,
    unclipped,
)
from dataloader.vision.index import (
    Index,
    Label,
    Listing,
    Missing,
    PathLike,
    parse_line,
    read_rows,
    refuse_other_urls,
)
from dataloader.vision.mask_files import Exif, check_mask_values
from dataloader.vision.ops import Size
from dataloader.vision.part import ImageFiles
from dataloader.vision.plan import Plan
from dataloader.vision.preprocess import Preprocess, transform_image
from dataloader.vision.selection import SelectableRows
from dataloader.vision.sources import Source
from dataloader.vision.sources.folder import LOCAL_FILES
from dataloader.vision.sources.members import MemberSource
from dataloader.vision.sources.roots import Options
from dataloader.vision.spatial import SPATIAL_COLUMNS, SpatialLabels
from dataloader.vision.transformed import KEPT_MODE


class ImageList(SpatialLabels, SelectableRows):
    """A dataset of `(image, label)` from a folder, a text file, a table or a list.

    Without labels, a sample is the image alone.

    Args:
        index: A text or JSON file, or its URL. Or a folder, a DataFrame, what `read_index`
            returns, or a sequence of paths, of `(path, label)` or of dicts.
        root: The folder, zip file, tar file or URL that paths are relative to. By default it is
            the index file's folder, or the working directory if the images are there instead.
        transform: Called on each PIL RGB image. A `Preprocess` runs on the tuned path. An
            albumentations transform gets the image as an array.
        target_transform: Called on each label.
        label: The kind of label, such as "int", "class", "tags", "text", "image" for a mask or
            "boxes", or the name of its column. `read_index` lists them all.
        classes: The class names in their order, such as another split's `.classes`.
        header: Whether the rows follow a header, where that cannot be seen.
        encoding: The file's encoding, if it is not UTF-8 and has no byte order mark.
        missing: The number, class name or text that a blank label cell stands for.
        exif: Whether to turn photos upright as their EXIF orientation says. With "each", an image
            and its mask are each turned by their own, even if only one of them has any.
        cache: "memory" or a folder, to decode each image only once. If the images are behind a
            URL, it keeps their files instead.
        cache_size: The cache's budget in bytes. By default it is a quarter of the free memory,
            or half of the free space on the folder's disk.
        storage_options: What fsspec needs for a URL, such as credentials.
        extra: "path", "index" or both, to be added at the end of each sample.
        alpha: "white" lays transparent pixels on white. "drop" ignores alpha, as Pillow does.
        mode: "RGB", or None to keep each image's depth and channels as they are stored.
        mask_values: The values that masks in a lossy format such as JPEG were meant to have. Each
            of their pixels takes the nearest.

    Attributes:
        targets: The label of each image. You may change them, or assign as many others.

    Example:
        >>> from dataloader import ImageListDataset, Preprocess
        >>> images = ImageListDataset("Data/train", transform=Preprocess(224))
        >>> image, label = images[0]
        >>> image.shape
        (3, 224, 224)
    """

    _image_cache: Cache | None = None
    _byte_source: Source = LOCAL_FILES
    _extra_fields: tuple[str, ...] = ()

    def __init__(
        self,
        index: Listing,
        root: PathLike | None = None,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        *,
        label: Label = "auto",
        classes: Sequence[str] | None = None,
        header: bool | None = None,
        encoding: str | None = None,
        exif: Exif = True,
        cache: PathLike | None = None,
        cache_size: float | None = None,
        missing: Missing = None,
        storage_options: Options = None,
        extra: str | Sequence[str] = (),
        alpha: str = "white",
        mode: str | None = "RGB",
        mask_values: Sequence[int] | None = None,
    ) -> None:
        if extra:
            self._extra_fields = tuple(extra) if isinstance(extra, tuple | list) else (str(extra),)
        for name in self._extra_fields:
            check_choice("extra", name, ("path", "index"))
        if len(set(self._extra_fields)) != len(self._extra_fields):
            raise ValueError(f"extra names the same thing twice: {extra!r}")
        if isinstance(exif, str):
            check_choice("exif", exif, (True, False, "each"))
        self._mask_values = check_mask_values(mask_values)
        self._set_pixel_options(alpha, mode)
        self._set_transforms(transform, target_transform)
        parse = self.parse_line if self._overrides("parse_line") else None
        own = self._overrides("load_image") or self._makes_own_samples()
        how = label, classes, header, encoding, parse
        rows, source = read_rows(
            index, root, *how, own_loading=own, missing=missing, storage_options=storage_options
        )
        if not own:
            refuse_other_urls(rows)
        self._use(rows, source, exif)
        if self.targets is None and target_transform is not None:
            raise ValueError(f"there is a target_transform, but {self._index.file} has no labels")
        if mask_values is not None and not self._has_masks:
            raise ValueError("mask_values is for masks, so pass label='image' too")
        storage = source.storage if isinstance(source, MemberSource) else None
        # Lists in memory have no names, and must not all share one cache file.
        title = f"{rows.root}/{self._digest()}" if cache and rows._unit == "row" else rows.file
        self._image_cache = self._usable(cache_for(storage, cache, cache_size, title, len(rows)))

    def _use(self, index: Index, source: Source, exif: Exif) -> None:
        # Pillow's plugins are imported now, as a fork during an import leaves a lock held.
        Image.init()
        self._index, self.targets, self.exif = index, index.targets, exif
        if source is not LOCAL_FILES:
            self._byte_source = source

    @cached_property  # Unlike with a property, a subclass may still assign to it.
    def classes(self) -> list[str] | None:
        """The name of each label, if they have names."""
        return self._index.classes

    @property
    def root(self) -> str:
        """The folder, archive or URL that the listed paths start from."""
        return self._index.root

    @property
    def paths(self) -> Sequence[str]:
        """The absolute path of each image."""
        return self._index.paths

    def parse_line(self, line: str) -> tuple[PathLike, Any] | None:
        """Turn a line that is not blank into `(path, label)`, or into None to skip it.

        Only an override is called. This one reads a path, a space and an integer.
        An override may give numbers, equally long lists of numbers, or strings as labels.

        Args:
            line: One line of the index file.
        """
        return parse_line(line)

    def load_image(self, path: str) -> Any:
        """Read one image. Override this to return whatever `transform` takes.

        Args:
            path: The image's absolute path.
        """
        if self._keeps_mode:
            return decode_as_stored(self._byte_source, path, bool(self.exif))
        image = self._decode(path)
        return image if image.mode == "RGB" else image.convert("RGB")

    def __len__(self) -> int:
        return len(self._index)

    def __getitem__(self, index: int) -> Any:
        row = row_number(index, len(self._index))
        fields = self._image_and_label(row)
        fields += tuple(self.paths[row] if name == "path" else row for name in self._extra_fields)
        return fields if len(fields) > 1 else fields[0]

    def _image_and_label(self, row: int) -> tuple[Any, ...]:
        path, transform = self.paths[row], self.transform
        if self._has_spatial_labels:
            return self._with_spatial_label(row, self._read(row, path, self.load_image))
        if type(transform) is Preprocess:
            image = self._read(row, path, partial(self._preprocess, transform))
        else:
            image = self._read(row, path, self.load_image)
            if transform is not None:
                image = self._blaming(row, albumentations.transform_image, transform, image)
        return (image,) if self.targets is None else (image, self._label(row))

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "targets" and isinstance(value, Sized) and "_index" in vars(self):
            had_boxes = isinstance(vars(self).get("targets"), boxes.Boxes)
            if (
                had_boxes
                and isinstance(value, list | tuple)
                and any(type(v) is dict for v in value)
            ):
                raise TypeError(
                    "boxes in a list would not move with their images. Change the table, or pass "
                    "a target_transform"
                )
            # A subclass that picks its own rows may have a label for each of those.
            picks_rows = self._overrides("__len__") or self._makes_own_samples()
            if len(value) != len(self._index) and not picks_rows:
                raise ValueError(
                    f"targets needs one label for each of the {len(self._index):,} images, but has "
                    f"{len(value):,}. To take only some of the images, use select or a Subset"
                )
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self)} images from {self._index.file}>"

    def _blaming(self, row: int, transform: Callable[..., Any], *images: Any) -> Any:
        try:
            return transform(*images)
        except Exception as error:
            _blame(self, row, error)
            raise

    def _overrides(self, method: str) -> bool:
        return getattr(getattr(self, method), "__func__", None) is not getattr(ImageList, method)

    def _preprocess(self, transform: Preprocess, path: str) -> NDArray[Any]:
        """Leave a grey image as it is, which saves `Preprocess` two thirds of its work."""
        if self._overrides("load_image"):
            return transform(unclipped(self.load_image(path)))
        steps = transform._pipeline
        return transform_image(steps, self._decode(path, steps.draft))[0]

    def _decode(self, path: str, draft: Size | None = None) -> Image.Image:
        load = decode if self._image_cache is None else self._image_cache.decode
        return load(self._byte_source, path, bool(self.exif), draft, self._on_white)

    def _read(self, row: int, path: str, load: Callable[[str], Any]) -> Any:
        try:
            return load(path)
        except Exception as error:
            try:
                raise self._image_error(row, path, error) from error
            finally:  # This comes last, because the explanation may read the file again.
                if isinstance(self._byte_source, MemberSource):
                    self._byte_source.forget([path])

    def _image_error(self, row: int, path: str, error: Exception) -> ImageError:
        return ImageError(
            f"{self._index._place(row)}: cannot load {path}: {self._explain(error, path)}",
            index_file=self._index.file,
            line=self._index.lines[row],
            path=path,
        )

    def _explain(self, error: Exception, path: str) -> str:
        if isinstance(error, FileNotFoundError) and error.filename == path:
            if not path.startswith(os.path.join(self.root, "")):
                return "no such file"
            cure = f"Paths start from {self.root}; pass root= to change that"
            is_read = self._index._unit == "line" and not path.removeprefix(self.root).isascii()
            return f"no such file. {cure}" + ". If the name is garbled, pass encoding=" * is_read
        if isinstance(error, UnidentifiedImageError) and self._byte_source.is_file(path):
            with self._byte_source.open(path) as file:
                return "Pillow cannot identify it" if file.read(1) else "the file is empty"
        return f"{type(error).__name__}: {error}"

    def _label(self, row: int) -> Any:
        label = label_at(self.targets, row)
        return label if self.target_transform is None else self.target_transform(label)

    def _makes_own_samples(self) -> bool:
        return self._overrides("__getitem__") or bool(getattr(self, "__getitems__", None))

    def _digest(self) -> int | None:
        paths = getattr(vars(self).get("_index"), "paths", None)
        return paths.digest if isinstance(paths, Paths) else None

    def _class_numbers(self) -> ClassNumbers | None:
        if "_index" not in vars(self) or self.targets is None or not isinstance(self.classes, list):
            return None
        return ClassNumbers(self.classes, self.target_transform, self._index._has_tags)

    def _is_remote(self) -> bool:
        source = self._byte_source
        is_remote = isinstance(source, MemberSource) and source.storage.is_remote
        return is_remote and not self._overrides("__len__")

    _makes_many_requests = _is_remote

    def _start_reads(self, keys: Sequence[Any]) -> Sequence[Reads]:
        assert isinstance(self._byte_source, MemberSource)
        columns = [self.paths, self.targets] if self._has_masks else [self.paths]
        rows = row_numbers(keys, len(self._index))
        return self._byte_source.start_reads([column[row] for row in rows for column in columns])

    def _is_library_code(self) -> bool:
        if self._makes_own_samples() or self._overrides("load_image"):
            return False
        return self._has_library_transforms()

    def _batch_loader(self) -> BatchLoader | Unsupported:
        if self._makes_own_samples():
            return Unsupported(f"{type(self).__name__} overrides how a sample is made")
        if self._keeps_mode:
            return KEPT_MODE
        if self._has_spatial_labels and self._overrides("load_image"):
            what = "masks" if self._has_masks else "boxes"
            return Unsupported(f"{type(self).__name__} overrides load_image, and has {what}")
        return image_batch_loader(partial(_image_files, self), self.transform, self._fuse)


def _image_files(images: ImageList) -> ImageFiles:
    """Describe an image list for the tuned path."""
    count, targets = len(images._index.paths), images.targets
    own_loading = images._overrides("load_image")

    def row_of(key: Any) -> int:
        return row_number(key, count)

    def paths(keys: Sequence[Any]) -> list[str]:
        listed, rows = images.paths, row_numbers(keys, count)
        return listed.take(rows) if isinstance(listed, Paths) else [listed[row] for row in rows]

    def load(draft: Size | None, path: str) -> Image.Image:
        if own_loading:
            return grey_or_rgb(drafted_if_unread(unclipped(images.load_image(path)), draft))
        return decode(images._byte_source, path, bool(images.exif), draft, images._on_white)

    def read(key: Any, draft: Size | None) -> Any:
        return images._read(row_of(key), images.paths[row_of(key)], partial(load, draft))

    def numbers(keys: Sequence[Any]) -> list[Any]:
        return list(map(targets.item, map(operator.index, keys)))

    has_numbers = type(targets) is np.ndarray and targets.shape == (count,)
    has_numbers = has_numbers and targets.dtype.kind in "biuf" and images.target_transform is None

    def mask(key: Any, size: Size, plan: Plan) -> Any:
        return images._followed_label(row_of(key), size, plan)

    return ImageFiles(
        source=images._byte_source,
        paths=paths,
        label=None if images.targets is None else lambda key: images._label(row_of(key)),
        decode=read,
        blame=lambda key, error: _blame(images, row_of(key), error),
        how_to_cache="pass cache='memory' or cache=FOLDER to the dataset",
        own_labels=images.target_transform is not None,
        own_loading=own_loading,
        exif=bool(images.exif),
        on_white=images._on_white,
        cache=images._image_cache,
        labels=numbers if has_numbers else None,
        mask=mask if isinstance(targets, SPATIAL_COLUMNS) else None,
        extras={
            name: paths if name == "path" else partial(row_numbers, rows=count)
            for name in images._extra_fields
        },
    )


def _blame(images: ImageList, row: int, error: Exception) -> None:
    """Name the image in a transform's error. The user's own errors keep their type."""
    path = images.paths[row]
    if type(images.transform) is Preprocess:
        raise images._image_error(row, path, error) from error
    add_note(error, f"The image is {path} ({images._index._place(row)}).")
