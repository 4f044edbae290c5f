"""The cache's file format, and what damage can do to it."""

import shutil
import struct
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from dataloader import DataLoaderError
from dataloader.pixels.cache import make_keys
from dataloader.pixels.choosing import choose_kernel
from dataloader.pixels.images import Pixels, as_image
from dataloader.pixels.view import View
from dataloader.storage import folder
from dataloader.storage.cache import store
from dataloader.vision import Preprocess

VERSION_1 = Path(__file__).parent / "data" / "version-1.cache"
STAMP = folder.STAMP.pack(7, 1234, 1_700_000_000, 5, 1_700_000_001, 6)


@pytest.fixture(autouse=True)
def built(needs):
    needs(store.native, "the cache's extension")


def content(count=80):
    """What the fixture holds. There are more keys than chains."""
    for n in range(count):
        size, mode = (1 + n % 7, 1 + n % 3), "RGB" if n % 2 else "L"
        data = bytes((n + 3 * i) % 256 for i in range(size[0] * size[1] * (4 if n % 2 else 1)))
        (key,) = make_keys([(f"/images/{n}.jpg", STAMP)], True, "", pillow="13.0.0")
        yield key, Pixels(data, size, mode), n % 3 == 0


def add(file, key, pixels, prepared, replace):
    file.add(key, store.Grid(pixels.data, pixels.size, len(pixels.mode)), prepared, replace)


def write(path):
    with closing(store.Store(str(path), 1, lambda: 10**6)) as file:
        for key, pixels, prepared in content():
            add(file, key, pixels, prepared, replace=False)


def count_right(path):
    """How many images the file gives. None of them may be wrong."""
    right = 0
    with closing(store.Store(str(path), 1, lambda: 10**6)) as file:
        for key, expected, prepared in content():
            ((record, flag),) = file.find([key])
            source = record and Pixels._make(record)
            if source and (pixels := choose_kernel().pixels(source, View.whole(source.size))):
                assert (as_image(pixels), flag) == (as_image(expected), prepared)
                right += 1
    return right


def test_version_1_opens_whole(tmp_path):
    assert count_right(shutil.copy(VERSION_1, tmp_path)) == 80


def test_version_1_is_what_is_written(tmp_path):
    write(tmp_path / "a")
    write(tmp_path / "a")  # adds nothing
    assert (tmp_path / "a").read_bytes() == VERSION_1.read_bytes()


def test_version_1_describes_transforms_in_these_words():
    assert Preprocess((8, 6), channels="gray")._pipeline.cache_key == "gray;BILINEAR (6, 8)"
    centre = Preprocess(8, resize=9, crop="center", interpolation="lanczos")
    assert centre._pipeline.cache_key == "shorter side 9 LANCZOS;center (8, 8)"
    assert Preprocess(8, crop="random_resized", flip=0.5)._pipeline.cache_key == ""


def test_the_checksum_is_crc_32c():
    assert store.native.checksum(b"123456789") == 0xE3069283


def test_a_later_version_is_refused_and_left_alone(tmp_path):
    data = b"dataloader cache" + struct.pack("<II4x", 2, 64)
    data += struct.pack("<I", store.native.checksum(data))
    (tmp_path / "a").write_bytes(data)
    with pytest.raises(DataLoaderError, match=r"version 2.*upgrade"):
        store.Store(str(tmp_path / "a"), 1, lambda: 10**6)
    assert (tmp_path / "a").read_bytes() == data


def test_a_write_that_stops_at_any_byte(tmp_path):
    """As when the writer is killed. The next one carries on after the torn record."""
    whole, path = VERSION_1.read_bytes(), tmp_path / "a"
    for length in [*range(40), *range(540, 700, 3), len(whole) - 1]:
        path.write_bytes(whole[:length])
        assert count_right(path) < 80
        with closing(store.Store(str(path), 1, lambda: 10**6)) as file:
            for key, pixels, prepared in content():
                add(file, key, pixels, prepared, replace=True)
        assert count_right(path) == 80


def test_fuzzed_files(tmp_path):
    rng, whole, counts = np.random.default_rng(0), VERSION_1.read_bytes(), []
    for round in range(400):
        data = bytearray(whole)
        at, length = int(rng.integers(len(data))), int(2 ** rng.uniform(0, 8))
        elsewhere = whole[rng.integers(len(whole) - 256) :][:length]
        data[at : at + length] = [bytes(length), rng.bytes(length), elsewhere][round % 3]
        (tmp_path / "a").write_bytes(data)
        counts.append(count_right(tmp_path / "a"))
    assert 60 < np.mean(counts) < 79.5


@pytest.mark.parametrize("at", range(32))
def test_a_damaged_header_is_written_again(tmp_path, at):
    data = bytearray(VERSION_1.read_bytes())
    data[at] ^= 2
    (tmp_path / "a").write_bytes(data)
    write(tmp_path / "a")
    assert count_right(tmp_path / "a") == 80


def test_a_table_that_the_index_has_outgrown_is_replaced(tmp_path):
    path = shutil.copy(VERSION_1, tmp_path)
    with closing(store.Store(path, 5000, lambda: 10**6)) as file:
        add(file, *next(content()), replace=False)
    assert struct.unpack_from("<I", Path(path).read_bytes(), 20) == (5000,)
    assert count_right(path) == 1
