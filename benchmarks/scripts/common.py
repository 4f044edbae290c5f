"""What the training scripts share. Like them, it knows nothing of this library."""

import hashlib
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import torch
from PIL import Image
from torchvision import transforms


@dataclass(frozen=True)
class Arguments:
    index: Path
    repeat: int = 1  # Each image is listed this many times.
    epochs: int = 2
    batch_size: int = 64


def read_arguments():
    """A script takes an index file, and then options such as `--batch-size=32`."""
    index, *words = sys.argv[1:]
    options = {}
    for word in words:
        name, value = word.removeprefix("--").split("=")
        options[name.replace("-", "_")] = int(value)
    return Arguments(Path(index), **options)


class Photos(torch.utils.data.Dataset):
    def __init__(self, arguments):
        rows = [line.split() for line in arguments.index.read_text().splitlines()]
        self.rows = [(arguments.index.parent / path, int(label)) for path, label in rows]
        self.rows *= arguments.repeat
        self.transform = transforms.Compose(
            [
                transforms.RandomResizedCrop(224),
                transforms.RandomHorizontalFlip(),
                transforms.ToTensor(),
                transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
            ]
        )

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        path, label = self.rows[index]
        return self.transform(Image.open(path).convert("RGB")), label % 10


def small_model():
    """It is so cheap that the loop waits for data, as it would with a GPU."""
    torch.set_num_threads(1)
    layers = torch.nn.Conv2d(3, 8, 4, 16), torch.nn.ReLU(), torch.nn.Flatten()
    return torch.nn.Sequential(*layers, torch.nn.Linear(8 * 14 * 14, 10))


def train(model, loader, epochs):
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    losses = []
    began = time.perf_counter()
    for epoch in range(epochs):
        if isinstance(loader.sampler, torch.utils.data.DistributedSampler):
            loader.sampler.set_epoch(epoch)
        for images, labels in loader:
            loss = torch.nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    report(losses, model, began)


def report(losses, model, began):
    seconds = time.perf_counter() - began
    lines = [f"losses {' '.join(map(float.hex, losses))}", f"seconds {seconds}"]
    lines.append(f"weights {digest_of(model.state_dict())}")
    print("\n".join(lines) + "\n", end="", flush=True)


def digest_of(weights):
    content = b"".join(tensor.numpy().tobytes() for tensor in weights.values())
    return hashlib.sha256(content).hexdigest()
