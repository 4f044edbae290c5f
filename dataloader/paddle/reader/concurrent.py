"""The decorators that read ahead, on the engine's workers."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from dataloader.core import cuda
from dataloader.core.info import current
from dataloader.core.options import BACKENDS, check_choice, check_context, check_count
from dataloader.core.task import QuietSeeds
from dataloader.engine.iterator import LoaderIterator
from dataloader.engine.loader import Loader
from dataloader.engine.recipe import Recipe
from dataloader.paddle.reader.serial import Decorated, Reader, Samples, check_readers

_UNLIMITED = 1000  # for a size of 0, which Paddle does not bound
_PIPE = 16  # samples that each reader may be ahead in place of a pipe's buffer


class Readers:
    """Worker `i` iterates over reader `i`."""

    thread_safe = True

    def __init__(self, readers: Sequence[Reader], threads: bool) -> None:
        self._readers, self._threads = readers, threads
        self._caller = current.info if threads else None

    def __iter__(self) -> Iterator[Any]:
        assert current.info is not None
        return self._read(self._readers[current.info.id])

    def _read(self, reader: Reader) -> Iterator[Any]:
        # A reader inside a dataset shards by the loader's worker, not by this helper thread.
        self._disguise()
        for sample in reader():
            yield sample
            self._disguise()

    def _disguise(self) -> None:
        if self._threads:
            current.info = self._caller


class _Ahead(Loader):
    seeds: QuietSeeds

    def _loader_recipe(self, running: bool) -> Recipe:
        recipe = super()._loader_recipe(running)
        return replace(recipe, draw_seed=self.seeds) if running else recipe


def _start(
    readers: Sequence[Reader], size: int, seeds: QuietSeeds, backend: str = "thread", **options: Any
) -> LoaderIterator:
    loader = _Ahead(
        Readers(readers, backend == "thread"),
        batch_size=None,
        num_workers=len(readers),
        prefetch_factor=max((size if size > 0 else _UNLIMITED) // len(readers), 1),
        backend=backend,
        **options,
    )
    loader.seeds = seeds
    return iter(loader)


def buffered(reader: Reader, size: int) -> Decorated:
    """The same samples, read up to `size` ahead on a thread."""
    check_readers(reader)
    seeds = QuietSeeds()

    def read() -> Samples:
        with _start([reader], int(size), seeds) as samples:
            yield from samples

    return read


class _Dealer:
    """Shares one source among the mappers: in turn if the order matters, or else on demand."""

    def __init__(self, source: Iterator[Any], mappers: int, order: bool) -> None:
        self._source = source
        self._hands: list[deque[Any]] = [deque() for _ in range(mappers)]
        self._order = order
        self._turn = 0
        self._lock = threading.Lock()
        self.failure: Exception | None = None

    def mapped(self, mapper: Callable[[Any], Any], seat: int) -> Iterator[Any]:
        hand = self._hands[seat]
        while hand or self._deal(seat):
            yield mapper(hand.popleft())

    def _deal(self, seat: int) -> bool:
        with self._lock:
            try:
                while not self._hands[seat] and self.failure is None:
                    self._hands[self._turn if self._order else seat].append(next(self._source))
                    self._turn = (self._turn + 1) % len(self._hands)
            except StopIteration:
                pass
            except Exception as error:  # its turn comes after the samples before it
                self.failure = error
            return bool(self._hands[seat])


def xmap_readers(
    mapper: Callable[[Any], Any],
    reader: Reader,
    process_num: int,
    buffer_size: int,
    order: bool = False,
) -> Decorated:
    """`mapper` of each sample, on `process_num` threads. `order` keeps the reader's order."""
    check_readers(reader)
    threads, size, seeds = (
        check_count("process_num", process_num, 1),
        int(buffer_size),
        QuietSeeds(),
    )

    def read() -> Samples:
        # The reader keeps to one thread, as a database connection needs.
        with _start([reader], size, seeds) as source:
            dealer = _Dealer(source, threads, order)
            mappers = [partial(dealer.mapped, mapper, seat) for seat in range(threads)]
            with _start(mappers, size, seeds, in_order=order) as samples:
                try:
                    for sample in samples:  # noqa: UP028, as `yield from` would close it first
                        yield sample
                finally:
                    source.close()  # first, to wake a mapper that waits for it
        if dealer.failure is not None:
            raise dealer.failure

    return read


def multiprocess_reader(
    readers: Sequence[Reader],
    use_pipe: bool = True,
    queue_size: int = 1000,
    *,
    backend: str = "auto",
    multiprocessing_context: Any = None,
) -> Decorated:
    """The samples of several readers, each on a worker of its own.

    With `use_pipe` the readers take turns. Without it, samples come as they are ready, and up to
    `queue_size` wait. By default the workers are processes, spawned once CUDA has started.
    """
    if not isinstance(readers, list | tuple) or not readers:
        raise AssertionError(f"readers must be a list or tuple with at least one, not {readers!r}")
    check_readers(*readers)
    check_choice("backend", backend, BACKENDS)
    context, seeds = check_context(multiprocessing_context, len(readers)), QuietSeeds()

    def read() -> Samples:
        with _start(
            readers,
            _PIPE * len(readers) if use_pipe else int(queue_size),
            seeds,
            "process" if backend == "auto" else backend,
            in_order=use_pipe,
            multiprocessing_context=context or ("spawn" if cuda.has_started() else None),
        ) as samples:
            yield from samples

    return read
