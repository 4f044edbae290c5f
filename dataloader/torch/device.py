"""`device` and `batch_transform` for tensors, on a stream beside the training step's."""

from collections.abc import Callable
from typing import Any

import torch

from dataloader.core.collate import map_leaves
from dataloader.core.finish import Finish


class TorchFinish(Finish):
    def __init__(self, transform: Callable[[Any], Any] | None, device: Any, running: bool) -> None:
        super().__init__(transform)
        self._device = None if device is None else torch.device(device)
        self._stream: Any = None
        if running and self.staged:
            self._open_stream()

    @property
    def staged(self) -> bool:
        return self.transform is not None or self._device is not None

    def prepare(self, batch: Any) -> Any:
        if self._stream is None:
            return self._transformed(batch)
        with torch.cuda.device(self._stream.device), torch.cuda.stream(self._stream):
            finished = self._transformed(batch)
        # Only this thread waits. `batch` lives until then, so its memory is not refilled mid-copy.
        self._stream.synchronize()
        return finished

    def hand_over(self, batch: Any) -> Any:
        if self._stream is not None:
            _claim(batch, set())
        return batch

    def _open_stream(self) -> None:
        """On the loop's thread, whose current device is the one that "cuda" means."""
        device = self._device
        if device is not None:
            try:
                device = self._device = torch.empty(0, device=device).device
            except (AssertionError, RuntimeError) as error:
                raise ValueError(f"device={str(device)!r} cannot be used: {error}") from error
        on_cuda = device is not None and device.type == "cuda"
        if on_cuda or torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            self._stream = torch.cuda.Stream(device if on_cuda else None)  # type: ignore[no-untyped-call]
            # The model's weights may still be on their way.
            self._stream.wait_stream(torch.cuda.current_stream(self._stream.device))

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


def _claim(batch: Any, seen: set[int]) -> None:
    """Or the side stream would reuse a dropped batch's memory while the step still reads it."""

    def claim(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            if value.is_cuda and value.layout is torch.strided:
                value.record_stream(torch.cuda.current_stream(value.device))
            return value
        if id(value) not in seen and hasattr(value, "__dict__") and not callable(value):
            seen.add(id(value))
            _claim(list(vars(value).values()), seen)
        return NotImplemented

    map_leaves(claim, batch)
