"""The dataset of images in tar shards or Parquet files."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

from PIL import Image, UnidentifiedImageError

from dataloader.core.dataset import BatchLoader, Reads, Unsupported
from dataloader.core.errors import ImageError, add_note
from dataloader.sampling.blocks import RowGroups
from dataloader.sampling.classes import ClassNumbers
from dataloader.vision import albumentations
from dataloader.vision.batch import image_batch_loader
from dataloader.vision.cache.files import cache_for
from dataloader.vision.columns import row_number, row_numbers
from dataloader.vision.decode import decode, decode_as_stored
from dataloader.vision.index import PathLike
from dataloader.vision.ops import Size
from dataloader.vision.part import ImageFiles
from dataloader.vision.preprocess import Preprocess, transform_image
from dataloader.vision.shards.parquet import ParquetTable
from dataloader.vision.shards.patterns import find_shards, shard_patterns
from dataloader.vision.shards.table import LabelChoice, ShardTable, misfit
from dataloader.vision.shards.tars import TarTable
from dataloader.vision.sources.roots import storage_for
from dataloader.vision.storage import StoredFile
from dataloader.vision.storage.scanning import offsets_of
from dataloader.vision.storage.sidecar import Offsets
from dataloader.vision.transformed import KEPT_MODE, TransformedImages

_TABLES: dict[str, Callable[..., ShardTable]] = {"tar": TarTable, "parquet": ParquetTable}


class ShardDataset(TransformedImages):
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
        self._table = table = _open_table(shards, storage_options, image, label)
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
        _reads = self._start_reads([row], retry=False)
        transform = self.transform
        if type(transform) is Preprocess:
            image = self._decode(row, transform._pipeline.draft, cached=True)
        else:
            image = self._decode(row, None, cached=True)
            image = image if self._keeps_mode or image.mode == "RGB" else image.convert("RGB")
        try:
            if type(transform) is Preprocess:
                result: Any = transform_image(transform._pipeline, image)[0]
            else:
                result = (
                    image if transform is None else albumentations.transform_image(transform, image)
                )
        except Exception as error:
            self._blame(row, error)
            raise
        return (result, self._label(row)) if self._table.label_names else result

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self._table):,} images from {self._table.title}>"

    def _decode(self, row: int, draft: Size | None, cached: bool = False) -> Image.Image:
        load = self._image_cache.decode if cached and self._image_cache else decode
        try:
            (path,) = self._table.paths([row])
            if self._keeps_mode:
                return decode_as_stored(self._table, path, exif=True)
            return load(self._table, path, True, draft, self._on_white)
        except Exception as error:
            raise self._error(row, None, error) from error

    def _label(self, row: int) -> Any:
        values = []
        for column in range(len(self._table.label_names)):
            try:
                values += self._table.labels([row], column)
            except Exception as error:
                raise self._error(row, column, error) from error
        label = self._as_label(values)
        return label if self.target_transform is None else self.target_transform(label)

    def _as_label(self, values: Sequence[Any]) -> Any:
        keys = self._label_keys
        return values[0] if keys is None else dict(zip(keys, values, strict=True))

    def _error(self, row: int, column: int | None, error: Exception) -> ImageError:
        self._table.forget_row(row)
        (file, number), member = self._table.locate_row(row), self._table.member_name(row, column)
        why = (
            str(error)
            if type(error) in (OSError, ConnectionError)
            else f"{type(error).__name__}: {error}"
        )
        why = "Pillow cannot identify it" if isinstance(error, UnidentifiedImageError) else why
        message = f"{file.name}, sample {number}: cannot load {member}: {why}"
        return ImageError(message, index_file=file.name, line=number, path=member)

    def _blame(self, row: int, error: Exception) -> None:
        """Name the image in a transform's error. The user's own errors keep their type."""
        if type(self.transform) is Preprocess:
            raise self._error(row, None, error) from error
        member, place = self._table.member_name(row, None), self._table.paths([row])[0]
        add_note(error, f"The image is {member} ({place}).")

    def _makes_own_samples(self) -> bool:
        is_own = type(self).__getitem__ is not ShardDataset.__getitem__
        return is_own or bool(getattr(self, "__getitems__", None))

    def _has_own_rows(self) -> bool:
        return type(self).__len__ is not ShardDataset.__len__

    def _class_numbers(self) -> ClassNumbers | None:
        classes = getattr(self, "classes", None)
        return ClassNumbers(classes, self.target_transform) if isinstance(classes, list) else None

    def _is_remote(self) -> bool:
        return self._table.storage.is_remote and not self._has_own_rows()

    def _start_reads(self, keys: Sequence[Any], retry: bool = True) -> Sequence[Reads]:
        if not self._table.storage.is_remote:
            return ()
        try:
            return self._table.start_row_reads(row_numbers(keys, len(self._table)), retry)
        except OSError:
            return ()  # Loading the samples will say what is wrong.

    def _row_groups(self) -> RowGroups | None:
        return None if self._has_own_rows() else self._table.row_groups()

    def _digest(self) -> int:
        return self._table.digest

    def _makes_many_requests(self) -> bool:
        return self._table.storage.is_remote and isinstance(self._table, TarTable)

    def _is_library_code(self) -> bool:
        return self._has_library_transforms() and not self._makes_own_samples()

    def _batch_loader(self) -> BatchLoader | Unsupported:
        if self._makes_own_samples():
            return Unsupported(f"{type(self).__name__} overrides how a sample is made")
        if self._keeps_mode:
            return KEPT_MODE
        return image_batch_loader(partial(_image_files, self), self.transform, self._fuse)


def _image_files(shards: ShardDataset) -> ImageFiles:
    """Describe the shards for the tuned path."""
    table, columns = shards._table, range(len(shards._table.label_names))

    def row_of(key: Any) -> int:
        return row_number(key, len(table))

    def labels(keys: Sequence[Any]) -> list[Any] | None:
        rows = row_numbers(keys, len(table))
        with suppress(Exception):  # Then each label comes in its turn, with its own error.
            found = [table.labels(rows, column) for column in columns]
            return list(map(shards._as_label, zip(*found, strict=True)))
        return None

    return ImageFiles(
        source=table,
        paths=lambda keys: table.paths(row_numbers(keys, len(table))),
        label=(lambda key: shards._label(row_of(key))) if columns else None,
        decode=lambda key, draft: shards._decode(row_of(key), draft),
        blame=lambda key, error: shards._blame(row_of(key), error),
        how_to_cache="pass cache=FOLDER to the dataset",
        own_labels=shards.target_transform is not None,
        exif=True,
        on_white=shards._on_white,
        cache=shards._image_cache,
        labels=labels if columns and shards.target_transform is None else None,
    )


def _check_names(image: Any, label: Any) -> None:
    if not isinstance(image, str | None):
        raise TypeError(f"image must be the name of an extension or a column, not {image!r}")
    names = label if isinstance(label, list | tuple) else [label]
    if label is not None and label is not False and not all(isinstance(n, str) for n in names):
        raise TypeError(f"label must be a name, a list of names or False, not {label!r}")


def _open_table(
    shards: Any, options: Mapping[str, Any] | None, image: str | None, label: LabelChoice
) -> ShardTable:
    if not (patterns := shard_patterns(shards)):
        raise ValueError("shards is empty")
    storage = storage_for(patterns, options)
    files = find_shards(storage, patterns)
    scans = offsets_of(storage, files, but=["names"])
    first = next(scans)
    if first.kind not in _TABLES:
        raise misfit(files[0], "is a zip file: list its images, and pass it to ImageListDataset")
    table = _TABLES[first.kind](storage, files, _of_one_kind(files, first, scans), image, label)
    if not len(table):
        raise misfit(files[0], "has no samples" + ", and nor have the others" * (len(files) > 1))
    return table


def _of_one_kind(
    files: list[StoredFile], first: Offsets, others: Iterable[Offsets]
) -> Iterator[Offsets]:
    for file, offsets in zip(files, chain([first], others), strict=True):
        if offsets.kind != first.kind:
            raise misfit(file, f"is a {offsets.kind} file, unlike {files[0].name}")
        yield offsets
