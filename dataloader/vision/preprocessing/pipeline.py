"""What a `Preprocess` does to one image, as operations."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dataloader.core.context import SampleContext
from dataloader.core.context import rng as sample_rng
from dataloader.core.sizes import Size
from dataloader.core.stored import stored_value
from dataloader.core.trials import Trial
from dataloader.core.unsupported import Unsupported
from dataloader.pixels.crops import CropKind, CropStep, draw_crops
from dataloader.pixels.kernel import PassLayout, layout_of
from dataloader.pixels.ops.colour import Grayscale
from dataloader.pixels.ops.geometry import Crop, HorizontalFlip, Resize, centre_box
from dataloader.pixels.output import Form, Output
from dataloader.pixels.plan import Plan
from dataloader.pixels.view import Box

Range = tuple[float, float]
# These make the Inception crop.
SCALE = (0.08, 1.0)
RATIO = (3 / 4, 4 / 3)


@dataclass(frozen=True)
class PreprocessPipeline:
    """The `Pipeline` of a `Preprocess`."""

    size: Size
    resize: int | None
    crop: str | None
    flip: float
    filter: Image.Resampling
    channels: str
    output: Output
    draft: Size | None = None
    scale: Range = SCALE
    ratio: Range = RATIO
    uses_globals = False

    def __reduce__(self) -> tuple[Any, ...]:
        fields = {
            "size": self.size,
            "resize": self.resize,
            "crop": self.crop,
            "flip": self.flip,
            "interpolation": self.filter.name,
            "channels": self.channels,
            "dtype": self.output.dtype.name,
            "mean": self.output.mean,
            "std": self.output.std,
            "layout": "chw" if self.output.planar else "hwc",
            "draft": self.draft,
            "scale": self.scale,
            "ratio": self.ratio,
        }
        return stored_value("steps of Preprocess", fields)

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

    def draws_in_c(
        self, context: SampleContext
    ) -> Callable[[list[PassLayout]], list[PassLayout]] | None:
        return functools.partial(self._draw_many, context) if _try_draws() is None else None

    def _draw_many(self, context: SampleContext, layouts: list[PassLayout]) -> list[PassLayout]:
        steps = [CropStep.flip(self.flip)]
        if self.crop in ("random", "random_resized"):
            kind = CropKind.CROP_V1 if self.crop == "random" else CropKind.RESIZED_CROP
            numbers = _crop_numbers(self.scale, self.ratio)
            steps.append(CropStep(kind, self.size, numbers, self.filter))
        stream = context.stream_id()
        return draw_crops(tuple(steps), None, stream, layouts) if max(stream) < 2**63 else []


@Trial
def _try_draws() -> Unsupported | None:
    """NumPy does not promise that its generator gives the same numbers in every release."""
    pipeline = PreprocessPipeline(
        size=(8, 8),
        resize=None,
        crop="random_resized",
        flip=0.5,
        filter=Image.Resampling.BILINEAR,
        channels="gray",
        output=output_of(
            np.dtype(np.uint8), mean=(0.0,), std=(1.0,), layout="chw", channels="gray"
        ),
    )
    size = 999, 777
    plans = [Plan(size, "L") for _ in range(8)]
    layouts = [layout_of(size, plan) for plan in plans]
    with SampleContext(seed=2**40 + 1, seed_age=2, position=3) as context:
        found = [layout.view for layout in pipeline._draw_many(context, layouts)]
        for plan in context.walk(plans):
            pipeline.apply_random(plan)
    if found != [plan.view.as_bytes() for plan in plans]:
        return Unsupported("NumPy draws other numbers")
    return None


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
    size: Size, rng: np.random.Generator, scale: Range = SCALE, ratio: Range = RATIO
) -> Box:
    (width, height) = size
    (least, more, middle, spread) = _crop_numbers(scale, ratio)
    for _ in range(10):
        area = width * height * (least + more * rng.random())
        aspect = middle * spread ** (2 * rng.random() - 1)
        window = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < window[0] <= width and 0 < window[1] <= height:
            return _place_at_random(size, window, rng)
    # No draw has fitted, so this takes the largest central box that has an allowed aspect.
    widest = max(round(height * ratio[1]), 1)
    highest = max(round(width / ratio[0]), 1)
    window = min(width, widest), min(height, highest)
    return ((width - window[0]) // 2, (height - window[1]) // 2, *window)


def output_of(
    dtype: np.dtype[Any],
    mean: tuple[float, ...],
    std: tuple[float, ...],
    layout: str,
    channels: str,
) -> Output:
    levels: NDArray[Any] = np.arange(256, dtype=np.float32)[None].repeat(len(mean), axis=0)
    if dtype != np.uint8:
        levels = (levels / 255 - np.array([mean], np.float32).T) / np.array([std], np.float32).T
    return Output(
        table=levels.astype(dtype).tobytes(),
        dtype=dtype,
        mean=mean,
        std=std,
        planar=layout == "chw",
        bgr=channels == "bgr",
    )


def pipeline_from_stored(fields: dict[str, Any]) -> PreprocessPipeline:
    output = output_of(
        dtype=np.dtype(fields["dtype"]),
        mean=fields["mean"],
        std=fields["std"],
        layout=fields["layout"],
        channels=fields["channels"],
    )
    return PreprocessPipeline(
        size=fields["size"],
        resize=fields["resize"],
        crop=fields["crop"],
        flip=fields["flip"],
        filter=Image.Resampling[fields["interpolation"]],
        channels=fields["channels"],
        output=output,
        draft=fields["draft"],
        scale=fields["scale"],
        ratio=fields["ratio"],
    )
