"""Keeping COCO's annotations in arrays while the file is parsed.

As Python objects, they would need gigabytes. So the parser hands each one over, and keeps only a
number in its place. They are copied in batches, so that the loops run in C.
"""

from array import array
from collections import defaultdict
from itertools import chain, count
from operator import itemgetter
from typing import Any

import numpy as np

from dataloader.index.annotations.collecting import FARTHEST, is_set

Annotation = dict[str, Any]

_BATCH = 256
_FAULTS = (KeyError, TypeError, ValueError, OverflowError)
_BLANK: Annotation = {"bbox": [0, 0, 0, 0], "image_id": None, "category_id": None}


class Columns:
    def __init__(self) -> None:
        self.corners = array("d")
        self.images = array("i")
        self.categories = array("i")
        self.crowds = array("b")
        # Each id has a code, in the order of first use.
        self.image_codes: dict[Any, int] = defaultdict(count().__next__)
        self.category_codes: dict[Any, int] = defaultdict(count().__next__)
        self.faulty: dict[int, Annotation] = {}  # The arrays have a blank for each of these.
        self._waiting: list[Annotation] = []
        self._numbers = count()

    def take(self, found: dict[str, Any]) -> Any:
        """Return the number under which it is kept, or the object itself if it is no annotation."""
        if "bbox" not in found or "image_id" not in found:
            return found
        self._waiting.append(found)
        if len(self._waiting) == _BATCH:
            self.flush()
        return next(self._numbers)

    def flush(self) -> None:
        batch = self._waiting
        self._waiting = []
        if not batch or self._keep(batch):
            return
        for each in batch:
            if not self._keep([each]):
                self.faulty[len(self.images)] = each
                self._keep([_BLANK])

    def _keep(self, batch: list[Annotation]) -> bool:
        """Keep none of them if one is faulty."""
        boxes = list(map(itemgetter("bbox"), batch))
        if set(map(type, boxes)) != {list} or set(map(len, boxes)) != {4}:
            return False
        try:
            numbers = np.fromiter(chain.from_iterable(boxes), np.float64).reshape(-1, 4)
            images = _codes(batch, "image_id", self.image_codes)
            categories = _codes(batch, "category_id", self.category_codes)
        except _FAULTS:
            return False
        if not np.abs(numbers).max() < FARTHEST or numbers[:, 2:].min() < 0:
            return False
        numbers[:, 2:] += numbers[:, :2]
        self.corners.frombytes(numbers.tobytes())
        self.images.fromlist(images)
        self.categories.fromlist(categories)
        flags = [each.get("iscrowd") for each in batch]
        self.crowds.fromlist([is_set(flag) if flag else 0 for flag in flags])
        return True


def _codes(batch: list[Annotation], key: str, codes: dict[Any, int]) -> list[int]:
    return list(map(codes.__getitem__, map(itemgetter(key), batch)))
