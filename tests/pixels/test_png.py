"""Whatever the PNG route accepts, Pillow accepts too, with the same pixels."""

import io
import re
import struct
import zlib
from unittest.mock import Mock, patch

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from dataloader import open_image
from dataloader.core.extension import native
from dataloader.pixels import opened, pillow
from dataloader.pixels.choosing import choose_kernel
from dataloader.pixels.images import as_image
from dataloader.pixels.pillow import decode, load
from dataloader.pixels.view import View
from dataloader.storage.folder import LOCAL_FILES
from tests.helpers import PILLOW, apply_view, examples, read_ahead
from tests.images import noise
from tests.pixels.test_jpeg import random_view

DEPTHS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
EXTRAS = b"gAMA cHRM sRGB pHYs tIME bKGD sBIT tRNS acTL PLTE IDAT IEND IHDR tEXt".split()
EXTRAS += b"iCCP zTXt iTXt eXIf prVt".split()
KEYS = ["Comment", "Title", "date:create", "interlace", "transparency", "exif", "bbox"]
BITS = {0: [1, 2, 4, 8, 16], 3: [1, 2, 4, 8]}


@pytest.fixture(autouse=True)
def built(needs):
    needs(hasattr(native, "png_rows"), "the PNG reader")


def by_pillow(path):
    with patch.object(pillow, "load_at_once"):
        return decode(LOCAL_FILES, str(path), exif=True)


def read(path):
    (file,) = read_ahead([str(path)], 1)
    pixels = file and choose_kernel().pixels(file, View.whole(file.size))
    if pixels is not None:
        expected = by_pillow(path)
        assert (pixels.mode, pixels.size) == (expected.mode, expected.size)
        assert as_image(pixels).tobytes() == expected.tobytes()
    return pixels


def after_loading(open_file, data):
    """All that a program can see of a file once it has been loaded, or the error."""
    try:
        image = open_file(file := io.BytesIO(data))
        image.load()
    except Exception as error:
        return type(error), re.sub("0x[0-9a-f]+", "", str(error))
    palette = image.palette and (image.palette.mode, image.palette.palette, image.palette.dirty)
    state = image.info.copy(), image.text, image.private_chunks, image.tile, image.fp, file.tell()
    colours = image.im.convert("RGB").getpixel((0, 0)) if image.mode == "P" else None
    return image.mode, image.size, palette, state, image.tobytes(), colours


def random_chunks(rng, filters=5, any_depth=False, longest=20):
    """Random bytes are valid rows under every filter."""
    width, height = rng.integers(1, longest, 2)
    colour = rng.choice(list(DEPTHS))
    bits = rng.choice(BITS.get(colour, [8, 16])) if any_depth else 8
    length = (width * DEPTHS[colour] * bits + 7) // 8
    rows = b"".join(bytes([rng.integers(filters)]) + rng.bytes(length) for _ in range(height))
    packed = zlib.compress(rows, rng.integers(10))
    cut = rng.integers(1, len(packed))
    return [
        [b"IHDR", struct.pack(">IIBBBBB", width, height, bits, colour, 0, 0, 0)],
        *([[b"PLTE", rng.bytes(3 << bits)]] if colour == 3 else []),
        [b"IDAT", packed[:cut]],
        [b"IDAT", packed[cut:]],
        [b"IEND", b""],
    ]


def fuzzed_file(rng, round, **options):
    chunks = random_chunks(rng, filters=6 if round % 10 == 0 else 5, **options)
    at, kind = rng.integers(len(chunks)), round % 4
    if kind == 0:  # under a right checksum, so that it reaches the decoder
        chunks[at][1] = damage(chunks[at][1], rng)
    elif kind == 1:
        extra = EXTRAS[rng.integers(len(EXTRAS))]
        body = rng.bytes(rng.choice([0, 1, 2, 3, 4, 6, 7, 9, 13, 32]))
        is_packed = extra in (b"iCCP", b"zTXt") and rng.random() < 0.8
        key = rng.choice(KEYS) if is_packed or extra == b"tEXt" else ""
        head = f"{key}\0".encode() if key else b""
        chunks.insert(at, [extra, head + (b"\0" + zlib.compress(body) if is_packed else body)])
    elif kind == 2:
        chunks.insert(rng.integers(len(chunks)), chunks.pop(at))
    return damage(encode(chunks), rng) if kind == 3 else encode(chunks)


def encode(chunks):
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        for kind, data in chunks
    )


def damage(data, rng):
    at = rng.integers(len(data) + 1)
    new = bytes([rng.choice([0, 1, 2, 4, 8, 16, 255, rng.integers(256)])])
    return [data[:at], data[:at] + new + data[at + 1 :], data[:at] + new + data[at:]][
        rng.integers(3)
    ]


def test_every_colour_type_and_filter(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "a.png"
    for _ in range(300):
        path.write_bytes(encode(random_chunks(rng)))
        assert read(path)


def test_fuzzed_files(tmp_path):
    rng, path, accepted = np.random.default_rng(1), tmp_path / "a.png", 0
    for round in range(6000):
        path.write_bytes(fuzzed_file(rng, round))
        accepted += read(path) is not None
    assert 300 < accepted < 3000


def test_any_box_equals_that_part_of_the_whole(tmp_path):
    rng, path = np.random.default_rng(2), tmp_path / "a.png"
    for _ in range(200):
        path.write_bytes(encode(random_chunks(rng, longest=70)))
        (file,) = read_ahead([str(path)])
        view = random_view(file.size, rng)
        expected = apply_view(view, by_pillow(path))
        assert as_image(choose_kernel().pixels(file, view)).tobytes() == expected.tobytes()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("open_file", [open_image, load])
def test_any_mode_loads_as_with_pillow_alone(open_file, monkeypatch):
    monkeypatch.setattr(opened, "LARGE_PIXELS", 0)
    monkeypatch.setattr(opened, "SoundFile", counted := Mock(wraps=opened.SoundFile))
    rng = np.random.default_rng(3)
    for round in range(rounds := examples(9000)):
        is_sound = round % 3 == 0
        data = (
            encode(random_chunks(rng, any_depth=True))
            if is_sound
            else fuzzed_file(rng, round, any_depth=True)
        )
        assert after_loading(open_file, data) == after_loading(Image.open, data)
    assert counted.call_count > rounds / 3 or (open_file is open_image and PILLOW < (11,))


@pytest.mark.parametrize("behind", [[], [[b"tEXt", b"Title\0late"]]])
def test_a_file_by_its_name_is_left_as_pillow_leaves_it(behind, tmp_path):
    def state(image):
        image.load()
        return image.tobytes(), image.text, image.info, image.png, image.fp, set(vars(image))

    chunks = random_chunks(np.random.default_rng(0))
    chunks[-1:-1] = behind
    (path := tmp_path / "a.png").write_bytes(encode(chunks))
    assert state(open_image(path)) == state(Image.open(path))


def test_a_file_of_many_megabytes_is_taken(tmp_path):
    noise(1800, 1500).save(tmp_path / "a.png", compress_level=0)
    assert (tmp_path / "a.png").stat().st_size > 8e6 and read(tmp_path / "a.png")


def test_a_small_file_that_claims_a_huge_image_is_declined(tmp_path):
    chunks = random_chunks(np.random.default_rng(0))
    chunks[0][1] = struct.pack(">II", 9000, 9000) + chunks[0][1][8:]
    (tmp_path / "a.png").write_bytes(encode(chunks))
    assert read_ahead([str(tmp_path / "a.png")]) == [None]


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGB", "RGBA"])
def test_pillows_own_files_are_taken(tmp_path, mode):
    about = PngImagePlugin.PngInfo()
    about.add_text("Software", "a test")
    noise(300, 200, mode).save(tmp_path / "a.png", dpi=(72, 72), pnginfo=about)
    assert read(tmp_path / "a.png")


def test_the_rest_is_left_to_pillow(tmp_path, monkeypatch):
    exif = Image.Exif()
    exif[274] = 6
    noise(5, 4).save(tmp_path / "turned.png", exif=exif)
    noise(5, 4, "1").save(tmp_path / "one-bit.png")
    noise(5, 4).save(tmp_path / "gif.png", "GIF")
    noise(50, 4).save(tmp_path / "over-the-limit.png")
    (tmp_path / "empty.png").touch()
    (tmp_path / "folder.png").mkdir()
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 199)
    paths = [*map(str, tmp_path.iterdir()), "missing.png", "a\0.png", "\ud800.png"]
    assert list(read_ahead(paths, 1000)) == [None] * 9


@pytest.mark.parametrize("budget", [1, 1000, 10**8])
def test_results_line_up_with_their_paths(tmp_path, budget):
    paths = [str(tmp_path / f"{i}.{'bmp' if i % 7 == 0 else 'png'}") for i in range(1, 150)]
    for width, path in enumerate(paths, 1):
        Image.new("L", (width, 1)).save(path)
    widths = [pixels and pixels.size[0] for pixels in read_ahead(paths, budget)]
    assert widths == [None if i % 7 == 0 else i for i in range(1, 150)]
