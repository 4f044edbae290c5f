"""Whatever the JPEG route accepts, Pillow accepts too, with the same pixels in any box."""

import io
import struct
import warnings
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from dataloader import ImageError, Loader
from dataloader.core.extension import native
from dataloader.pixels.choosing import choose_kernel
from dataloader.pixels.decoder import Decoder
from dataloader.pixels.formats.jpeg import Jpeg
from dataloader.pixels.images import Pixels, as_image
from dataloader.pixels.pillow import decode
from dataloader.pixels.readers import ReadOptions, open_in_c
from dataloader.pixels.view import View
from dataloader.storage.folder import LOCAL_FILES
from dataloader.vision import ImageList, Preprocess
from tests.helpers import PILLOW, apply_view, read_ahead
from tests.images import noise


@pytest.fixture(autouse=True, params=["auto", "narrow", "portable"])
def built(needs, request, monkeypatch):
    needs(native is not None, "the JPEG reader")
    monkeypatch.setenv("DATALOADER_KERNEL", request.param)


def parse(data, draft=None):
    options = ReadOptions(upright=True, budget=1)
    if draft is not None:
        options = options._replace(most_shrink=8, draft=draft)
    return open_in_c([data], ["JPEG"], options, choose_kernel().vector).images[0]


def encode(image, **options):
    file = io.BytesIO()
    image.save(file, "JPEG", **options)
    return file.getvalue()


def random_file(rng, longest, **options):
    size = [int(rng.integers(5, longest)), int(rng.integers(1, longest))]
    image = noise(*size, "L" if rng.random() < 0.2 else "RGB", seed=rng.integers(99))
    if rng.random() < 0.5:  # smooth, so that blocks are short
        image = image.resize((3, 3)).resize(size, Image.Resampling.BICUBIC)
    quality = int(rng.choice([3, 30, 75, 95, 100]))
    return encode(
        image,
        quality=quality,
        subsampling=int(rng.integers(3)),
        optimize=rng.random() < 0.5,
        restart_marker_blocks=int(rng.choice([0, 0, 1, 2, 7])),
        **options,
    )


def random_view(size, rng):
    w, h = (int(rng.integers(1, side + 1)) for side in size)
    box = int(rng.integers(size[0] - w + 1)), int(rng.integers(size[1] - h + 1)), w, h
    return View(box, (w, h), (0, 0), (w, h))


def compare(data, path, rng, views, draft=None):
    """How many views the route has vouched for."""
    found = parse(data, draft)
    if found is None or found[1][0] * found[1][1] > 10**6:
        return 0
    path.write_bytes(data)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about corrupt EXIF data
        expected = decode(LOCAL_FILES, str(path), True, draft)
    source, taken = Pixels(*found), 0
    assert (source.size, source.mode) == (expected.size, expected.mode)
    for view in [View.whole(source.size), *(random_view(source.size, rng) for _ in range(views))]:
        if pixels := choose_kernel().pixels(source, view):
            assert as_image(pixels).tobytes() == apply_view(view, expected).tobytes(), view
            taken += 1
    return taken


def test_any_box_of_any_ordinary_file(tmp_path):
    rng = np.random.default_rng(0)
    for round in range(500):
        data = random_file(rng, 40 if round % 2 else 120)
        assert compare(data, tmp_path / "a.jpg", rng, views=8) == 9


@pytest.mark.parametrize("orientation", range(10))
def test_any_box_of_a_photo_that_is_turned(tmp_path, orientation):
    rng = np.random.default_rng(orientation)
    for _ in range(30):
        data = random_file(rng, 70, exif=exif_bytes(orientation))
        assert compare(data, tmp_path / "a.jpg", rng, views=4) == 5


def test_any_box_of_any_draft(tmp_path):
    rng, scales = np.random.default_rng(2), Counter()
    for number in range(600):
        data = random_file(rng, 130, exif=exif_bytes(number % 9))
        draft = tuple(int(2 ** rng.uniform(0, 5)) for _ in range(2))
        if (found := parse(data, draft)) is None:  # Only a very narrow draft is declined.
            assert min(decode(LOCAL_FILES, saved(tmp_path, data), True, draft).size) <= 4
            continue
        assert compare(data, tmp_path / "a.jpg", rng, 4, draft) == 5
        scales[round(np.log2(max(parse(data).size) / max(found.size)))] += 1
    assert len(scales) == 4 and min(scales.values()) > 30


def saved(folder, data):
    (folder / "a.jpg").write_bytes(data)
    return str(folder / "a.jpg")


def test_every_colour(tmp_path):
    """Flat blocks carry each pair of chroma values through the conversion."""
    cb, cr = np.indices((256, 256), np.uint8).repeat(8, 1).repeat(8, 2)
    planes = [Image.fromarray(plane) for plane in (cb * 7 + cr * 13, cb, cr)]
    data = encode(Image.merge("YCbCr", planes), quality=100, subsampling=0)
    source = Pixels(*parse(data))
    found = as_image(choose_kernel().pixels(source, View.whole(source.size)))
    assert found.tobytes() == Image.open(io.BytesIO(data)).tobytes()


def with_segments(data, *segments):
    added = (bytes([0xFF, m]) + struct.pack(">H", len(body) + 2) + body for m, body in segments)
    return data[:2] + b"".join(added) + data[2:]


def exif_bytes(orientation):
    exif = Image.Exif()
    exif.update({274: orientation, 282: 72.0, 296: 2, 271: "a camera"})
    return exif.tobytes()


def xmp_bytes(orientation):
    return b'http://ns.adobe.com/xap/1.0/\0<a tiff:Orientation="%d"/>' % orientation


METADATA = [
    (0xE1, exif_bytes(1)),
    (0xE1, exif_bytes(6)),
    (0xE1, xmp_bytes(1)),
    (0xE2, b"ICC_PROFILE\0\1\1abc"),
    (0xED, b"Photoshop 3.0\0" + b"8BIM\x04\x04\0\0\0\0\0\3abc\0" * 2),
    (0xEE, b"Adobe\0\x64\0\0\0\0\1"),
    (0xE0, b"JFIF\0\1\1\0\0\1\0\1\0\0"),
]


def damage(data, rng, start=0, end=None):
    at = int(rng.integers(start, end or len(data)))
    new = bytes([rng.choice([0, 1, 2, 6, 0x11, 0xD9, 0xFF, *rng.integers(256, size=4)])])
    ways = [data[:at], data[:at] + new + data[at:], data[:at] + data[at + 1 :]]
    return ways[rng.integers(3)] if rng.random() < 0.3 else data[:at] + new + data[at + 1 :]


def test_fuzzed_files(tmp_path):
    rng, taken = np.random.default_rng(1), [0, 0, 0]
    for _ in range(200):
        data = random_file(rng, 50)
        scan = data.index(b"\xff\xda")
        for round in range(45):
            if round % 3 == 2:
                marker, body = METADATA[rng.integers(len(METADATA))]
                broken = with_segments(data[:2] + data[20:], (marker, damage(body, rng)))
            else:
                broken = damage(data, rng, *[(0, scan + 14), (scan, None)][round % 3])
            draft = (round // 3 + 1,) * 2 if round % 2 else None
            taken[round % 3] += bool(compare(broken, tmp_path / "a.jpg", rng, 2, draft))
    assert all(300 < count < 2900 for count in taken), taken


def test_ordinary_metadata_is_taken(tmp_path):
    data = with_segments(encode(noise(20, 20), comment=b"hello"), *METADATA[1:])
    assert compare(data, tmp_path / "a.jpg", np.random.default_rng(0), views=0) == 1


def test_a_phones_photo_with_a_second_picture(tmp_path):
    file, rng = io.BytesIO(), np.random.default_rng(0)
    options = {"save_all": True, "append_images": [noise(9, 9, seed=1)], "exif": exif_bytes(6)}
    noise(30, 20).save(file, "MPO", **options)
    data = file.getvalue()
    assert compare(data, tmp_path / "a.jpg", rng, views=2) == 3
    start, taken = data.index(b"MPF\0") + 4, 0
    for _ in range(1000):
        at = start + int(rng.integers(82))
        broken = data[:at] + bytes([rng.choice([0, 1, 2, 7, rng.integers(256)])]) + data[at + 1 :]
        if compare(broken, tmp_path / "a.jpg", rng, views=0):
            Image.open(io.BytesIO(broken))  # A warning would be an error here.
            taken += 1
    assert 300 < taken < 900


def test_the_rest_is_left_to_pillow(tmp_path, monkeypatch):
    image, plain = noise(20, 10), encode(noise(20, 10))
    turned = {
        "after-a-flaw.jpg": with_segments(plain, (0xE1, exif_bytes(6)[:-20])),
        "xmp.JPEG": with_segments(plain, (0xE1, xmp_bytes(3))),
    }
    others = {
        "progressive.jpg": encode(image, progressive=True),
        "cmyk.jpg": encode(image.convert("CMYK")),
        # Older releases cannot write such a file.
        "rgb.jpg": encode(image, keep_rgb=True) if PILLOW >= (10, 2) else b"",
        "no-end.jpg": plain[:-2],
        "empty.jpg": b"",
        "over-the-limit.jpg": encode(noise(21, 10)),
    }
    for name, data in (turned | others).items():
        (tmp_path / name).write_bytes(data)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 200)
    paths = [str(tmp_path / name) for name in [*turned, *others, "missing.jpg", "a\0.jpg"]]
    assert read_ahead(paths) == [None] * 10
    assert [bool(found) for found in read_ahead(paths, upright=False)] == [True] * 2 + [False] * 8


def listed(tmp_path, files):
    for number, data in enumerate(files):
        (tmp_path / f"{number}.jpg").write_bytes(data)
    (tmp_path / "a.txt").write_text("".join(f"{n}.jpg {n}\n" for n in range(len(files))))
    return tmp_path / "a.txt"


@pytest.mark.parametrize("cache", [None, "memory"])
@pytest.mark.parametrize("options", [{}, {"resize": 30, "channels": "gray"}])
def test_a_flaw_that_shows_while_decoding_gives_pillows_pixels(tmp_path, options, cache):
    sound = encode(noise(64, 64))
    flawed = sound[:-900] + sound[-2:]  # libjpeg fills the rest with grey
    source = Pixels(*parse(flawed))
    assert choose_kernel().pixels(source, View.whole(source.size)) is None
    index, transform = listed(tmp_path, [sound, flawed, flawed, sound]), Preprocess(24, **options)
    ((x, _),) = Loader(ImageList(index, transform=transform, cache=cache), 4)
    assert np.array_equal(x, [transform(Image.open(tmp_path / f"{n}.jpg")) for n in range(4)])


def test_a_truncated_file_is_an_error_even_if_the_crop_is_whole(tmp_path):
    index = listed(tmp_path, [encode(noise(64, 640))[:-100]])
    with pytest.raises(ImageError, match=r"line 1: .*0\.jpg.*truncated"):
        list(Loader(ImageList(index, transform=Preprocess(8, crop="center"))))


def test_another_libjpeg_costs_speed_not_pixels(monkeypatch, request):
    assert not Decoder(choose_kernel()).refusals
    theirs = Jpeg.from_pillow
    monkeypatch.setattr(Jpeg, "from_pillow", lambda *a: theirs(*a).point(lambda v: v | 1))
    request.getfixturevalue("untried")
    (refusal,) = Decoder(choose_kernel()).refusals.values()
    assert "own JPEG pixels" in refusal.reason
