"""How an image list makes samples whose labels move with their images: masks and boxes."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dataloader.core.errors import add_note
from dataloader.core.sizes import Size
from dataloader.fusion.fuser import as_written
from dataloader.fusion.sample import transform_image
from dataloader.index.box_column import Boxes, Target
from dataloader.index.columns import Paths
from dataloader.index.result import Index
from dataloader.pixels.modes import unclipped
from dataloader.pixels.pipeline import Pipeline
from dataloader.pixels.plan import Plan
from dataloader.storage.source import Source
from dataloader.vision.image_dataset import ImageDataset
from dataloader.vision.labels import albumentations, boxes, masks
from dataloader.vision.labels.mask_files import Exif, read_mask
from dataloader.vision.labels.patterns import shape_of
from dataloader.vision.labels.watching import apply_after, apply_apart
from dataloader.vision.preprocessing.transform import Preprocess

SPATIAL_COLUMNS = (Paths, Boxes)


class SpatialLabels(ImageDataset):
    """The image list defines these attributes and `paths`."""

    targets: Any
    exif: Exif
    _index: Index
    _byte_source: Source
    _mask_values: Sequence[int] | None = None

    @property
    def paths(self) -> Sequence[str]:
        raise NotImplementedError

    @property
    def _has_masks(self) -> bool:
        return isinstance(self.targets, Paths)

    @property
    def _has_spatial_labels(self) -> bool:
        return isinstance(self.targets, SPATIAL_COLUMNS)

    def _with_spatial_label(self, row: int, image: Any) -> tuple[Any, ...]:
        label: Any
        if self._has_masks:
            label = self._mask(row, image.size if isinstance(image, Image.Image) else None)
        else:
            label = self._boxes(row, size_of(image))
        return self._transform_sample(row, image, label)

    def _boxes(self, row: int, size: Size) -> Target:
        try:
            target: Target = self.targets.in_pixels(row, size)
        except ValueError as error:
            self._loader_files().fail(row, self.paths[row], error)
        return target

    def _mask(self, row: int, size: Size | None) -> Image.Image:
        """`size` is that of its image."""

        def load_mask(path: str) -> Image.Image:
            source = self._byte_source
            image_path = self.paths[row]
            return read_mask(source, path, image_path, size, self.exif, self._mask_values)

        return self._loader_files().read(row, load_mask, self.targets[row])

    def _followed_label(self, row: int, size: Size, plan: Plan) -> Any:
        label = self._mask(row, size) if self._has_masks else self._boxes(row, size)
        label = self._loader_files().blaming(row, self._follow, plan, label, size)
        return self._transform_target(row, label, size, plan.size)

    def _transform_target(self, row: int, label: Any, source: Size, size: Size) -> Any:
        """The label has followed its image from one size to the other."""
        if self.target_transform is None:
            return label
        try:
            return apply_after(self._index, self.target_transform, label, source, size)
        except Exception as error:
            add_note(
                error,
                f"The image is {self.paths[row]} ({self._index._place(row)}). The target_transform "
                f"gets a {type(label).__name__} that has already followed it, so leave out any "
                "resize, crop or flip there.",
            )
            raise

    def _follow(self, plan: Plan, label: Any, size: Size) -> Any:
        if not self._has_masks:
            return self._box_tensors(boxes.follow(plan, label, size), plan.size)
        ids = masks.follow(plan, label)
        return ids if isinstance(as_written(self.transform), Preprocess) else self._mask_tensor(ids)

    def _mask_tensor(self, ids: NDArray[np.int64]) -> Any:
        """A framework's subclass gives tensors beside those of its own transforms."""
        return ids

    def _box_tensors(self, target: Target, size: Size) -> Target:
        """A framework's subclass gives what its detection models take."""
        return target

    def _for_framework(self, label: Any, image: Any) -> Any:
        return label if self._has_masks else self._box_tensors(label, size_of(image))

    def _transform_both(self, steps: Pipeline, image: Any, label: Any) -> tuple[Any, Any]:
        array, plan = transform_image(steps, unclipped(image))
        return array, self._follow(plan, label, image.size)

    def _transform_pair(self, image: Any, label: Any) -> tuple[Any, Any] | None:
        """Return None unless the transform is of a kind that is known to move the label too."""
        transform = as_written(self.transform)
        if transform is None:
            return image, self._for_framework(label, image)
        # A target_transform can repeat the steps of a subclass, unless they are random.
        if type(transform) is Preprocess or (
            masks.is_stock_preprocess(transform)
            and (self.target_transform is None or transform._pipeline.is_random)
        ):
            return self._transform_both(transform._pipeline, image, label)
        if not albumentations.is_albumentations(transform):
            return None
        if self._has_masks:
            return albumentations.transform_with_mask(transform, image, label)
        image, label = albumentations.transform_with_boxes(transform, image, label)
        return image, self._for_framework(label, image)

    def _transform_sample(self, row: int, image: Any, label: Any) -> tuple[Any, Any]:
        pair = self._loader_files().blaming(row, self._transform_pair, image, label)
        if pair:
            source = size_of(image)
            shape = shape_of(pair[0])
            size = source if shape is None else shape[::-1]
            return pair[0], self._transform_target(row, pair[1], source, size)
        transform = as_written(self.transform)
        of_target = self.target_transform
        label = self._for_framework(label, image)
        if masks.takes_pair(transform, of_target is not None):
            image, label = self._loader_files().blaming(
                row, self._call_with_pair, transform, image, label
            )
            return image, label if of_target is None else of_target(label)
        apply = partial(apply_apart, self._index, transform, image, of_target)
        image, label = self._loader_files().blaming(row, apply, label)
        if self._has_masks and of_target is None:
            label = self._mask_tensor(np.array(label, np.int64))
        return image, label

    def _call_with_pair(self, transform: Any, image: Any, label: Any) -> tuple[Any, Any]:
        return masks.require_pair(transform(image, label), "mask" if self._has_masks else "boxes")


def size_of(image: Any) -> Size:
    """An override of `load_image` may give an array, or a tensor with its channels first."""
    if isinstance(image, Image.Image):
        return image.size
    height, width = image.shape[:2] if isinstance(image, np.ndarray) else image.shape[-2:]
    return width, height
