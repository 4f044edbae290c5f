"""In a worker, an image stays lazy through `load`, enhancers, padding and the resize of a box."""

import io
import random
from functools import partial
from math import inf

import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from dataloader.core.extension import native
from dataloader.fusion.lazy import canvas as canvas_module
from dataloader.fusion.lazy.pending import Derived
from dataloader.fusion.patience import Patience
from tests.helpers import PILLOW, examples
from tests.images import noise
from tests.in_a_worker import compare, in_a_worker

ENHANCERS = [
    ImageEnhance.Brightness,
    ImageEnhance.Color,
    ImageEnhance.Contrast,
    ImageEnhance.Sharpness,
]
COLOURS = [0, 114, "white", "red", (0, 0, 0), (9, 8, 7), (9, 8, 7, 6), 0x010203, None, "nothing"]


@pytest.fixture(autouse=True)
def built(needs):
    needs(native is not None, "the readers")
    if PILLOW < (11,):
        pytest.skip("images are lazy from Pillow 11 on")


def photo(size=(150, 120), mode="RGB", format="JPEG", orientation=1, **options):
    exif = Image.Exif()
    exif[274] = orientation
    noise(*size, mode).save(file := io.BytesIO(), format, exif=exif, **options)
    return file.getvalue()


def side(rng):
    return rng.choice([rng.randint(1, 30), rng.randint(97, 200), rng.randint(97, 200)])


def factor(rng):
    return rng.choice([0, 1, 2, -0.5, 1e7, rng.uniform(0, 2), rng.uniform(0, 2)])


def drawn_on(image, rng):
    ImageDraw.Draw(image).line((0, 0, 90, rng.randint(0, 90)), fill=200)
    return image


def poked(image, rng):
    pixels = image.load()
    pixels[0, 0] = pixels[image.width - 1, image.height - 1]
    return image


def loaded(image, rng):
    image.load()
    return image


def enhanced(image, rng):
    enhancer = rng.choice(ENHANCERS)(image)
    if rng.random() < 0.15:
        drawn_on(rng.choice([image, enhancer.degenerate]), rng)
    if rng.random() < 0.1:
        enhancer.image = image.transpose(0)
    results = [enhancer.enhance(factor(rng)) for _ in range(rng.choice([1, 1, 2]))]
    return enhancer.degenerate if rng.random() < 0.1 else results[-1]


def pasted(image, rng):
    mode = rng.choice([image.mode] * 5 + ["L", "RGB"])
    canvas = Image.new(mode, (side(rng), side(rng)), rng.choice(COLOURS))
    held = rng.choice([None, None, None, Image.Image.load, ImageDraw.Draw, Image.Image.copy])
    held = held and held(canvas)
    for _ in range(rng.choice([1, 1, 1, 2])):
        left, top = rng.randint(-160, 160), rng.randint(-130, 130)
        corners = left, top, left + image.width, top + image.height + (rng.random() < 0.2)
        box = rng.choice([None, (left, top), (left // 9, top // 9), [left, top], corners, (0.5, 1)])
        canvas.paste(image, box, *[image.convert("L")] * (rng.random() < 0.1))
    if rng.random() < 0.3:
        drawn_on(image, rng)
    if isinstance(held, Image.Image):
        return rng.choice([held, canvas])
    if isinstance(held, ImageDraw.ImageDraw):
        held.point((0, 0), 77)
    elif held is not None:
        held[0, 0] = held[canvas.width // 2, canvas.height // 2]
    return canvas


def boxed(image, rng):
    def ends(length):
        some = [rng.uniform(0, length), rng.randint(0, length), rng.uniform(-1, length + 1)]
        return sorted(rng.sample([0, length, *some], 2))

    (left, right), (top, bottom) = ends(image.width), ends(image.height)
    width = rng.choice([side(rng), side(rng), image.width, max(round(right - left), 1)])
    height = rng.choice([side(rng), side(rng), image.height, max(round(bottom - top), 1)])
    return image.resize((width, height), rng.randrange(5), box=(left, top, right, bottom))


STEPS = [
    *(drawn_on, poked, loaded, enhanced, enhanced, pasted, pasted, boxed, boxed),
    lambda image, rng: ImageOps.exif_transpose(image),
    lambda image, rng: ImageOps.expand(image, (rng.randint(-3, 40), 5), rng.choice(COLOURS)),
    lambda image, rng: ImageOps.fit(
        image, (side(rng), side(rng)), rng.randrange(4), rng.random() / 3
    ),
    lambda image, rng: ImageOps.pad(image, (side(rng), side(rng)), color=rng.choice(COLOURS)),
    lambda image, rng: image.convert(rng.choice(["L", "RGB", "RGB"])),
    lambda image, rng: image.crop((3, 5, side(rng) + 3, side(rng) + 5)),
    lambda image, rng: image.transpose(rng.randrange(7)),
]


def story(data, seed):
    rng = random.Random(seed)
    images = [Image.open(io.BytesIO(data))]
    for _ in range(rng.randint(1, 4)):
        images.append(rng.choice(STEPS)(rng.choice([images[-1]] * 3 + images), rng))
    return images[::-1]


@pytest.mark.parametrize("kernel", ["auto", "portable"], indirect=True)
def test_any_steps_give_pillows_images_and_errors(kernel, monkeypatch):
    monkeypatch.setattr(canvas_module, "_patience", Patience(inf, 0))
    files = [
        *(photo(mode=mode, orientation=turn) for mode in ("L", "RGB") for turn in (1, 6)),
        *(photo(mode=mode, format="PNG") for mode in ("L", "RGB", "P", "RGBA")),
        photo(size=(100, 330), icc_profile=b"profile"),
        photo(format="PNG", transparency=(0, 0, 0)),
        photo()[:-900],
    ]

    def check():
        for seed in range(examples(6000)):
            compare(partial(story, files[seed % len(files)], seed), about=seed)

    in_a_worker(check)


def squared(image):
    canvas = Image.new("RGB", (160, 160), (122, 116, 104))
    canvas.paste(image, (0, 20))
    return canvas


@pytest.mark.parametrize(
    "step",
    [
        partial(loaded, rng=None),
        lambda image: loaded(image.convert("RGB"), None),
        ImageOps.exif_transpose,
        *(lambda image, kind=kind: kind(image.convert("RGB")).enhance(1.4) for kind in ENHANCERS),
        lambda image: ImageOps.expand(image.convert("RGB"), 9, "grey"),
        lambda image: ImageOps.fit(image, (99, 99)),
        lambda image: ImageOps.pad(image, (199, 199)),
        lambda image: squared(image.convert("RGB")),
        lambda image: image.resize((50, 50), box=(0.5, 3, 70.25, 80)),
    ],
)
def test_nothing_is_decoded_before_the_pixels_are_used(step):
    def check():
        made = step(Image.open(io.BytesIO(photo(orientation=6))))
        content = vars(made)["_lazy"][0].content
        while isinstance(content, Derived):
            content = content.parent.content
        return type(content).__name__

    assert in_a_worker(check) == "SoundFile"
