"""Page-locked batches, which an accelerator can copy while the CPU works on."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from dataloader.torch.collate import map_leaves


def pinner() -> Callable[[Any], Any] | None:
    """A function that pins a batch on any thread, or None if pinning is of no use here."""
    device = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
    if device is None or device.type == "mps":
        warnings.warn("pin_memory=True is ignored: no accelerator here can use it", stacklevel=1)
        return None
    return partial(_pin, torch.accelerator.current_device_index())


def _pin(device: int, batch: Any) -> Any:
    # A new thread is on device 0, and pinning there would take memory from another rank.
    if torch.accelerator.current_device_index() != device:
        torch.accelerator.set_device_index(device)
    return map_leaves(
        lambda v: v.pin_memory() if hasattr(v, "pin_memory") else NotImplemented, batch
    )
