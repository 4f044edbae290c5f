"""Microseconds for each image operation, ours beside Pillow's, on one core.

Both take the same 224x224 RGB photos from memory and give new pixels. They take turns, and a figure
is the median over the photos and the turns.
"""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from PIL import Image, ImageOps
from torchvision.transforms import functional

from benchmarks.equality import verdict
from benchmarks.harness import Table, take_turns, timed
from benchmarks.workloads import SIZE, listing
from dataloader.pixels.choosing import choose_kernel
from dataloader.pixels.images import as_image
from dataloader.pixels.ops import colour, filters, warps
from dataloader.pixels.plan import Plan
from dataloader.translators.torchvision.blur import TorchBlur

PHOTOS = 20
COS = math.cos(0.3)
SIN = math.sin(0.3)
MATRICES = {
    "Rotate": (COS, SIN, -28, -SIN, COS, 38),
    "Shear": (1, 0.27, 0, 0, 1, 0),
    "Translate": (1, 0, 20.4, 0, 1, 0),
}


@dataclass(frozen=True)
class Pair:
    """These are our operations, and the function that users call for the same pixels."""

    operations: Sequence
    theirs: Callable


def table(function):
    levels = function(Image.frombytes("L", (256, 1), bytes(range(256)))).tobytes()
    return Pair([colour.MapLevels(levels)], function)


def defined(*operations):
    def theirs(image):
        for operation in operations:
            image = operation.apply(image)
        return image

    return Pair(operations, theirs)


PAIRS = {
    "Brightness": defined(colour.Brightness(1.3)),
    "Contrast": defined(colour.Contrast(1.3)),
    "Saturation": defined(colour.Saturation(1.3)),
    "Hue": Pair([colour.Hue(25)], lambda image: functional.adjust_hue(image, 0.1)),
    "Greyscale": defined(colour.Grayscale()),
    "Solarize": table(ImageOps.solarize),
    "Posterize": table(lambda image: ImageOps.posterize(image, 4)),
    "Invert": table(ImageOps.invert),
    "Equalize": defined(colour.Equalize()),
    "Autocontrast": defined(colour.Autocontrast()),
    "Contrast, brightness and equalize, as one table": defined(
        colour.Contrast(1.3), colour.Brightness(0.8), colour.Equalize()
    ),
    "Sharpness": defined(filters.Sharpness(1.3)),
    "Pillow's Gaussian blur, radius 1.5": defined(filters.Blur(1.5)),
    "torchvision's Gaussian blur, 23x23, sigma 1.5": defined(TorchBlur((23, 23), 1.5, False)),
    **{
        f"{name}, {Image.Resampling(filter).name.lower()}": defined(
            warps.Affine((SIZE, SIZE), matrix, filter)
        )
        for name, matrix in MATRICES.items()
        for filter in (0, 2, 3)
    },
    "Pad by 16, grey": defined(warps.Pad((16,) * 4, "constant", (128,) * 3)),
    "Pad by 16, reflect": defined(warps.Pad((16,) * 4, "reflect")),
    "Vertical flip": defined(warps.Transpose(Image.Transpose.FLIP_TOP_BOTTOM)),
}


def run_kernel(kernel, operations, image):
    plan = Plan(image.size, image.mode)
    plan.extend(operations)
    return kernel.run(image, plan)


def time_each(function, images):
    return [timed(function, image) for image in images]


def microseconds(figures):
    return statistics.median(seconds for turn in figures.values for seconds in turn) * 1e6


def run(settings):
    paths = listing(settings.photos).paths[:PHOTOS]
    images = [Image.open(path).convert("RGB").resize((SIZE, SIZE)) for path in paths]
    torch.set_num_threads(1)
    kernel = choose_kernel()
    results = Table("Microseconds", "dataloader", "Pillow", "Ours is", "Pixels")
    for name in settings.chosen(PAIRS):
        ours = partial(run_kernel, kernel, PAIRS[name].operations)
        theirs = PAIRS[name].theirs
        equal = all(as_image(ours(each)).tobytes() == theirs(each).tobytes() for each in images)
        contenders = {
            "ours": partial(time_each, ours, images),
            "theirs": partial(time_each, theirs, images),
        }
        seconds = take_turns(contenders, settings.turns or 7)
        mine = microseconds(seconds["ours"])
        other = microseconds(seconds["theirs"])
        results.row(name, f"{mine:,.0f}", f"{other:,.0f}", f"{other / mine:.1f}x", verdict(equal))
