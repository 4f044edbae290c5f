"""An ordinary PyTorch script, which does not know this library. Try it with `dataloader run`."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms


class Photos(Dataset):
    def __init__(self, paths):
        self.paths = paths
        self.transform = transforms.Compose(
            [
                transforms.RandomResizedCrop(224),
                transforms.RandomHorizontalFlip(),
                transforms.ToTensor(),
                transforms.Normalize([0.5] * 3, [0.25] * 3),
            ]
        )

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.transform(Image.open(self.paths[index]).convert("RGB")), index % 3


def draw_photos(folder, count=240):
    """They are reddish, greenish and bluish in turn."""
    rng = np.random.default_rng(0)
    paths = [Path(folder, f"{number}.jpg") for number in range(count)]
    for number, path in enumerate(paths):
        blots = rng.integers(0, 200, (94, 125, 3), np.uint8)
        blots[..., number % 3] += 50
        Image.fromarray(blots).resize((500, 375)).save(path, quality=90)
    return paths


if __name__ == "__main__":
    torch.manual_seed(0)
    layers = torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(3, 3)
    model = torch.nn.Sequential(*layers)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    with tempfile.TemporaryDirectory() as folder:
        photos = Photos(draw_photos(folder) * 5)
        loader = DataLoader(photos, 32, shuffle=True, num_workers=2, persistent_workers=True)
        for epoch in range(3):
            for images, labels in loader:
                loss = torch.nn.functional.cross_entropy(model(images), labels)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            print(f"epoch {epoch}: loss {loss.item():.4f}")
