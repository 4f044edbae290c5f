"""Boxes, extras, crop ranges and a part of a split, open as they were stored."""

from dataloader import Loader, Preprocess
from dataloader.vision import ImageList
from tests.helpers import needs_numpy_2
from tests.images import write_images
from tests.stored import cases

BOXES = [
    {"path": "img/0.png", "x1": 1, "y1": 2, "x2": 9, "y2": 8, "class": "cat"},
    {"path": "img/1.png"},
    {"path": "img/0.png", "x1": 3, "y1": 0, "x2": 12, "y2": 5, "class": "dog"},
]


def make(root):
    """`cases.dumps` of this is the fixture."""
    crop = Preprocess(4, crop="random_resized", scale=(0.5, 0.9), ratio=(1, 2), dtype="uint8")
    pairs = ImageList([("img/0.png", "cat"), ("img/1.png", "dog")] * 3, root, crop, extra="index")
    part, _ = pairs.split([4, 2], groups=False)
    return {"boxes": ImageList(BOXES, root, crop, label="boxes"), "part": part}


def samples(dataset):
    return repr([dataset.classes, *Loader(dataset, 2, collate_fn=list, seed=0)])


@needs_numpy_2
def test_pickles(tmp_path):
    write_images(tmp_path)
    stored = cases.load("tables", tmp_path)
    for name, dataset in make(tmp_path).items():
        assert samples(stored[name]) == samples(dataset)
