"""An image's operations, folded into the few passes that the kernel makes."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from dataloader.core.sizes import Size
from dataloader.pixels.ops import FOLDS, Operation
from dataloader.pixels.view import Box, View

_MAX_PIXELS = 1 << 28  # No step may enlarge an image beyond this, which takes 1 GiB.


class Pass(NamedTuple):
    view: View
    effects: list[Operation]


class Overlay(NamedTuple):
    """Values that replace a box of the finished array. They broadcast with the channels first."""

    box: Box
    values: NDArray[Any]


def require_few_pixels(size: Size, lead: str) -> None:
    if size[0] * size[1] > _MAX_PIXELS:
        raise ValueError(
            f"{lead} {size[0]:,} x {size[1]:,} pixels, which would take "
            f"{size[0] * size[1] * 4 / 1e9:,.1f} GB. The limit is {_MAX_PIXELS:,} pixels"
        )


class Plan:
    """The operations for one image, and the kernel's passes that give the same pixels.

    In a pass, crops, resizes and flips fold into one `view`, and all other operations follow as
    its `effects`. Nearly always there is one pass, and nothing `earlier`.
    """

    __slots__ = ("_before", "earlier", "effects", "mode", "operations", "overlays", "size", "view")

    def __init__(self, size: Size, mode: str) -> None:
        if 0 in size:
            raise ValueError("the image has no pixels")
        self.size = size  # This is the image's size after the operations so far.
        self.mode = mode  # This is the mode of the decoded file.
        self.operations: list[Operation] = []
        self._before: Sequence[Operation] = ()
        self.earlier: list[Pass] = []
        self.view = View.whole(size)
        self.effects: list[Operation] = []
        self.overlays: list[Overlay] = []

    def add(self, operation: Operation) -> None:
        self.operations.append(operation)
        width, height = self.size
        fold = FOLDS.get(type(operation))
        if fold is None:
            self.effects.append(operation)
            size = operation.output_size(self.size)
        else:
            view = None if self.effects else fold(operation, self.view)
            if view is None:
                self._begin_pass()
                view = fold(operation, self.view)
            assert view is not None
            self.view = view
            size = view.size
        self.size = size
        if size[0] * size[1] > _MAX_PIXELS and size[0] * size[1] > width * height:
            require_few_pixels(size, f"the image is {width:,} x {height:,}, and would become")

    def extend(self, operations: Iterable[Operation]) -> None:
        for operation in operations:
            self.add(operation)

    def go_on_as(self, mode: str) -> None:
        """Let what follows be planned as if for an image of this mode that is already there."""
        self._before = self.history()
        self.operations = []
        self.mode = mode

    def history(self) -> list[Operation]:
        """List all the operations, also those from before `go_on_as`."""
        return [*self._before, *self.operations]

    def without_first(self, count: int, size: Size, mode: str) -> "Plan":
        """Return the plan for an image that has been through this many of the operations."""
        rest = Plan(size, mode)
        rest.extend(self.history()[count:])
        rest.overlays = self.overlays
        return rest

    def _begin_pass(self) -> None:
        """Close the present pass, for an operation that cannot be folded into its view."""
        self.earlier.append(Pass(self.view, self.effects))
        self.view = View.whole(self.size)
        self.effects = []
