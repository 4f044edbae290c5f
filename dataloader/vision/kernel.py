"""The C backend, which opens many files or renders many images in one call without the GIL."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from itertools import takewhile
from typing import Any, NamedTuple, Protocol

import numpy as np
import PIL
from numpy.typing import NDArray
from PIL import Image

from dataloader._imports import optional
from dataloader.core.dataset import Unsupported
from dataloader.core.steps import DECODE, FUSED, timed_as
from dataloader.sampling.context import SampleContext
from dataloader.vision.decode import Decoded, Pixels, as_image
from dataloader.vision.effects import effects_for
from dataloader.vision.ops import Effect, Operation, Size
from dataloader.vision.ops.geometry import View
from dataloader.vision.plan import Plan
from dataloader.vision.sources import File, Source

native = optional("dataloader.vision._native")

# This is one pass over an image, as the extension reads it: the image's size, the bytes of a pixel,
# the view, the effects, and the size of the result. A picture adds the image's memory in front.
# The view may be in the form of `View.as_bytes`, which is quicker to read.
Layout = tuple[Size, int, View | bytes, tuple[Effect, ...], Size]
Picture = tuple[object, Layout]

PASS_ORDERS = range(3)  # `csrc/module.c` has these rules for the order of a resize's two passes.

# `stats()` calls the other effects by their own names.
_EFFECT_TITLES = {
    **dict.fromkeys(("convolve", "gaussian blur"), "GaussianBlur"),
    **dict.fromkeys(("nearest", "bilinear", "bicubic"), "affine warps"),
    "pick": "padding and turns",
}

_MAX_SIDE = 1 << 24
MAX_FILE_BYTES = {"PNG": 4 << 20, "JPEG": 64 << 20}  # The readers take no larger files.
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

    def values(self) -> NDArray[Any]:
        """Return the table, with a row for each channel."""
        return np.frombuffer(self.table, self.dtype).reshape(-1, 256)

    def of_levels(self) -> "Output":
        """Return the output that holds the places in this one's table, and not the values."""
        table = bytes(range(256)) * len(self.mean)
        return replace(self, table=table, dtype=np.dtype(np.uint8))

    def patches(self, plan: Plan) -> Iterator[tuple[tuple[slice, ...], NDArray[Any]]]:
        """Yield each of the plan's patches as an index into the array, and its values."""
        for (left, top, width, height), values in plan.patches:
            box = slice(top, top + height), slice(left, left + width)
            yield ((slice(None), *box), values) if self.planar else (box, values.transpose(1, 2, 0))

    def patch(self, array: NDArray[Any], plan: Plan) -> None:
        for where, values in self.patches(plan):
            array[where] = values

    def convert(self, image: Image.Image) -> NDArray[Any]:
        """Define the result for an L or RGB image, which the C kernel must equal."""
        pixels = np.atleast_3d(np.asarray(image))[..., :: -1 if self.bgr else 1]
        depth = pixels.shape[2]
        planes = [values.take(pixels[..., c % depth]) for c, values in enumerate(self.values())]
        return np.stack(planes, 0 if self.planar else 2)


class Form(NamedTuple):
    """How a transform returns one image: `wrap` is called on the array that `output` describes."""

    output: Output
    wrap: Callable[[NDArray[Any]], Any] = np.asarray


class CropKind(IntEnum):
    FLIP = 0
    CROP_V1 = 1
    CROP_V2 = 2
    RESIZED_CROP = 3


class CropStep(NamedTuple):
    """A random crop or flip, as `csrc/crops.c` draws it for many images at once."""

    kind: CropKind
    size: Size = (1, 1)
    numbers: tuple[float, float, float, float] = (0, 0, 0, 0)
    filter: int = 0
    coarse: bool = False

    @classmethod
    def flip(cls, probability: float) -> "CropStep":
        return cls(CropKind.FLIP, numbers=(probability, 0, 0, 0))


def draw_crops(
    steps: tuple[CropStep, ...], twister: object, seeds: tuple[int, ...], layouts: list[Layout]
) -> list[Layout]:
    """A twister has a seed for each layout, or none. Without one, `seeds` is a sample's stream."""
    drawn: list[Layout] = native.draw_crops(tuple(layouts), steps, twister, seeds)
    return drawn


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
    def draft(self) -> Size | None:
        """If set, a JPEG file is decoded at the smallest scale that leaves it this large."""

    @property
    def is_random(self) -> bool: ...

    @property
    def uses_globals(self) -> bool:
        """Whether it draws from the global generators, which threads would have to share."""

    def apply_fixed(self, plan: Plan) -> None:
        """Add the operations before the first random step."""

    def apply_random(self, plan: Plan) -> None:
        """Make the random choices, and add the other operations."""

    def draws_in_c(self, context: SampleContext) -> Callable[[list[Layout]], list[Layout]] | None:
        """Return what does `apply_random` for this sample and the next, as far as it can."""


class _Thread(threading.local):
    def __init__(self) -> None:
        self.workspace = native and native.workspace()
        self.stock: object = None  # The readers keep this thread's files in it.


_thread = _Thread()


def take_seconds() -> dict[str, float]:
    """Say how long this thread has decoded, and run each effect, since the last call."""
    found: dict[str, float] = {}
    for name, seconds in native.take_seconds(_thread.workspace).items():
        step = DECODE if name == "decode" else f"fused {_EFFECT_TITLES.get(name, name)}"
        found[step] = found.get(step, 0.0) + seconds
    return found


class Opened(NamedTuple):
    images: list[Pixels | None]  # None leaves a file to Pillow.
    size: int  # They take this many bytes.
    reading: float  # This many seconds were spent on the file system.


class Readers(NamedTuple):
    """The readers of PNG and JPEG files."""

    vector: bool
    # For each format, these say why Pillow reads it instead.
    no_png: Unsupported | None = None
    no_jpeg: Unsupported | None = None

    def open(self, content: bytes, shrink: int = 1) -> Pixels | None:
        """Open a file as it is stored, to be kept for long. A JPEG file shrinks as in a draft."""
        return self._open(None, (content,), 1, sys.maxsize, False, False, (1, 1), shrink).images[0]

    def fetch(self, source: Source, paths: Sequence[str | None]) -> Sequence[File]:
        """Get what `open_many` needs of the first files. Those named as other formats are left."""
        endings = (() if self.no_png else (".png",)) + (() if self.no_jpeg else (".jpg", "jpeg"))
        # A shard's paths are of a type of their own, and do not show the format.
        wanted: list[Any] = [
            path
            for path in paths
            if path and (path[-4:].lower() in endings or type(path) is not str)
        ]
        found = source.read_many(wanted, MAX_FILE_BYTES["JPEG"]) if wanted else ()
        if len(wanted) == len(paths):
            return found
        files, awaited = dict(zip(wanted, found, strict=False)), set(wanted)
        ready = takewhile(lambda path: path in files or path not in awaited, paths)
        return list(map(files.get, ready))

    def open_many(
        self,
        files: Sequence[File],
        budget: int,
        max_pixels: int | None,
        upright: bool,
        draft: Size | None,
        on_white: bool = False,
    ) -> Opened:
        """Open the first of these contents or paths, until they take `budget` bytes.

        Once they have all been dropped, this thread's next files reuse their memory.
        """
        stock = _thread.stock = _thread.stock or native.stock()
        limit = int(min(max_pixels or sys.maxsize, sys.maxsize))
        draft, shrink = ((1, 1), 1) if draft is None else (draft, 8)
        return self._open(stock, tuple(files), budget, limit, upright, on_white, draft, shrink)

    def _open(self, stock: object, files: tuple[Any, ...], budget: int, *options: Any) -> Opened:
        able = self.vector, not self.no_png, not self.no_jpeg
        return Opened(*native.open_files(Pixels, stock, files, budget, able, *options))


@dataclass(frozen=True)
class Kernel:
    """Its methods return None if a lazily decoded image turns out to be flawed."""

    vector: bool  # If so, it uses AVX2 or NEON.
    pass_order: int

    def check(self, image: Decoded, plan: Plan) -> None:
        longest = max(image.size + plan.size + plan.view.scaled + plan.view.size)
        for view, _ in plan.earlier:
            longest = max(longest, *view.scaled, *view.size)
        if longest > _MAX_SIDE:
            raise ValueError(f"a side of the image, or of its resized form, is over {_MAX_SIDE}")

    def picture(self, image: Decoded, view: View, effects: Sequence[Effect] = ()) -> Picture:
        """Describe a pass over an L or RGB image, which must not change until it is rendered."""
        size = effects[-1].size if effects else view.size
        return _memory_of(image), (image.size, _bands(image.mode), view, tuple(effects), size)

    def last_pass(self, image: Decoded, plan: Plan) -> Picture | None:
        """Run all but the plan's last pass, and describe that."""
        if not (plan.earlier or plan.effects):
            return self.picture(image, plan.view)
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

    @timed_as(FUSED, take_seconds)
    def render(
        self, output: Output, pictures: Sequence[Picture], out: NDArray[Any], at: int
    ) -> tuple[int, bool, float]:
        """Write the pictures into the batch `out`, from slot `at` on, for up to 0.1 seconds.

        Return how many are done, whether the next is flawed, and the seconds that decoding took.
        """
        slots, stream = out[at : at + len(pictures)], out.nbytes >= _STREAM_FROM
        mean, std = (output.mean * 3)[:3], (output.std * 3)[:3]
        format = (len(output.mean), output.bgr, output.planar, output.table, mean, std)
        way, size = (self.vector, self.pass_order), pictures[0][1][-1]
        done: tuple[int, bool, float] = native.render(
            _thread.workspace, *way, format, size, tuple(pictures), slots, stream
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

    @timed_as(FUSED, take_seconds)
    def _pixels(self, picture: Picture) -> Pixels | None:
        way, size = (self.vector, self.pass_order), picture[1][-1]
        if (data := native.pixels(_thread.workspace, *way, size, picture)) is None:
            return None
        return Pixels(data, size, "L" if len(data) == size[0] * size[1] else "RGB")


def layout_of(size: Size, plan: Plan) -> Layout:
    """Describe a plan that is just a view of an image of this size."""
    return size, _bands(plan.mode), plan.view.as_bytes(), (), plan.size


def with_image(layout: Layout, image: Decoded) -> Picture:
    """Apply a layout to another image of the same size."""
    size, _, view, effects, final_size = layout
    return _memory_of(image), (size, _bands(image.mode), view, effects, final_size)


def _bands(mode: str) -> int:
    return 1 if mode == "L" else 4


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
