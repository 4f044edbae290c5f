"""`device` and `batch_transform` for tensors, on a stream beside the training step's."""

from functools import cache
from typing import Any

import torch

from dataloader.core.options import LoaderOptions
from dataloader.workers.collate import map_leaves
from dataloader.workers.stage import BatchPostprocessor


class TorchPostprocessor(BatchPostprocessor):
    def __init__(self, options: LoaderOptions, pinned: bool, running: bool) -> None:
        super().__init__(options.batch_transform)
        self._device = None if options.device is None else torch.device(options.device)
        self._pinned = pinned
        self._stream: Any = None
        if running:
            self._open_stream()

    def prepare(self, batch: Any) -> Any:
        if self._stream is None:
            return self._transformed(batch)
        for device in {tensor.device for tensor in _on_gpu(batch, set())}:
            # The dataset has made them, in the loop or on a worker thread.
            self._stream.wait_stream(torch.cuda.default_stream(device))
            self._stream.wait_stream(self._loop_stream)
        with torch.cuda.device(self._stream.device), torch.cuda.stream(self._stream):
            finished = self._transformed(batch)
        # Only this thread waits. `batch` lives until then, so its memory is not refilled mid-copy.
        self._stream.synchronize()
        return finished

    def hand_over(self, batch: Any) -> Any:
        if self._stream is not None:
            # Otherwise the side stream could reuse a dropped batch while the step still reads it.
            for tensor in _on_gpu(batch, set()):
                tensor.record_stream(torch.cuda.current_stream(tensor.device))
        return batch

    def _copy_leaf(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return super()._copy_leaf(value)
        # A pinned batch is a copy already.
        return value if self._pinned and value.device.type == "cpu" else value.clone()

    def _open_stream(self) -> None:
        """Call this on the loop's thread, whose current device is the one that "cuda" means."""
        device = self._device
        if device is not None:
            try:
                device = self._device = torch.empty(0, device=device).device
            except (AssertionError, RuntimeError) as error:
                raise ValueError(f"device={str(device)!r} cannot be used: {error}") from error
        on_cuda = device is not None and device.type == "cuda"
        if on_cuda or torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            self._loop_stream = torch.cuda.current_stream(device if on_cuda else None)
            self._stream = _side_stream(self._loop_stream.device)
            self._stream.wait_stream(self._loop_stream)  # The weights may still be on their way.

    def _transformed(self, batch: Any) -> Any:
        batch = self._moved(batch)
        return batch if self.transform is None else self._moved(self.transform(batch))

    def _moved(self, batch: Any) -> Any:
        return batch if self._device is None else map_leaves(self._move, batch, keep_tuples=True)

    def _move(self, value: Any) -> Any:
        assert self._device is not None
        if isinstance(value, torch.Tensor):
            return value.to(self._device, non_blocking=self._device.type == "cuda")
        return value.to(self._device) if callable(getattr(value, "to", None)) else NotImplemented


# The allocator keeps memory for each stream apart, so a new one for each epoch would hoard it.
@cache
def _side_stream(device: torch.device) -> Any:
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]


def _on_gpu(batch: Any, seen: set[int]) -> list[torch.Tensor]:
    """Find the dense CUDA tensors in containers, in objects' attributes and in COO tensors."""
    found: list[torch.Tensor] = []

    def visit(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            if value.is_cuda and value.is_sparse:
                found.extend((value._indices(), value._values()))
            elif value.is_cuda and value.layout is torch.strided:
                found.append(value)
            return value
        slots = getattr(value, "__slots__", ())
        if (slots or hasattr(value, "__dict__")) and id(value) not in seen and not callable(value):
            seen.add(id(value))
            held = [getattr(value, name, None) for name in slots]
            found.extend(_on_gpu([*held, *getattr(value, "__dict__", {}).values()], seen))
        return NotImplemented

    map_leaves(visit, batch)
    return found
