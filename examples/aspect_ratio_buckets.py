"""Batches photos of many shapes without stretching them, as diffusion models are trained.

Each photo goes to the bucket whose shape is nearest to its own. Each batch comes from one bucket.
"""

import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from dataloader import DataLoader, GroupedBatchSampler, ImageListDataset

SHAPES = [(48, 80), (64, 64), (80, 48)]  # Each is a width and a height, of about the same area.


def nearest_shape(size):
    return min(SHAPES, key=lambda shape: abs(np.log(shape[0] / shape[1] * size[1] / size[0])))


def fit_into_bucket(image):
    return np.array(ImageOps.fit(image, nearest_shape(image.size)))


def draw_photos(folder):
    for number, size in enumerate(np.random.default_rng(0).integers(60, 200, (60, 2)).tolist()):
        Image.new("RGB", tuple(size), (number, 0, 0)).save(Path(folder, f"{number}.jpg"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        draw_photos(folder)

        images = ImageListDataset(folder, transform=fit_into_bucket)
        buckets = GroupedBatchSampler(map(nearest_shape, images.sizes), batch_size=8)
        loader = DataLoader(images, batch_sampler=buckets, num_workers=2)

        counts = Counter()
        for batch in loader:
            _, height, width, _ = batch.shape
            counts[f"{width}x{height}"] += len(batch)
        print(f"{counts.total()} photos in {len(counts)} shapes: {dict(counts)}")
