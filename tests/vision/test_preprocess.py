import pickle

import numpy as np
import pytest
from PIL import Image

from dataloader import Loader
from dataloader.vision import ImageList, Preprocess
from dataloader.vision.preprocessing.pipeline import random_box
from tests.images import noise

RAW = {"dtype": "uint8", "layout": "hwc"}


def test_a_random_crop_reaches_every_corner_and_flips_at_its_rate(kernel):
    image = noise(6, 5)
    pixels = np.asarray(image)
    windows = {
        pixels[y : y + 4, x : x + 4][:, ::step].tobytes(): (x, y, step)
        for x in range(3)
        for y in range(2)
        for step in (1, -1)
    }
    np.random.seed(0)
    transform = Preprocess(4, crop="random", flip=0.25, **RAW)
    found = [windows[transform(image).tobytes()] for _ in range(600)]
    assert len(set(found)) == 12
    assert 120 < sum(step == -1 for *_, step in found) < 180


@pytest.mark.parametrize("crop", ["random", "random_resized"])
@pytest.mark.parametrize("resize", [None, 30])
def test_random_crops_are_the_same_on_every_kernel(kernel, monkeypatch, crop, resize):
    def draw():
        np.random.seed(4)
        transform = Preprocess((20, 24), resize=resize, crop=crop, flip=0.5)
        return np.array([transform(noise(70, 45)) for _ in range(20)])

    found = draw()
    monkeypatch.setenv("DATALOADER_KERNEL", "pillow")
    assert np.array_equal(found, draw()) and len(np.unique(found, axis=0)) > 15


def test_random_boxes_keep_to_their_limits():
    rng = np.random.default_rng(0)
    left, top, width, height = np.array([random_box((500, 400), rng) for _ in range(2000)]).T
    area, aspect = width * height / (500 * 400), width / height
    assert min(left.min(), top.min()) == 0
    assert (left + width).max() == 500 and (top + height).max() == 400
    assert 0.079 < area.min() < 0.09 and area.max() > 0.95
    assert 0.74 < aspect.min() < 0.76 and 1.32 < aspect.max() < 1.35
    assert random_box((1000, 3), rng) == (498, 0, 4, 3)


def test_fixed_steps_draw_no_random_numbers():
    np.random.seed(0)
    Preprocess(4, crop="center", flip=1)(noise(8, 8))
    assert np.random.rand() == np.random.RandomState(0).rand()


def test_an_image_that_is_not_loaded_yet(kernel, tmp_path):
    for suffix in ("png", "bmp", "pgm"):  # Pillow maps the last two
        noise(9, 7, "L").save(tmp_path / f"a.{suffix}")
        with Image.open(tmp_path / f"a.{suffix}") as image:
            assert np.array_equal(Preprocess(5)(image), Preprocess(5)(noise(9, 7, "L")))


def test_pickle_and_repr_rebuild_it():
    transform = Preprocess(
        (3, 4), resize=6, crop="center", flip=1, channels="bgr", mean=0.1, std=(1, 2, 3)
    )
    for copy in (pickle.loads(pickle.dumps(transform)), eval(repr(transform))):
        assert np.array_equal(copy(noise(9, 8)), transform(noise(9, 8)))


@pytest.mark.parametrize(
    "options",
    [
        {"size": 0},
        {"size": 2.5},
        {"size": (1, 2, 3)},
        {"resize": (4, 4)},
        {"crop": "centre"},
        {"flip": 2},
        {"flip": True},
        {"interpolation": "area"},
        {"channels": "rgba"},
        {"mean": (1, 2)},
        {"mean": float("nan")},
        {"std": (1, 0, 1)},
        {"mean": 0.5, "dtype": "uint8"},
        {"dtype": "int32"},
        {"dtype": "decimal"},
        {"layout": "nchw"},
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Preprocess(**{"size": 4, **options})


def test_bad_images():
    with pytest.raises(TypeError, match="PIL image, not ndarray"):
        Preprocess(4)(np.zeros((4, 4)))
    with pytest.raises(ValueError, match="no pixels"):
        Preprocess(4)(Image.new("L", (0, 3)))
    with pytest.raises(ValueError, match=r"too small .* resize=4"):
        Preprocess(4, crop="random")(noise(9, 3))


def test_scale_and_ratio_bound_the_crop():
    rng = np.random.default_rng(0)
    boxes = np.array([random_box((500, 400), rng, (0.3, 0.4), (1.5, 2)) for _ in range(500)])
    areas, aspects = boxes[:, 2] * boxes[:, 3] / 200_000, boxes[:, 2] / boxes[:, 3]
    assert [areas.min(), areas.max()] == pytest.approx([0.3, 0.4], abs=0.005)
    assert [aspects.min(), aspects.max()] == pytest.approx([1.5, 2], abs=0.02)
    assert random_box((100, 100), rng, (1, 1), (2, 3)) == (0, 25, 100, 50)


@pytest.mark.parametrize("ranges", [{"scale": (0.5, 0.6)}, {"scale": [0, 1], "ratio": (0.2, 0.9)}])
def test_the_tuned_path_draws_with_scale_and_ratio(index, ranges):
    def epoch(transform):
        return next(iter(Loader(ImageList(index, transform=transform), 10, seed=0)))[0]

    steps = Preprocess(8, crop="random_resized", **ranges)
    assert (epoch(steps) == epoch(lambda image: steps(image))).all()
    assert (epoch(steps) == epoch(eval(repr(steps)))).all()
    assert (epoch(steps) != epoch(Preprocess(8, crop="random_resized"))).any()


@pytest.mark.parametrize(
    "options",
    [
        *({"scale": scale} for scale in (0.5, (0.6, 0.5), (8, 100), (0, 0), ("a", "b"))),
        *({"ratio": ratio} for ratio in ((0, 1), (1, float("nan")))),
        {"scale": (0.5, 1), "crop": "random"},
    ],
)
def test_bad_scale_and_ratio(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Preprocess(8, **{"crop": "random_resized"} | options)
