"""The last steps of a batch, which happen in the training process."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dataloader.core.collate import map_leaves


class Finish:
    """One run's `batch_transform`. A front's subclass adds its devices and tensor types."""

    def __init__(self, transform: Callable[[Any], Any] | None) -> None:
        self.transform = transform

    @property
    def staged(self) -> bool:
        """Whether there is work for `prepare`, which then gets a thread."""
        return self.transform is not None

    def snapshot(self, batch: Any) -> Any:
        """A copy of what the user's code may refill while `prepare` still reads it."""
        return map_leaves(self._copied, batch, keep_tuples=True)

    def _copied(self, value: Any) -> Any:
        return value.copy(order="K") if isinstance(value, np.ndarray) else NotImplemented

    def prepare(self, batch: Any) -> Any:
        """Runs ahead of the loop."""
        return batch if self.transform is None else self.transform(batch)

    def hand_over(self, batch: Any) -> Any:
        """Runs on the loop's thread."""
        return batch
