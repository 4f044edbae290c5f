"""The iterator that users hold."""

import warnings
from collections.abc import Callable
from typing import Any, NoReturn

from dataloader.engine.run import Run


class LoaderIterator:
    """A loader's batches. Its workers are joined when it ends, fails, is closed or is dropped."""

    def __init__(
        self,
        run: Run,
        length: Callable[[], int] | None,
        promised: int | None,
        confirm: Callable[[Run], Run],
    ) -> None:
        self._confirm: Callable[[Run], Run] | None = confirm  # may replace a run before it delivers
        self._run = run
        self._length = length
        self._promised = promised  # the length that a stream has reported
        self._delivered = 0

    def __iter__(self) -> "LoaderIterator":
        return self

    def __next__(self) -> Any:
        if (confirm := self._confirm) is not None:
            self._confirm, self._run = None, confirm(self._run)
        batch = self._run.take()
        self._delivered += 1
        if self._delivered - 1 == self._promised:
            warnings.warn(
                f"The dataset reported a length of {self._promised}, but has given more. With "
                "several workers, each must yield only its own share: see get_worker_info.",
                stacklevel=2,
            )
        return batch

    def __len__(self) -> int:
        """The batches of the whole epoch, delivered ones included."""
        if self._length is None:
            raise TypeError("an endless iterator has no length")
        return self._length()

    def __bool__(self) -> bool:
        return True

    def close(self) -> None:
        """Cancel what is queued and join the workers. Any thread may call this, at any time."""
        self._confirm = None
        self._run.close()

    def __enter__(self) -> "LoaderIterator":
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a loader's iterator cannot be pickled or copied, but the loader can")
