"""The iterator that users hold."""

from collections.abc import Sized
from typing import Any, NoReturn

from dataloader.engine.run import Run


class LoaderIterator:
    """A loader's batches. Its workers are joined when it ends, fails, is closed or is dropped."""

    def __init__(self, run: Run, order: Sized | None) -> None:
        self._run = run
        self._order = order

    def __iter__(self) -> "LoaderIterator":
        return self

    def __next__(self) -> Any:
        return self._run.take()

    def __len__(self) -> int:
        """The batches of the whole epoch, delivered ones included."""
        if self._order is None:
            raise TypeError("an endless iterator has no length")
        return len(self._order)

    def __bool__(self) -> bool:
        return True

    def close(self) -> None:
        """Cancel what is queued and join the workers. Any thread may call this, at any time."""
        self._run.close()

    def __enter__(self) -> "LoaderIterator":
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a loader's iterator cannot be pickled or copied, but the loader can")
