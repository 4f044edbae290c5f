"""The dataset of images that a file, a table or a folder lists."""

from collections.abc import Callable, Sequence, Sized
from functools import cached_property
from typing import Any, ClassVar

from PIL import Image

from dataloader.core.abilities import Abilities
from dataloader.core.messages import Option, option_error
from dataloader.core.options import check_choice
from dataloader.core.rows import row_number
from dataloader.core.stored import Keys
from dataloader.index.box_column import Boxes
from dataloader.index.fields import parse_line
from dataloader.index.labels import Missing
from dataloader.index.read import Listing, PathLike, read_rows, refuse_other_urls
from dataloader.index.reading import Label
from dataloader.index.result import Index
from dataloader.pixels.cache import cache_for
from dataloader.storage.folder import LOCAL_FILES
from dataloader.storage.members import MemberSource
from dataloader.storage.roots import Options
from dataloader.storage.source import Source
from dataloader.vision.image_files import ImageFiles
from dataloader.vision.labels.mask_files import Exif, check_mask_values
from dataloader.vision.listed_files import ListAbilities, ListedFiles, digest_of
from dataloader.vision.selection import SelectableRows
from dataloader.vision.sizes import ImageSizes
from dataloader.vision.spatial import SpatialLabels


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

    _stored_as: ClassVar[Keys] = {
        "_index": "index",
        "_byte_source": "source",
        "_extra_fields": "extra",
        "_mask_values": "mask values",
        "_loader_sizes": None,
    }
    _byte_source: Source = LOCAL_FILES
    _extra_fields: tuple[str, ...] = ()
    sizes = ImageSizes()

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
        rows, source = read_rows(
            index,
            root,
            label=label,
            classes=classes,
            header=header,
            encoding=encoding,
            parse=parse,
            own_loading=own,
            missing=missing,
            storage_options=storage_options,
        )
        if not own:
            refuse_other_urls(rows)
        self._use(rows, source, exif)
        if self.targets is None and target_transform is not None:
            raise ValueError(f"there is a target_transform, but {self._index.file} has no labels")
        if mask_values is not None and not self._has_masks:
            raise option_error(
                "mask_values is for masks, so pass ", Option("label", "image"), " too"
            )
        storage = source.storage if isinstance(source, MemberSource) else None
        # Lists in memory have no names, and must not all share one cache file.
        title = f"{rows.root}/{digest_of(rows)}" if cache and rows._unit == "row" else rows.file
        self._image_cache = self._usable(cache_for(storage, cache, cache_size, title, len(rows)))

    def _use(self, index: Index, source: Source, exif: Exif) -> None:
        # Pillow's plugins are imported now, as a fork during an import leaves a lock held.
        Image.init()
        self._index = index
        self.targets = index.targets
        self.exif = exif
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
        return self._loader_files().load_as_we_do(path)

    def __len__(self) -> int:
        return len(self._index)

    def __getitem__(self, index: int) -> Any:
        row = row_number(index, len(self._index))
        files = self._loader_files()
        if files.has_spatial_labels:
            fields = list(self._with_spatial_label(row, files.read(row, files.load_image)))
        elif files.has_labels:
            fields = [files.transformed_image(row), files.label(row)]
        else:
            fields = [files.transformed_image(row)]
        for name in files.extras:
            fields += files.extra(name, [row])
        return tuple(fields) if len(fields) > 1 else fields[0]

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "targets" and isinstance(value, Sized) and "_index" in vars(self):
            _check_new_targets(self, value)
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self)} images from {self._index.file}>"

    def _overrides(self, method: str) -> bool:
        return getattr(getattr(self, method), "__func__", None) is not getattr(ImageList, method)

    def _makes_own_samples(self) -> bool:
        return self._overrides("__getitem__") or bool(getattr(self, "__getitems__", None))

    def _loader_files(self) -> ImageFiles:
        return ListedFiles(self)

    def _loader_abilities(self) -> Abilities:
        return ListAbilities(self)


def _check_new_targets(images: ImageList, targets: Sized) -> None:
    had_boxes = isinstance(vars(images).get("targets"), Boxes)
    if had_boxes and isinstance(targets, list | tuple) and dict in map(type, targets):
        raise TypeError(
            "boxes in a list would not move with their images. Change the table, or pass "
            "a target_transform"
        )
    # A subclass that picks its own rows may have a label for each of those.
    picks_rows = images._overrides("__len__") or images._makes_own_samples()
    if len(targets) != len(images._index) and not picks_rows:
        raise ValueError(
            f"targets needs one label for each of the {len(images._index):,} images, but has "
            f"{len(targets):,}. To take only some of the images, use select or a Subset"
        )
