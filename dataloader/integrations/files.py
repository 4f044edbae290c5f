"""A loader's state in a checkpoint's folder, in one file for each rank."""

import os
from typing import Any

import torch


def save(loader: Any, folder: str, name: str, rank: int) -> None:
    os.makedirs(folder, exist_ok=True)
    torch.save(loader.state_dict(), os.path.join(folder, f"{name}_state_{rank}.pt"))


def read(folder: str, name: str, rank: int) -> dict[str, Any] | None:
    """Rank 0's stands in for one that is missing, or left over from a job with more ranks."""
    files = (os.path.join(folder, f"{name}_state_{each}.pt") for each in (rank, 0))
    states = [torch.load(file, weights_only=True) for file in files if os.path.exists(file)]
    fresh = (s for s in states if all(s[key] == states[-1][key] for key in ("world", "epoch")))
    return next(fresh, None)
