"""A new operation or format needs nothing but its own definition."""

import re
from dataclasses import dataclass

import numpy as np
import pytest
from PIL import Image, ImageOps
from PIL.PpmImagePlugin import PpmImageFile

import dataloader
from dataloader import Loader, Preprocess
from dataloader.fusion.lazy.image import pending_of
from dataloader.pixels import ops
from dataloader.pixels.choosing import choose_kernel
from dataloader.pixels.decoder import decoder_for
from dataloader.pixels.formats import FORMATS
from dataloader.pixels.formats.format import Format
from dataloader.pixels.images import Pixels, as_image
from dataloader.pixels.ops.geometry import Crop, HorizontalFlip, Resize
from dataloader.pixels.ops.warps import Pad
from dataloader.pixels.plan import Plan
from dataloader.vision import ImageList
from tests.helpers import needs_lazy_images, read_ahead
from tests.images import noise

needs_kernel = pytest.mark.parametrize("kernel", ["auto"], indirect=True)


@dataclass(frozen=True)
class Invert(ops.Operation):
    kind = ops.Kind.PER_LEVEL

    def apply(self, image):
        return ImageOps.invert(image)


def run(image, *operations):
    plan = Plan(image.size, image.mode)
    plan.extend(operations)
    return as_image(choose_kernel().run(image, plan))


@needs_kernel
def test_an_operation_runs_as_defined_until_a_native_one_is_registered(kernel, monkeypatch):
    image, calls = noise(20, 12), []
    steps = Crop((1, 2, 9, 8)), Invert(), HorizontalFlip()
    expected = ImageOps.mirror(ImageOps.invert(image.crop((1, 2, 10, 10))))
    assert run(image, *steps) == expected

    def invert(operation, size):
        calls.append(size)
        return [ops.Effect("table", size, data=bytes(range(256))[::-1])]

    monkeypatch.setitem(ops.EFFECTS, Invert, None)  # This takes the registration back afterwards.
    ops.effect(Invert())(invert)
    assert run(image, *steps) == expected and calls[-1] == (9, 8)


@needs_kernel
@pytest.mark.parametrize(
    "operation",
    [Crop((-2, 3, 9, 30)), Resize((7, 31), 3), HorizontalFlip(), Pad((1, 2, 3, 4), "edge")],
)
def test_an_operation_declares_its_size_and_the_kernel_agrees(kernel, operation):
    expected = operation.apply(image := noise(20, 12))
    assert expected.size == operation.output_size(image.size)
    assert run(image, operation) == expected


def test_a_mask_follows_by_kind():
    class Rotate(Invert):
        kind = ops.Kind.SPATIAL

    mask = noise(4, 4, "L")
    assert Invert().apply_to_mask(mask) is mask
    with pytest.raises(ValueError, match="cannot follow Rotate"):
        Rotate().apply_to_mask(mask)


@needs_kernel
def test_files_keep_their_memory_until_they_are_dropped(kernel, tmp_path):
    paths = [str(tmp_path / f"{n}.jpg") for n in range(3)]
    for n, path in enumerate(paths):
        noise(40, 30, seed=n).save(path)
    kept = []
    for path in paths * 2:
        read_ahead(paths)
        kept += read_ahead([path])
    assert [run(image).tobytes() for image in kept] == [Image.open(p).tobytes() for p in paths * 2]


class Pgm(Format):
    """Grey images in binary PGM files."""

    plugin = PpmImageFile
    signature = b"P5\n"
    suffixes = (".pgm",)
    max_bytes = 1 << 20

    def trial(self, kernel):
        return None  # The file holds the pixels as they are.

    def read(self, content, options):
        header = re.match(rb"P5\n(\d+) (\d+)\n255\n", content)
        if header is None:
            return None
        size, data = (int(header[1]), int(header[2])), content[header.end() :]
        is_allowed = options.max_pixels is None or len(data) <= options.max_pixels
        return (
            Pixels(data, size, "L") if is_allowed and 0 < len(data) == size[0] * size[1] else None
        )


@pytest.fixture
def with_pgm():
    FORMATS.append(Pgm())
    decoder_for.cache_clear()
    yield
    FORMATS.pop()
    decoder_for.cache_clear()


@needs_kernel
def test_a_format_in_the_table_serves_the_tuned_path(kernel, with_pgm, tmp_path):
    for n, name in enumerate(["a.pgm", "b.png", "c.pgm"]):
        noise(12, 9, "L", seed=n).save(tmp_path / name)
    steps = Preprocess(4, crop="center")
    loader = Loader(ImageList(["a.pgm", "b.png", "c.pgm"], tmp_path, steps), 3)
    assert np.array_equal(*loader, [steps(noise(12, 9, "L", seed=n)) for n in range(3)])
    assert loader.stats().read_share == 1
    (tmp_path / "c.pgm").write_bytes(b"P5\n12 9\n255\n")
    with pytest.raises(dataloader.ImageError, match=r"c\.pgm"):
        list(loader)


@needs_kernel
@needs_lazy_images
def test_a_format_in_the_table_gives_lazy_images(kernel, with_pgm, tmp_path):
    noise(12, 9, "L").save(tmp_path / "a.pgm")
    part = dataloader.open_image(tmp_path / "a.pgm").crop((1, 2, 5, 6))
    assert pending_of(part) is not None
    assert part.tobytes() == noise(12, 9, "L").crop((1, 2, 5, 6)).tobytes()


@needs_kernel
def test_a_reader_that_raises_leaves_the_file_to_pillow(kernel, with_pgm, tmp_path, monkeypatch):
    monkeypatch.setattr(Pgm, "read", lambda *_: 1 / 0)
    noise(12, 9, "L").save(tmp_path / "a.pgm")
    steps = Preprocess(4, crop="center")
    loader = Loader(ImageList(["a.pgm"], tmp_path, steps), 1)
    assert np.array_equal(*loader, [steps(noise(12, 9, "L"))])
    assert loader.stats().read_share == 0
