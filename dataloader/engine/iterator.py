"""The iterator that users hold."""

from collections.abc import Callable, Container, Iterator
from typing import Any, NoReturn, TypeVar

from dataloader.core.compiling import quick_test, uncompiled
from dataloader.core.errors import warn
from dataloader.engine.config import Profiler
from dataloader.engine.prefetch import Prefetcher
from dataloader.workers.protocol import WorkerView

_I = TypeVar("_I", bound="ClosingIterator")


class ClosingIterator(Iterator[Any]):
    """An iterator that closes itself at the end of a `with` block."""

    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self: _I) -> _I:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


class LoaderIterator(ClosingIterator):
    """The batches of one loop, as `iter(loader)` and `loader.cycle()` return them.

    Its workers are joined when it ends, fails, is closed or is dropped. A `with` block closes it.
    """

    def __init__(
        self,
        prefetcher: Prefetcher,
        confirm: Callable[[Prefetcher], Prefetcher],
        length: Callable[[], int] | None,
        reported_length: int | None,
        profiler: Profiler | None,
        remember: Callable[[], None] | None,
    ) -> None:
        self._prefetcher = prefetcher
        # This is called before the first batch, and may replace the prefetcher.
        self._confirm: Callable[[Prefetcher], Prefetcher] | None = confirm
        self._length = length
        self._reported_length = reported_length
        self._delivered = 0
        self._profiler = profiler
        self._remember = remember
        self._is_under_compile = quick_test()

    def __next__(self) -> Any:
        if self._is_under_compile() or (self._profiler is not None and self._profiler.is_on()):
            return self._take_for_tools()
        return self._take()

    # With this mark, `torch.compile` ends its graph before the call.
    __next__._torchdynamo_disable = True  # type: ignore[attr-defined]

    @uncompiled
    def _take_for_tools(self) -> Any:
        if self._profiler is None or not self._profiler.is_on():
            return self._take()
        with self._profiler.range():  # An unseen range would cost as much as a small batch.
            return self._take()

    def _take(self) -> Any:
        confirm = self._confirm
        if confirm is not None:
            self._prefetcher = confirm(self._prefetcher)
            self._confirm = None
        if self._remember is not None:
            self._remember()
        batch = self._prefetcher.take()
        self._delivered += 1
        if self._reported_length is not None and self._delivered > self._reported_length:
            warn(
                f"Length of IterableDataset was reported to be {self._reported_length}, but "
                f"{self._delivered} samples have been fetched. For multiprocessing data-loading, "
                "this means that each worker must yield only its own share: see get_worker_info."
            )
        return batch

    def _next_of(self, worker: int) -> Any:
        """Take the next batch of one worker's stream, out of turn."""
        self._prefetcher.wanted_worker = worker
        return next(self)

    def _failed_worker(self, awaited: Container[int]) -> int | None:
        return self._prefetcher.failed_worker(awaited)

    @property
    def _workers(self) -> list[WorkerView]:
        """Programs end torch's workers through this name and the next."""
        if not self._prefetcher.has_workers:
            raise AttributeError("_workers")
        return self._prefetcher.workers()

    def _shutdown_workers(self) -> None:
        self._confirm = None
        self._prefetcher.shut_down()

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
        self._prefetcher.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a loader's iterator cannot be pickled or copied, but the loader can")
