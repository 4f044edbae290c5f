"""The C code's colour operations, filters and warps give Pillow's pixels."""

import functools
import math
import random

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

from dataloader import Loader, open_image
from dataloader.core.extension import native
from dataloader.pixels import effects
from dataloader.pixels.choosing import choose_kernel
from dataloader.pixels.images import as_image
from dataloader.pixels.ops import EFFECTS, Effect, colour, filters, geometry, warps
from dataloader.pixels.plan import Plan
from tests.helpers import examples, needs_lazy_images, slow
from tests.images import noise

pytestmark = pytest.mark.parametrize("kernel", ["auto", "narrow", "portable"], indirect=True)


def run(image, *operations):
    plan = Plan(image.size, image.mode)
    plan.extend(operations)
    return as_image(choose_kernel().run(image, plan))


def is_native(operation, size):
    return effects.effects_for(operation, size, choose_kernel()) is not None


def check(image, *operations):
    """A grey image stands for an RGB one here, as a grey file does in a transform."""
    expected = image.convert("RGB")
    for operation in operations:
        expected = operation.apply(expected).convert("RGB")
    ours = run(image, *operations).convert("RGB")
    assert (ours.size, ours.tobytes()) == (expected.size, expected.tobytes()), (image, operations)


def test_every_operation_passes_its_trials(kernel):
    # torch's blur depends on the machine and on earlier shapes, and has tests of its own.
    pillows = [kind for kind in EFFECTS if kind.__module__.startswith("dataloader.pixels.")]
    assert pillows
    for kind in pillows:
        assert is_native(EFFECTS[kind].trials[0], (30, 30)), kind


def table_of(function):
    return colour.MapLevels(function(Image.frombytes("L", (256, 1), bytes(range(256)))).tobytes())


@functools.cache
def colours(step):
    """With a step of 1, these are all 2^24."""
    numbers = np.arange(0, 1 << 24, step, dtype="<u4")
    return Image.frombytes("RGB", (256, len(numbers) // 256), numbers.tobytes(), "raw", "RGBX")


FACTORS = (0, 0.1, 0.37, 1, 1.4, 1.9, -0.6, 300)
SOLARIZE = functools.partial(ImageOps.solarize, threshold=77)
POSTERIZE = functools.partial(ImageOps.posterize, bits=3)


@pytest.mark.parametrize("step", [251, slow(1)])
@pytest.mark.parametrize(
    "operations",
    [
        *(list(map(kind, FACTORS)) for kind in (colour.Brightness, colour.Contrast)),
        list(map(colour.Saturation, FACTORS)),
        [colour.Hue(shift) for shift in (0, 1, 2, 25, 43, 127, -1, -25, -127)],
        [colour.Grayscale(), colour.Equalize(), colour.Autocontrast()],
    ],
    ids=lambda operations: type(operations[0]).__name__,
)
def test_colour_operations_on_every_colour(kernel, operations, step):
    for operation in operations:
        assert is_native(operation, (1, 1))
        check(colours(step), operation)


@pytest.mark.parametrize("step", [251, slow(1)])
@pytest.mark.parametrize("function", [SOLARIZE, POSTERIZE, ImageOps.invert])
def test_tables_on_every_colour(kernel, function, step):
    assert run(colours(step), table_of(function)).tobytes() == function(colours(step)).tobytes()


@pytest.mark.slow
def test_every_shift_of_every_hue(kernel):
    """One colour for each pair of saturation and value is turned to every hue."""
    hsv = np.asarray(colours(1).convert("HSV")).reshape(-1, 3).astype(np.int32)
    _, firsts = np.unique(hsv[:, 1] * 256 + hsv[:, 2], return_index=True)
    image = Image.fromarray(np.asarray(colours(1)).reshape(-1, 3)[firsts][None])
    for shift in range(256):
        check(image, colour.Hue(shift))


def random_image(rng):
    width, height = (rng.choice([1, 2, 3, rng.randint(1, 20), rng.randint(1, 150)]) for _ in "xy")
    image = noise(width, height, rng.choice(["L", "RGB", "RGB"]), rng.randrange(99))
    if rng.random() < 0.3:  # Flat areas give results that are exactly whole levels.
        image = image.resize((2, 2)).resize(image.size, rng.choice([0, 2]))
    return image


def random_fill(rng):
    return rng.choice([(0, 0, 0), (128,) * 3, tuple(rng.randbytes(3))])


def random_affine(rng, size):
    def number(scale):
        return rng.choice([rng.uniform(-scale, scale), rng.randint(-10, 10) * scale / 10])

    cos, sin = math.cos(angle := number(math.pi)), math.sin(angle)
    shears = (1, number(1), 0, 1), (1, 0, number(1), 1)
    zoom, wild = (number(2), 0, 0, number(2)), [number(rng.choice([2, 900])) for _ in range(4)]
    linear = rng.choice([(cos, sin, -sin, cos), (1, 0, 0, 1), *shears, zoom, wild])
    shifts = [rng.choice([0, number(5), number(side)]) for side in size]
    matrix = (*linear[:2], shifts[0], *linear[2:], shifts[1])
    sides = rng.choice([size, (rng.randint(1, 90), rng.randint(1, 90))])
    return warps.Affine(sides, matrix, rng.choice([0, 2, 3]), random_fill(rng))


def random_pad(rng, size):
    margins = tuple(rng.choice([0, 1, rng.randint(0, 40)]) for _ in range(4))
    return warps.Pad(margins, rng.choice(warps.PAD_MODES), random_fill(rng))


def random_blur(rng, size):
    radius = rng.choice(
        [0, 1, 2, 1e-9, rng.uniform(0, 2.5), rng.uniform(0, 2.5), rng.uniform(0, 35)]
    )
    return filters.Blur(radius, rng.random() < 0.7)


SPATIAL = {
    "affine": random_affine,
    "pad": random_pad,
    "turn": lambda rng, _: warps.Transpose(Image.Transpose(rng.randrange(7))),
    "blur": random_blur,
    "sharpness": lambda rng, _: filters.Sharpness(rng.choice([0, 1, rng.uniform(-1, 3)])),
}
OTHERS = [
    lambda rng, _: rng.choice([colour.Brightness, colour.Contrast])(rng.uniform(0, 2)),
    lambda rng, _: rng.choice(
        [colour.Saturation(rng.uniform(0, 2)), colour.Hue(rng.randrange(256))]
    ),
    lambda rng, _: rng.choice([colour.Equalize(), colour.Autocontrast(), colour.Grayscale()]),
    lambda rng, _: colour.MapLevels(rng.randbytes(rng.choice([256, 768]))),
    lambda rng, _: geometry.Crop((rng.randint(-3, 9), rng.randint(-3, 9), 30, rng.randint(1, 30))),
    lambda rng, _: geometry.Resize((rng.randint(1, 40), rng.randint(1, 40)), rng.randrange(4)),
    lambda rng, _: geometry.HorizontalFlip(),
]


@pytest.mark.parametrize("family", SPATIAL)
def test_spatial_operations_down_to_one_pixel(kernel, family):
    rng, count, done_natively = random.Random(0), examples(3000), 0
    for _ in range(count):
        image = random_image(rng)
        check(image, operation := SPATIAL[family](rng, image.size))
        done_natively += is_native(operation, image.size)
    assert done_natively > count / 2


def test_any_chain_of_operations(kernel):
    rng = random.Random(1)
    for _ in range(examples(3000)):
        image, operations = random_image(rng), []
        size = image.size
        for make in rng.choices([*SPATIAL.values(), *OTHERS, *OTHERS[:4]], k=rng.randint(1, 7)):
            operations.append(make(rng, size))
            size = operations[-1].output_size(size)
        check(image, *operations)


@pytest.mark.parametrize(
    "effect",
    [
        Effect("unheard of", (4, 4)),
        Effect("hue", (5, 4), (1,)),
        Effect("hue", (4, 4), (math.nan,)),
        Effect("table", (4, 4), data=bytes(255)),
        Effect("box blur", (4, 4), (33,)),
        Effect("gaussian blur", (4, 4), (math.inf,)),
        Effect("pick", (2, 2), data=bytes(31)),
        Effect("nearest", (4, 4), (1e300,)),
        Effect("bicubic", (0, 4)),
        Effect("convolve", (5, 4)),
        Effect("convolve", (4, 4), data=np.float32(-1).tobytes()),
    ],
    ids=lambda effect: effect.name,
)
def test_the_c_code_refuses_wrong_effects(kernel, effect):
    with pytest.raises(ValueError, match="effect"):
        choose_kernel().pixels(noise(4, 4), geometry.View.whole((4, 4)), [effect])


class Smoothed:
    def __init__(self, path):
        self.path = path

    def __len__(self):
        return 4

    def __getitem__(self, row):
        image = open_image(self.path).convert("RGB").rotate(10, Image.Resampling.BILINEAR)
        return np.asarray(ImageEnhance.Sharpness(image).enhance(2).transpose(1))


@needs_lazy_images
def test_an_operation_that_differs_turns_itself_off(kernel, tmp_path, monkeypatch):
    noise(40, 30).save(path := tmp_path / "a.png")
    expected = Smoothed(path)[0]
    describe, trials = EFFECTS[warps.Affine]

    def wrong(affine, size):
        return [each._replace(fill=(1, 1, 1)) for each in describe(affine, size)]

    monkeypatch.setitem(EFFECTS, warps.Affine, EFFECTS[warps.Affine]._replace(describe=wrong))
    monkeypatch.setattr(effects._try_effects, "outcomes", {})
    loader = Loader(Smoothed(path), 2)
    assert all(np.array_equal(batch[0], expected) for batch in loader)
    assert loader.stats().turned_off == (f"Affine (Pillow {Image.__version__})",)
    assert "turned off, as trial images differ: Affine" in str(loader.stats())
    assert not is_native(trials[0], (9, 9)) and is_native(filters.Sharpness(1), (9, 9))


def test_a_whole_recipe_is_one_call(kernel, monkeypatch):
    operations = [
        geometry.Resize((20, 20), 3),
        colour.Contrast(1.2),
        filters.Blur(1),
        colour.Hue(9),
    ]
    check(noise(40, 30), *operations)
    calls, pixels = [], native.pixels
    monkeypatch.setattr(native, "pixels", lambda *given: calls.append(1) or pixels(*given))
    run(noise(40, 30), *operations)
    assert len(calls) == 1
