"""The last steps of a batch, which happen in the training process."""

from collections.abc import Callable
from typing import Any


class Finish:
    """One run's `batch_transform`. A front's subclass adds its devices and tensor types."""

    def __init__(self, transform: Callable[[Any], Any] | None) -> None:
        self.transform = transform

    @property
    def staged(self) -> bool:
        """Whether there is work for `prepare`, which then gets a thread."""
        return self.transform is not None

    def prepare(self, batch: Any) -> Any:
        """Runs ahead of the loop."""
        return batch if self.transform is None else self.transform(batch)

    def hand_over(self, batch: Any) -> Any:
        """Runs on the loop's thread."""
        return batch
