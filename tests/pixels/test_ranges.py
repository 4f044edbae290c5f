"""The C code that reads ranges of files, takes views of them, and checks them."""

import zlib

import numpy as np
import pytest

from dataloader.core.extension import native
from dataloader.pixels.choosing import choose_kernel
from dataloader.pixels.decoder import decoder_for
from dataloader.pixels.images import as_image
from dataloader.pixels.readers import ReadOptions
from dataloader.pixels.view import View
from dataloader.storage import zips
from tests.images import noise

pytestmark = [pytest.mark.parametrize("kernel", ["auto"], indirect=True)]


def test_ranges_are_read_whole_or_left_to_python(kernel, tmp_path):
    (file := tmp_path / "a").write_bytes(b"0123456789")
    good = [(str(file), 2, 3), (str(file), 10, 0)]
    bad = [(str(file), *place) for place in ((8, 3), (-1, 1), (0, -1), (2**70, 1), (0, 2**63 - 1))]
    bad += [(str(tmp_path), 0, 1), ("a\0b", 0, 1), (None, 0, 1), (), None]
    found = [native.read_ranges((each,))[0] for each in good + bad]
    assert found == [b"234", b""] + [None] * len(bad)


def test_ranges_in_memory_open_as_their_bytes_do(kernel, tmp_path):
    def pixels(content):
        opened = decoder_for(choose_kernel()).open(content, ReadOptions())
        return opened and choose_kernel().pixels(opened, View.whole(opened.size))

    noise(9, 7).save(tmp_path / "a.png")
    data = (tmp_path / "a.png").read_bytes()
    (released := memoryview(data)).release()
    doubled = bytes(byte for byte in data for _ in range(2))
    for view in (memoryview(b"ab" + data)[2:], memoryview(doubled)[::2]):
        assert as_image(pixels(view)) == as_image(pixels(data))
    assert pixels(released) is pixels(memoryview(b"")) is None


def test_the_checksum_of_ranges_is_zlibs(kernel):
    data = np.random.default_rng(0).bytes(100_000)
    for size in [*range(300), 99_999]:
        assert zips.crc32(memoryview(data[: size + 1])[1:]) == zlib.crc32(data[1 : size + 1])
