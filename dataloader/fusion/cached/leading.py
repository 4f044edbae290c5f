"""Which of an image's first operations are the same in each epoch, so that their result is stored.

That has to be guessed when the image is first seen, or large photos would be stored whole. The
other images show it: a fixed step follows one *rule* for all of them, such as "the shorter side
becomes 256". A result is stored under its exact operations, so a wrong guess costs only its space.
"""

from collections import deque
from collections.abc import Hashable, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from dataloader.core.sizes import Size
from dataloader.pixels.ops import Operation
from dataloader.pixels.ops.colour import Grayscale
from dataloader.pixels.ops.geometry import Crop, Resize
from dataloader.pixels.ops.warps import Transpose

_REMEMBERED_IMAGES = 16
_LEAST_EVIDENCE = 3
_LEAST_SHARE = 0.75  # Some images skip a step, as when they have the right size already.

Rules = frozenset[Hashable]


class Stage(NamedTuple):
    """An image after some of its first operations."""

    operations: tuple[Operation, ...]
    size: Size
    mode: str
    text: str  # This goes into the key. Disk caches rely on it.

    @property
    def bytes(self) -> int:
        return self.size[0] * self.size[1] * len(self.mode)


def stages_of(whole: Stage, operations: Iterable[Operation]) -> list[Stage]:
    """Follow the operations up to the first that cannot be a fixed one."""
    stages = [whole]
    for operation in operations:
        before = stages[-1]
        text = _text_of(operation, before)
        if text is None:
            break
        stage = Stage(
            operations=(*before.operations, operation),
            size=operation.output_size(before.size),
            mode="L" if type(operation) is Grayscale else before.mode,
            text=f"{before.text};{text}",
        )
        stages.append(stage)
    return stages


def _text_of(operation: Operation, before: Stage) -> str | None:
    if type(operation) is Resize and not operation.coarse:
        return "resize {:d} {:d} {:d}".format(*operation.size, int(operation.filter))
    if type(operation) is Crop and _is_centred(operation, before.size):
        return "crop {:d} {:d} {:d} {:d}".format(*operation.box)
    if type(operation) is Transpose and not before.operations:
        return f"transpose {int(operation.method)}"
    return "grey" if type(operation) is Grayscale else None


def _is_centred(crop: Crop, size: Size) -> bool:
    left, top, width, height = crop.box
    return abs(2 * left + width - size[0]) <= 1 and abs(2 * top + height - size[1]) <= 1


class LeadingSteps:
    """The rules that the latest images of one kind have followed."""

    def __init__(self) -> None:
        self._latest: deque[list[Rules]] = deque(maxlen=_REMEMBERED_IMAGES)

    def count_fixed(self, stages: Sequence[Stage], is_new: bool) -> int:
        """Learn from an image, and say how many of the steps between its stages seem fixed."""
        steps = [_rules_of(after.operations[-1], before.size) for before, after in pairwise(stages)]
        alike = list(self._latest)
        least = _LEAST_SHARE * len(alike)
        self._latest.append(steps)
        if not is_new and len(alike) < _LEAST_EVIDENCE:
            return 0  # An earlier guess about this image may have been wrong.
        for at, rules in enumerate(steps):
            alike = [other for other in alike if at < len(other) and other[at] & rules]
            if len(alike) < least:
                return at
        return len(steps)


def _rules_of(operation: Operation, size: Size) -> Rules:
    if type(operation) is Resize:
        return frozenset((rule, operation.filter) for rule in _rules_of_resize(operation, size))
    if type(operation) is Crop:
        is_square = operation.box[2:] == (min(size), min(size))
        return frozenset([operation.box[2:], *["square"] * is_square])
    return frozenset([type(operation).__name__])


def _rules_of_resize(resize: Resize, size: Size) -> list[Hashable]:
    width, height = size
    new_width, new_height = resize.size
    rules: list[Hashable] = [resize.size]
    if abs(new_width * height - new_height * width) <= 2 * max(size):  # It keeps the shape.
        rules += [("shorter", min(resize.size)), ("longer", max(resize.size))]
        factor = round(width / new_width)
        if factor and abs(width / factor - new_width) < 1:
            rules.append(("divided", factor))
    return rules
