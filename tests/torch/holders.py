"""Batches for the tests of devices, with and without a GPU."""

from collections import deque
from dataclasses import dataclass

import torch
from torchvision import transforms as t

from dataloader import Preprocess


@dataclass(slots=True)
class Base:
    x: torch.Tensor


@dataclass(slots=True)
class Slotted(Base):
    name: str = ""


class Graph:
    """torch_geometric's batches are callable too."""

    def __init__(self, x):
        self.store, self.itself = deque([{"x": x}]), self

    def __call__(self):
        return self.store[0]["x"]


def attached(x):
    carrier = torch.zeros(1, device=x.device)
    carrier.mask = x
    return carrier


def nested(layout):
    return lambda x: torch.nested.as_nested_tensor([x[0], x[0, :5]], layout=layout)


# Each puts a matrix into a batch, and finds its values there again without a copy.
HOLDERS = {
    "slots": (Slotted, lambda batch: batch.x),
    "callable": (Graph, lambda batch: batch()),
    "attribute": (attached, lambda batch: batch.mask),
    "jagged": (nested(torch.jagged), lambda batch: batch.values()),
    "nested": (nested(torch.strided), lambda batch: batch.values()),
    "coo": (lambda x: x.to_sparse(), lambda batch: batch.values()),
    "csr": (lambda x: x.to_sparse_csr(), lambda batch: batch.values()),
}


def image_transforms():
    scaling = {"mean": (0.1, 0.2, 0.3), "std": (0.4, 0.5, 0.6)}
    floats = [t.RandomResizedCrop(16), t.ToTensor(), t.Normalize(**scaling)]
    return [
        Preprocess(16, crop="random_resized", channels="bgr", **scaling),
        Preprocess((9, 16), layout="hwc", dtype="float16", **scaling),
        Preprocess(16, channels="gray"),
        Preprocess(16, dtype="uint8"),
        t.Compose([*floats, t.RandomErasing(0.7, value=(1, 2, 3))]),
    ]
