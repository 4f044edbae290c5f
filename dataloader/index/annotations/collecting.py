"""Collecting the boxes of each image, and making an index of them, whatever the format."""

import math
import reprlib
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dataloader.core.messages import Option, option_error
from dataloader.core.sizes import Size
from dataloader.index.annotations.classes import ClassKey, Numbering, number_classes
from dataloader.index.box_column import Boxes
from dataloader.index.columns import Lines, Paths
from dataloader.index.files import ImageFinder, complete_paths, without_root_url
from dataloader.index.reading import FORMS, Reading
from dataloader.index.result import Index
from dataloader.index.table import OnBad
from dataloader.index.text import Origin

FARTHEST = 1e9  # No image is this large, and float32 could not hold every such number.
NO_SIZE = (0, 0)


class Box(NamedTuple):
    corners: Sequence[float]
    key: ClassKey
    is_ignored: bool = False  # A crowd, or a difficult object, is no example of its class.


class Annotated(NamedTuple):
    rows: Index
    is_numbered: bool  # If so, the files fix the numbers of the classes, and no other split does.


@dataclass(frozen=True)
class Request:
    """What to read, and how."""

    origin: Origin
    images: ImageFinder
    how: Reading
    on_bad: OnBad
    encoding: str | None = None

    @property
    def form(self) -> str | None:
        """The form of a box, if the user has named one."""
        form = str(self.how.label).rpartition(":")[2]
        return form if form in FORMS else None

    def require_form(self, own: str, name: str) -> None:
        if self.form not in (None, own):
            raise self.origin.refusal(
                option_error(
                    f"{name} fixes the form of a box, which is not {self.form!r}. Pass ",
                    Option("label", "boxes"),
                )
            )


class Collector:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.paths = Paths()
        self.keys: dict[ClassKey, int] = {}  # Each class has a code, in the order of first use.
        self._lines = Lines()
        self._sizes = array("i")
        self._corners = array("d")
        self._codes = array("i")
        self._owners = array("i")
        self._ignored = array("b")

    def add(self, path: str, line: int, boxes: Iterable[Box] = (), size: Size = NO_SIZE) -> None:
        for box in boxes:
            self._corners.extend(box.corners)
            self._codes.append(self.keys.setdefault(box.key, len(self.keys)))
            self._owners.append(len(self.paths))
            self._ignored.append(box.is_ignored)
        self.paths.append(path)
        self._lines.append(line)
        self._sizes.extend(size)

    def refuse(self, line: int, error: ValueError) -> None:
        """Leave the whole image out, since without one of its boxes it would mislead."""
        self.request.on_bad(self.request.origin.error(line, error))

    def finish(self, numbering: Numbering, are_shares: bool | None = False) -> Annotated:
        """With None for `are_shares`, the numbers decide, as they do in a table."""
        corners = np.frombuffer(self._corners).reshape(-1, 4)
        if are_shares is None:
            are_shares = bool(len(corners) and corners.max() < 2)
        rows = BoxArrays(
            corners=corners,
            codes=np.frombuffer(self._codes, np.intc),
            owners=np.frombuffer(self._owners, np.intc),
            is_ignored=np.frombuffer(self._ignored, np.bool_),
        )
        return self.finish_with(rows, numbering, are_shares)

    def finish_with(self, rows: "BoxArrays", numbering: Numbering, are_shares: bool) -> Annotated:
        origin = self.request.origin
        origin.require_rows(self.paths)
        try:
            classes = number_classes(list(self.keys), numbering, self.request.how)
        except ValueError as error:
            raise origin.refusal(error) from None
        labels = np.array(classes.labels, np.int64)
        # torchvision's models refuse a box without area, of which COCO itself has some.
        is_ignored = rows.is_ignored | (rows.corners[:, 2:] <= rows.corners[:, :2]).any(axis=1)
        boxes = rows.as_column(~is_ignored, labels, len(self.paths), are_shares)
        boxes.ignored = rows.as_column(is_ignored, labels, len(self.paths), are_shares)
        if any(self._sizes):
            boxes.sizes = np.array(self._sizes, np.int32).reshape(-1, 2)
        paths = self._found_paths()
        index = Index(
            file=origin.file,
            root=paths.root,
            paths=paths,
            targets=boxes,
            lines=self._lines,
            classes=classes.names,
            _unit=origin.unit,
            _source=self.request.images.source,
        )
        return Annotated(index, classes.is_fixed)

    def _found_paths(self) -> Paths:
        request = self.request
        root = request.images.best_root(self.paths, request.origin)
        paths, problems = complete_paths(self.paths, request.images.below(root))
        for row, problem in problems.items():
            raise request.origin.error(self._lines[row], problem)
        paths.root = root
        return without_root_url(paths)


class BoxArrays(NamedTuple):
    """These have an entry for each box."""

    corners: NDArray[np.float64]
    codes: NDArray[Any]
    owners: NDArray[Any]  # These are the rows of the images.
    is_ignored: NDArray[np.bool_]

    def as_column(
        self, wanted: NDArray[np.bool_], labels: NDArray[np.int64], images: int, are_shares: bool
    ) -> Boxes:
        rows = np.flatnonzero(wanted)
        rows = rows[self.owners[rows].argsort(kind="stable")]
        counts = np.bincount(self.owners[rows], minlength=images)
        return Boxes(
            corners=self.corners[rows],
            labels=labels[self.codes[rows]],
            lines=None,
            bounds=np.append(0, counts.cumsum()),
            are_shares=are_shares,
        )


def as_numbers(values: Any) -> list[float]:
    """Read the four numbers of a box, which may be written as text."""
    try:
        numbers = [] if isinstance(values, str) else list(map(float, values))
    except (TypeError, ValueError, OverflowError):
        numbers = []
    if len(numbers) != 4 or not all(abs(number) < FARTHEST for number in numbers):
        raise ValueError(f"a box is four numbers, and not {reprlib.repr(values)}")
    return numbers


def as_corners(values: Any, form: str) -> list[float]:
    x, y, across, down = as_numbers(values)
    if form == "cxcywh":
        x -= across / 2
        y -= down / 2
    corners = [x, y, across, down] if form == "xyxy" else [x, y, x + across, y + down]
    if corners[2] < x or corners[3] < y:
        raise ValueError(f"the box {reprlib.repr(values)} ends before it begins, read as {form}")
    return corners


def as_size(width: Any, height: Any) -> Size:
    """Tools that do not know an image's size write 0, or nothing."""
    try:
        sides = float(width), float(height)
    except (TypeError, ValueError, OverflowError):
        return NO_SIZE
    is_known = all(1 <= side < FARTHEST for side in sides)
    return (math.floor(sides[0]), math.floor(sides[1])) if is_known else NO_SIZE


def is_set(flag: Any) -> bool:
    return str(flag).strip().lower() in ("1", "1.0", "true", "yes")
