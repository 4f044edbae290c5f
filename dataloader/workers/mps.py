"""Apple's GPU, on which torch crashes if two threads run operations at once."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any


def may_be_in_use() -> bool:
    """Any of the user's code may run on it, whether or not the loader has a `device`."""
    torch = sys.modules.get("torch")
    return torch is not None and bool(torch.backends.mps.is_available())


@contextmanager
def as_on_a_new_thread() -> Iterator[None]:
    """Keep the loop's grad mode and autocast from work that elsewhere has a thread to itself."""
    torch = sys.modules["torch"]
    with ExitStack() as modes:
        modes.enter_context(torch.inference_mode(False))
        modes.enter_context(torch.enable_grad())
        for device in filter(torch.amp.autocast_mode.is_autocast_available, ("cpu", "mps")):
            if torch.is_autocast_enabled(device):
                modes.enter_context(torch.autocast(device, enabled=False))
        yield


def is_on_device(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and issubclass(type(value), torch.Tensor) and bool(value.is_mps)


def is_read_from_device(dataset: Any) -> bool:
    """Whether this is torch's `TensorDataset` or ours, with tensors there."""
    data = sys.modules.get("torch.utils.data")
    if data is None or not issubclass(type(dataset), data.TensorDataset):
        return False
    return any(map(is_on_device, getattr(dataset, "tensors", ())))


def refuse_to_send(value: Any) -> None:
    """The thread that receives a batch would copy such a tensor to the device, beside the loop."""
    if is_on_device(value):
        raise TypeError("a tensor on mps cannot leave a worker, so give the loader device='mps'")
