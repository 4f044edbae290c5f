"""Trains a small network for a moment on the images that a text file lists."""

import argparse
import sys
import tempfile
import time
from itertools import islice

import torch
from draw_digits import draw_digits
from torch import nn
from tqdm import tqdm

from dataloader import DataLoader, DataLoaderError, ImageListDataset, Preprocess


def small_network(classes):
    return nn.Sequential(
        nn.Conv2d(3, 16, kernel_size=4, stride=8),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(16, 32, kernel_size=3, stride=2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * 6 * 6, classes),
    )


def train(batches, classes, steps):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = small_network(classes).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    seen, start = 0, time.perf_counter()
    with tqdm(islice(batches, steps), total=steps, desc="Training", unit="batch") as progress:
        for x, y in progress:
            x, y = x.to(device), y.to(device)
            scores = model(x)
            loss = nn.functional.cross_entropy(scores, y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            seen += len(y)
            accuracy = (scores.argmax(1) == y).float().mean().item()
            progress.set_postfix(
                loss=f"{loss.item():.2f}", accuracy=f"{accuracy:.0%}", refresh=False
            )
    return seen / (time.perf_counter() - start)


def main(index, steps):
    torch.manual_seed(0)
    transform = Preprocess(224, interpolation="lanczos", channels="bgr")
    images = ImageListDataset(index, transform=transform)
    loader = DataLoader(images, batch_size=64, shuffle=True, num_workers=2)
    print(f"{len(images):,} images: {loader.stats()}")

    with loader.cycle() as batches:
        training = train(batches, int(images.targets.max()) + 1, steps)
    print(f"Training: {training:,.0f} images per second")

    start = time.perf_counter()
    seen = sum(len(y) for _, y in islice(loader.cycle(), steps))
    print(f"Loading alone: {seen / (time.perf_counter() - start):,.0f} images per second")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index", nargs="?", help="by default, digits drawn for the occasion")
    parser.add_argument("--steps", type=int, default=100)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        try:
            main(arguments.index or draw_digits(folder), arguments.steps)
        except (DataLoaderError, OSError) as error:
            sys.exit(f"error: {error}")
