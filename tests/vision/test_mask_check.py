"""A mask lies on its image, or the sample is refused."""

import random

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter, features
from torchvision import transforms as t

from dataloader import DataLoader, ImageError, ImageListDataset, Preprocess, rng
from dataloader.cli import main
from tests.images import noise

NEAREST = t.InterpolationMode.NEAREST
FLIP = t.Compose([t.RandomHorizontalFlip()])
JITTER = t.ColorJitter(0.1)  # With it, a `Compose` is none whose moves a mask is made to follow.
IDS = np.asarray(noise(96, 80, "L")) % 4


@pytest.fixture
def pairs(tmp_path):
    """The image's grey level is 60 times the mask's id."""
    Image.fromarray(IDS * 60).save(tmp_path / "a.png")
    Image.fromarray(IDS).save(tmp_path / "m.png")
    torch.manual_seed(0), random.seed(0), np.random.seed(0)

    def pairs(steps, for_mask=None, kind=ImageListDataset):
        steps = t.Compose(steps) if isinstance(steps, list) else steps
        rows = [("a.png", "m.png")] * 8
        return kind(rows, tmp_path, steps, for_mask and t.Compose(for_mask), label="image")

    return pairs


def as_picture(ids):
    return Image.fromarray(ids.astype(np.uint8))


class Holder:
    def __init__(self, steps):
        self.steps, self.generator = steps, np.random.default_rng(0)

    def __call__(self, image):
        return self.steps(image)

    def flip_by_own_generator(self, image):
        return image.transpose(0) if self.generator.random() < 0.5 else image


MOVES = {
    "held": Holder(FLIP),
    "in a function": lambda image: FLIP(image),
    "by hand": lambda image: image.transpose(1) if random.random() < 0.5 else image,
    "own generator": Holder(None).flip_by_own_generator,
    "rng": lambda image: image.transpose(0) if rng().random() < 0.5 else image,
    "array": lambda image: np.asarray(image)[:, ::-1],
    "tensor": lambda image: t.ToTensor()(image).roll(2, 2),
    "rotation": t.RandomRotation(5),
    "shift": t.RandomCrop((80, 96), 2),
    "policy": t.RandAugment(),
    "blurred flip": t.Compose([t.GaussianBlur(9, 2), FLIP]),
    "resize": t.Resize(40),
    "inner Preprocess": Holder(Preprocess((80, 96), flip=0.5)),
    "two views": lambda image: (image, image),
}


@pytest.mark.parametrize("name", MOVES)
@pytest.mark.parametrize("for_mask", [None, [np.array]])
def test_a_move_of_the_image_alone_is_refused_at_once(pairs, name, for_mask):
    with pytest.raises(TypeError, match="mask cannot follow") as caught:
        pairs([JITTER, MOVES[name]], for_mask)[0]
    assert "a.png" in caught.value.__notes__[0]


@pytest.mark.parametrize(
    ("steps", "for_mask"),
    [
        ([JITTER, FLIP], [FLIP]),
        ([JITTER, t.RandomCrop(24)], [t.RandomCrop(24)]),
        ([JITTER, t.Resize(48), t.CenterCrop(32)], [t.Resize((32, 32), NEAREST)]),
        ([FLIP, t.ToTensor()], [FLIP]),
        (Preprocess(32), [torch.from_numpy, FLIP]),
        (None, [FLIP]),
        (None, [t.RandomVerticalFlip(1)]),
        (Preprocess(32), [np.transpose]),
        (Preprocess(56, resize=64, crop="center"), [as_picture, t.Resize(64), t.CenterCrop(56)]),
        ([JITTER, t.Resize(48), FLIP], [t.Resize(48, NEAREST), np.array, lambda ids: ids == 1]),
        ([JITTER, t.CenterCrop(64)], [t.Resize((64, 64), NEAREST), np.array, lambda ids: ids % 3]),
    ],
)
def test_a_target_transform_that_moves_the_mask_elsewhere_is_refused(pairs, steps, for_mask):
    for load in (
        lambda images: images[0],
        lambda images: list(DataLoader(images, collate_fn=list)),
    ):
        with pytest.raises(TypeError, match="mask cannot follow"):
            load(pairs(steps, for_mask))


def test_a_target_transform_is_told_that_the_mask_has_followed(pairs):
    with pytest.raises(TypeError, match="should be PIL") as caught:
        pairs([t.Resize(40), t.ToTensor()], [t.Resize(40, NEAREST), t.PILToTensor()])[0]
    assert "a.png" in caught.value.__notes__[0] and "already followed" in caught.value.__notes__[0]


def test_a_rare_move_is_refused_for_just_the_samples_that_it_meets(pairs):
    calls = []

    def seldom(image):
        calls.append(random.random() < 0.01)
        return image.transpose(0) if calls[-1] else image

    images, refused = pairs(seldom), 0
    images[0]
    for _ in range(300):
        calls.clear()
        try:
            image, mask = images[0]
            assert np.array_equal(np.asarray(image)[..., 0], mask * 60)
        except TypeError:
            refused += 1
            assert calls[0]
    assert refused


def test_a_change_in_place_is_noticed(pairs):
    images = pairs(holder := Holder(t.Grayscale()))
    images[0]
    holder.steps = t.RandomVerticalFlip(1)
    with pytest.raises(TypeError, match="cannot follow"):
        images[0]


@pytest.mark.parametrize(
    "step",
    [
        t.Compose([t.ColorJitter(0.8, 0.8, 0.8, 0.4), t.RandomGrayscale(), t.RandomInvert()]),
        t.Compose([t.RandomSolarize(128), t.RandomPosterize(2), t.RandomEqualize()]),
        t.GaussianBlur(15, (0.1, 4)),
        t.Compose([t.ToTensor(), t.RandomErasing(1, value="random")]),
        t.Compose([t.ToTensor(), lambda x: x + 0.2 * torch.randn_like(x)]),
        type("MyRandomCrop", (Holder,), {})(np.array),
        lambda image: np.zeros_like(image),
    ],
)
def test_steps_that_move_nothing_pass(pairs, step):
    images = pairs([JITTER, step])
    for _ in range(20):
        mask = images[0][1]
        assert mask.dtype == torch.int64 and np.array_equal(mask, IDS)


@pytest.mark.parametrize(
    ("steps", "for_mask"),
    [
        ([t.Resize(40)], [t.Resize(40, NEAREST)]),
        ([t.Resize((150, 150))], [t.PILToTensor(), t.Resize((150, 150), NEAREST)]),
        ([t.Resize(64), t.CenterCrop(56)], [t.Resize(64, NEAREST), t.CenterCrop(56)]),
        ([t.CenterCrop(24)], [t.CenterCrop(24)]),
        ([], [t.Resize(40, NEAREST)]),
        ([], [np.array, lambda ids: np.eye(4)[ids]]),
        ([], [np.array, lambda ids: ids != np.roll(ids, 1)]),
        ([], [np.array, np.vectorize({0: 5, 1: 6, 2: 7, 3: 8}.__getitem__)]),
        ([], [np.unique]),
        ([t.CenterCrop(64)], [t.CenterCrop(64), np.array, lambda ids: ids == 1]),
        ([t.CenterCrop(64)], [t.CenterCrop(64), np.array, lambda ids: ids == 9]),
        ([], [lambda mask: mask.filter(ImageFilter.MinFilter(3))]),
        ([], [lambda mask: mask.filter(ImageFilter.MaxFilter(9))]),
        ([t.Resize(40)], [np.array, np.max]),
    ],
)
def test_a_target_transform_that_keeps_the_mask_on_its_image_passes(pairs, steps, for_mask):
    images = pairs([*steps, JITTER, t.ToTensor()], for_mask)
    expected = t.Compose(for_mask)(Image.fromarray(IDS))
    assert all(np.array_equal(images[0][1], expected) for _ in range(20))


def test_an_image_of_another_type_is_watched_too(pairs):
    class Tensors(ImageListDataset):
        def load_image(self, path):
            return t.ToTensor()(super().load_image(path))

    assert np.array_equal(pairs([JITTER], kind=Tensors)[0][1], IDS)
    with pytest.raises(TypeError, match="cannot follow"):
        pairs([FLIP], kind=Tensors)[0]


@pytest.mark.parametrize("workers", [0, 1])
def test_watching_changes_no_sample(pairs, workers):
    steps = t.Compose([t.ColorJitter(0.5), Preprocess((80, 96)), lambda x: x + rng().random()])
    watched, trusted = pairs(steps), pairs(lambda image, mask: (steps(image), np.array(mask)))
    found = []
    for images in (watched, trusted):
        torch.manual_seed(1), np.random.seed(1)
        found.append(torch.cat([x for x, _ in DataLoader(images, 4, num_workers=workers)]))
    assert torch.equal(*found) and len(found[0].sum((1, 2, 3)).unique()) == 8


LEFT = np.tile(np.arange(64) < 30, (48, 1)).astype(np.uint8)


def pair(folder, image, mask, **options):
    images = ImageListDataset([(image, mask)], folder, label="image", **options)
    return [np.asarray(each) for each in images[0]]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("m.jpg", {}),
        ("m.png", {"format": "JPEG"}),
        ("m.webp", {}),
        ("m.tif", {"compression": "jpeg"}),
    ],
)
def test_a_lossy_mask_needs_its_values(tmp_path, needs, capsys, name, options):
    needs(features.check("webp"), "Pillow's WebP")
    noise(64, 48).save(tmp_path / "a.png")
    Image.fromarray(LEFT * 255).save(tmp_path / name, **options)
    with pytest.raises(ImageError, match=r"lossy.*mask_values="):
        pair(tmp_path, "a.png", name)
    assert np.array_equal(pair(tmp_path, "a.png", name, mask_values=[255, 0])[1], LEFT * 255)
    (tmp_path / "list.txt").write_text(f"a.png {name}")
    words = ["check", str(tmp_path / "list.txt"), "--label=image", "--workers=0"]
    assert main(words) == 1 and "--mask-values 0,255" in capsys.readouterr().out
    assert main([*words, "--mask-values=0,255"]) == 0


def test_a_lossless_mask_is_kept_as_it_is(tmp_path, needs):
    needs(features.check("webp"), "Pillow's WebP")
    noise(96, 80).save(tmp_path / "a.png")
    Image.fromarray(IDS).save(tmp_path / "m.webp", lossless=True)
    assert np.array_equal(pair(tmp_path, "a.png", "m.webp", mask_values=[0, 255])[1], IDS)


def test_a_mask_that_is_only_alpha_is_refused(tmp_path):
    noise(64, 48).save(tmp_path / "a.png")
    Image.fromarray(np.dstack([0 * LEFT, 255 * LEFT])).save(tmp_path / "m.png")
    with pytest.raises(ImageError, match="only alpha"):
        pair(tmp_path, "a.png", "m.png")


def save_turned(ids, path, orientation):
    tags = Image.Exif()
    tags[274] = orientation
    Image.fromarray(ids).save(path, exif=tags)


@pytest.mark.parametrize(("of_image", "of_mask"), [(3, 1), (1, 3), (2, 3), (6, 8)])
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_a_pair_with_two_orientations_is_refused(tmp_path, capsys, name, of_image, of_mask):
    save_turned(LEFT * 255, tmp_path / name, of_image)
    save_turned(LEFT, tmp_path / "m.png", of_mask)
    (tmp_path / "list.txt").write_text(f"{name} m.png")
    images = ImageListDataset(tmp_path / "list.txt", None, Preprocess(8), label="image")
    with pytest.raises(ImageError, match=r"orientation.*exif='each'.*exif=False"):
        list(DataLoader(images))
    words = ["check", str(tmp_path / "list.txt"), "--label=image", "--workers=0"]
    assert main(words) == 1 and "--exif each" in capsys.readouterr().out
    assert main([*words, "--exif=each"]) == 0


@pytest.mark.parametrize(
    ("of_image", "mask", "of_mask", "exif"),
    [
        (3, LEFT, 1, False),
        (3, np.rot90(LEFT, 2), 1, "each"),
        (3, LEFT, 3, True),
        (6, np.rot90(LEFT, -1), 1, True),  # Only one way to turn them gives equal sizes.
    ],
)
def test_a_pair_whose_orientation_is_settled(tmp_path, of_image, mask, of_mask, exif):
    save_turned(LEFT * 255, tmp_path / "a.jpg", of_image)
    save_turned(mask.copy(), tmp_path / "m.png", of_mask)
    image, mask = pair(tmp_path, "a.jpg", "m.png", exif=exif)
    assert np.array_equal(image[..., 0] > 127, mask)
