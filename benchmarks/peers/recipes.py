"""DALI and albumentations, each on its nearest equivalent of two recipes. Their pixels differ.

A peer takes a recipe's name, the rows and one setting. It returns a function that times an epoch.
"""

import math
import time

import numpy as np
import torch

from benchmarks.harness import Stopwatch, epoch_seconds
from benchmarks.peers import Contender
from benchmarks.styles import Applied
from benchmarks.workloads import BATCH, MEAN, SIZE, STD, WORKERS

COMPARED = ("timm-jitter", "reference-v2")
JITTER = (0.6, 1.4)


def dali(recipe, paths, labels, depth):
    from nvidia.dali import fn, pipeline_def, types
    from nvidia.dali.auto_aug.rand_augment import rand_augment

    has_policy = recipe == "reference-v2"
    scaling = {"mean": [255 * m for m in MEAN], "std": [255 * s for s in STD]}
    options = {"prefetch_queue_depth": depth, "enable_conditionals": has_policy}

    @pipeline_def(batch_size=BATCH, num_threads=WORKERS, device_id=None, **options)
    def graph():
        data, y = fn.readers.file(files=paths, labels=labels, shuffle_after_epoch=True)
        x = fn.decoders.image_random_crop(data, output_type=types.RGB)
        if has_policy:
            x = fn.resize(x, size=(SIZE, SIZE))
            how = {"shape": (SIZE, SIZE), "interp_type": types.INTERP_LINEAR, "fill_value": 0}
            x = rand_augment(x, n=2, m=9, **how)
            if fn.random.coin_flip(probability=0.25, dtype=types.BOOL):
                sides = fn.random.uniform(range=(0.14, 0.57), shape=2)
                corner = fn.random.uniform(range=(0, 1), shape=2) * (1 - sides)
                x = fn.erase(x, anchor=corner, shape=sides, normalized=True, axis_names="HW")
        else:
            x = fn.resize(x, size=(SIZE, SIZE), interp_type=types.INTERP_CUBIC)
            names = ("brightness", "contrast", "saturation")
            x = fn.color_twist(x, **{name: fn.random.uniform(range=JITTER) for name in names})
        flip = fn.random.coin_flip()
        return fn.crop_mirror_normalize(x, output_layout="CHW", mirror=flip, **scaling), y

    pipeline = graph()
    pipeline.build()

    def epoch():
        # It works ahead across epochs, which must neither count for it nor slow the next loader.
        for _ in range(depth):
            pipeline.run()
        watch = Stopwatch()
        for _ in range(0, len(paths), BATCH):
            pipeline.run()
        spent = watch.seconds()
        time.sleep(spent * (depth + 1) * BATCH / len(paths))
        return spent

    return epoch


def rand_augment_in(a):
    """albumentations has no RandAugment. These are its 14 operations at magnitude 9."""
    factor = (0.73, 1.27)
    shear = math.degrees(math.atan(0.09))
    shift = 0.136
    operations = [
        a.NoOp(p=1),
        a.Affine(shear={"x": (-shear, shear), "y": (0, 0)}, p=1),
        a.Affine(shear={"x": (0, 0), "y": (-shear, shear)}, p=1),
        a.Affine(translate_percent={"x": (-shift, shift), "y": (0, 0)}, p=1),
        a.Affine(translate_percent={"x": (0, 0), "y": (-shift, shift)}, p=1),
        a.Rotate(limit=9, p=1),
        a.RandomBrightnessContrast(0.27, 0, p=1),
        a.RandomBrightnessContrast(0, 0.27, p=1),
        a.ColorJitter((1, 1), (1, 1), factor, (0, 0), p=1),
        a.Sharpen((0.27, 0.27), p=1),
        a.Posterize(7, p=1),
        a.Solarize((0.7, 0.7), p=1),
        a.AutoContrast(method="pil", p=1),
        a.Equalize(p=1),
    ]
    return a.SomeOf(operations, n=2, replace=True, p=1)


def albumentations(recipe, paths, labels, floats, prefetch_factor):
    """With floats made in the loop, workers send a quarter of the bytes."""
    import albumentations as a
    import cv2

    cv2.setNumThreads(0)
    if recipe == "reference-v2":
        steps = [a.RandomResizedCrop((SIZE, SIZE)), a.HorizontalFlip(), rand_augment_in(a)]
        steps.append(a.Erasing(p=0.25))
    else:
        steps = [a.RandomResizedCrop((SIZE, SIZE), interpolation=cv2.INTER_CUBIC)]
        steps += [a.HorizontalFlip(), a.ColorJitter(JITTER, JITTER, JITTER, (0, 0), p=1)]
    transform = a.Compose(steps + [a.Normalize(MEAN, STD)] * (floats == "worker"))

    def load(path):
        image = cv2.imread(path, cv2.IMREAD_COLOR_RGB)
        return torch.from_numpy(np.moveaxis(transform(image=image)["image"], 2, 0))

    options = {"persistent_workers": True, "prefetch_factor": prefetch_factor}
    images = Applied(paths, labels, load)
    loader = torch.utils.data.DataLoader(images, BATCH, True, num_workers=WORKERS, **options)
    out = torch.empty(BATCH, 3, SIZE, SIZE)
    mean = 255 * torch.tensor(MEAN)[:, None, None]
    std = 255 * torch.tensor(STD)[:, None, None]

    def batches():
        for x, _ in loader:
            yield x if floats == "worker" else out[: len(x)].copy_(x).sub_(mean).div_(std)

    return lambda: epoch_seconds(batches())


PEERS = {
    "DALI": Contender("nvidia.dali", dali, [{"depth": depth} for depth in (2, 4)]),
    "albumentations": Contender(
        "albumentations",
        albumentations,
        [{"floats": f, "prefetch_factor": p} for f in ("worker", "loop") for p in (2, 4)],
    ),
}
