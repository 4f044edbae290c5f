"""The usual steps from an image to a network's input, as one transform."""

import inspect
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike, NDArray
from PIL import Image

from dataloader.core.bytecode import names_in
from dataloader.core.compiling import uncompiled
from dataloader.core.options import check_choice, check_count
from dataloader.core.sizes import Size
from dataloader.core.stored import Keys, Stored
from dataloader.fusion.sample import transform_image
from dataloader.pixels.pillow import drafted_if_unread
from dataloader.pixels.plan import require_few_pixels
from dataloader.vision.preprocessing.pipeline import (
    RATIO,
    SCALE,
    PreprocessPipeline,
    Range,
    output_of,
)


class Preprocess(Stored):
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

    _stored_as: ClassVar[Keys] = {"_pipeline": "steps"}

    def __init__(
        self,
        size: int | Sequence[int],
        *,
        resize: int | None = None,
        crop: str | None = None,
        scale: Sequence[float] = SCALE,
        ratio: Sequence[float] = RATIO,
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
        if crop != "random_resized" and ranges != (SCALE, RATIO):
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
        sides = _size(size)
        require_few_pixels(sides, "size asks for an image of")
        if resize is not None:
            resize = check_count("resize", resize, 1)
            require_few_pixels((resize, resize), "resize asks for an image of at least")
        least_size = sides if resize is None else (resize, resize)
        self._pipeline = PreprocessPipeline(
            size=sides,
            resize=resize,
            crop=crop,
            flip=flip,
            filter=Image.Resampling[interpolation.upper()],
            channels=channels,
            output=output_of(kind, means, stds, layout, channels),
            draft=least_size if draft else None,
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
        steps = self._pipeline
        out = self._pipeline.output
        scaling = "" if out.dtype == np.uint8 else f"mean={out.mean}, std={out.std}, "
        crop = repr(steps.crop)
        if (steps.scale, steps.ratio) != (SCALE, RATIO):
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
