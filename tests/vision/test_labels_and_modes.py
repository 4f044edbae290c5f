"""Masks, lists without labels, and images that are stored in awkward ways."""

import struct
import tracemalloc
import zlib

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision.transforms import v2

from dataloader import DataLoader, ImageError, ImageListDataset, Loader, Preprocess
from dataloader.vision import ImageList
from tests.images import noise

IDS = np.arange(48 * 64).reshape(48, 64) // 16 % 4 + np.arange(48)[:, None] // 24 * 4


@pytest.fixture
def pairs(tmp_path):
    """An image whose grey level is 30 times its mask's id."""
    Image.fromarray((IDS * 30).astype(np.uint8)).convert("RGB").save(tmp_path / "a.png")
    mask = Image.fromarray(IDS.astype(np.uint8))
    mask.putpalette(np.random.default_rng(0).bytes(768))
    mask.save(tmp_path / "m.png")
    (tmp_path / "list.txt").write_text("a.png m.png\n" * 8)
    return tmp_path / "list.txt"


@pytest.mark.parametrize(
    "transform",
    [
        Preprocess(32, crop="random_resized", flip=0.5),
        Preprocess(32, resize=40, crop="random", flip=0.5, channels="gray"),
        v1.Compose([v1.RandomResizedCrop(32), v1.RandomHorizontalFlip(), v1.ToTensor()]),
        v2.Compose(
            [
                v2.RandomCrop(32),
                v2.RandomVerticalFlip(),
                v2.ToImage(),
                v2.ToDtype(torch.float32, True),
            ]
        ),
    ],
)
def test_a_mask_follows_its_image(pairs, transform):
    torch.manual_seed(0)
    images = ImageListDataset(pairs, transform=transform, label="image")
    ((x, masks),) = DataLoader(images, 8, num_workers=1)
    assert masks.dtype == torch.int64 and masks.shape == (8, 32, 32)
    assert ((x[:, 0] * 255 - masks * 30).abs() < 16).float().mean() > 0.9
    assert len({mask.numpy().tobytes() for mask in masks}) > 4


@pytest.mark.parametrize("ids", [IDS.astype("u2") * 900, np.dstack([IDS.astype("u1")] * 3)])
def test_ids_are_neither_scaled_nor_blended(pairs, ids):
    Image.fromarray(ids).save(pairs.parent / "m.png")
    _, mask = ImageList(pairs, transform=Preprocess(21, interpolation="lanczos"), label="image")[0]
    assert set(mask.ravel()) == set(ids.ravel())


def test_the_header_says_which_column_is_the_mask(pairs):
    pairs.write_text("mask,image\nm.png,a.png\n")
    image, mask = ImageList(pairs, transform=lambda a, b: (a, b), label="image")[0]
    assert image.mode == "RGB" and np.array_equal(mask, IDS)


def test_masks_that_cannot_be_right(pairs):
    for steps in ((v1.RandomVerticalFlip(), None), (v1.RandomRotation(9), np.array)):
        with pytest.raises(TypeError, match="cannot follow"):
            ImageListDataset(pairs, None, *steps, label="image")[0]
    for mask, problem in ((noise(64, 48), "has colours"), (noise(9, 9, "L"), r"mask is \(9, 9\)")):
        mask.save(pairs.parent / "m.png")
        with pytest.raises(ImageError, match=rf"line 1: .*m\.png.*{problem}"):
            ImageList(pairs, label="image")[0]


def test_without_labels_a_batch_is_the_images(pairs):
    pairs.write_text("a.png\n")
    images = ImageList(pairs, transform=Preprocess(8))
    (batch,) = loader = Loader(images)
    assert loader.stats().path == "tuned" and np.array_equal(batch, [images[0]])


def turned(picture, path):
    exif = Image.Exif()
    exif[0x0112] = 6
    picture.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif, quality=98, subsampling=0)


WAYS = {
    "alpha.png": lambda picture, path: picture.convert("RGBA").save(path),
    "palette.png": lambda picture, path: picture.quantize().save(path),
    "cmyk.jpg": lambda picture, path: picture.convert("CMYK").save(path, quality=98),
    "png.JPEG": lambda picture, path: picture.save(path, "PNG"),
    "jpeg.png": lambda picture, path: picture.save(path, "JPEG", quality=98),
    "grey.png": lambda picture, path: picture.convert("L").save(path),
    "deep.png": lambda _, path: Image.fromarray((IDS * 30 * 257).astype("u2")).save(path),
    "deep.tif": lambda _, path: Image.fromarray((IDS * 30 * 257).astype("u2")).save(path),
    "turned.jpg": turned,
    "turned.png": turned,
}


@pytest.mark.parametrize("name", WAYS)
def test_awkward_images_are_right_on_both_paths(pairs, name):
    with Image.open(pairs.parent / "a.png") as picture:
        WAYS[name](picture, pairs.parent / name)
    pairs.write_text(f"{name} 0")
    images = ImageList(pairs, transform=Preprocess((48, 64), dtype="uint8", layout="hwc"))
    ((tuned, _),) = Loader(images)
    assert np.array_equal(tuned[0], images[0][0])
    assert np.abs(tuned[0] - IDS[..., None] * 30).max() <= 4


def test_too_many_pixels_are_refused_before_they_are_allocated(pairs):
    data = bytearray((pairs.parent / "a.png").read_bytes())
    data[16:24] = struct.pack(">II", 20_000, 20_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (pairs.parent / "a.png").write_bytes(data)
    pairs.write_text("a.png 0")
    with pytest.raises(ImageError, match=r"line 1: .*exceeds limit of 178956970"):
        list(Loader(ImageList(pairs, transform=Preprocess(8))))


def test_an_endless_line_is_refused_without_reading_it(pairs):
    pairs.write_text("a" * 30_000_000)
    tracemalloc.start()
    with pytest.raises(ValueError, match=r"line 1: .*characters or more"):
        ImageList(pairs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8_000_000
