"""Grey images are fused as RGB ones are."""

import random

import pytest
import torch
from torchvision import transforms as v1
from torchvision.transforms import v2

from dataloader import fuse
from dataloader.core.extension import native
from dataloader.core.tally import Tally
from tests.images import noise
from tests.in_a_worker import outcome


def steps_of(t):
    return [
        *(
            t.RandomResizedCrop(99),
            t.RandomCrop(110, 9, fill=7),
            t.Pad(3, (1, 2, 3)),
            t.RandomRotation(30),
        ),
        *(
            t.RandomAffine(9, fill=(1, 2, 3)),
            t.ColorJitter(0.4, 0.4, 0.4, 0.1),
            t.ColorJitter(hue=0.1),
        ),
        *(
            t.RandomGrayscale(0.5),
            t.Grayscale(1),
            t.Grayscale(3),
            t.GaussianBlur(5),
            t.RandomEqualize(),
        ),
        *(
            t.RandAugment(),
            t.TrivialAugmentWide(fill=[1, 2, 3]),
            t.RandomApply([t.RandomSolarize(99)]),
        ),
    ]


ENDINGS = [
    [],
    [v1.ToTensor(), v1.Normalize([0.3], [0.2])],
    [v1.ToTensor(), v1.Normalize([0.1, 0.2, 0.3], [0.2] * 3)],
    [v1.PILToTensor()],
    [v1.ToTensor(), v1.RandomErasing(1, value="random")],
    [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)],
]


@pytest.fixture(autouse=True)
def built(needs):
    needs(native is not None, "the C extension")


def compare(steps, image, seed):
    def seeded(transform):
        torch.manual_seed(seed)
        return outcome(lambda: transform(image)), torch.rand(())

    with Tally() as tally:
        assert seeded(fuse(v1.Compose(steps))) == seeded(v1.Compose(steps)), steps
    return tally.images.fused


def test_any_steps_give_torchvisions_results():
    rng, steps, fused = random.Random(0), [*steps_of(v1), *steps_of(v2)], 0
    for seed in range(200):
        image = noise(130, 120, rng.choice(["L", "L", "RGB"]))
        fused += compare(rng.sample(steps, rng.randint(1, 3)) + rng.choice(ENDINGS), image, seed)
    assert fused > 150


@pytest.mark.parametrize(
    "step", [v1.RandAugment(), v1.ColorJitter(0.4), v1.RandomRotation(9), v1.ToTensor()]
)
def test_a_step_is_fused(step):
    assert compare([step], noise(130, 120, "L"), seed=0)


def test_a_blur_is_left_to_torch():
    """Its sum rounds otherwise for one channel, in too few levels for a small image to show."""
    assert not compare([v1.GaussianBlur(3)], noise(130, 120, "L"), seed=0)
