"""How an image list makes samples whose labels move with their images: masks and boxes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dataloader.vision import albumentations, boxes, masks
from dataloader.vision.columns import Paths
from dataloader.vision.fusion import as_written
from dataloader.vision.kernel import Pipeline
from dataloader.vision.ops import Size
from dataloader.vision.plan import Plan
from dataloader.vision.preprocess import Preprocess, transform_image
from dataloader.vision.sources import Source
from dataloader.vision.transformed import TransformedImages

SPATIAL_COLUMNS = (Paths, boxes.Boxes)


class SpatialLabels(TransformedImages):
    """The image list defines these attributes and the first two methods."""

    targets: Any
    exif: bool
    _byte_source: Source

    def _read(self, row: int, path: str, load: Callable[[str], Any]) -> Any:
        raise NotImplementedError

    def _blaming(self, row: int, transform: Callable[..., Any], *images: Any) -> Any:
        raise NotImplementedError

    @property
    def _has_masks(self) -> bool:
        return isinstance(self.targets, Paths)

    @property
    def _has_spatial_labels(self) -> bool:
        return isinstance(self.targets, SPATIAL_COLUMNS)

    def _with_spatial_label(self, row: int, image: Any) -> tuple[Any, ...]:
        if self._has_masks:
            label = self._mask(row, image.size if isinstance(image, Image.Image) else None)
        else:
            label = self.targets.in_pixels(row, _size_of(image))
        if self.transform is None:
            label = self._for_framework(label, image)
        else:
            image, label = self._blaming(row, self._transform_pair, image, label)
        return image, label if self.target_transform is None else self.target_transform(label)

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

    def _followed_label(self, row: int, size: Size, plan: Plan) -> Any:
        label = self._mask(row, size) if self._has_masks else self.targets.in_pixels(row, size)
        label = self._blaming(row, self._follow, plan, label, size)
        return label if self.target_transform is None else self.target_transform(label)

    def _follow(self, plan: Plan, label: Any, size: Size) -> Any:
        if not self._has_masks:
            return self._box_tensors(boxes.follow(plan, label, size), plan.size)
        ids = masks.follow(plan, label)
        return ids if isinstance(as_written(self.transform), Preprocess) else self._mask_tensor(ids)

    def _mask_tensor(self, ids: NDArray[np.int64]) -> Any:
        """A framework's subclass gives tensors beside those of its own transforms."""
        return ids

    def _box_tensors(self, target: boxes.Target, size: Size) -> boxes.Target:
        """A framework's subclass gives what its detection models take."""
        return target

    def _for_framework(self, label: Any, image: Any) -> Any:
        return label if self._has_masks else self._box_tensors(label, _size_of(image))

    def _transform_both(self, steps: Pipeline, image: Any, label: Any) -> tuple[Any, Any]:
        array, plan = transform_image(steps, image)
        return array, self._follow(plan, label, image.size)

    def _transform_pair(self, image: Any, label: Any) -> tuple[Any, Any]:
        transform, what = as_written(self.transform), "mask" if self._has_masks else "boxes"
        # A target_transform can repeat the steps of a subclass, unless they are random.
        if type(transform) is Preprocess or (
            masks.is_stock_preprocess(transform)
            and (self.target_transform is None or transform._pipeline.is_random)
        ):
            return self._transform_both(transform._pipeline, image, label)
        if albumentations.is_albumentations(transform):
            if self._has_masks:
                return albumentations.transform_with_mask(transform, image, label)
            image, label = albumentations.transform_with_boxes(transform, image, label)
            return image, self._for_framework(label, image)
        label = self._for_framework(label, image)
        if masks.takes_pair(transform, self.target_transform is not None):
            return masks.require_pair(transform(image, label), what)
        if self.target_transform is None or masks.moves_at_random(transform):
            raise TypeError(
                f"the {what} cannot follow this transform's crops and flips. Use a Preprocess, "
                f"torchvision's v2 transforms, or a function of (image, {what}). If the transform "
                f"moves no pixel, pass a target_transform for the {what}"
            )
        masks.warn_of_held_moves(transform)
        return masks.transform_alone(transform, image), label


def _size_of(image: Any) -> Size:
    """An override of `load_image` may give an array, or a tensor with its channels first."""
    if isinstance(image, Image.Image):
        return image.size
    height, width = image.shape[:2] if isinstance(image, np.ndarray) else image.shape[-2:]
    return width, height
