"""The C backend. It folds an image's operations into few passes, and runs them without the GIL."""

import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
import PIL
from numpy.typing import NDArray
from PIL import Image

from dataloader._imports import optional
from dataloader.vision.decode import Decoded, Pixels, as_image
from dataloader.vision.effects import effects_for
from dataloader.vision.ops import FOLDS, Effect, Operation, Size
from dataloader.vision.ops.geometry import Box, View

native = optional("dataloader.vision._native")

Picture = tuple[Any, ...]  # This is an image and one pass over it, as the extension reads them.

# Rounding between the two passes of a resize makes their order matter. These say whether the
# vertical pass comes first, in Pillow 13, in the late releases of 12, and before those.
PASS_ORDERS = (
    lambda old, new: old[1] > new[1] and old[1] - new[1] > 2 * (old[0] - new[0]),
    lambda old, new: old[1] > new[1] and old[1] > 100 * old[0],
    lambda old, new: False,
)

_MAX_SIDE = 1 << 24
_MAX_PIXELS = 1 << 28  # No step may enlarge an image beyond this, which takes 1 GiB.
_STREAM_FROM = 4 << 20  # A batch this large would only push everything else out of the CPU cache.
# Pillow 11.2 can lend its pixels too, but never frees an image that it has lent.
_CAN_LEND = tuple(map(int, PIL.__version__.split(".")[:2])) >= (11, 3)


@dataclass(frozen=True)
class Output:
    """The array that an image's final pixels become. Pickles hold the names of its fields."""

    table: bytes = field(repr=False)  # It holds each output channel's values of the 256 levels.
    dtype: np.dtype[Any]
    # The kernel computes with these in place of the table, if that gives the table's values.
    mean: tuple[float, ...]
    std: tuple[float, ...]
    planar: bool = True
    bgr: bool = False

    def shape(self, size: Size) -> tuple[int, int, int]:
        (width, height), depth = size, len(self.mean)
        return (depth, height, width) if self.planar else (height, width, depth)

    def patch(self, array: NDArray[Any], plan: "Plan") -> None:
        for (left, top, width, height), values in plan.patches:
            planes = array if self.planar else array.transpose(2, 0, 1)
            planes[:, top : top + height, left : left + width] = values

    def convert(self, image: Image.Image) -> NDArray[Any]:
        """Define the result for an L or RGB image, which the C kernel must equal."""
        pixels = np.atleast_3d(np.asarray(image))[..., :: -1 if self.bgr else 1]
        table = np.frombuffer(self.table, self.dtype).reshape(-1, 256)
        planes = [values.take(pixels[..., c % pixels.shape[2]]) for c, values in enumerate(table)]
        return np.stack(planes, 0 if self.planar else 2)


class Form(NamedTuple):
    """How a transform returns one image: `wrap` is called on the array that `output` describes."""

    output: Output
    wrap: Callable[[NDArray[Any]], Any] = np.asarray


class Pass(NamedTuple):
    view: View
    effects: list[Operation]


class Patch(NamedTuple):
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

    __slots__ = ("earlier", "effects", "mode", "operations", "patches", "size", "view")

    def __init__(self, size: Size, mode: str) -> None:
        if 0 in size:
            raise ValueError("the image has no pixels")
        self.size = size  # This is the image's size after the operations so far.
        self.mode = mode  # This is the mode of the decoded file.
        self.operations: list[Operation] = []
        self.earlier: list[Pass] = []
        self.view = View.whole(size)
        self.effects: list[Operation] = []
        self.patches: list[Patch] = []

    def add(self, operation: Operation) -> None:
        self.operations.append(operation)
        width, height = self.size
        if (fold := FOLDS.get(type(operation))) is None:
            self.effects.append(operation)
            size = operation.output_size(self.size)
        else:
            if self.effects:
                self.begin_pass()
            fold(operation, self)
            size = self.view.size
        self.size = size
        if size[0] * size[1] > _MAX_PIXELS and size[0] * size[1] > width * height:
            require_few_pixels(size, f"the image is {width:,} x {height:,}, and would become")

    def extend(self, operations: Iterable[Operation]) -> None:
        for operation in operations:
            self.add(operation)

    def begin_pass(self) -> None:
        """Close the present pass, for an operation that cannot be folded into its view."""
        self.earlier.append(Pass(self.view, self.effects))
        self.view, self.effects = View.whole(self.size), []


class Pipeline(Protocol):
    """A transform that says what it will do to an image before any pixel is decoded."""

    @property
    def output(self) -> Output: ...

    @property
    def form(self) -> Form | None:
        """It is None if only a whole batch can be made, because a sample's strides vary."""

    @property
    def cache_key(self) -> str:
        """This names what `apply_fixed` does. Disk caches rely on its exact words."""

    @property
    def is_random(self) -> bool: ...

    @property
    def uses_globals(self) -> bool:
        """Whether it draws from the global generators, which threads would have to share."""

    def apply_fixed(self, plan: Plan) -> None:
        """Add the operations before the first random step."""

    def apply_random(self, plan: Plan) -> None:
        """Make the random choices, and add the other operations."""


class _Thread(threading.local):
    def __init__(self) -> None:
        self.workspace = native and native.workspace()


_thread = _Thread()


@dataclass(frozen=True)
class Kernel:
    """Its methods return None if a lazily decoded image turns out to be flawed."""

    avx2: bool
    vertical_first: Callable[[Size, Size], bool]  # This orders the two passes of a resize.

    def check(self, image: Decoded, plan: Plan) -> None:
        longest = max(*image.size, *plan.size, *plan.view.scaled, *plan.view.size)
        for view, _ in plan.earlier:
            longest = max(longest, *view.scaled, *view.size)
        if longest > _MAX_SIDE:
            raise ValueError(f"a side of the image, or of its resized form, is over {_MAX_SIDE}")

    def picture(self, image: Decoded, view: View, effects: Sequence[Effect] = ()) -> Picture:
        """Describe a pass over an L or RGB image, which must not change until it is rendered."""
        first = not view.coarse and self.vertical_first(view.box[2:], view.scaled)
        bands = 1 if image.mode == "L" else 4
        return (_memory_of(image), image.size, bands, view, first, tuple(effects))

    def last_pass(self, image: Decoded, plan: Plan) -> Picture | None:
        """Run all but the plan's last pass, and describe that."""
        for view, operations in plan.earlier:
            picture = self._describe(image, view, operations)
            if picture is None or (done := self._pixels(picture)) is None:
                return None
            image = done
        return self._describe(image, plan.view, plan.effects)

    def pixels(self, image: Decoded, view: View, effects: Sequence[Effect] = ()) -> Pixels | None:
        return self._pixels(self.picture(image, view, effects))

    def run(self, image: Decoded, plan: Plan) -> Pixels | None:
        picture = self.last_pass(image, plan)
        return None if picture is None else self._pixels(picture)

    def array(self, image: Image.Image, plan: Plan, output: Output) -> NDArray[Any]:
        self.check(image, plan)
        self.write(image, plan, output, out := np.empty(output.shape(plan.size), output.dtype))
        return out

    def write(self, image: Decoded, plan: Plan, output: Output, out: NDArray[Any]) -> bool:
        """Render one image, and say whether it was sound."""
        picture = self.last_pass(image, plan)
        if picture is None or not self.render(output, [picture], out[None], 0)[0]:
            return False
        output.patch(out, plan)
        return True

    def render(
        self, output: Output, pictures: Sequence[Picture], out: NDArray[Any], at: int
    ) -> tuple[int, float]:
        """Write the pictures into the batch `out`, from slot `at` on.

        Return how many came before the first flawed one, and the seconds that decoding took.
        """
        slots, stream = out[at : at + len(pictures)], out.nbytes >= _STREAM_FROM
        mean, std = (output.mean * 3)[:3], (output.std * 3)[:3]
        format = (len(output.mean), output.bgr, output.planar, output.table, mean, std)
        size = _final_size(pictures[0])
        done: tuple[int, float] = native.render(
            _thread.workspace, self.avx2, format, size, tuple(pictures), slots, stream
        )
        return done

    def _describe(self, image: Decoded, view: View, operations: list[Operation]) -> Picture | None:
        """Operations that the C code cannot do are done now, with all that comes before them."""
        size = view.size
        effects: list[Effect] = []
        for operation in operations:
            found = effects_for(operation, size, self)
            size = operation.output_size(size)
            if found is not None:
                effects += found
            elif (before := self.pixels(image, view, effects)) is None:
                return None
            else:
                image, view, effects = operation.apply(as_image(before)), View.whole(size), []
        return self.picture(image, view, effects)

    def _pixels(self, picture: Picture) -> Pixels | None:
        size = _final_size(picture)
        if (data := native.pixels(_thread.workspace, self.avx2, size, picture)) is None:
            return None
        return Pixels(data, size, "L" if len(data) == size[0] * size[1] else "RGB")


def _final_size(picture: Picture) -> Size:
    _, _, _, view, _, effects = picture
    size: Size = (effects[-1] if effects else view).size
    return size


def open_files(
    files: Sequence[object], max_pixels: int | None, budget: int, upright: bool, jpeg: bool
) -> list[Pixels | None]:
    """Open JPEG or else PNG files until `budget` pixels are reached. None leaves one to Pillow."""
    limit = int(min(max_pixels or sys.maxsize, sys.maxsize))
    found = native.decode(tuple(files), limit, budget, upright, jpeg)
    return [image and Pixels(*image) for image in found]


def _memory_of(image: Decoded) -> object:
    """Return the pixels as Pillow stores them, borrowed if it can lend them and copied if not."""
    if isinstance(image, Pixels):
        return image.data
    # A read-only image maps foreign memory, which Pillow's export cannot handle.
    if _CAN_LEND and not image.readonly and Image.core.get_alignment() == 1:  # type: ignore[attr-defined]
        try:
            return image.__arrow_c_array__()[1]
        except ValueError:
            pass  # A large image lies in several blocks.
    return image.tobytes("raw", "L" if image.mode == "L" else "RGBX")
