"""An image list as the loader sees it: its files, and what it can do."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, UnidentifiedImageError

from dataloader.core.abilities import ClassNumbers, Reads
from dataloader.core.messages import Message, Option
from dataloader.core.rows import row_number, row_numbers
from dataloader.core.sizes import Size
from dataloader.core.unsupported import Unsupported
from dataloader.index.columns import Paths, label_at
from dataloader.index.result import Index
from dataloader.pixels.modes import grey_or_rgb, unclipped
from dataloader.pixels.pillow import drafted_if_unread
from dataloader.pixels.plan import Plan
from dataloader.storage.members import MemberSource
from dataloader.storage.urls import joined
from dataloader.vision.image_dataset import DatasetFiles, ImageAbilities
from dataloader.vision.image_files import ImageOrigin


class ListedFiles(DatasetFiles):
    def __init__(self, images: Any) -> None:
        super().__init__(images)
        self._images = images
        self._index: Index = images._index
        self._rows = len(self._index.paths)
        self._targets = images.targets
        self.source = images._byte_source
        self.has_labels = self._targets is not None
        self.has_spatial_labels = images._has_spatial_labels
        self.extras = images._extra_fields
        self.own_loading = images._overrides("load_image")
        self.exif = bool(images.exif)

    def paths(self, keys: Sequence[Any]) -> list[str]:
        listed = self._images.paths
        rows = row_numbers(keys, self._rows)
        return listed.take(rows) if isinstance(listed, Paths) else [listed[row] for row in rows]

    def stored_label(self, key: Any) -> Any:
        return label_at(self._images.targets, row_number(key, self._rows))

    def stored_labels(self, keys: Sequence[Any]) -> list[Any] | None:
        targets = self._targets
        is_column = type(targets) is np.ndarray and targets.shape == (self._rows,)
        if not is_column or targets.dtype.kind not in "biuf":
            return None
        return list(map(targets.item, map(operator.index, keys)))

    def followed_label(self, key: Any, size: Size, plan: Plan) -> Any:
        return self._images._followed_label(row_number(key, self._rows), size, plan)

    def extra(self, name: str, keys: Sequence[Any]) -> list[Any]:
        return self.paths(keys) if name == "path" else row_numbers(keys, self._rows)

    def load_image(self, path: str) -> Any:
        return self._images.load_image(path) if self.own_loading else self.load_as_we_do(path)

    def load_for_kernel(self, path: str, draft: Size | None) -> Image.Image:
        if not self.own_loading:
            return super().load_for_kernel(path, draft)
        return grey_or_rgb(drafted_if_unread(unclipped(self.load_image(path)), draft))

    def origin(self, key: Any, path: str) -> ImageOrigin:
        row = row_number(key, self._rows)
        index = self._index
        return ImageOrigin(
            index_file=index.file, line=index.lines[row], place=index._place(row), name=path
        )

    def forget(self, key: Any, path: str) -> None:
        if isinstance(self.source, MemberSource):
            self.source.forget([path])

    def explain(self, error: Exception, path: str) -> str | Message:
        if isinstance(error, FileNotFoundError) and error.filename == path:
            return self._explain_missing(path)
        if not isinstance(error, UnidentifiedImageError):
            return super().explain(error, path)
        if not self.source.is_file(path):
            return f"{type(error).__name__}: {error}"
        with self.source.open(path) as file:
            return super().explain(error, path) if file.read(1) else "the file is empty"

    def _explain_missing(self, path: str) -> str | Message:
        root = self._images.root
        if not path.startswith(joined(root, "")):
            return "no such file"
        cause = Message(
            f"no such file. Paths start from {root}; pass ", Option("root"), " to change that"
        )
        if self._index._unit == "line" and not path.removeprefix(root).isascii():
            return Message(cause, ". If the name is garbled, pass ", Option("encoding"))
        return cause


class ListAbilities(ImageAbilities):
    """A subclass may never have called our constructor, and then has no index."""

    dataset: Any

    def is_library_code(self) -> bool:
        return super().is_library_code() and not self.dataset._overrides("load_image")

    def is_remote(self) -> bool:
        source = self.dataset._byte_source
        is_remote = isinstance(source, MemberSource) and source.storage.is_remote
        return is_remote and not self.dataset._overrides("__len__")

    def makes_many_requests(self) -> bool:
        return self.is_remote()

    def start_reads(self, keys: Sequence[Any]) -> Sequence[Reads]:
        images = self.dataset
        source: MemberSource = images._byte_source
        columns = [images.paths, images.targets] if images._has_masks else [images.paths]
        rows = row_numbers(keys, len(images._index))
        return source.start_reads([column[row] for row in rows for column in columns])

    def digests(self) -> list[int | None]:
        return [digest_of(vars(self.dataset).get("_index"))]

    def class_numbers(self) -> ClassNumbers | None:
        images = self.dataset
        has_labels = "_index" in vars(images) and images.targets is not None
        if not has_labels or not isinstance(images.classes, list):
            return None
        return ClassNumbers(
            names=images.classes,
            target_transform=images.target_transform,
            is_vector=images._index._has_tags,
        )

    def _refusal(self) -> Unsupported | None:
        images = self.dataset
        refusal = super()._refusal()
        if refusal is None and images._has_spatial_labels and images._overrides("load_image"):
            what = "masks" if images._has_masks else "boxes"
            return Unsupported(f"{type(images).__name__} overrides load_image, and has {what}")
        return refusal


def digest_of(index: Any) -> int | None:
    paths = getattr(index, "paths", None)
    return paths.digest if isinstance(paths, Paths) else None
