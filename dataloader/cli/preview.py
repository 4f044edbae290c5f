"""Draw a labelled contact sheet."""

import argparse
import math
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from dataloader.cli import common, inputs
from dataloader.cli.common import Findings
from dataloader.cli.flags import with_flags
from dataloader.cli.output import refuse_to_overwrite, replacing
from dataloader.core.errors import ImageError
from dataloader.core.progress import progress
from dataloader.index.box_column import Boxes
from dataloader.index.columns import Paths, label_at
from dataloader.index.result import Index
from dataloader.pixels.plan import require_few_pixels
from dataloader.vision import ImageList, Preprocess

_GAP = 6
_CAPTION = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    inputs.add_arguments(parser)
    parser.add_argument("-o", "--output", default="sheet.png", metavar="IMAGE")
    parser.add_argument("-n", "--count", type=common.positive, default=24, help="of images")
    parser.add_argument("--size", type=common.positive, default=160, help="of each, in pixels")
    parser.add_argument("--augment", action="store_true", help="a random resized crop and a flip")
    parser.add_argument("--seed", type=int, default=0, help="chooses the rows and the crops")
    parser.add_argument("--font", help="a TrueType file, for labels in other scripts")


def run(arguments: argparse.Namespace) -> Findings:
    refuse_to_overwrite(arguments.output, [*arguments.inputs, arguments.font])
    side = arguments.size
    transform = None
    if arguments.augment:
        transform = Preprocess(side, crop="random_resized", flip=0.5, dtype="uint8", layout="hwc")
    images = inputs.open_images(arguments, transform)
    refuse_to_overwrite(arguments.output, inputs.files_of(images))
    np.random.seed(arguments.seed)
    rows = sorted(np.random.permutation(len(images))[: arguments.count].tolist())
    font = ImageFont.truetype(arguments.font, 11) if arguments.font else ImageFont.load_default()

    columns = min(len(rows), math.ceil(math.sqrt(len(rows) * 1.5)))
    step = side + _GAP, side + _CAPTION + _GAP
    size = columns * step[0] + _GAP, math.ceil(len(rows) / columns) * step[1] + _GAP
    require_few_pixels(size, "the sheet would have")
    sheet = Image.new("RGB", size, "white")
    bad = []
    draw = ImageDraw.Draw(sheet)
    index = inputs.index_of(images)
    is_list = isinstance(images, ImageList)
    lines = index.lines
    is_masked = isinstance(index.targets, Paths)
    has_boxes = isinstance(index.targets, Boxes)
    for place, row in enumerate(progress(([r] for r in rows), len(rows), "drawing")):
        x = _GAP + place % columns * step[0]
        y = _GAP + place // columns * step[1]
        label = label_at(index.targets, row)
        try:
            sample = images[row]
            sheet.paste(_tile(sample, is_masked, has_boxes, side), (x, y))
            label = sample[1] if isinstance(sample, tuple) and not is_list else label
        except ImageError as error:
            bad.append({"line": error.line, "path": error.path, "error": with_flags(error)})
            draw.rectangle((x, y, x + side - 1, y + side - 1), "#fdd", "red")
            draw.text((x + 4, y + 4), _fit("cannot be loaded", font, side - 8), "red", font)
        source = os.path.basename(index.paths[row])
        if is_list:
            source = f"{index._unit} {lines[row]}: {source}"
        draw.text((x, y + side + 2), _fit(_caption(index, label), font, side), "black", font)
        draw.text((x, y + side + 15), _fit(source, font, side), "#666", font)
    with replacing(arguments.output) as file:
        sheet.save(file)
    return {
        "ok": not bad,
        "output": arguments.output,
        "lines": [lines[r] for r in rows],
        "bad": bad,
    }


def _tile(sample: Any, masked: bool, has_boxes: bool, side: int) -> Image.Image:
    picture = sample[0] if isinstance(sample, tuple) else sample
    image = picture if isinstance(picture, Image.Image) else Image.fromarray(picture)
    if masked:
        ids = np.asarray(sample[1], np.int64)
        colours = Image.fromarray((ids[..., None] * [211, 97, 41] % 256).astype(np.uint8))
        image = Image.composite(colours, image, Image.fromarray((ids != 0) * np.uint8(140)))
    scale = side / max(image.size)
    image = image.resize((max(round(image.width * scale), 1), max(round(image.height * scale), 1)))
    for box in sample[1]["boxes"] if has_boxes else ():
        ImageDraw.Draw(image).rectangle((box * scale).tolist(), outline="red")
    return ImageOps.pad(image, (side, side), color="#eee")


def _caption(index: Index, label: Any) -> str:
    if isinstance(index.targets, Paths):
        return os.path.basename(str(label))
    if isinstance(index.targets, Boxes):
        numbers = dict.fromkeys(label["labels"].tolist())
        return ", ".join(index.classes[n] if index.classes else str(n) for n in numbers)
    if index._has_tags and index.classes:
        return ", ".join(index.classes[number] for number in np.flatnonzero(label))
    if isinstance(label, np.ndarray) and label.dtype.kind in "biuf":
        return " ".join(f"{value:g}" for value in label.flat[:100])
    if index.classes and label in range(len(index.classes)):
        return index.classes[int(label)]
    return "" if label is None else str(label)


def _fit(text: str, font: Any, width: int) -> str:
    text = " ".join(text.encode("utf-8", "replace").decode().split())[:200]
    if font.getlength(text) <= width:
        return text
    while text and font.getlength(f"{text}...") > width:
        text = text[:-1]
    return f"{text}..."


def describe(result: Findings) -> Iterator[str]:
    yield from (problem["error"] for problem in result["bad"])
    yield f"drew {len(result['lines'])} images in {result['output']}"
