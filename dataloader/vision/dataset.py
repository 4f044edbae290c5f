"""The dataset of images listed in a text file."""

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
from dataloader.vision import masks
from dataloader.vision.batch import image_batch_loader
from dataloader.vision.cache.files import cache_for
from dataloader.vision.cache.session import Cache
from dataloader.vision.columns import Paths, label_at, row_number, row_numbers
from dataloader.vision.decode import decode, drafted_if_unread, grey_or_rgb
from dataloader.vision.fusion import as_written
from dataloader.vision.index import (
    Index,
    Label,
    Missing,
    PathLike,
    parse_line,
    read_rows,
    refuse_other_urls,
)
from dataloader.vision.ops import Size
from dataloader.vision.part import ImageFiles
from dataloader.vision.plan import Plan
from dataloader.vision.preprocess import Preprocess, transform_image
from dataloader.vision.sources import Source
from dataloader.vision.sources.folder import LOCAL_FILES
from dataloader.vision.sources.members import MemberSource
from dataloader.vision.sources.roots import Options
from dataloader.vision.transformed import TransformedImages


class ImageList(TransformedImages):
    """Samples of `(image, label)` from a file that lists images and their labels.

    Without labels, a sample is the image alone.

    Args:
        index: The text file, or its URL.
        root: The folder, zip file, tar file or URL that paths are relative to. By default it is
            the index file's folder, or the working directory if the images are there instead.
        transform: Called on each PIL RGB image. A `Preprocess` runs on the tuned path.
        target_transform: Called on each label.
        label, classes, header, encoding, missing: How to read the file; see `read_index`.
        exif: Whether to turn photos upright as their EXIF orientation says.
        cache: "memory" or a folder, to decode each image only once. If the images are behind a
            URL, it keeps their files instead.
        cache_size: The cache's budget in bytes. By default it is a quarter of the free memory,
            or half of the free space on the folder's disk.
        storage_options: What fsspec needs for a URL, such as credentials.
    """

    _image_cache: Cache | None = None
    _byte_source: Source = LOCAL_FILES
    _changeable = ("transform", "target_transform", "targets", "exif")

    def __init__(
        self,
        index: PathLike,
        root: PathLike | None = None,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        *,
        label: Label = "auto",
        classes: Sequence[str] | None = None,
        header: bool | None = None,
        encoding: str | None = None,
        exif: bool = True,
        cache: PathLike | None = None,
        cache_size: int | None = None,
        missing: Missing = None,
        storage_options: Options = None,
    ) -> None:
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
        storage = source.storage if isinstance(source, MemberSource) else None
        self._image_cache = cache_for(storage, cache, cache_size, rows.file, len(rows))

    def _use(self, index: Index, source: Source, exif: bool) -> None:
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
        return self._index.root

    @property
    def paths(self) -> Sequence[str]:
        """The absolute path of each image."""
        return self._index.paths

    def parse_line(self, line: str) -> tuple[PathLike, Any] | None:
        """Turn a line that is not blank into `(path, label)`, or into None to skip it.

        Only an override is called. This one reads a path, a space and an integer.
        An override may give numbers, equally long lists of numbers, or strings as labels.
        """
        return parse_line(line)

    def load_image(self, path: str) -> Any:
        """Read the image at an absolute path. An override returns what `transform` takes."""
        image = self._decode(path)
        return image if image.mode == "RGB" else image.convert("RGB")

    def __len__(self) -> int:
        return len(self._index)

    def __getitem__(self, index: int) -> Any:
        row = row_number(index, len(self._index))
        if self._has_masks:
            return self._with_mask(row)
        path, transform = self.paths[row], self.transform
        if type(transform) is Preprocess:
            image = self._read(row, path, partial(self._preprocess, transform))
        else:
            image = self._read(row, path, self.load_image)
            if transform is not None:
                image = self._blaming(row, transform, image)
        return image if self.targets is None else (image, self._label(row))

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "targets" and isinstance(value, Sized) and "_index" in vars(self):
            # A subclass that picks its own rows may have a label for each of those.
            picks_rows = self._overrides("__len__") or self._makes_own_samples()
            if len(value) != len(self._index) and not picks_rows:
                raise ValueError(
                    f"targets needs one label for each of the {len(self._index):,} images, but has "
                    f"{len(value):,}. To take only some of the images, use a Subset"
                )
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self)} images from {self._index.file}>"

    @property
    def _has_masks(self) -> bool:
        return isinstance(self.targets, Paths)

    def _with_mask(self, row: int) -> tuple[Any, Any]:
        image = self._read(row, self.paths[row], self.load_image)
        mask = self._mask(row, image.size if isinstance(image, Image.Image) else None)
        if self.transform is not None:
            image, mask = self._blaming(row, self._transform_pair, image, mask)
        return image, mask if self.target_transform is None else self.target_transform(mask)

    def _mask(self, row: int, size: Size | None) -> Image.Image:
        """`size` is that of its image."""

        def load_mask(path: str) -> Image.Image:
            mask = masks.decode_mask(self._byte_source, path, self.exif)
            if size is not None and mask.size != size:
                cure = ". If only one has an EXIF orientation, pass exif=False"
                turned = mask.size == size[::-1]
                raise ValueError(f"the mask is {mask.size}, its image {size}{cure * turned}")
            return mask

        mask: Image.Image = self._read(row, self.targets[row], load_mask)
        return mask

    def _followed_mask(self, row: int, size: Size, plan: Plan) -> Any:
        ids = self._blaming(row, masks.follow, plan, self._mask(row, size))
        ids = ids if type(self.transform) is Preprocess else self._mask_tensor(ids)
        return ids if self.target_transform is None else self.target_transform(ids)

    def _mask_tensor(self, ids: NDArray[np.int64]) -> Any:
        """A framework's subclass gives tensors beside those of its own transforms."""
        return ids

    def _transform_pair(self, image: Any, mask: Image.Image) -> Any:
        transform = as_written(self.transform)
        # A target_transform can repeat the steps of a subclass, unless they are random.
        if type(transform) is Preprocess or (
            masks.is_stock_preprocess(transform)
            and (self.target_transform is None or transform._pipeline.is_random)
        ):
            return masks.transform_with_mask(transform._pipeline, image, mask)
        if masks.takes_pair(transform):
            return transform(image, mask)
        if self.target_transform is None or masks.moves_at_random(transform):
            raise TypeError(
                "the mask cannot follow this transform's crops and flips. Use a Preprocess, "
                "torchvision's v2 transforms, or a function of (image, mask). If the transform "
                "moves no pixel, pass a target_transform for the mask"
            )
        masks.warn_of_held_moves(transform)
        return masks.transform_alone(transform, image), mask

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
            return transform(self.load_image(path))
        steps = transform._pipeline
        return transform_image(steps, self._decode(path, steps.draft))[0]

    def _decode(self, path: str, draft: Size | None = None) -> Image.Image:
        load = decode if self._image_cache is None else self._image_cache.decode
        return load(self._byte_source, path, self.exif, draft)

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
            f"{self._place(row)}: cannot load {path}: {self._explain(error, path)}",
            index_file=self._index.file,
            line=self._index.lines[row],
            path=path,
        )

    def _explain(self, error: Exception, path: str) -> str:
        if isinstance(error, FileNotFoundError) and error.filename == path:
            if not path.startswith(os.path.join(self.root, "")):
                return "no such file"
            return f"no such file. Paths start from {self.root}; pass root= to change that"
        if isinstance(error, UnidentifiedImageError) and self._byte_source.is_file(path):
            with self._byte_source.open(path) as file:
                return "Pillow cannot identify it" if file.read(1) else "the file is empty"
        return f"{type(error).__name__}: {error}"

    def _place(self, row: int) -> str:
        return f"{self._index.file}, line {self._index.lines[row]}"

    def _label(self, row: int) -> Any:
        label = label_at(self.targets, row)
        return label if self.target_transform is None else self.target_transform(label)

    def _makes_own_samples(self) -> bool:
        return self._overrides("__getitem__") or bool(getattr(self, "__getitems__", None))

    def _digest(self) -> int | None:
        paths = getattr(vars(self).get("_index"), "paths", None)
        return paths.digest if isinstance(paths, Paths) else None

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
        if self._has_masks and self._overrides("load_image"):
            return Unsupported(f"{type(self).__name__} overrides load_image, and has masks")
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
            return grey_or_rgb(drafted_if_unread(images.load_image(path), draft))
        return decode(images._byte_source, path, images.exif, draft)

    def read(key: Any, draft: Size | None) -> Any:
        return images._read(row_of(key), images.paths[row_of(key)], partial(load, draft))

    def numbers(keys: Sequence[Any]) -> list[Any]:
        return list(map(targets.item, map(operator.index, keys)))

    has_numbers = type(targets) is np.ndarray and targets.shape == (count,)
    has_numbers = has_numbers and targets.dtype.kind in "biuf" and images.target_transform is None

    def mask(key: Any, size: Size, plan: Plan) -> Any:
        return images._followed_mask(row_of(key), size, plan)

    return ImageFiles(
        source=images._byte_source,
        paths=paths,
        label=None if images.targets is None else lambda key: images._label(row_of(key)),
        decode=read,
        blame=lambda key, error: _blame(images, row_of(key), error),
        how_to_cache="pass cache='memory' or cache=FOLDER to the dataset",
        own_labels=images.target_transform is not None,
        own_loading=own_loading,
        exif=images.exif,
        cache=images._image_cache,
        labels=numbers if has_numbers else None,
        mask=mask if images._has_masks else None,
    )


def _blame(images: ImageList, row: int, error: Exception) -> None:
    """Name the image in a transform's error. The user's own errors keep their type."""
    path = images.paths[row]
    if type(images.transform) is Preprocess:
        raise images._image_error(row, path, error) from error
    add_note(error, f"The image is {path} ({images._place(row)}).")
