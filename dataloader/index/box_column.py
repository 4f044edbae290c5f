"""Labels that are boxes, each with a class."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from dataloader.core.messages import Option, option_error
from dataloader.core.rows import Rows
from dataloader.core.sizes import Size
from dataloader.core.stored import Keys, Stored

Target = dict[str, Any]  # It has "boxes", which are left, top, right and bottom, and "labels".


@dataclass(eq=False, repr=False)
class Boxes(Rows[Target], Stored):
    """The boxes of each image."""

    _stored_as: ClassVar[Keys] = {
        "corners": "corners",
        "labels": "labels",
        "lines": "lines",
        "bounds": "bounds",
        "are_shares": "are shares",
        "ignored": "ignored",
        "sizes": "sizes",
    }

    # These three have an entry for each row of the table. A row without a box has NaNs.
    corners: NDArray[np.float64]
    labels: NDArray[np.int64]
    lines: NDArray[np.int64] | None  # Only in a table has each box a line of its own.
    bounds: NDArray[np.int64]  # An image's rows run from its entry up to the next.
    are_shares: bool  # If so, the corners are shares of the image's width and height.
    ignored: "Boxes | None" = None  # These are crowds, difficult objects and boxes without area.
    sizes: NDArray[np.int32] | None = None  # The annotations state these of the images, or else 0.

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def _row(self, row: int) -> Target:
        rows = self.rows_of(row)
        has_box = ~np.isnan(self.corners[rows, 0])
        target = {"boxes": self.corners[rows][has_box], "labels": self.labels[rows][has_box]}
        for copy in target.values():
            copy.flags.writeable = False  # A change to it would be lost.
        return target

    def __repr__(self) -> str:
        return f"<the boxes of {len(self)} images>"

    def rows_of(self, image: int) -> slice:
        return slice(self.bounds[image], self.bounds[image + 1])

    def in_pixels(self, image: int, size: Size) -> Target:
        target = self[image]
        if self.sizes is not None and len(target["labels"]):
            _require_size(size, stated=self.sizes[image].tolist())
        boxes = target["boxes"] * (size * 2 if self.are_shares else 1)
        return {"boxes": boxes.astype(np.float32), "labels": target["labels"].copy()}

    def select(self, images: NDArray[np.int64]) -> "Boxes":
        counts = np.diff(self.bounds)[images]
        bounds = np.append(0, np.cumsum(counts))
        rows = np.repeat(self.bounds[images] - bounds[:-1], counts) + np.arange(bounds[-1])
        return Boxes(
            corners=self.corners[rows],
            labels=self.labels[rows],
            lines=None if self.lines is None else self.lines[rows],
            bounds=bounds,
            are_shares=self.are_shares,
            ignored=None if self.ignored is None else self.ignored.select(images),
            sizes=None if self.sizes is None else self.sizes[images],
        )


def _require_size(size: Size, stated: list[int]) -> None:
    width, height = stated
    if not width or max(abs(width - size[0]), abs(height - size[1])) <= 1:
        return
    problem = f"it is {size[0]}x{size[1]}, but its boxes were drawn on one of {width}x{height}. "
    remedy = "If the boxes are right and the stated sizes wrong, set targets.sizes to None"
    if (height, width) != size:
        raise ValueError(problem + remedy)
    raise option_error(
        f"{problem}If they were drawn on the photo as it is stored, pass ",
        Option("exif", False),
        f". {remedy}",
    )
