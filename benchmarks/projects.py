"""The kinds of data code that well-known training projects have. None of it knows this library."""

import os
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
import torchvision
from PIL import Image, ImageOps
from torchvision import transforms as t
from torchvision import tv_tensors
from torchvision.transforms import functional as f
from torchvision.transforms import v2

from benchmarks.styles import Rows, Usual
from benchmarks.workloads import MEAN, SIZE, STD, photo_transform

# The photos are saved again in these ways, with this suffix and these options for Pillow.
COPIES = {
    "png": ("png", {}),
    "webp": ("webp", {"quality": 90}),
    "progressive": ("jpg", {"quality": 90, "progressive": True}),
}


@dataclass(frozen=True)
class Project:
    title: str
    make: Callable  # This takes the paths and the labels, and returns a dataset.
    files: str = "photos"
    batch_size: int = 25


class ByPath(Rows):
    """Its transform gets the path, and does all the work."""

    def __getitem__(self, row):
        return self.transform(self.paths[row]), self.labels[row]


def cropped(paths, labels):
    return Usual(paths, labels, photo_transform(floats=True))


def resized(paths, labels):
    floats = [t.ToTensor(), t.Normalize(MEAN, STD)]
    steps = t.Compose([t.Resize((SIZE, SIZE)), t.RandomHorizontalFlip(), *floats])
    return Usual(paths, labels, steps)


def upright(paths, labels):
    steps = photo_transform(floats=True)

    def load(path):
        return steps(ImageOps.exif_transpose(Image.open(path)).convert("RGB"))

    return ByPath(paths, labels, load)


def hugging_face(paths, labels):
    os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_DISABLE_PROGRESS_BARS="1")
    import datasets

    steps = photo_transform(floats=True)

    def transform(batch):
        return {"pixels": [steps(image.convert("RGB")) for image in batch["image"]]}

    images = [{"bytes": Path(path).read_bytes(), "path": None} for path in paths]
    table = datasets.Dataset.from_dict({"image": images}).cast_column("image", datasets.Image())
    return table.with_transform(transform)


def processor(paths, labels):
    from transformers import CLIPImageProcessor

    process = CLIPImageProcessor()

    def load(path):
        return process(Image.open(path).convert("RGB"), return_tensors="pt")["pixel_values"][0]

    return ByPath(paths, labels, load)


def with_functions(path):
    image = Image.open(path).convert("RGB")
    if random.random() < 0.5:
        image = f.hflip(image)
    image = f.adjust_saturation(f.resize(image, [480, 640]), random.uniform(0.5, 1.5))
    return f.normalize(f.to_tensor(image), MEAN, STD)


class DetectionSteps(v2.Compose):
    pass


def boxes(paths, labels):
    moves = [v2.RandomZoomOut(side_range=(1, 2)), v2.RandomHorizontalFlip(), v2.Resize((512, 512))]
    floats = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    steps = DetectionSteps([v2.RandomPhotometricDistort(p=0.5), *moves, *floats])

    def load(path):
        image = Image.open(path).convert("RGB")
        canvas = image.height, image.width
        corners = tv_tensors.BoundingBoxes([[5, 5, 40, 40]], format="XYXY", canvas_size=canvas)
        image, target = steps(image, {"boxes": corners, "labels": torch.tensor([1])})
        return image.data, target["boxes"].data

    return ByPath(paths, labels, load)


def tensors(paths, labels):
    floats = [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]
    steps = v2.Compose([v2.RandomResizedCrop(SIZE), v2.RandomHorizontalFlip(), *floats])
    return ByPath(paths, labels, lambda path: steps(torchvision.io.decode_image(path, mode="RGB")))


def albumentations(paths, labels):
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    import albumentations as a
    from albumentations.pytorch import ToTensorV2

    moves = [a.RandomResizedCrop((SIZE, SIZE)), a.HorizontalFlip()]
    steps = a.Compose([*moves, a.Normalize(), ToTensorV2()])

    def load(path):
        # Without this, torch's workers would repeat each other.
        steps.set_random_seed(random.getrandbits(32))
        return steps(image=cv2.cvtColor(cv2.imread(path), cv2.COLOR_BGR2RGB))["image"]

    return ByPath(paths, labels, load)


def mosaic(paths, labels):
    def load(path):
        canvas = np.full((640, 640, 3), 114, np.uint8)
        for place, each in enumerate([path, *random.sample(paths, 3)]):
            top = place // 2 * 320
            left = place % 2 * 320
            image = cv2.imdecode(np.fromfile(each, np.uint8), cv2.IMREAD_COLOR)
            canvas[top : top + 320, left : left + 320] = cv2.resize(image, (320, 320))
        angle = random.uniform(-10, 10)
        matrix = cv2.getRotationMatrix2D((320, 320), angle, random.uniform(0.8, 1.2))
        return cv2.warpAffine(canvas, matrix, (416, 416), borderValue=(114, 114, 114))

    return ByPath(paths, labels, load)


def patch(path):
    image = cv2.imread(path)
    top = random.randint(0, image.shape[0] - 48)
    left = random.randint(0, image.shape[1] - 48)
    levels = image[top : top + 48, left : left + 48].transpose(2, 0, 1)
    return torch.from_numpy(levels / np.float32(255))


def cifar(paths, labels):
    """These are the attributes that the class would read from its files."""
    small = np.stack([Image.open(path).convert("RGB").resize((32, 32)) for path in paths] * 20)
    floats = [t.ToTensor(), t.Normalize(MEAN, STD)]
    dataset = object.__new__(torchvision.datasets.CIFAR10)
    dataset.data = small.transpose(0, 3, 1, 2).copy().transpose(0, 2, 3, 1)
    dataset.targets = labels * 20
    dataset.transform = t.Compose([t.RandomCrop(32, padding=4), t.RandomHorizontalFlip(), *floats])
    dataset.target_transform = None
    return dataset


PROJECTS = {
    "cropped": Project("RandomResizedCrop of JPEG files", cropped),
    "resized": Project("Resize first", resized),
    "upright": Project("exif_transpose first", upright),
    "hugging-face": Project("A Hugging Face dataset", hugging_face),
    "processor": Project("A Hugging Face image processor", processor),
    "functional": Project("torchvision's functions", partial(ByPath, transform=with_functions)),
    "boxes": Project("v2 transforms with boxes", boxes),
    "tensors": Project("decode_image", tensors),
    "albumentations": Project("OpenCV and albumentations", albumentations),
    "mosaic": Project("Mosaics with OpenCV", mosaic),
    "png": Project("PNG files", cropped, files="png"),
    "png-patches": Project(
        "Patches of PNG files, with OpenCV", partial(ByPath, transform=patch), files="png"
    ),
    "webp": Project("WebP files", cropped, files="webp"),
    "progressive": Project("Progressive JPEG files", cropped, files="progressive"),
    "cifar": Project("torchvision's CIFAR10", cifar, batch_size=125),
}


def write_files(kind, photos, count, folder):
    """Save the photos in turn, until there are `count` files of which no two are equal."""
    suffix, options = COPIES.get(kind, ("jpg", None))
    paths = [Path(folder, f"{kind}-{number}.{suffix}") for number in range(count)]
    for first, photo in enumerate(photos[:count]):
        if paths[first].exists():
            continue
        content = Path(photo).read_bytes()
        if options is not None:
            Image.open(photo).convert("RGB").save(paths[first], **options)
            content = paths[first].read_bytes()
        for number in range(first, count, len(photos)):
            # Every decoder ignores what follows the image, and a cache sees another file.
            paths[number].write_bytes(content + bytes(number // len(photos)))
    return list(map(str, paths))
