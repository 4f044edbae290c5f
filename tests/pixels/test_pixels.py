"""The output equals plain Pillow and NumPy code, bit for bit."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image

from dataloader.pixels import choosing
from dataloader.pixels import kernel as driver
from dataloader.pixels.images import Pixels, as_image
from dataloader.pixels.ops.geometry import Crop, HorizontalFlip, Resize
from dataloader.pixels.plan import Plan
from dataloader.pixels.view import View
from dataloader.vision import Preprocess
from tests.helpers import apply_view
from tests.images import noise

FILTERS = ["nearest", "bilinear", "bicubic", "lanczos"]
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

sides = st.integers(1, 12) | st.integers(1, 90) | st.integers(1, 400)
sizes = st.tuples(sides, sides)


def by_reference(plan, image):
    for operation in plan.operations:
        image = operation.apply(image)
    return image


def plain(image, size, filter, resize, crop, flip, channels, normalize, dtype, layout):
    filter = Image.Resampling[filter.upper()]
    image = image.convert("RGB")
    if channels == "gray":
        image = image.convert("L")
    if resize:
        short = min(image.size)
        image = image.resize([int(resize * side / short) for side in image.size], filter)
    if crop:
        spare = [have - want for have, want in zip(image.size, size, strict=True)]
        x, y = (round(s / 2) if s > 0 else int(s / 2) for s in spare)
        image = image.crop((x, y, x + size[0], y + size[1]))
    image = image.resize(size, filter)
    if flip:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    array = np.atleast_3d(np.asarray(image))
    if channels == "bgr":
        array = array[..., ::-1]
    if dtype != "uint8":
        array = array.astype(np.float32) / 255
        if normalize:
            depth = array.shape[2]
            array = (array - np.float32(MEAN[:depth])) / np.float32(STD[:depth])
    return array.astype(dtype).transpose((2, 0, 1) if layout == "chw" else (0, 1, 2))


@settings(max_examples=400)
@given(
    source=sizes,
    mode=st.sampled_from(["L", "RGB", "L", "RGB", "1", "P", "LA", "RGBA", "CMYK", "YCbCr", "F"]),
    size=sizes,
    filter=st.sampled_from(FILTERS),
    resize=st.none() | st.integers(1, 60),
    crop=st.sampled_from([None, "center"]),
    flip=st.booleans(),
    channels=st.sampled_from(["rgb", "bgr", "gray"]),
    normalize=st.booleans(),
    dtype=st.sampled_from(["float32", "uint8", "float16"]),
    layout=st.sampled_from(["chw", "hwc"]),
)
def test_preprocess_equals_plain_code(kernel, source, mode, **case):
    depth = 1 if case["channels"] == "gray" else 3
    scaled = case["normalize"] and case["dtype"] != "uint8"
    transform = Preprocess(
        case["size"][::-1],
        interpolation=case["filter"],
        flip=float(case["flip"]),
        mean=MEAN[:depth] if scaled else None,
        std=STD[:depth] if scaled else None,
        **{key: case[key] for key in ("resize", "crop", "channels", "dtype", "layout")},
    )
    image = noise(*source, mode)
    found, expected = transform(image), plain(image, **case)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert found.flags.c_contiguous and found.flags.writeable
    assert found.tobytes() == expected.tobytes()


@pytest.mark.parametrize("kernel", ["auto", "narrow", "portable"], indirect=True)
def test_any_view_equals_pillows(kernel):
    """Boxes and windows anywhere, from memory of the exact size for the sanitizer to guard."""
    rng, chosen = np.random.default_rng(1), choosing.choose_kernel()

    def part(total):
        length = int(rng.integers(1, total + 1)) if rng.random() < 0.6 else total
        return int(rng.integers(total - length + 1)), length

    for _ in range(2500):
        width, height, *scaled = (int(2 ** rng.uniform(0, 8.5)) for _ in range(4))
        (left, w), (top, h) = part(width), part(height)
        scaled = [same if rng.random() < 0.1 else s for same, s in zip((w, h), scaled, strict=True)]
        (x, out_w), (y, out_h) = map(part, scaled)
        if rng.random() < 0.2:  # partly or wholly outside
            x, y = (int(at + rng.integers(-12, 13)) for at in (x, y))
        image, size = noise(width, height, str(rng.choice(["L", "RGB"]))), (out_w, out_h)
        flip, filter = rng.random() < 0.5, int(rng.integers(4))
        view = View((left, top, w, h), tuple(scaled), (x, y), size, flip, filter)
        output = Preprocess(1)._pipeline.output
        data = image.tobytes("raw", "L" if image.mode == "L" else "RGBX")
        out = np.empty((1, 3, out_h, out_w), output.dtype)
        chosen.render(output, [chosen.picture(Pixels(data, image.size, image.mode), view)], out, 0)
        assert np.array_equal(out[0], output.convert(apply_view(view, image))), (image, view)


@pytest.mark.parametrize("kernel", ["auto"], indirect=True)
def test_any_plan_equals_its_steps_one_by_one(kernel):
    rng, chosen, folded = np.random.default_rng(2), choosing.choose_kernel(), 0
    for _ in range(1500):
        start = image = noise(*rng.integers(1, 40, 2), str(rng.choice(["L", "RGB"])))
        plan = Plan(image.size, image.mode)
        for step in rng.integers(4, size=4):
            x, y, *size = rng.integers([-3, -3, 1, 1], [8, 8, 30, 30]).tolist()
            if step == 0:
                plan.add(HorizontalFlip())
                image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
            elif step == 1:
                plan.add(Resize(tuple(size), x % 4))
                image = image.resize(size, x % 4)
            else:
                plan.add(Crop((x, y, *size)))
                image = image.crop((x, y, x + size[0], y + size[1]))
        assert as_image(chosen.run(start, plan)) == by_reference(plan, start) == image
        folded += not plan.earlier
    assert folded > 100


@settings(max_examples=150)
@given(
    size=st.tuples(st.integers(2, 60), st.integers(2, 60)),
    dw=st.integers(-1, 40),
    off=st.integers(-1, 1),
)
@example(size=(9, 120), dw=-6, off=200)
def test_the_order_of_the_passes_on_its_border(kernel, size, dw, off):
    image = noise(size[0] + dw, max(1, size[1] + 2 * dw + off))
    found = Preprocess(size[::-1], dtype="uint8", layout="hwc")(image)
    assert np.array_equal(found, image.resize(size, Image.Resampling.BILINEAR))


@pytest.mark.parametrize("filter", FILTERS)
@pytest.mark.parametrize(
    "make",
    [
        lambda: noise(2300, 2100),  # in several of Pillow's blocks
        lambda: noise(3, 9000, "L"),
        lambda: noise(9000, 2),
        lambda: Image.fromarray(np.asarray(noise(28, 28, "L"))),  # maps NumPy's memory
    ],
)
def test_unusual_sources(kernel, make, filter):
    image = make()
    found = Preprocess(224, interpolation=filter, dtype="uint8", layout="hwc")(image)
    expected = image.convert("RGB").resize((224, 224), Image.Resampling[filter.upper()])
    assert np.array_equal(found, expected)


@pytest.mark.parametrize("kernel", ["auto"], indirect=True)
@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize(("width", "shift"), [(224, 0), (224, 4), (221, 0)])
def test_streamed_stores_at_any_alignment(kernel, mode, width, shift):
    transform, image = Preprocess((224, width), mean=MEAN, std=STD), noise(28, 28, mode)
    output, chosen = transform._pipeline.output, choosing.choose_kernel()
    size = 8 * 3 * 224 * width * 4
    raw = np.empty(size + 64, np.uint8)
    start = -raw.ctypes.data % 32 + shift
    out = raw[start : start + size].view(np.float32).reshape(8, 3, 224, width)
    assert out.nbytes >= driver._STREAM_FROM
    plan = Plan(image.size, mode)
    transform._pipeline.apply_fixed(plan)
    chosen.render(output, [chosen.picture(image, plan.view)] * 8, out, 0)
    assert (out == output.convert(by_reference(plan, image))).all()


@pytest.mark.parametrize("kernel", ["auto"], indirect=True)
@pytest.mark.parametrize(
    ("data", "view", "slots"),
    [
        (bytes(15), View((0, 0, 4, 4), (2, 2), (0, 0), (2, 2)), 1),
        (bytes(16), View((1, 0, 4, 4), (2, 2), (0, 0), (2, 2)), 1),
        (bytes(16), View((0, -1, 4, 4), (2, 2), (0, 0), (2, 2)), 1),
        (bytes(16), View((0, 0, 0, 4), (2, 2), (0, 0), (2, 2)), 1),
        (bytes(16), View((0, 0, 4, 4), (2, 2), (0, 2**31 - 1), (2, 2)), 1),
        (bytes(16), View((0, 0, 4, 4), (2, 2), (0, 0), (3, 2)), 1),
        (bytes(16), View((0, 0, 4, 4), (2, 2), (0, 0), (2, 2)), 0),
    ],
)
def test_the_extension_refuses_sizes_that_do_not_fit(kernel, data, view, slots):
    chosen, output = choosing.choose_kernel(), Preprocess(2)._pipeline.output
    out = np.empty((slots, 3, 2, 2), output.dtype)
    with pytest.raises(ValueError, match=r"wrong size|outside the image"):
        chosen.render(output, [chosen.picture(Pixels(data, (4, 4), "L"), view)], out, 0)


@pytest.mark.parametrize("kernel", ["auto"], indirect=True)
def test_an_unknown_pillow_costs_speed_not_pixels(kernel, monkeypatch):
    resize = Image.Image.resize
    monkeypatch.setattr(Image.Image, "resize", lambda *args: resize(*args).point(lambda v: v | 1))
    monkeypatch.setattr(choosing._find, "outcomes", {})
    with pytest.warns(UserWarning, match="resizes differently"):
        assert "resizes differently" in choosing._choose.__wrapped__("auto").reason
