"""Page-locked batches, which an accelerator can copy while the CPU works on."""

import math
import threading
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from dataloader.core.dataset import Levels
from dataloader.torch.tensors import is_plain
from dataloader.transport.buffers import require_room
from dataloader.workers.collate import map_leaves
from dataloader.workers.cuda import ignore_graph_captures
from dataloader.workers.thread import this_thread


class _Thread(threading.local):
    is_set_up = False


_thread = _Thread()


@dataclass(frozen=True)
class Pinner:
    """Pins for one device, from any thread."""

    device: int
    is_asked_for: bool = True  # If not, it is for our own copy, and pins only ordinary tensors.
    copies: bool = False  # If so, `collate_fn` may refill a tensor while its batch still waits.

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        """Use torch's cache of pinned memory, which reuses none that a copy is still reading."""
        require_room(math.prod(shape) * dtype.itemsize)
        self._set_up_thread()
        kind = torch.from_numpy(np.empty(0, dtype)).dtype
        return torch.empty(shape, dtype=kind, device="cpu", pin_memory=True).numpy()

    def pin(self, batch: Any) -> Any:
        self._set_up_thread()
        return map_leaves(self._pin, batch, keep_tuples=True)

    def pin_again(self, batch: Any) -> Any:
        """Pin what `batch_transform` has returned. Its thread keeps all its intra-op threads."""
        self._select_device()
        return map_leaves(Pinner(self.device, is_asked_for=False)._pin, batch, keep_tuples=True)

    def _pin(self, value: Any) -> Any:
        if isinstance(value, Levels):
            return replace(value, levels=value.levels.pin_memory())
        if not isinstance(value, torch.Tensor):
            is_due = self.is_asked_for and hasattr(value, "pin_memory")
            return value.pin_memory() if is_due else NotImplemented
        # torch cannot pin an expanded tensor.
        if not self.is_asked_for and not (is_plain(value) and 0 not in value.stride()):
            return value.clone() if self.copies else value
        pinned = value.pin_memory()
        # A tensor that was pinned before comes back as it is.
        return value.clone().pin_memory() if self.copies and pinned is value else pinned

    def _set_up_thread(self) -> None:
        self._select_device()
        if this_thread.is_ours and not _thread.is_set_up:
            _thread.is_set_up = True
            ignore_graph_captures()
            # A copy would take every core. The first call makes this thread's setting its own.
            torch.get_num_threads()
            torch.set_num_threads(1)

    def _select_device(self) -> None:
        # A new thread is on device 0, and pinning there would take memory from another rank.
        if torch.accelerator.current_device_index() != self.device:
            torch.accelerator.set_device_index(self.device)


def find_pinner(
    pin_memory: bool, named_device: str, target: torch.device | None, copies: bool
) -> Pinner | None:
    """Return a pinner for `target` or the caller's device, or None if it is of no use here."""
    is_for_gpu = target is not None and target.type == "cuda"
    if not pin_memory and not is_for_gpu:
        return None
    if pin_memory and named_device:
        warnings.warn("pin_memory_device is ignored: the current accelerator is used", stacklevel=7)
    device = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
    if device is None or device.type == "mps":
        warnings.warn("pin_memory=True is ignored: no accelerator here can use it", stacklevel=7)
        return None
    torch.get_num_threads()  # Otherwise the loop would later take the number of a pinning thread.
    index = target.index if target and is_for_gpu else torch.accelerator.current_device_index()
    return Pinner(index, pin_memory, copies)
