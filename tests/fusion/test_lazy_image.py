"""An image from `open_image` cannot be told from Pillow's, and does less work."""

import gc
import io
import pickle
import random
import re
import threading
import warnings
import weakref
from functools import partial
from unittest import mock

import numpy as np
import pytest
from PIL import Image, ImageFile, JpegImagePlugin

from dataloader import open_image
from dataloader.core.extension import native
from dataloader.fusion.lazy import files, pending
from tests.fusion import pillow_calls
from tests.fusion.pillow_calls import OTHERS, RECORDED
from tests.helpers import examples, needs_lazy_images, slow
from tests.images import noise

pytestmark = needs_lazy_images


@pytest.fixture(autouse=True)
def built(needs):
    needs(native is not None, "the C extension")


@pytest.fixture
def photo(tmp_path):
    if native is None:
        pytest.skip("needs the JPEG reader")
    noise(120, 90).save(path := tmp_path / "photo.jpg")
    return path


def is_lazy(image):
    return type(image) is not image.__class__


def describe(value, pool):
    """An image is described without its pixels, and joins the pool."""
    if isinstance(value, Image.Image):
        pool.append(value)
        return outside(value)
    if isinstance(value, tuple | list):
        return [describe(each, pool) for each in value]
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, value.flags.writeable, value.tobytes()
    return without_addresses(repr(dict(value) if isinstance(value, Image.Exif) else value))


def outside(image):
    is_open = getattr(image, "fp", None) is not None
    more = image.format, repr(image.info), vars(image).get("_readonly"), is_open
    return without_addresses(repr(image)), image.__class__, *more


def without_addresses(text):
    return re.sub(r"0x[0-9a-fA-F]{6,}", "", text)


def outcome(call, pool):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.simplefilter("ignore", ResourceWarning)
        try:
            result = describe(call(), pool)
        except Exception as error:
            result = type(error), without_addresses(str(error))
    return result, [(each.category, str(each.message)) for each in caught]


def story(opener, data, path, seed, monkeypatch):
    """Open the file, make random calls on it and on what comes of it, and tell what happened."""
    rng, pool, told, lazy = random.Random(seed), [], [], 0
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", rng.random() < 0.2)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", rng.choice([None, 900, *[10**8] * 6]))
    source = rng.choice([path, str(path), io.BytesIO(data), io.BytesIO(data)])
    told.append(("open", outcome(lambda: opener(source), pool)))
    if pool and pool[0].width * pool[0].height > 10**5:  # Damage has made the size huge.
        pool.pop().close()
    for _ in range(rng.randint(1, 12) if pool else 0):
        image = pool[-1] if rng.random() < 0.6 else rng.choice(pool)
        name, call = rng.choice(list(rng.choice([RECORDED, RECORDED, OTHERS]).items()))
        told.append((name, outcome(lambda: call(image, rng), pool), outside(image)))  # noqa: B023
        if isinstance(source, io.BytesIO) and rng.random() < 0.1:
            source.close()
        if rng.random() < 0.05:
            ImageFile.LOAD_TRUNCATED_IMAGES ^= True
    for image in rng.sample(pool, len(pool)):
        lazy += "_lazy" in vars(image)
        told.append(("pixels", outcome(image.tobytes, []), outcome(image.getpalette, [])))
    for image in pool:
        outcome(image.close, [])
    return told, lazy


@pytest.mark.parametrize("seed", [0, 1, *map(slow, range(2, 8))])
def test_any_calls_on_any_file_give_pillows_results_and_errors(seed, tmp_path, monkeypatch):
    count, lazy, errors = examples(3000), 0, 0
    for number in range(seed * 10**6, seed * 10**6 + count):
        monkeypatch.undo()
        data = pillow_calls.random_file(random.Random(number))
        (path := tmp_path / "image").write_bytes(data)
        expected, _ = story(Image.open, data, path, number, monkeypatch)
        found, still_lazy = story(open_image, data, path, number, monkeypatch)
        for step, expected_step in zip(found, expected, strict=True):
            assert step == expected_step, (number, [each[0] for each in expected])
        lazy += bool(still_lazy)
        errors += "truncated" in repr(expected) or "broken data" in repr(expected)
    assert lazy > count / 10 and errors > count / 50


def as_rgb(opener, data):
    return opener(io.BytesIO(data)).convert("RGB")


def test_no_damage_that_passes_convert_raises_later(photo, monkeypatch):
    """libjpeg only warns about bad entropy data, so a look at the markers foresees its errors."""
    rng, passed = random.Random(0), 0
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10**5)
    for _ in range(count := examples(6000)):
        options = {"restart_marker_blocks": rng.choice([0, 0, 3]), "optimize": rng.random() < 0.5}
        noise(48, 40, seed=rng.randrange(9)).save(file := io.BytesIO(), "JPEG", **options)
        data = bytearray(file.getvalue())
        for _ in range(rng.choice([1, 1, 2, 9])):
            data[rng.randrange(2, len(data))] = rng.randrange(256)
        ours, pillows = [], []
        found = outcome(partial(as_rgb, open_image, data), ours)
        assert found == outcome(partial(as_rgb, Image.open, data), pillows)
        passed += any("_lazy" in vars(each) for each in ours)
        assert [each.tobytes() for each in ours] == [each.tobytes() for each in pillows]
    assert passed > count / 4


def test_the_random_calls_cover_pillows_methods():
    public = {name for name, value in vars(Image.Image).items() if callable(value)}
    public = {name for name in public if not name.startswith("_")}
    assert public - {*RECORDED, *OTHERS} <= {"show", "toqimage", "toqpixmap"}


def test_pillow_decodes_nothing_of_a_sound_photo(photo, monkeypatch):
    def steps(image):
        image = image.convert("RGB").crop((5, 5, 60, 70)).resize((32, 32), Image.LANCZOS)
        return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)

    expected = np.array(steps(Image.open(photo)))
    steps(open_image(photo))  # The trials need Pillow's decoder once.
    monkeypatch.setattr(Image, "_getdecoder", None)
    image = open_image(photo)
    assert isinstance(image, JpegImagePlugin.JpegImageFile)
    assert (image.size, image.mode, image.format) == ((120, 90), "RGB", "JPEG")
    assert is_lazy(small := steps(image)) and np.array_equal(np.array(small), expected)


def test_a_truncated_file_raises_at_convert_although_the_crop_is_whole(photo):
    photo.write_bytes(photo.read_bytes()[:-200])
    with open_image(photo) as image, pytest.raises(OSError, match="truncated"):
        image.convert("RGB")


def test_the_file_may_be_closed_and_overwritten_after_convert(photo):
    expected = Image.open(photo).tobytes()
    with photo.open("rb") as file:
        image = open_image(file).convert("RGB")
    photo.write_bytes(b"")
    assert is_lazy(image) and image.tobytes() == expected


def test_kept_thumbnails_do_not_keep_all_the_decoded_photos(photo, monkeypatch):
    monkeypatch.setattr(pending, "_RECENT_BYTES", 4 << 20)
    Image.new("RGB", (1000, 500)).save(photo)
    thumbnails, decoded = [], []
    for _ in range(20):
        image = open_image(photo).convert("RGB")
        decoded.append(weakref.ref(vars(image)["_lazy"][0]))
        thumbnails.append(image.resize((8, 8)))
        image.crop((0, 0, 9, 9)).tobytes()
    assert sum(each() is not None for each in decoded) <= 4


def test_a_kept_thumbnail_lets_go_of_its_file(photo, monkeypatch):
    monkeypatch.setattr(pending, "_RECENT_BYTES", 1 << 18)
    image = open_image(photo).convert("RGB")
    source, kept = weakref.ref(vars(image)["_lazy"][0]), image.resize((8, 8))
    del image
    assert source() is not None
    for _ in range(8):
        open_image(photo).resize((8, 8))
    gc.collect()
    assert source() is None and kept.tobytes() == Image.open(photo).resize((8, 8)).tobytes()


def test_its_class_passes_for_pillows(photo):
    kind, plain = type(open_image(photo).convert("RGB")), Image.new("L", (1, 1))
    assert kind is not Image.Image and kind == Image.Image == kind and kind == mock.ANY
    assert not kind != Image.Image and kind != int and {Image.Image: 1}[kind]  # noqa: SIM202, E721
    assert isinstance(plain, kind) and not isinstance(3, kind)
    assert pickle.loads(pickle.dumps(kind)) is Image.Image


def test_a_long_chain_does_not_recurse(photo):
    image = open_image(photo)
    for _ in range(3001):
        image = image.transpose(Image.Transpose.FLIP_TOP_BOTTOM)
    assert image.tobytes() == Image.open(photo).transpose(1).tobytes()


def test_threads_may_share_an_image(photo):
    expected, found = Image.open(photo).crop((1, 2, 80, 70)), []

    def use(image, start):
        start.wait()
        found.append(image.rotate(5).tobytes() + image.resize((9, 9)).tobytes())

    for _ in range(30):
        shared = open_image(photo).crop((1, 2, 80, 70)), threading.Barrier(3)
        threads = [threading.Thread(target=use, args=shared) for _ in range(3)]
        for action in (threading.Thread.start, threading.Thread.join):
            list(map(action, threads))
    assert found == [expected.rotate(5).tobytes() + expected.resize((9, 9)).tobytes()] * 90


def test_a_patched_pillow_is_left_to_its_patch(photo, monkeypatch):
    monkeypatch.setattr(files.pillow_differs, "outcomes", {})
    monkeypatch.setattr(Image.Image, "resize", lambda *_: "patched")
    with open_image(photo) as image:
        assert image.resize((3, 3)) == "patched"


def test_without_the_c_code_the_pixels_are_the_same(photo, kernel):
    def steps(image):
        return image.convert("RGB").crop((3, 3, 50, 50)).resize((20, 20)).tobytes()

    assert steps(open_image(photo)) == steps(Image.open(photo))


@pytest.mark.parametrize("count", [1, 2, 33])
def test_packing_pixels(count):
    data = np.random.default_rng(0).integers(256, size=(count, 4), dtype=np.uint8)
    assert native.rgb(data.tobytes(), 4) == data[:, :3].tobytes()
    assert native.rgb(data.tobytes(), 1) == data.repeat(3).tobytes()
    with pytest.raises(ValueError, match="wrong size"):
        native.rgb(data.tobytes()[1:], 4)
