"""Page-locked batches, which an accelerator can copy while the CPU works on."""

import math
import threading
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from dataloader.core.batch_loader import Levels
from dataloader.core.errors import warn
from dataloader.core.worker_info import this_worker
from dataloader.torch.tensors import is_ordinary
from dataloader.workers.collate import map_leaves
from dataloader.workers.cuda import ignore_graph_captures
from dataloader.workers.transport.buffers import require_room
from dataloader.workers.worker_thread import this_thread

# Before 2.6, torch has these calls only for each kind of device.
_CUDA = SimpleNamespace(
    is_available=torch.cuda.is_available,
    current_accelerator=lambda: torch.device("cuda"),
    current_device_index=torch.cuda.current_device,
    set_device_index=torch.cuda.set_device,
)
accelerator: Any = getattr(torch, "accelerator", _CUDA)


class _Thread(threading.local):
    is_set_up = False


_thread = _Thread()


@dataclass(frozen=True)
class Pinner:
    """Pins for one device, from any thread."""

    device: int
    threads: int  # The loop has this many intra-op threads.
    is_asked_for: bool  # If not, it is for our own copy, and pins only ordinary tensors.
    copies: bool  # If so, `collate_fn` may refill a tensor while its batch still waits.

    def set_up_thread(self) -> None:
        if not this_thread.is_ours:
            return
        self._select_device()
        if _thread.is_set_up:
            return
        _thread.is_set_up = True
        ignore_graph_captures()
        # A copy would take every core. Unasked, this must not change how a dataset's sums round.
        if self.is_asked_for or this_worker.info is None:
            torch.get_num_threads()  # This makes the thread's number its own.
            torch.set_num_threads(1)
            # That has also set the number for all later threads, which only another one can undo.
            undo = threading.Thread(target=torch.set_num_threads, args=(self.threads,))
            undo.start()
            undo.join()

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        """Use torch's cache of pinned memory, which reuses none that a copy is still reading."""
        require_room(math.prod(shape) * dtype.itemsize)
        kind = torch.from_numpy(np.empty(0, dtype)).dtype
        return torch.empty(shape, dtype=kind, device="cpu", pin_memory=True).numpy()

    def pin(self, batch: Any) -> Any:
        self.set_up_thread()
        return map_leaves(self._pin, batch, keep_tuples=True)

    def pin_again(self, batch: Any) -> Any:
        """Pin what `batch_transform` has returned. Its thread keeps all its intra-op threads."""
        self._select_device()
        lenient = replace(self, is_asked_for=False, copies=False)
        return map_leaves(lenient._pin, batch, keep_tuples=True)

    def _pin(self, value: Any) -> Any:
        if isinstance(value, Levels):
            return replace(value, levels=value.levels.pin_memory())
        if isinstance(value, torch.Tensor):
            return self._pin_tensor(value)
        if self.is_asked_for:
            return value.pin_memory() if hasattr(value, "pin_memory") else NotImplemented
        # A container of the user's may not survive being rebuilt. The loop's thread has to copy.
        is_usual = type(value) in (list, tuple, dict) or hasattr(value, "_fields")
        return NotImplemented if is_usual or not this_thread.is_ours else value

    def _pin_tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        if not self.is_asked_for and not (is_ordinary(tensor) and _is_dense(tensor)):
            return tensor.clone() if self.copies else tensor
        pinned = tensor.pin_memory()
        # A tensor that was pinned before comes back as it is.
        return tensor.clone().pin_memory() if self.copies and pinned is tensor else pinned

    def _select_device(self) -> None:
        # A new thread is on device 0, and pinning there would take memory from another rank.
        if accelerator.current_device_index() != self.device:
            accelerator.set_device_index(self.device)


def _is_dense(tensor: torch.Tensor) -> bool:
    """torch pins the gaps of a view too, and cannot pin an expanded one."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    span = 1 + sum((size - 1) * stride for size, stride in steps)
    return span == tensor.numel() and 0 not in tensor.stride()


def find_pinner(
    pin_memory: bool, named_device: str, target: torch.device | None, copies: bool
) -> Pinner | None:
    """Return a pinner for `target` or the caller's device, or None if it is of no use here."""
    is_for_gpu = target is not None and target.type == "cuda"
    if not pin_memory and not is_for_gpu:
        return None
    if pin_memory and named_device:
        warn("pin_memory_device is ignored: the current accelerator is used")
    device = accelerator.current_accelerator() if accelerator.is_available() else None
    if device is None or device.type == "mps":
        warn("pin_memory=True is ignored: no accelerator here can use it")
        return None
    index = target.index if target and is_for_gpu else accelerator.current_device_index()
    return Pinner(index, torch.get_num_threads(), pin_memory, copies)
