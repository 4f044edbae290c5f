import struct
import zipfile
import zlib

import pytest
from PIL import ExifTags, Image

from dataloader import ImageError, ImageListDataset
from dataloader.vision import ImageList
from tests.images import noise


def sideways():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return exif


@pytest.fixture
def turned(tmp_path):
    for suffix in ("jpg", "png", "webp", "tif"):
        noise(30, 20).save(tmp_path / f"turned.{suffix}", exif=sideways())
        noise(31, 21).save(tmp_path / f"plain.{suffix}")
    png = (tmp_path / "plain.png").read_bytes()
    data = sideways().tobytes()[6:]
    chunk = struct.pack(f">I4s{len(data)}sI", len(data), b"eXIf", data, zlib.crc32(b"eXIf" + data))
    (tmp_path / "late.png").write_bytes(png[:-12] + chunk + png[-12:])
    return tmp_path


def test_the_sizes_are_those_of_the_loaded_images(turned):
    images = ImageList(turned)
    assert images.sizes[0].tolist() == [21, 31]
    for exif in (True, False):
        images.exif = exif
        assert images.sizes.tolist() == [list(image.size) for image in images]


def test_only_the_headers_are_read_and_only_once(index, monkeypatch):
    images = ImageListDataset(index)
    expected = [[30 + 3 * row, 50 - row] for row in range(10)]
    monkeypatch.setattr(Image.Image, "load", None)
    assert images.sizes.tolist() == expected
    monkeypatch.setattr(Image, "open", None)
    assert images.select([3, 1]).sizes.tolist() == [expected[3], expected[1]]


def test_in_an_archive(index):
    with zipfile.ZipFile(index.parent / "all.zip", "w") as archive:
        for file in (index.parent / "img").iterdir():
            archive.write(file, f"img/{file.name}")
    packed = ImageList(index, index.parent / "all.zip")
    assert packed.sizes.tolist() == ImageList(index).sizes.tolist()


def test_a_subclass_decides_its_own_sizes(index):
    class Small(ImageList):
        def load_image(self, path):
            return noise(3, 2)

    images = Small(index)
    assert images.sizes.tolist() == [[3, 2]] * 10
    images.sizes = "mine"
    assert images.sizes == "mine"


def test_a_bad_file_is_named(index):
    (index.parent / "img/2.jpg").write_bytes(b"")
    with pytest.raises(ImageError, match=r"line 3: cannot load .*2\.jpg: the file is empty"):
        ImageList(index).sizes.tolist()
