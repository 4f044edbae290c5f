"""Steps that move pixels at random must not leave a mask behind in silence."""

import weakref
from argparse import Namespace
from collections import deque
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
import pytest
import torch
from torchvision import transforms as v1

from dataloader.vision import ImageList
from tests.helpers import noise

FLIP = v1.Compose([v1.RandomHorizontalFlip()])


class QuietCrop(v1.RandomCrop):
    def __repr__(self):
        return "a step"


class Holder:
    def __init__(self, parts=None):
        self.parts, self.itself = parts, self

    def __call__(self, image):
        return image

    def __repr__(self):
        return "unlike RandomCrop(4)"


@dataclass(slots=True)
class Settings:
    parts: object

    def run(self, image):
        return image


@dataclass
class BuiltLater:
    def __post_init__(self):
        self.parts = FLIP

    def __call__(self, image):
        return image


class TrainOrEval(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.for_training, self.for_evaluation = FLIP, v1.Grayscale()

    def forward(self, image):
        return self.for_evaluation(image)


class Recipes:
    for_training = FLIP

    @classmethod
    def evaluate(cls, image):
        return image


@pytest.fixture
def images_with(tmp_path):
    noise(9, 9, "L").save(tmp_path / "a.png")
    (tmp_path / "list.txt").write_text("a.png a.png")
    return lambda step: ImageList(
        tmp_path / "list.txt", None, v1.Compose([step]), np.array, label="image"
    )


@pytest.mark.parametrize(
    "step",
    [
        v1.RandAugment(),
        v1.RandomApply([v1.RandomChoice([v1.RandomOrder([v1.RandomAffine(5)])])]),
        v1.RandomApply(torch.nn.ModuleList([v1.RandomAffine(5)])),
        torch.nn.Sequential(v1.RandomVerticalFlip()),
        torch.nn.Sequential(v1.RandomVerticalFlip()).forward,
        partial(v1.RandomRotation(5).forward),
        FLIP.__call__,
        v1.Lambda(FLIP),
    ],
)
def test_a_step_that_runs_is_refused_by_its_type_and_not_by_its_repr(images_with, step):
    with pytest.raises(TypeError, match="cannot follow"):
        images_with(step)[0]


@pytest.mark.parametrize(
    "step",
    [
        Holder({"steps": deque([FLIP])}),
        Holder([[0.5] * 10**6, FLIP]),
        Settings(Namespace(step=FLIP)).run,
        BuiltLater(),
        Recipes.evaluate,
        Settings(Recipes()).run,
        QuietCrop(4),
        type("MyRandomSquareCrop", (Holder,), {})(),
        type("Compose", (Holder,), {"transforms": property(lambda self: self.parts)})([FLIP]),
        type("ColourOnly", (v1.RandAugment,), {})(0),
        TrainOrEval(),
        TrainOrEval().forward,
        partial(lambda image, steps: image, steps=[FLIP]),
    ],
)
def test_a_step_that_may_never_run_is_warned_of(images_with, step):
    with pytest.warns(UserWarning, match="If that step runs, the mask does not follow"):
        assert np.array_equal(images_with(step)[0][1], noise(9, 9, "L"))


@pytest.mark.parametrize(
    "step",
    [
        Holder([v1.ColorJitter(0.5), range(10**9), [0] * 10**6]),
        Holder(weakref.proxy(Settings.run.__get__(0))),  # What it stood for is gone.
        Holder(reduce(lambda inner, _: Settings(inner), range(5000), None)),
        Settings(Namespace(step=v1.ColorJitter(0.5))).run,
        v1.RandomApply([v1.ColorJitter(0.5)]),
    ],
)
@pytest.mark.filterwarnings("error")
def test_other_steps_pass_whatever_they_hold(images_with, step):
    assert np.array_equal(images_with(step)[0][1], noise(9, 9, "L"))


def test_a_change_in_place_is_noticed(images_with):
    images = images_with(holder := Holder())
    images[0]
    holder.parts = FLIP
    with pytest.warns(UserWarning, match="If that step runs"):
        images[0]
    images.transform.transforms.append(FLIP)
    with pytest.raises(TypeError, match="cannot follow"):
        images[0]
