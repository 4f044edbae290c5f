"""The records of a loader's cache. `data/notes-1.cache` must never be written again.

Real keys hold the decoders' versions, so that file has a decoder of its own.
"""

import struct
from pathlib import Path

import numpy as np
import pytest

from dataloader.core.extension import native
from dataloader.fusion.cached.access import key_of_part, make_key
from dataloader.fusion.cached.arrays import decode_once
from dataloader.fusion.cached.leading import Stage, stages_of
from dataloader.fusion.cached.loading import Changes
from dataloader.fusion.cached.notes import read_note
from dataloader.fusion.cached.pixels import WHOLE
from dataloader.fusion.decoders import opencv
from dataloader.pixels.choosing import choose_kernel
from dataloader.pixels.images import Pixels, as_image
from dataloader.pixels.ops.colour import Grayscale
from dataloader.pixels.ops.geometry import Crop, Resize
from dataloader.pixels.ops.warps import Transpose
from dataloader.pixels.view import View
from dataloader.storage.cache.origins import Bytes, NamedFile
from dataloader.storage.cache.store import Grid, Store
from dataloader.storage.folder import STAMP
from tests.caching.helpers import in_a_batch, new_access
from tests.images import noise

VERSION_1 = Path(__file__).parent / "data" / "notes-1.cache"
ARRAY = np.arange(50 * 45, dtype="<u2").reshape(50, 45)
NOTE = Changes(
    {"tile": [], "fp": None}, {"info": {"late": "t\u00ebxt", (1, 2): b"\xff"}}, closes_file=True
)
FILE = NamedFile(b"/photos/a.png", STAMP.pack(1, 2, 3, 4, 5, 6), length=2)
LEVELS = bytes(range(250)) * 2 + bytes(range(5))


def test_version_1_opens(tmp_path):
    access = new_access(tmp_path)
    Path(access.cache._place.path).write_bytes(VERSION_1.read_bytes())
    with in_a_batch(access):
        array = decode_once(access, opencv._ARRAYS, "decoder", Bytes(b"file"), pytest.fail)
    assert array.dtype == ARRAY.dtype and np.array_equal(array, ARRAY)
    key = make_key("decoder", FILE)
    (noted, _), (strips, _) = access.store.find([key, key_of_part(key, WHOLE)])
    assert Changes._make(read_note(noted)) == NOTE
    assert strips.as_image((101, 5)).read() == LEVELS


def test_the_names_of_stages_stay_as_they_are():
    operations = [Transpose(2), Resize((10, 20), 3), Crop((1, 6, 8, 8)), Grayscale()]
    last = stages_of(Stage((), (40, 20), "RGB", WHOLE), operations)[-1]
    assert last.text == "pixels;transpose 2;resize 10 20 3;crop 1 6 8 8;grey"


@pytest.fixture
def store(tmp_path):
    store = Store(str(tmp_path / "store"), 64, lambda: 1 << 24)
    yield store
    store.close()


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_any_box_of_an_image_in_strips(mode, store):
    rng = np.random.default_rng(0)
    for number in range(100):
        width, height = map(int, rng.integers(1, (90, 9)))
        image = noise(width, height, mode, number)
        key = struct.pack("16s", b"%d" % number)
        data = image.tobytes("raw", "L" if mode == "L" else "RGBX")
        store.add(key, Grid(data, image.size, len(mode), int(rng.integers(1, width + 1))))
        ((record, _),) = store.find([key])
        left, right = sorted(map(int, rng.choice(width + 1, 2, replace=False)))
        top = int(rng.integers(height))
        size = right - left, height - top
        view = View((left, top, *size), size, (0, 0), size)
        found = choose_kernel().pixels(Pixels._make(record.as_image(image.size)), view)
        assert as_image(found).tobytes() == image.crop((left, top, right, height)).tobytes()
        assert record.as_image((width, record.size[1] + 1)) is None


@pytest.mark.parametrize("count", [1, 4091, 4092, 4093, 3 * 4092, 100_000])
def test_bytes_are_read_only_into_memory_of_their_rows(count, store):
    data = np.random.default_rng(0).bytes(count)
    store.add(bytes(16), Grid.of_bytes(data, count))
    ((record, _),) = store.find([bytes(16)])
    memory = bytearray(count)
    assert record.read_into(memory) and memory == data
    assert not record.read_into(bytearray(count + 4092))
    assert not record.read_into(bytearray(max(count - 4092, 0)))
    with pytest.raises(ValueError, match="wrong size"):
        native.record_rows(bytes(16), data, (count, 2), 1, count)
