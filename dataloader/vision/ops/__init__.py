"""Internal: image operations as small values. Each family has one file here.

An operation defines its result with Pillow or NumPy. A function that is registered with `native`
gives the same pixels faster, and an operation without one runs as it is defined.
"""

from collections.abc import Callable
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from PIL import Image

if TYPE_CHECKING:
    from dataloader.vision.kernel import Plan

Size = tuple[int, int]  # This is (width, height), as in Pillow.


class Kind(Enum):
    SPATIAL = auto()  # It moves pixels, so a mask has to follow.
    PER_LEVEL = auto()  # It maps each of a channel's 256 levels to another.
    OTHER = auto()


class Operation:
    kind: ClassVar[Kind]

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


_Op = TypeVar("_Op", bound=Operation)
Native = Callable[[_Op, "Plan"], None]

NATIVE: dict[type[Operation], Native[Any]] = {}


def native(kind: type[_Op]) -> Callable[[Native[_Op]], Native[_Op]]:
    """Register the function that adds operations of exactly this type to the kernel's plan."""

    def register(function: Native[_Op]) -> Native[_Op]:
        NATIVE[kind] = function
        return function

    return register
