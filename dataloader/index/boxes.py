"""Reading a table that has one box on each row."""

import math
import os
from array import array
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dataloader.core.messages import Message, Option, option_error
from dataloader.core.sizes import Size
from dataloader.index.box_column import Boxes
from dataloader.index.box_header import BoxColumns
from dataloader.index.columns import Paths
from dataloader.index.labels import Classes, Numbers, is_number, split_numbers
from dataloader.index.text import Origin
from dataloader.storage.source import Source

BACKGROUND = "__background__"

_OTHER_FORMS = Message(
    Option("label", "xywh"),
    " for a corner, a width and a height, as in COCO, or ",
    Option("label", "cxcywh"),
    " for a centre, a width and a height",
)
_SLACK = 1.1  # Annotations often reach a little beyond their image.
_MOST_LOOKS = 32


def is_background(name: str) -> bool:
    return name.strip("_").casefold() == BACKGROUND.strip("_")


class BoxRows:
    """Collects a box and its class for each row. A row without a box has four NaNs."""

    def __init__(
        self, columns: BoxColumns, of_class: Classes | Numbers | None, classes: list[str] | None
    ) -> None:
        self._columns = columns
        self.of_class = of_class
        self.classes = classes
        self._corners = array("d")
        self._lines = array("q")

    def add(self, fields: list[str], line: int) -> None:
        count = len(self._columns.sides)
        corners = self._parse(fields[:count]) if any(fields[:count]) else None
        if corners is not None and self.of_class is not None:
            if not fields[count]:
                raise ValueError("the box has no class")
            self.of_class.add(fields[count:], line)
        self._corners.extend(corners or [math.nan] * 4)
        self._lines.append(line)

    def _parse(self, fields: list[str]) -> list[float]:
        words = split_numbers(fields, decimal_comma=len(fields) > 1)
        if len(words) != 4 or not all(is_number(w) and abs(float(w)) < 1e9 for w in words):
            raise ValueError(f"a box is four numbers, and not {words}")
        x, y, across, down = map(float, words)
        if self._columns.form == "cxcywh":
            x = x - across / 2
            y = y - down / 2
        right, bottom = (across, down) if self._columns.form == "xyxy" else (x + across, y + down)
        if right <= x or bottom <= y:
            problem = f"the box {', '.join(words)} has no area"
            if self._columns.form == "xyxy":
                raise option_error(problem, ". If these are not two corners, pass ", _OTHER_FORMS)
            raise ValueError(problem)
        return [x, y, right, bottom]

    def column(self, rows: int) -> NDArray[np.int64]:
        """Number the classes as detection models do, for which 0 is the background."""
        has_box = ~np.isnan(np.frombuffer(self._corners)[::4])
        numbers = has_box.astype(np.int64)
        if self.of_class is None or not has_box.any():
            return numbers
        given = self.classes
        labels = self.of_class.column(int(has_box.sum()))
        self.classes = names = self.of_class.classes
        if names and not (given and is_background(given[0])):
            self.classes = [BACKGROUND, *names]
            labels = labels + 1
        numbers[has_box] = labels
        return numbers

    def by_image(
        self, paths: Paths, labels: NDArray[np.int64], origin: Origin, source: Source
    ) -> tuple[NDArray[Any], Boxes]:
        """Return the first row of each image, and the boxes of each."""
        numbers: dict[str, int] = {}
        images = np.array([numbers.setdefault(os.path.normpath(p), len(numbers)) for p in paths])
        order = np.argsort(images, kind="stable")
        bounds = np.cumsum([0, *np.bincount(images)])
        corners = np.frombuffer(self._corners).reshape(-1, 4)
        # No table has all its boxes within two pixels of the corner.
        are_shares = bool((corners < 2).any() and not (corners >= 2).any())
        if not self._columns.is_certain:
            self._require_one_form(corners, are_shares, paths, origin, source)
        lines = np.frombuffer(self._lines, np.int64)
        boxes = Boxes(
            corners=corners[order],
            labels=labels[order],
            lines=lines[order],
            bounds=bounds,
            are_shares=are_shares,
        )
        return order[bounds[:-1]], boxes

    def _require_one_form(
        self, corners: NDArray[Any], are_shares: bool, paths: Paths, origin: Origin, source: Source
    ) -> None:
        def size_at(row: int) -> Size | None:
            return (1, 1) if are_shares else _size_of(source, paths[row])

        if self._columns.form == "xywh" and are_shares:
            problem = Message(
                "x and y may be a box's centre or its corner. Pass ",
                Option("label", "cxcywh"),
                " or ",
                Option("label", "xywh"),
            )
            raise origin.error(self._lines[0], problem)
        if self._columns.form == "xyxy" and _may_hold_sizes(corners, size_at):
            problem = Message(
                "a box may be two corners or not. Pass ",
                Option("label", "xyxy"),
                " if so, ",
                _OTHER_FORMS,
            )
            raise origin.error(self._lines[0], problem)


def _may_hold_sizes(numbers: NDArray[Any], size_at: Callable[[int], Size | None]) -> bool:
    """If the last two numbers were a size, would every box still lie in its image?"""
    rows = np.flatnonzero(~np.isnan(numbers[:, 0]))
    if not len(rows):
        return False
    places = numbers[rows, :2]
    sizes = numbers[rows, 2:]

    def stay_inside(ends: NDArray[Any]) -> bool:
        for at in np.argsort(-ends.sum(axis=1))[:_MOST_LOOKS].tolist():
            # The boxes may be those of the turned photo.
            size = size_at(rows[at])
            if size and (np.sort(ends[at]) > np.sort(size) * _SLACK).any():
                return False
        return True

    may_be_centres = bool((places * _SLACK**2 >= sizes / 2).all())
    return stay_inside(places + sizes) or (may_be_centres and stay_inside(places + sizes / 2))


def _size_of(source: Source, path: str) -> Size | None:
    try:
        with source.open(path) as file:
            return Image.open(file).size
    except Exception:  # Loading the sample will say what is wrong.
        return None
