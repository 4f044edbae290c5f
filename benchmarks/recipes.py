"""Recipes as well-known training code has them. None of them knows about this library."""

import random

import torch
from PIL import ImageFilter, ImageOps
from torchvision import transforms as t
from torchvision.transforms import v2

from benchmarks.workloads import MEAN, SIZE, STD

BILINEAR = t.InterpolationMode.BILINEAR
BICUBIC = t.InterpolationMode.BICUBIC


def floats():
    return [t.ToTensor(), t.Normalize(MEAN, STD)]


def floats_through_bytes():
    return [t.PILToTensor(), t.ConvertImageDtype(torch.float32), t.Normalize(MEAN, STD)]


def reference():
    augment = t.TrivialAugmentWide(interpolation=BILINEAR)
    geometry = [t.RandomResizedCrop(176), t.RandomHorizontalFlip()]
    return t.Compose([*geometry, augment, *floats_through_bytes(), t.RandomErasing(0.1)])


def reference_v2():
    steps = [v2.RandomResizedCrop(SIZE), v2.RandomHorizontalFlip()]
    steps += [v2.RandAugment(interpolation=BILINEAR), v2.PILToTensor()]
    steps += [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]
    return v2.Compose([*steps, v2.RandomErasing(0.25), v2.ToPureTensor()])


def reference_eval():
    return t.Compose([t.Resize(232), t.CenterCrop(SIZE), *floats_through_bytes()])


def from_timm(**options):
    def make():
        from timm.data import create_transform

        return create_transform(SIZE, interpolation="bicubic", **options)

    return make


def as_rgb(image):
    return image.convert("RGB")


def clip_eval():
    return t.Compose([t.Resize(SIZE, BICUBIC), t.CenterCrop(SIZE), as_rgb, *floats()])


def random_blur(image):
    return image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2.0)))


class Views:
    def __init__(self, transforms):
        self.transforms = transforms

    def __call__(self, image):
        return [transform(image) for transform in self.transforms]


def view(size, scale, *last):
    geometry = [t.RandomResizedCrop(size, scale, interpolation=BICUBIC), t.RandomHorizontalFlip()]
    colour = [t.RandomApply([t.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8), t.RandomGrayscale(0.2)]
    return t.Compose([*geometry, *colour, *last, *floats()])


def blur(probability):
    return t.RandomApply([random_blur], probability)


def two_views():
    return Views([view(SIZE, (0.2, 1.0), blur(0.5))] * 2)


def multi_crop():
    solarize = t.RandomApply([ImageOps.solarize], 0.2)
    large = [view(SIZE, (0.4, 1.0), blur(1.0)), view(SIZE, (0.4, 1.0), blur(0.1), solarize)]
    return Views(large + [view(96, (0.05, 0.4), blur(0.5))] * 6)


def simclr():
    return Views([view(SIZE, (0.08, 1.0), t.RandomApply([t.GaussianBlur(23)], 0.5))] * 2)


def auto_augment():
    geometry = [t.RandomResizedCrop(SIZE), t.RandomHorizontalFlip()]
    return t.Compose([*geometry, t.AutoAugment(), *floats()])


def fine_tuning():
    steps = [t.Resize(256), t.RandomRotation(15, BILINEAR), t.RandomCrop(SIZE)]
    steps += [t.RandomVerticalFlip(), t.ColorJitter(0.2, 0.2, 0.2, 0.05)]
    return t.Compose([*steps, *floats()])


RECIPES = {
    "reference": reference,
    "reference-v2": reference_v2,
    "reference-eval": reference_eval,
    "timm-jitter": from_timm(is_training=True),
    "timm-randaugment": from_timm(
        is_training=True, auto_augment="rand-m9-mstd0.5-inc1", re_prob=0.25, re_mode="pixel"
    ),
    "timm-eval": from_timm(),
    "clip-eval": clip_eval,
    "two-views": two_views,
    "multi-crop": multi_crop,
}
# These are left out of the mean. They show how other recipes from the same libraries fare.
OTHER_RECIPES = {
    "simclr": simclr,
    "auto-augment": auto_augment,
    "fine-tuning": fine_tuning,
    "timm-3-augment": from_timm(is_training=True, auto_augment="3a", color_jitter=0.3),
    "timm-augmix": from_timm(is_training=True, auto_augment="augmix-m3-w3"),
}
