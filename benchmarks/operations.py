"""Microseconds for each image operation, ours beside Pillow's, on one core.

Both take the same 224x224 RGB photos from memory and give new pixels. They take turns, and a figure
is the median over the photos and the turns.
"""

import argparse
import math
import statistics
import time

import torch
from PIL import Image, ImageOps
from torchvision.transforms import functional

from benchmarks.workloads import SIZE, Work
from dataloader.integrations.torchvision.blur import TorchBlur
from dataloader.vision.decode import as_image
from dataloader.vision.ops import colour, filters, warps
from dataloader.vision.plan import Plan
from dataloader.vision.trials import choose_kernel

PHOTOS, TURNS = 20, 7
COS, SIN = math.cos(0.3), math.sin(0.3)
MATRICES = {
    "Rotate": (COS, SIN, -28, -SIN, COS, 38),
    "Shear": (1, 0.27, 0, 0, 1, 0),
    "Translate": (1, 0, 20.4, 0, 1, 0),
}


def table(function):
    levels = function(Image.frombytes("L", (256, 1), bytes(range(256)))).tobytes()
    return [colour.Table(levels)], function


def defined(*operations):
    def theirs(image):
        for operation in operations:
            image = operation.apply(image)
        return image

    return operations, theirs


# Each has our operations, and the function that users call for the same pixels.
CASES = {
    "Brightness": defined(colour.Brightness(1.3)),
    "Contrast": defined(colour.Contrast(1.3)),
    "Saturation": defined(colour.Saturation(1.3)),
    "Hue": ([colour.Hue(25)], lambda image: functional.adjust_hue(image, 0.1)),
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index", help="an index file of photos")
    paths, _ = Work("photos", parser.parse_args().index).rows()
    images = [Image.open(path).convert("RGB").resize((SIZE, SIZE)) for path in paths[:PHOTOS]]
    torch.set_num_threads(1)
    kernel = choose_kernel()

    print("| Microseconds | dataloader | Pillow | Ours is | Pixels |\n|---|---|---|---|---|")
    for name, (operations, theirs) in CASES.items():

        def ours(image, operations=operations):
            plan = Plan(image.size, image.mode)
            plan.extend(operations)
            return kernel.run(image, plan)

        equal = all(as_image(ours(each)).tobytes() == theirs(each).tobytes() for each in images)
        times = {ours: [], theirs: []}
        for function, image in ((f, each) for _ in range(TURNS) for f in times for each in images):
            start = time.perf_counter()
            function(image)
            times[function].append(time.perf_counter() - start)
        mine, other = (statistics.median(each) * 1e6 for each in times.values())
        verdict = "Equal" if equal else "DIFFER"
        print(f"| {name} | {mine:,.0f} | {other:,.0f} | {other / mine:.1f}x | {verdict} |")


if __name__ == "__main__":
    main()
