"""`Preprocess(draft=True)` gives what Pillow's `draft` does, on every route."""

import numpy as np
import pytest
from PIL import Image, ImageOps

from dataloader import Loader, open_image
from dataloader.vision import ImageList, Preprocess
from tests.images import noise

KINDS = [{"subsampling": way} for way in range(3)] + [{"progressive": True}]


@pytest.fixture
def photos(tmp_path):
    names = []
    for at, size in enumerate(
        [(20, 30), (50, 41), (100, 90), (333, 251), (260, 70), (90, 300)] * 2
    ):
        exif = Image.Exif()
        exif[274] = at % 8 + 1
        names.append(f"{at}.png" if at == 2 else f"{at}.jpg")
        image = noise(*size, "L" if at == 5 else "RGB", seed=at)
        image.save(tmp_path / names[-1], exif=exif, **KINDS[at % 4])
    (tmp_path / "a.txt").write_text("".join(f"{name} 0\n" for name in names))
    return tmp_path / "a.txt"


def by_hand(path, size, transform):
    with Image.open(path) as image:
        image.draft("RGB", size[::-1] if image.getexif()[274] > 4 else size)
        return transform(ImageOps.exif_transpose(image).convert("RGB"))


@pytest.mark.filterwarnings("ignore:Images are not cached")
@pytest.mark.parametrize("cache", [None, "memory"])
@pytest.mark.parametrize(
    ("options", "size"),
    [({"size": (8, 30)}, (30, 8)), ({"size": 16, "resize": 20, "crop": "center"}, (20, 20))],
)
def test_every_route_equals_pillows_draft(kernel, photos, options, size, cache):
    whole = ImageList(photos, transform=Preprocess(**options), cache=cache)
    ((full, _),) = Loader(whole, 12)  # A cache must keep these apart from drafts.
    images = ImageList(photos, transform=Preprocess(**options, draft=True), cache=cache)
    expected = [by_hand(path, size, whole.transform) for path in images.paths]
    assert not np.array_equal(full, expected)
    for _ in range(2):
        ((found, _),) = loader = Loader(images, 12)
        assert np.array_equal(found, expected)
        assert np.array_equal([images[at][0] for at in range(12)], expected)
    assert kernel == "pillow" or loader.stats().read_share >= 8 / 12


@pytest.mark.parametrize("opener", [Image.open, open_image])
def test_an_unread_image_is_drafted_and_a_decoded_one_is_not(photos, opener):
    drafting, plain = Preprocess(10, draft=True), Preprocess(10)
    for name in ("1.jpg", "3.jpg", "4.jpg", "5.jpg"):
        (small := Image.open(path := photos.parent / name)).draft("RGB", (10, 10))
        assert np.array_equal(drafting(opener(path)), plain(small))
        with pytest.warns(UserWarning, match="already decoded"):
            assert np.array_equal(drafting(opener(path).convert("RGB")), plain(Image.open(path)))


def test_an_override_that_leaves_the_file_unread(photos):
    class Unread(ImageList):
        def load_image(self, path):
            return Image.open(path)

    transform = Preprocess(10, draft=True)
    ((found, _),) = Loader(images := Unread(photos, transform=transform), 12)
    assert np.array_equal(found, [transform(Image.open(path)) for path in images.paths])


def test_images_with_masks_are_decoded_whole(kernel, tmp_path):
    noise(64, 64).save(tmp_path / "a.jpg")
    noise(64, 64, "L").save(tmp_path / "a.png")
    (index := tmp_path / "a.txt").write_text("a.jpg a.png\n")
    found, expected = (
        next(iter(Loader(ImageList(index, transform=Preprocess(8, draft=draft), label="image"))))
        for draft in (True, False)
    )
    assert all(map(np.array_equal, found, expected))


def test_a_crop_without_a_resize_is_refused():
    with pytest.raises(ValueError, match="set resize"):
        Preprocess(8, crop="center", draft=True)
