"""Internal: image operations as small values. Each family has one file here.

An operation defines its result with Pillow or NumPy. A function that is registered with `fold` or
`effect` has the C code give the same pixels faster. An operation without one runs as it is defined.
"""

from collections.abc import Callable
from enum import Enum, auto
from typing import Any, ClassVar, NamedTuple, TypeVar

from PIL import Image

from dataloader.core.sizes import Size
from dataloader.pixels.view import View

Colour = tuple[int, int, int]

BLACK = (0, 0, 0)


class Kind(Enum):
    SPATIAL = auto()  # It moves pixels, so a mask has to follow.
    PER_LEVEL = auto()  # It maps each of a channel's 256 levels to another.
    OTHER = auto()


class Operation:
    kind: ClassVar[Kind]
    keeps_info = True  # If not, the libraries that do this leave the image's `info` behind.

    @property
    def adds_colour(self) -> bool:
        """An RGB image may have grey pixels, in mode L, until such an operation comes."""
        return False

    def apply(self, image: Image.Image, /) -> Image.Image:
        """Define the result. Both images have mode L or RGB."""
        raise NotImplementedError

    def output_size(self, size: Size) -> Size:
        return size

    def apply_to_mask(self, mask: Image.Image, /) -> Image.Image:
        """Move class ids as `apply` moves pixels, without blending them."""
        if self.kind is Kind.SPATIAL:
            raise ValueError(f"a mask cannot follow {type(self).__name__}")
        return mask


class Effect(NamedTuple):
    """One of the loops in `csrc/effects/loops.h`, with its arguments."""

    name: str
    size: Size  # This is the result's.
    numbers: tuple[float, ...] = ()
    data: bytes = b""
    fill: Colour = BLACK


_Op = TypeVar("_Op", bound=Operation)
Fold = Callable[[_Op, View], View | None]
Describe = Callable[[_Op, Size], list[Effect] | None]


class Native(NamedTuple):
    describe: Describe[Any]
    trials: tuple[Operation, ...]


FOLDS: dict[type[Operation], Fold[Any]] = {}
EFFECTS: dict[type[Operation], Native] = {}


def fold(kind: type[_Op]) -> Callable[[Fold[_Op]], Fold[_Op]]:
    """Register the function that folds operations of exactly this type into a view.

    It returns None if the operation needs a pass of its own, which it never does for a whole view.
    """

    def register(function: Fold[_Op]) -> Fold[_Op]:
        FOLDS[kind] = function
        return function

    return register


def effect(*trials: _Op) -> Callable[[Describe[_Op]], Describe[_Op]]:
    """Register the function that gives the effects for an operation on an image of some size.

    It may decline with None. It is used for the exact type of `trials`, if those come out right.
    """

    def register(function: Describe[_Op]) -> Describe[_Op]:
        EFFECTS[type(trials[0])] = Native(function, trials)
        return function

    return register
