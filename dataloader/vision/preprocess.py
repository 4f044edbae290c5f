"""The usual steps from an image to a network's input, as one transform."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from PIL import Image

from dataloader.core.options import check_choice, check_count
from dataloader.core.task import sample_rng
from dataloader.vision import geometry
from dataloader.vision.decode import Pixels, as_image, grey_or_rgb
from dataloader.vision.geometry import View
from dataloader.vision.kernel import choose_kernel
from dataloader.vision.output import Output


class Preprocess:
    """Resize, crop, flip and scale a PIL image into a NumPy array, with Pillow's exact pixels.

    Args:
        size: The output's side, or its (height, width). Without `crop`, the image is stretched.
        resize: First scale the shorter side to this length.
        crop: "center", "random" or "random_resized".
        flip: The probability of a horizontal flip.
        interpolation: "nearest", "bilinear", "bicubic" or "lanczos".
        channels: "rgb", "bgr", or "gray" for one channel.
        mean, std: Floats are `(pixel / 255 - mean) / std`. One number, or one for each
            channel in the output's order.
        dtype: "float32", "float16", or "uint8" for unscaled pixels.
        layout: "chw" or "hwc".
    """

    def __init__(
        self,
        size: int | Sequence[int],
        *,
        resize: int | None = None,
        crop: str | None = None,
        flip: float = 0.0,
        interpolation: str = "bilinear",
        channels: str = "rgb",
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
        dtype: DTypeLike = "float32",
        layout: str = "chw",
    ) -> None:
        check_choice("crop", crop, (None, "center", "random", "random_resized"))
        check_choice("interpolation", interpolation, ("nearest", "bilinear", "bicubic", "lanczos"))
        check_choice("channels", channels, ("rgb", "bgr", "gray"))
        check_choice("layout", layout, ("chw", "hwc"))
        kind = _dtype(dtype)
        if isinstance(flip, bool) or not isinstance(flip, int | float) or not 0 <= flip <= 1:
            raise ValueError(f"flip must be a probability such as 0.5, not {flip!r}")
        if kind == np.uint8 and (mean is not None or std is not None):
            raise ValueError("mean and std need a float dtype: uint8 output is unscaled")
        depth = 1 if channels == "gray" else 3
        self._resize = None if resize is None else check_count("resize", resize, 1)
        self._crop = crop
        self._flip = flip
        self._output = Output(
            size=_size(size),
            filter=Image.Resampling[interpolation.upper()],
            channels=channels,
            mean=_per_channel("mean", 0.0 if mean is None else mean, depth),
            std=_per_channel("std", 1.0 if std is None else std, depth),
            dtype=kind,
            planar=layout == "chw",
        )
        if 0 in self._output.std:
            raise ValueError(f"std must not be zero, but it is {std!r}")

    def __call__(self, image: Image.Image) -> NDArray[Any]:
        source, view = self._plan(grey_or_rgb(image))
        kernel, output = choose_kernel(), self._output
        if isinstance(kernel, str):
            return output.render(as_image(source), view)
        out = np.empty(output.shape, output.dtype)
        kernel.render(output, [kernel.picture(source, view)], out[None], 0)
        return out

    def __repr__(self) -> str:
        out = self._output
        scaling = "" if out.dtype == np.uint8 else f"mean={out.mean}, std={out.std}, "
        return (
            f"{type(self).__name__}({out.size[::-1]}, resize={self._resize}, crop={self._crop!r}, "
            f"flip={self._flip}, interpolation={out.filter.name.lower()!r}, "
            f"channels={out.channels!r}, {scaling}dtype={out.dtype.name!r}, "
            f"layout={'chw' if out.planar else 'hwc'!r})"
        )

    def _plan(self, image: Image.Image | Pixels) -> tuple[Image.Image | Pixels, View]:
        """Make the random choices, and do with Pillow the rare steps that a view cannot hold."""
        output, crop, size = self._output, self._crop, image.size
        if 0 in size:
            raise ValueError("the image has no pixels")
        if output.channels == "gray" and image.mode != "L":
            image = as_image(image).convert("L")
        scaled = size if self._resize is None else geometry.with_shorter_side(size, self._resize)
        flip = self._flip == 1
        if crop in ("random", "random_resized") or 0 < self._flip < 1:
            rng = sample_rng()
            flip = rng.random() < self._flip

        if crop == "random":
            corner = geometry.random_corner(scaled, output.size, rng)
            return image, View((0, 0, *size), scaled, corner, flip)
        if crop == "center":
            x, y = geometry.centre_corner(scaled, output.size)
            if scaled[0] >= output.size[0] and scaled[1] >= output.size[1]:
                return image, View((0, 0, *size), scaled, (x, y), flip)
        if scaled != size:
            image = as_image(image).resize(scaled, output.filter)
        if crop == "center":  # too small, so Pillow pads it with black
            image = as_image(image).crop((x, y, x + output.size[0], y + output.size[1]))
        box = geometry.random_box(scaled, rng) if crop == "random_resized" else (0, 0, *image.size)
        return image, View(box, output.size, (0, 0), flip)


def _size(size: Any) -> geometry.Size:
    sides = list(size) if np.ndim(size) else [size, size]
    if len(sides) != 2:
        raise ValueError(f"size must be one number or (height, width), not {size!r}")
    return check_count("size", sides[1], 1), check_count("size", sides[0], 1)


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
