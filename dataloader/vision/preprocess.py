"""The usual steps from an image to a network's input, as one transform."""

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from PIL import Image

from dataloader.core.bytecode import names_in
from dataloader.core.compiling import uncompiled
from dataloader.core.dataset import Unsupported
from dataloader.core.options import check_choice, check_count
from dataloader.core.tasks import Task
from dataloader.sampling.context import SampleContext, image_counts
from dataloader.sampling.context import rng as sample_rng
from dataloader.vision.decode import drafted_if_unread, grey_or_rgb
from dataloader.vision.kernel import (
    CropKind,
    CropStep,
    Form,
    Layout,
    Output,
    Pipeline,
    draw_crops,
    layout_of,
)
from dataloader.vision.ops import Size
from dataloader.vision.ops.colour import Grayscale
from dataloader.vision.ops.geometry import Box, Crop, HorizontalFlip, Resize, centre_box
from dataloader.vision.plan import Plan, require_few_pixels
from dataloader.vision.sample import SampleRenderer
from dataloader.vision.trials import choose_kernel

Range = tuple[float, float]

_SCALE, _RATIO = (0.08, 1.0), (3 / 4, 4 / 3)  # These make the Inception crop.


class Preprocess:
    """Resize, crop, flip and scale a PIL image into a NumPy array, with Pillow's exact pixels.

    Args:
        size: The output's side, or its (height, width). Without `crop`, the image is stretched.
        resize: First scale the shorter side to this length.
        crop: "center", "random" or "random_resized".
        scale: The least and the greatest share of the area that "random_resized" takes.
        ratio: The least and the greatest width of that crop, divided by its height.
        flip: The probability of a horizontal flip.
        interpolation: "nearest", "bilinear", "bicubic" or "lanczos".
        channels: "rgb", "bgr", or "gray" for one channel.
        mean, std: Floats are `(pixel / 255 - mean) / std`. One number, or one for each
            channel in the output's order.
        dtype: "float32", "float16", or "uint8" for unscaled pixels.
        layout: "chw" or "hwc".
        draft: Decode a JPEG file at a half, a quarter or an eighth of its size, as Pillow's `draft`
            does, if that leaves it as large as `resize`, or else `size`. This is much faster for
            large photos, and changes the pixels. It does nothing to an image that is decoded.

    Example:
        >>> from PIL import Image
        >>> from dataloader import Preprocess
        >>> evaluate = Preprocess(224, resize=256, crop="center")
        >>> evaluate(Image.new("RGB", (500, 375))).shape
        (3, 224, 224)
    """

    def __init__(
        self,
        size: int | Sequence[int],
        *,
        resize: int | None = None,
        crop: str | None = None,
        scale: Sequence[float] = _SCALE,
        ratio: Sequence[float] = _RATIO,
        flip: float = 0.0,
        interpolation: str = "bilinear",
        channels: str = "rgb",
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
        dtype: DTypeLike = "float32",
        layout: str = "chw",
        draft: bool = False,
    ) -> None:
        check_choice("crop", crop, (None, "center", "random", "random_resized"))
        check_choice("interpolation", interpolation, ("nearest", "bilinear", "bicubic", "lanczos"))
        check_choice("channels", channels, ("rgb", "bgr", "gray"))
        check_choice("layout", layout, ("chw", "hwc"))
        kind = _dtype(dtype)
        ranges = _range("scale", scale, 0, 1), _range("ratio", ratio, 0.001, 1000)
        if crop != "random_resized" and ranges != (_SCALE, _RATIO):
            raise ValueError(f"scale and ratio need crop='random_resized', not {crop!r}")
        if isinstance(flip, bool) or not isinstance(flip, int | float) or not 0 <= flip <= 1:
            raise ValueError(f"flip must be a probability such as 0.5, not {flip!r}")
        if kind == np.uint8 and (mean is not None or std is not None):
            raise ValueError("mean and std need a float dtype: uint8 output is unscaled")
        check_choice("draft", draft, (False, True))
        if draft and resize is None and crop in ("center", "random"):
            raise ValueError(
                f"with draft=True, crop={crop!r} would show more of a large photo: set resize too"
            )
        depth = 1 if channels == "gray" else 3
        means = _per_channel("mean", 0.0 if mean is None else mean, depth)
        stds = _per_channel("std", 1.0 if std is None else std, depth)
        if 0 in stds:
            raise ValueError(f"std must not be zero, but it is {std!r}")
        table = _table(kind, means, stds)
        sides = _size(size)
        require_few_pixels(sides, "size asks for an image of")
        if resize is not None:
            resize = check_count("resize", resize, 1)
            require_few_pixels((resize, resize), "resize asks for an image of at least")
        self._pipeline = _Steps(
            size=sides,
            resize=resize,
            crop=crop,
            flip=flip,
            filter=Image.Resampling[interpolation.upper()],
            channels=channels,
            output=Output(table, kind, means, stds, layout == "chw", channels == "bgr"),
            draft=None if not draft else sides if resize is None else (resize, resize),
            scale=ranges[0],
            ratio=ranges[1],
        )

    @uncompiled
    def __call__(self, image: Image.Image) -> NDArray[Any]:
        return transform_image(self._pipeline, drafted_if_unread(image, self._pipeline.draft))[0]

    def __setattr__(self, name: str, value: Any) -> None:
        # A subclass may keep attributes of these names for its own use.
        if (
            name in _ARGUMENTS
            and name not in vars(self)
            and not _is_named_by_subclass(type(self), name)
        ):
            raise AttributeError(
                f"a Preprocess cannot be changed, so setting {name} would do nothing. Make a new "
                "one, and assign it to the dataset's transform"
            )
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        steps, out = self._pipeline, self._pipeline.output
        scaling = "" if out.dtype == np.uint8 else f"mean={out.mean}, std={out.std}, "
        crop = repr(steps.crop)
        if (steps.scale, steps.ratio) != (_SCALE, _RATIO):
            crop += f", scale={steps.scale}, ratio={steps.ratio}"
        return (
            f"{type(self).__name__}({steps.size[::-1]}, resize={steps.resize}, "
            f"crop={crop}, flip={steps.flip}, interpolation={steps.filter.name.lower()!r}, "
            f"channels={steps.channels!r}, {scaling}dtype={out.dtype.name!r}, "
            f"layout={'chw' if out.planar else 'hwc'!r}{', draft=True' if steps.draft else ''})"
        )


_ARGUMENTS = frozenset(inspect.signature(Preprocess).parameters)


def _is_named_by_subclass(kind: type, name: str) -> bool:
    members = [vars(base) for base in kind.__mro__ if base is not Preprocess]
    codes = (getattr(member, "__code__", None) for each in members for member in each.values())
    is_in_code = any(name in names_in(code).every for code in codes if code is not None)
    return is_in_code or hasattr(kind, name)


@dataclass(frozen=True)
class _Steps:
    """The `Pipeline` of a `Preprocess`. Pickles hold this class and the names of its fields."""

    size: Size
    resize: int | None
    crop: str | None
    flip: float
    filter: Image.Resampling
    channels: str
    output: Output
    draft: Size | None = None
    scale: Range = _SCALE
    ratio: Range = _RATIO
    uses_globals = False

    @property
    def form(self) -> Form:
        return Form(self.output)

    @property
    def cache_key(self) -> str:
        parts = ["gray"] if self.channels == "gray" else []
        if self.resize is not None:
            parts.append(f"shorter side {self.resize} {self.filter.name}")
        if self.crop in (None, "center"):
            parts.append(f"{self.crop or self.filter.name} {self.size}")
        return ";".join(parts)

    @property
    def is_random(self) -> bool:
        return self.crop in ("random", "random_resized") or 0 < self.flip < 1

    def apply_fixed(self, plan: Plan) -> None:
        if self.channels == "gray" and plan.mode != "L":
            plan.add(Grayscale())
        if self.resize is not None:
            plan.add(Resize(_with_shorter_side(plan.size, self.resize), self.filter))
        if self.crop is None:
            plan.add(Resize(self.size, self.filter))
        elif self.crop == "center":
            plan.add(Crop(centre_box(plan.size, self.size)))

    def apply_random(self, plan: Plan) -> None:
        flip = self.flip == 1
        if self.is_random:
            rng = sample_rng()
            flip = rng.random() < self.flip
            if self.crop == "random":
                plan.add(Crop(_place_at_random(plan.size, self.size, rng)))
            elif self.crop == "random_resized":
                plan.add(Crop(random_box(plan.size, rng, self.scale, self.ratio)))
                plan.add(Resize(self.size, self.filter))
        if flip:
            plan.add(HorizontalFlip())

    def draws_in_c(self, context: SampleContext) -> Callable[[list[Layout]], list[Layout]] | None:
        return functools.partial(self._draw_many, context) if _draws_as_numpy() else None

    def _draw_many(self, context: SampleContext, layouts: list[Layout]) -> list[Layout]:
        steps = [CropStep.flip(self.flip)]
        if self.crop in ("random", "random_resized"):
            kind = CropKind.CROP_V1 if self.crop == "random" else CropKind.RESIZED_CROP
            numbers = _crop_numbers(self.scale, self.ratio)
            steps.append(CropStep(kind, self.size, numbers, self.filter))
        stream = context.stream()
        return draw_crops(tuple(steps), None, stream, layouts) if max(stream) < 2**63 else []


@functools.cache
def _draws_as_numpy() -> bool:
    """NumPy does not promise that its generator gives the same numbers in every release."""
    steps, size = Preprocess(8, crop="random_resized", flip=0.5)._pipeline, (999, 777)
    plans = [Plan(size, "L") for _ in range(8)]
    layouts = [layout_of(size, plan) for plan in plans]
    with SampleContext(Task((), 2**40 + 1, 2, 3), lambda: False) as context:
        found = [layout[2] for layout in steps._draw_many(context, layouts)]
        for plan in context.walk(plans):
            steps.apply_random(plan)
    return found == [plan.view.as_bytes() for plan in plans]


def transform_image(pipeline: Pipeline, image: Image.Image) -> tuple[NDArray[Any], Plan]:
    """Transform one image outside the tuned path, and also return what was done to it."""
    image, kernel = grey_or_rgb(image), choose_kernel()
    renderer, counts = SampleRenderer(image), image_counts()
    pipeline.apply_fixed(plan := renderer.plan)
    pipeline.apply_random(plan)
    counts.transformed += 1
    if not isinstance(kernel, Unsupported):
        counts.fused += 1
        return renderer.render(kernel, pipeline.output), plan
    counts.note(kernel.reason)
    for operation in plan.operations:
        image = operation.apply(image)
    return pipeline.output.convert(image), plan


def _with_shorter_side(size: Size, side: int) -> Size:
    width, height = size
    if width <= height:
        return side, int(side * height / width)
    return int(side * width / height), side


def _place_at_random(size: Size, window: Size, rng: np.random.Generator) -> Box:
    if size[0] < window[0] or size[1] < window[1]:
        raise ValueError(
            f"an image {size[0]} wide and {size[1]} high is too small for a random crop "
            f"{window[0]} wide and {window[1]} high; set resize={max(window)} or more"
        )
    left = int(rng.integers(size[0] - window[0] + 1))
    return left, int(rng.integers(size[1] - window[1] + 1)), *window


def _crop_numbers(scale: Range, ratio: Range) -> tuple[float, float, float, float]:
    """Return the least area and how much more it may be, and the middle aspect and its spread."""
    middle = math.sqrt(ratio[0] * ratio[1])
    return scale[0], scale[1] - scale[0], middle, ratio[1] / middle


def random_box(
    size: Size, rng: np.random.Generator, scale: Range = _SCALE, ratio: Range = _RATIO
) -> Box:
    (width, height), (least, more, middle, spread) = size, _crop_numbers(scale, ratio)
    for _ in range(10):
        area = width * height * (least + more * rng.random())
        aspect = middle * spread ** (2 * rng.random() - 1)
        window = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < window[0] <= width and 0 < window[1] <= height:
            return _place_at_random(size, window, rng)
    # No draw has fitted, so this takes the largest central box that has an allowed aspect.
    widest, highest = max(round(height * ratio[1]), 1), max(round(width / ratio[0]), 1)
    window = min(width, widest), min(height, highest)
    return ((width - window[0]) // 2, (height - window[1]) // 2, *window)


def _table(dtype: np.dtype[Any], mean: tuple[float, ...], std: tuple[float, ...]) -> bytes:
    levels: NDArray[Any] = np.arange(256, dtype=np.float32)[None].repeat(len(mean), axis=0)
    if dtype != np.uint8:
        levels = (levels / 255 - np.array([mean], np.float32).T) / np.array([std], np.float32).T
    return levels.astype(dtype).tobytes()


def _size(size: Any) -> Size:
    sides = list(size) if np.ndim(size) else [size, size]
    if len(sides) != 2:
        raise ValueError(f"size must be one number or (height, width), not {size!r}")
    return check_count("size", sides[1], 1), check_count("size", sides[0], 1)


def _range(name: str, given: Any, least: float, most: float) -> Range:
    is_pair = np.shape(given) == (2,) and np.asarray(given).dtype.kind in "iuf"
    if not (is_pair and least <= given[0] <= given[1] <= most and given[1]):
        raise ValueError(f"{name} must be (low, high), between {least} and {most}, not {given!r}")
    return float(given[0]), float(given[1])


def _dtype(dtype: Any) -> np.dtype[Any]:
    choices = ("float32", "float16", "uint8")
    try:
        name = np.dtype(dtype).name
    except TypeError:
        name = dtype
    check_choice("dtype", name, choices)
    kind: np.dtype[Any] = np.dtype(name)
    return kind


def _per_channel(name: str, given: Any, depth: int) -> tuple[float, ...]:
    values = np.asarray(given, np.float32).ravel()
    if values.size not in (1, depth) or not np.isfinite(values).all():
        raise ValueError(
            f"{name} must be one finite number, or one for each of {depth} channels, not {given!r}"
        )
    return tuple(np.broadcast_to(values, depth).tolist())
