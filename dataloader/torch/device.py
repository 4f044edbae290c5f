"""`device` and `batch_transform` for tensors, on a stream beside the training step's."""

import gc
import inspect
from collections.abc import Iterator
from functools import cache
from types import ModuleType
from typing import Any

import torch

from dataloader.core.batch_loader import Levels
from dataloader.core.options import LoaderOptions
from dataloader.torch.pinning import Pinner
from dataloader.torch.tensors import sparse_parts
from dataloader.workers.collate import map_leaves
from dataloader.workers.cuda import ignore_graph_captures
from dataloader.workers.postprocessing import BatchPostprocessor

# Images go to these as bytes. Others gain nothing from that, or compile a program for each shape.
LOOKS_UP_LEVELS = ("cuda", "xpu", "mps", "meta")


def find_device(named: Any, running: bool) -> torch.device | None:
    """Call this on the loop's thread, whose current device is the one that "cuda" means."""
    if named is None:
        return None
    device = torch.device(named)
    try:
        return torch.empty(0, device=device).device if running else device
    except (AssertionError, RuntimeError) as error:
        raise ValueError(f"device={str(device)!r} cannot be used: {error}") from error


class TorchPostprocessor(BatchPostprocessor):
    def __init__(
        self,
        options: LoaderOptions,
        device: torch.device | None,
        pinner: Pinner | None,
        running: bool,
    ) -> None:
        super().__init__(options.batch_transform)
        self._device = device
        self._pinner = pinner
        self._stream: Any = None
        self._loop_streams: frozenset[Any] = frozenset()
        on_cuda = device is not None and device.type == "cuda"
        if running and (on_cuda or torch.cuda.is_initialized()):  # type: ignore[no-untyped-call]
            loop_stream = torch.cuda.current_stream(device if on_cuda else None)
            self._stream = _side_stream(loop_stream.device)
            self._stream.wait_stream(loop_stream)  # The weights may still be on their way.
            self.note_loop()

    def set_up_thread(self) -> None:
        ignore_graph_captures()
        if self._pinner is not None and torch.get_num_threads() != self._pinner.threads:
            torch.set_num_threads(self._pinner.threads)  # It began just as a pinning thread did.

    def note_loop(self) -> None:
        if self._stream is not None:
            self._loop_streams |= {torch.cuda.current_stream(self._stream.device)}

    def prepare(self, batch: Any) -> Any:
        if self._stream is None:
            return self._transformed(batch)
        for device in {tensor.device for tensor in _on_gpu(batch)}:
            # The dataset has made them, in the loop or on a worker thread.
            for stream in {torch.cuda.default_stream(device), *self._loop_streams}:
                self._stream.wait_stream(stream)
        with torch.cuda.device(self._stream.device), torch.cuda.stream(self._stream):
            try:
                return self._transformed(batch)
            finally:
                # Only this thread waits. `batch` lives until then, and so is not refilled mid-copy.
                self._stream.synchronize()

    def hand_over(self, batch: Any) -> Any:
        if self._stream is not None:
            # Otherwise the side stream could reuse a dropped batch while the step still reads it.
            for tensor in _on_gpu(batch):
                tensor.record_stream(torch.cuda.current_stream(tensor.device))
        return batch

    def _copy_leaf(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return super()._copy_leaf(value)
        return value.clone() if self._pinner is None else value  # The pinner has copied it.

    def _transformed(self, batch: Any) -> Any:
        batch = self._moved(batch)
        if self.transform is None:
            return batch
        batch = self._moved(self.transform(batch))
        pinner = self._pinner
        return pinner.pin_again(batch) if pinner and pinner.is_asked_for else batch

    def _moved(self, batch: Any) -> Any:
        return batch if self._device is None else map_leaves(self._move, batch, keep_tuples=True)

    def _move(self, value: Any) -> Any:
        assert self._device is not None
        if isinstance(value, torch.Tensor):
            return value.to(self._device, non_blocking=self._device.type == "cuda")
        if isinstance(value, Levels):
            return self._look_up(value)
        return value.to(self._device) if callable(getattr(value, "to", None)) else NotImplemented

    def _look_up(self, images: Levels) -> torch.Tensor:
        """No arithmetic is done on the values, so they are the same on any device."""
        table = torch.tensor(images.table, device=self._device)
        starts = torch.arange(0, table.numel(), 256, dtype=torch.int32, device=self._device)
        places = self._move(images.levels) + (starts[:, None, None] if images.planar else starts)
        values = table.ravel().index_select(0, places.ravel()).view(places.shape)
        for where, patch in images.patches:
            values[where] = torch.tensor(patch, device=self._device)
        return values


# The allocator keeps memory for each stream apart, so a new one for each epoch would hoard it.
@cache
def _side_stream(device: torch.device) -> Any:
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]


def _on_gpu(batch: Any) -> list[torch.Tensor]:
    return [tensor for tensor in dense_parts(batch) if tensor.is_cuda]


def dense_parts(batch: Any) -> Iterator[torch.Tensor]:
    """Yield ordinary tensors over all the tensors' memory that a batch holds, also in objects."""
    waiting = [batch]
    seen = {}
    while waiting:
        value = waiting.pop()
        if type(value) in (str, int, float) or id(value) in seen:
            continue
        seen[id(value)] = value
        if not isinstance(value, torch.Tensor):
            if not isinstance(value, type | ModuleType | torch.nn.Module):
                waiting += () if inspect.isroutine(value) else gc.get_referents(value)
            continue
        waiting += vars(value).values()
        if hasattr(value, "__tensor_flatten__"):  # A jagged tensor is one such wrapper.
            waiting += (getattr(value, name) for name in value.__tensor_flatten__()[0])
        elif value.layout is not torch.strided:
            waiting += sparse_parts(value)
        elif value.is_nested or value.is_quantized:
            empty = torch.empty(0, dtype=torch.uint8, device=value.device)
            yield empty.set_(value.untyped_storage())
        else:
            yield value
