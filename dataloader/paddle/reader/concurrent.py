"""The decorators that read ahead, on the engine's workers."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from dataloader.core.cancellation import Cancelled
from dataloader.core.generators import DerivedSeeds
from dataloader.core.options import BACKENDS, check_choice, check_context, check_count
from dataloader.core.worker_info import this_worker
from dataloader.engine.config import LoaderConfig
from dataloader.engine.iterator import ClosingIterator, LoaderIterator
from dataloader.generic.loader import Loader
from dataloader.paddle.reader.lines import MergedReaders
from dataloader.paddle.reader.serial import Decorated, Reader, Samples, check_readers
from dataloader.workers import cuda

_UNLIMITED = 1000  # This stands in for a size of 0, which Paddle does not bound.
# In place of a pipe's buffer, each reader may be this many samples ahead, or this many small ones.
_PIPE = 16
_PIPE_OF_SMALL = 256
_MOST_LARGE = 64  # A process gets a task for each large sample that it may be ahead, used or not.


class _Nest:
    """The inner readers that an outer one's threads are waiting for."""

    def __init__(self) -> None:
        self.over = False
        self.awaited: list[_Reading] = []


class _Here(threading.local):
    nest: _Nest | None = None  # This is set on a reader's thread.


_here = _Here()


class _Reading(ClosingIterator):
    """A run's samples. Closing it also wakes its threads where they wait for an inner run."""

    def __init__(self, samples: ClosingIterator, nest: _Nest) -> None:
        self._samples = samples
        self._nest = nest

    def __next__(self) -> Any:
        outer = _here.nest
        if outer is None:
            return next(self._samples)
        outer.awaited.append(self)
        try:
            if not outer.over:
                return next(self._samples)
        except StopIteration:
            if not outer.over:  # `cache` must not take a reader that was cut short for a whole one.
                raise
        finally:
            outer.awaited.remove(self)
        raise Cancelled

    def close(self) -> None:
        self._nest.over = True
        for inner in self._nest.awaited.copy():
            inner.close()
        self._samples.close()


class Readers:
    """Worker `i` iterates over reader `i`."""

    thread_safe = True

    def __init__(self, readers: Sequence[Reader], nest: _Nest | None) -> None:
        """Only threads have a nest."""
        self._readers = readers
        self._nest = nest
        self._caller = this_worker.info if nest else None

    def __iter__(self) -> Iterator[Any]:
        assert this_worker.info is not None
        return self._read(self._readers[this_worker.info.id])

    def _read(self, reader: Reader) -> Iterator[Any]:
        _here.nest = self._nest
        # A reader inside a dataset shards by the loader's worker, not by this helper thread.
        self._pose_as_caller()
        for sample in reader():
            yield sample
            self._pose_as_caller()

    def _pose_as_caller(self) -> None:
        if self._nest:
            this_worker.info = self._caller


class _Ahead(Loader):
    seeds: DerivedSeeds

    def _loader_config(self, running: bool) -> LoaderConfig:
        config = super()._loader_config(running)
        if not running:
            return config
        return replace(config, order=replace(config.order, draw_seed=self.seeds))


def _share(size: int, readers: int) -> int:
    return max((size if size > 0 else _UNLIMITED) // readers, 1)


def _run(
    dataset: Any, workers: int, ahead: int, seeds: DerivedSeeds, **options: Any
) -> LoaderIterator:
    loader = _Ahead(dataset, None, num_workers=workers, prefetch_factor=ahead, **options)
    loader.seeds = seeds
    return iter(loader)


def _start(
    readers: Sequence[Reader],
    size: int,
    seeds: DerivedSeeds,
    backend: str = "thread",
    **options: Any,
) -> _Reading:
    nest = _Nest()
    count = len(readers)
    dataset = Readers(readers, nest if backend == "thread" else None)
    samples = _run(dataset, count, _share(size, count), seeds, backend=backend, **options)
    return _Reading(samples, nest)


def buffered(reader: Reader, size: int) -> Decorated:
    """Make a reader of the same samples, which a thread reads ahead.

    Args:
        reader: A function that returns samples.
        size: The most samples that are read ahead. 0 means 1,000.
    """
    check_readers(reader)
    seeds = DerivedSeeds()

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

    def mapped(self, mapper: Callable[[Any], Any], mapper_id: int) -> Iterator[Any]:
        hand = self._hands[mapper_id]
        while hand or self._deal(mapper_id):
            yield mapper(hand.popleft())

    def _deal(self, mapper_id: int) -> bool:
        with self._lock:
            try:
                while not self._hands[mapper_id] and self.failure is None:
                    self._hands[self._turn if self._order else mapper_id].append(next(self._source))
                    self._turn = (self._turn + 1) % len(self._hands)
            except StopIteration:
                pass
            except Exception as error:  # It is raised after the samples before it.
                self.failure = error
            return bool(self._hands[mapper_id])


def xmap_readers(
    mapper: Callable[[Any], Any],
    reader: Reader,
    process_num: int,
    buffer_size: int,
    order: bool = False,
) -> Decorated:
    """Make a reader of a function's results, which several threads work out.

    Args:
        mapper: It is called with each sample.
        reader: A function that returns samples.
        process_num: The number of threads that call `mapper`.
        buffer_size: The most samples that wait before the threads, and the most after them.
        order: Whether the results keep the order of the samples.
    """
    check_readers(reader)
    threads = check_count("process_num", process_num, 1)
    size = int(buffer_size)
    seeds = DerivedSeeds()

    def read() -> Samples:
        # The reader keeps to one thread, as a database connection needs.
        with _start([reader], size, seeds) as source:
            dealer = _Dealer(source, threads, order)
            mappers = [partial(dealer.mapped, mapper, mapper_id) for mapper_id in range(threads)]
            with _start(mappers, size, seeds, in_order=order) as samples:
                yield from samples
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
    """Make a reader of the samples of several others, each of which runs on a worker of its own.

    Args:
        readers: A list of functions that return samples.
        use_pipe: Whether the readers take turns. If not, samples come as they are ready.
        queue_size: The most samples that wait, if the readers do not take turns.
        backend: "thread" runs the readers on threads. By default they run in processes.
        multiprocessing_context: "fork", "spawn" or "forkserver". By default the workers are
            spawned once CUDA has started.
    """
    if not isinstance(readers, list | tuple) or not readers:
        raise AssertionError(f"readers must be a list or tuple with at least one, not {readers!r}")
    check_readers(*readers)
    check_choice("backend", backend, BACKENDS)
    context = check_context(multiprocessing_context, len(readers))
    seeds = DerivedSeeds()

    count = len(readers)
    size = _PIPE * len(readers) if use_pipe else int(queue_size)

    def read_on_workers() -> Samples:
        with _start(readers, size, seeds, backend, in_order=use_pipe) as samples:
            yield from samples

    def read_over_lines() -> Samples:
        method = context or ("spawn" if cuda.has_started() else None)
        ahead = _share(size, count)
        options = {"backend": "process", "multiprocessing_context": method}
        start = partial(_run, workers=count, ahead=min(ahead, _MOST_LARGE), seeds=seeds, **options)
        lines = MergedReaders(readers, _PIPE_OF_SMALL if use_pipe else ahead, use_pipe, start)
        with _Reading(lines, _Nest()) as samples:
            yield from samples

    return read_over_lines if backend in ("auto", "process") else read_on_workers
