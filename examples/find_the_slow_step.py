"""Asks `stats()` why a pipeline is slow. It needs torchvision."""

import tempfile

from draw_shapes import draw_shapes
from PIL import ImageFilter
from torchvision import datasets, transforms

from dataloader import DataLoader


def denoise(image):
    return image.filter(ImageFilter.MedianFilter(5))


if __name__ == "__main__":
    steps = [transforms.ColorJitter(0.4), transforms.Resize(224), denoise, transforms.ToTensor()]
    with tempfile.TemporaryDirectory() as folder:
        images = datasets.ImageFolder(draw_shapes(folder, 64) / "photos", transforms.Compose(steps))
        loader = DataLoader(images, 8, num_workers=2)
        for _ in loader:
            pass
        print(loader.stats())
        print("slowest:", loader.stats().bottleneck)
