"""Whatever the PNG route accepts, Pillow accepts too, with the same pixels."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from dataloader.core.extension import native
from dataloader.pixels.images import as_image
from dataloader.pixels.pillow import decode
from dataloader.storage.folder import LOCAL_FILES
from tests.helpers import noise, read_ahead

DEPTHS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
EXTRAS = b"gAMA cHRM sRGB pHYs tIME bKGD sBIT tRNS acTL PLTE IDAT IEND IHDR tEXt".split()


@pytest.fixture(autouse=True)
def built(needs):
    needs(getattr(native, "HAS_PNG", False), "the PNG reader")


def read(path):
    (pixels,) = read_ahead([str(path)], 1)
    if pixels is not None:
        expected = decode(LOCAL_FILES, str(path), exif=True)
        assert (pixels.mode, pixels.size) == (expected.mode, expected.size)
        assert as_image(pixels).tobytes() == expected.tobytes()
    return pixels


def random_chunks(rng, filters=5):
    """Random bytes are valid rows under every filter."""
    width, height, colour = rng.integers(1, 20), rng.integers(1, 20), rng.choice(list(DEPTHS))
    rows = b"".join(
        bytes([rng.integers(filters)]) + rng.bytes(width * DEPTHS[colour]) for _ in range(height)
    )
    packed = zlib.compress(rows, rng.integers(10))
    cut = rng.integers(1, len(packed))
    return [
        [b"IHDR", struct.pack(">IIBBBBB", width, height, 8, colour, 0, 0, 0)],
        *([[b"PLTE", rng.bytes(768)]] if colour == 3 else []),
        [b"IDAT", packed[:cut]],
        [b"IDAT", packed[cut:]],
        [b"IEND", b""],
    ]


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
        chunks = random_chunks(rng, filters=6 if round % 10 == 0 else 5)
        at, kind = rng.integers(len(chunks)), round % 4
        if kind == 0:  # under a right checksum, so that it reaches the decoder
            chunks[at][1] = damage(chunks[at][1], rng)
        elif kind == 1:
            extra = EXTRAS[rng.integers(len(EXTRAS))]
            text = b"Comment\0" if extra == b"tEXt" else b""
            chunks.insert(at, [extra, text + rng.bytes(rng.choice([0, 1, 3, 4, 6, 7, 9, 13, 32]))])
        elif kind == 2:
            chunks.insert(rng.integers(len(chunks)), chunks.pop(at))
        path.write_bytes(damage(encode(chunks), rng) if kind == 3 else encode(chunks))
        accepted += read(path) is not None
    assert 300 < accepted < 3000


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
