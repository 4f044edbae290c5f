"""Splits a folder of classes, and trains a new head on a frozen network."""

import tempfile

import torch
from draw_shapes import draw_shapes
from torch import nn

from dataloader import DataLoader, ImageListDataset, Preprocess

if __name__ == "__main__":
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        images = ImageListDataset(draw_shapes(folder) / "photos")
        train, val = images.split([0.8, 0.2], stratify=True)
        train.transform = Preprocess(64, crop="random_resized", scale=(0.5, 1), flip=0.5)
        val.transform = Preprocess(64, resize=72, crop="center")

        # A pretrained network would take the place of this one.
        frozen = nn.Sequential(nn.Conv2d(3, 32, 4, 4), nn.AdaptiveMaxPool2d(1), nn.Flatten())
        head = nn.Linear(32, len(images.classes))
        model = nn.Sequential(frozen.requires_grad_(False), head)
        optimizer = torch.optim.Adam(head.parameters(), lr=0.05)
        loader = DataLoader(train, 32, shuffle=True, num_workers=2, seed=0)
        for _ in range(10):
            for x, y in loader:
                optimizer.zero_grad()
                nn.functional.cross_entropy(model(x), y).backward()
                optimizer.step()

        right = sum((model(x).argmax(1) == y).sum() for x, y in DataLoader(val, 32))
        print(f"{loader.stats().path} path, accuracy {right / len(val):.0%} on {len(val)} images")
