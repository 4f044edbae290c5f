"""The dataset of images listed in a text file."""

import os
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from PIL import Image, UnidentifiedImageError

from dataloader.core.errors import ImageError, add_note
from dataloader.core.fill import Filler, Obstacle
from dataloader.vision import masks
from dataloader.vision.cache import Cache, make_cache
from dataloader.vision.columns import Paths, row_number
from dataloader.vision.decode import decode, grey_or_rgb
from dataloader.vision.filler import image_filler
from dataloader.vision.index import Index, Label, PathLike, label_at, parse_line, read_rows
from dataloader.vision.kernel import Kernel
from dataloader.vision.plan import Pipeline
from dataloader.vision.preprocess import Preprocess


class ImageList:
    """Samples of `(image, label)` from a file that lists images and their labels.

    Without labels, a sample is the image alone.

    Args:
        index: The text file.
        root: The folder that paths are relative to. By default it is the index file's folder,
            or the working directory if the images are there instead.
        transform: Called on each PIL RGB image. A `Preprocess` runs on the tuned path.
        target_transform: Called on each label.
        label, classes, header, encoding: How to read the file; see `read_index`.
        exif: Whether to turn photos upright as their EXIF orientation says.
        cache: "memory" or a folder, to decode each image only once.
        cache_size: The cache's budget in bytes. By default it is a quarter of the free memory,
            or half of the free space on the folder's disk.
    """

    transform: Callable[[Any], Any] | None = None
    target_transform: Callable[[Any], Any] | None = None
    _image_cache: Cache | None = None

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
    ) -> None:
        for name, given in (("transform", transform), ("target_transform", target_transform)):
            if given is not None and not callable(given):
                raise TypeError(f"{name} must be callable, not {given!r}")
        self.transform = transform
        self.target_transform = target_transform
        parse = self.parse_line if self._overrides("parse_line") else None
        own = self._overrides("load_image") or self._makes_own_samples()
        rows = read_rows(index, root, label, classes, header, encoding, parse, own_loading=own)
        self._use(rows, exif)
        if self.targets is None and target_transform is not None:
            raise ValueError(f"there is a target_transform, but {self._index.file} has no labels")
        self._image_cache = make_cache(cache, cache_size, self._index.file, len(self._index))

    def _use(self, index: Index, exif: bool) -> None:
        # Now, and not on a worker thread: a fork during an import leaves the child a held lock.
        Image.init()
        self._index, self.targets, self.exif = index, index.targets, exif

    @cached_property  # which a subclass may still assign to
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
            image = self._read(row, path, lambda path: transform(self._source(path)))
        else:
            image = self._read(row, path, self.load_image)
            if transform is not None:
                image = self._blaming(row, transform, image)
        return image if self.targets is None else (image, self._label(row))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self)} images from {self._index.file}>"

    @property
    def _has_masks(self) -> bool:
        return isinstance(self.targets, Paths)

    def _with_mask(self, row: int) -> tuple[Any, Any]:
        image = self._read(row, self.paths[row], self.load_image)

        def load_mask(path: str) -> Image.Image:
            mask = masks.decode_mask(path, self.exif)
            if isinstance(image, Image.Image) and mask.size != image.size:
                cure = ". If only one has an EXIF orientation, pass exif=False"
                turned = mask.size == image.size[::-1]
                raise ValueError(f"the mask is {mask.size}, its image {image.size}{cure * turned}")
            return mask

        mask = self._read(row, self.targets[row], load_mask)
        if self.transform is not None:
            image, mask = self._blaming(row, self._transform_pair, image, mask)
        return image, mask if self.target_transform is None else self.target_transform(mask)

    def _transform_pair(self, image: Any, mask: Image.Image) -> Any:
        transform: Any = self.transform
        if type(transform) is Preprocess:
            return masks.together(transform._pipeline, image, mask)
        if masks.takes_pair(transform):
            return transform(image, mask)
        if self.target_transform is None or masks.moves_at_random(transform):
            raise TypeError(
                "the mask cannot follow this transform's crops and flips. Use a Preprocess, "
                "torchvision's v2 transforms, or a function of (image, mask). If the transform "
                "moves no pixel, pass a target_transform for the mask"
            )
        return transform(image), mask

    def _blaming(self, row: int, transform: Callable[..., Any], *images: Any) -> Any:
        try:
            return transform(*images)
        except Exception as error:
            _Files(self).blame(row, error)
            raise

    def _overrides(self, method: str) -> bool:
        return getattr(getattr(self, method), "__func__", None) is not getattr(ImageList, method)

    def _source(self, path: str) -> Any:
        """The image for `Preprocess`, which can take grey as it is."""
        return self.load_image(path) if self._overrides("load_image") else self._decode(path)

    def _decode(self, path: str) -> Image.Image:
        cache = self._image_cache
        return decode(path, self.exif) if cache is None else cache.decode(path, self.exif)

    def _read(self, row: int, path: str, load: Callable[[str], Any]) -> Any:
        try:
            return load(path)
        except Exception as error:
            raise self._image_error(row, path, error) from error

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
        if isinstance(error, UnidentifiedImageError) and os.path.isfile(path):
            return "Pillow cannot identify it" if os.path.getsize(path) else "the file is empty"
        return f"{type(error).__name__}: {error}"

    def _place(self, row: int) -> str:
        return f"{self._index.file}, line {self._index.lines[row]}"

    def _label(self, row: int) -> Any:
        label = label_at(self.targets, row)
        return label if self.target_transform is None else self.target_transform(label)

    def _makes_own_samples(self) -> bool:
        return self._overrides("__getitem__") or bool(getattr(self, "__getitems__", None))

    def _is_library_code(self) -> bool:
        if self._makes_own_samples() or self._overrides("load_image"):
            return False
        plain = self.transform is None or type(self.transform) is Preprocess
        return plain and self.target_transform is None

    def _batch_filler(self) -> Filler | str:
        if self._makes_own_samples():
            return f"{type(self).__name__} overrides how a sample is made"
        if self._has_masks:
            return "the labels are images"
        return image_filler(_Files(self), self.transform, self._fuse)

    def _fuse(self, transform: Any, kernel: Kernel) -> Pipeline | str:
        """A framework's subclass knows that framework's transforms."""
        return Obstacle("the transform is not a Preprocess", "make the transform a Preprocess")


class _Files:
    """An image list, as the tuned path sees it."""

    how_to_cache = "pass cache='memory' or cache=FOLDER to the dataset"

    def __init__(self, images: ImageList) -> None:
        self.images = images
        self._rows = len(images._index)

    @property
    def exif(self) -> bool:
        return self.images.exif

    @property
    def cache(self) -> Cache | None:
        return self.images._image_cache

    @property
    def own_loading(self) -> bool:
        return self.images._overrides("load_image")

    @property
    def own_labels(self) -> bool:
        return self.images.target_transform is not None

    @property
    def labelled(self) -> bool:
        return self.images.targets is not None

    def paths(self, keys: Sequence[Any]) -> list[str]:
        paths, rows = self.images.paths, [row_number(key, self._rows) for key in keys]
        return paths.take(rows) if isinstance(paths, Paths) else [paths[row] for row in rows]

    def label(self, key: Any) -> Any:
        return self.images._label(row_number(key, self._rows))

    def decode(self, key: Any) -> Image.Image:
        image: Image.Image = self.images._read(*self._locate(key), self._load)
        return image

    def blame(self, key: Any, error: Exception) -> None:
        images, (row, path) = self.images, self._locate(key)
        if type(images.transform) is Preprocess:
            raise images._image_error(row, path, error) from error
        add_note(error, f"The image is {path} ({images._place(row)}).")

    def _locate(self, key: Any) -> tuple[int, str]:
        row = row_number(key, self._rows)
        return row, self.images.paths[row]

    def _load(self, path: str) -> Image.Image:
        if self.own_loading:
            return grey_or_rgb(self.images.load_image(path))
        return decode(path, self.exif)
