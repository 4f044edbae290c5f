"""A loader's state in a checkpoint's folder, in one file for each rank."""

import os
from operator import itemgetter
from typing import Any

import torch


def save(loader: Any, folder: str, name: str, rank: int) -> None:
    os.makedirs(folder, exist_ok=True)
    torch.save(loader.state_dict(), os.path.join(folder, f"{name}_state_{rank}.pt"))


def read(folder: str, name: str, rank: int) -> dict[str, Any] | None:
    """Rank 0's stands in for one that is missing, or left over from an earlier save."""
    files = (os.path.join(folder, f"{name}_state_{each}.pt") for each in (rank, 0))
    states = [torch.load(file, weights_only=True) for file in files if os.path.exists(file)]
    place = itemgetter("world", "epoch", "running", "batches")
    fresh = (state for state in states if place(state) == place(states[-1]))
    return next(fresh, None)
