"""Transparent, float and 32-bit pixels keep their content."""

import re
import tarfile

import cv2
import numpy as np
import pytest
from PIL import Image
from torchvision import datasets
from torchvision import transforms as t

from dataloader import DataLoader, ImageError, ImageListDataset, Preprocess, ShardDataset
from dataloader.cli import main
from dataloader.pixels import cache, pillow
from dataloader.storage.cache import store
from tests.images import noise

LEVELS, ALPHAS = np.meshgrid(np.arange(256), np.arange(256))
ON_WHITE = np.round((LEVELS * ALPHAS + 255 * (255 - ALPHAS)) / 255)
RAMP = np.linspace(0, 1, 256).reshape(16, 16)


def as_it_is(size):
    return Preprocess(size, dtype="uint8", layout="hwc")


def load(path, size=256, **options):
    """The plain path, the tuned path and a worker process must agree."""
    images = ImageListDataset([path], transform=as_it_is(size), **options)
    (tuned,) = DataLoader(images)
    images.transform = np.array
    (in_worker,) = DataLoader(images, num_workers=1, backend="process")
    assert np.array_equal(tuned[0], images[0]) and np.array_equal(in_worker[0], images[0])
    return images[0]


@pytest.mark.parametrize("cache", [None, "memory"])
@pytest.mark.parametrize(("name", "colours"), [("a.png", 1), ("a.png", 3), ("a.tif", 3)])
def test_every_level_under_every_alpha(tmp_path, name, colours, cache):
    Image.fromarray(np.dstack([LEVELS] * colours + [ALPHAS]).astype("u1")).save(tmp_path / name)
    assert (load(tmp_path / name, cache=cache) == ON_WHITE[..., None]).all()
    assert (load(tmp_path / name, cache=cache, alpha="drop") == LEVELS[..., None]).all()


@pytest.mark.parametrize(
    ("mode", "name", "colour"),
    [("P", "a.png", 0), ("P", "a.gif", 0), ("L", "a.png", 0), ("RGB", "a.png", (0, 0, 0))],
)
def test_one_transparent_colour(tmp_path, mode, name, colour):
    image = Image.fromarray(np.eye(4, dtype="u1") * 51).convert(mode)
    image.save(tmp_path / name, transparency=colour)
    assert np.array_equal(load(tmp_path / name, 4)[..., 1], np.where(np.eye(4), 51, 255))


def test_other_datasets_keep_pillows_values(tmp_path):
    (tmp_path / "cat").mkdir()
    Image.new("RGBA", (4, 4), (9, 9, 9, 0)).save(tmp_path / "cat/a.png")
    loader = DataLoader(datasets.ImageFolder(tmp_path, as_it_is(4)))
    assert (next(iter(loader))[0] == 9).all() and loader.stats().path == "tuned"
    assert (as_it_is(4)(Image.open(tmp_path / "cat/a.png")) == 9).all()


@pytest.mark.parametrize("values", [RAMP.astype("f4"), (RAMP * 1e6 - 5).astype("i4")])
def test_deep_pixels_are_kept_or_refused(tmp_path, capsys, values):
    class Own(ImageListDataset):
        def load_image(self, path):
            return Image.fromarray(values)

    Image.fromarray(values).save(path := tmp_path / "a.tif")
    for kind, steps in (
        (ImageListDataset, t.ToTensor()),
        (ImageListDataset, np.array),
        (Own, as_it_is(4)),
    ):
        with pytest.raises(ImageError, match=r"a\.tif.*would clip.*mode=None"):
            list(DataLoader(kind([path], transform=steps)))
    kept = ImageListDataset([path], transform=t.Compose([t.ToTensor()]), mode=None)
    for workers in (0, 1):
        assert np.array_equal(next(iter(DataLoader(kept, num_workers=workers)))[0, 0], values)
    (tmp_path / "list.txt").write_text("a.tif")
    words = ["check", str(tmp_path / "list.txt"), "--workers=0"]
    assert main(words) == 1 and "--keep-mode" in capsys.readouterr().out
    assert main([*words, "--keep-mode"]) == 0


@pytest.mark.parametrize("mode", ["1", "L", "P", "LA", "RGBA", "CMYK", "I;16"])
def test_any_mode_stays_as_it_is_stored(tmp_path, mode):
    stored = Image.fromarray((RAMP * 65535).astype("u2")) if mode == "I;16" else noise(5, 4, mode)
    stored.save(tmp_path / "a.tif")
    image = ImageListDataset([tmp_path / "a.tif"], mode=None)[0]
    assert image.mode == mode and np.array_equal(image, stored)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.ppm"])
def test_depth_that_pillow_would_lose_is_refused(tmp_path, name):
    cv2.imwrite(str(tmp_path / name), np.full((4, 4, 3), 1000, np.uint16))
    with pytest.raises(ImageError, match=r"16-bit values.*load_image"):
        ImageListDataset([tmp_path / name], mode=None)[0]


def test_options_that_do_not_go_together():
    for options, says in (
        ({"alpha": "black"}, "alpha"),
        ({"mode": "L"}, "mode"),
        ({"mode": None, "alpha": "drop"}, "leave out alpha"),
        ({"mode": None, "transform": t.Compose([Preprocess(4)])}, "8-bit"),
        ({"mask_values": [0, 255]}, "label='image'"),
        ({"exif": "both"}, "exif"),
    ):
        with pytest.raises(ValueError, match=says):
            ImageListDataset(["a.png"], **options)


@pytest.mark.parametrize("transform", [as_it_is(4), np.array])
def test_a_cache_without_alpha_in_its_keys_serves_what_has_not_changed(
    tmp_path, monkeypatch, needs, transform
):
    needs(store.native, "the cache's extension")
    noise(4, 4).save(tmp_path / "a.jpg")
    noise(4, 4).save(tmp_path / "b.png")
    Image.new("RGBA", (4, 4)).save(tmp_path / "c.png")
    Image.new("F", (4, 4)).save(tmp_path / "d.tif")
    names, make_keys = ["a.jpg", "b.png", "c.png", "d.tif"], cache.make_keys

    def images(**options):
        return ImageListDataset(names, tmp_path, transform, cache=tmp_path / "cache", **options)

    def keys_without_alpha(files, exif, steps):
        return make_keys(files, exif, re.sub(r"alpha=\w+;", "", steps))

    with monkeypatch.context() as patch:
        patch.setattr(cache, "make_keys", keys_without_alpha)
        patch.setattr(pillow, "unclipped", lambda image: image)
        before = list(DataLoader(images(alpha="drop")))
    loader = DataLoader(images(), sampler=range(3))
    found = list(loader)
    assert loader.stats().cached_share == pytest.approx(2 / 3)
    assert np.array_equal(found[:2], before[:2]) and (found[2] == 255).all()
    with pytest.raises(ImageError, match="floats"):
        list(DataLoader(images(), sampler=[3]))


def test_shards_have_the_same_rules(tmp_path):
    Image.new("RGBA", (4, 4), (9, 9, 9, 0)).save(tmp_path / "0.png")
    Image.new("F", (4, 4), 0.5).save(tmp_path / "1.tif")
    with tarfile.open(shard := tmp_path / "a.tar", "w") as archive:
        for name in ("0.png", "1.tif"):
            archive.add(tmp_path / name, name)
    for alpha, level in (("white", 255), ("drop", 9)):
        images = ShardDataset(shard, as_it_is(4), alpha=alpha)
        assert (images[0] == level).all() and (next(iter(DataLoader(images))) == level).all()
    with pytest.raises(ImageError, match=r"1\.tif.*mode=None"):
        images[1]
    stored = ShardDataset(shard, np.array, mode=None)
    assert stored[0].shape == (4, 4, 4) and (stored[1] == 0.5).all()


def test_signed_bytes_keep_their_sign(tmp_path):
    values = np.array([[-100, -1, 0, 100]], np.int8)
    Image.fromarray(values.view(np.uint8)).save(tmp_path / "a.tif", tiffinfo={339: 2})
    with pytest.raises(ImageError, match=r"signed.*mode=None"):
        ImageListDataset(["a.tif"], tmp_path)[0]
    image, mask = ImageListDataset([("a.tif", "a.tif")], tmp_path, label="image", mode=None)[0]
    assert np.array_equal(image, values) and np.array_equal(mask, values)
