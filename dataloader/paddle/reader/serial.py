"""The decorators that work in the caller's thread."""

import random
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice, zip_longest
from typing import Any

from dataloader.sampling.keys import in_batches

Reader = Callable[[], Iterable[Any]]
Samples = Generator[Any, None, None]
Decorated = Callable[[], Samples]

_MISSING = object()


class ComposeNotAligned(ValueError):
    """The readers given to `compose` have different lengths."""


def check_readers(*readers: Any) -> None:
    for reader in readers:
        if not callable(reader):
            raise TypeError(
                f"a reader is a function that returns samples, not a {type(reader).__name__}: "
                "pass the function without calling it"
            )


@contextmanager
def opened(*readers: Reader) -> Iterator[list[Iterable[Any]]]:
    """Close this package's generators at the end, or a stored traceback would keep their workers.

    A user's generator stays open, because the reader may hand out the same one again.
    """
    with ExitStack() as stack:
        streams = [reader() for reader in readers]
        for stream in streams:
            frame = getattr(stream, "gi_frame", None)
            if frame is not None and frame.f_globals.get("__package__") == __package__:
                stack.callback(stream.close)  # type: ignore[attr-defined]
        yield streams


def batch(reader: Reader, batch_size: int, drop_last: bool = False) -> Decorated:
    """Make a reader of lists of samples.

    Args:
        reader: A function that returns samples.
        batch_size: The number of samples in a list.
        drop_last: Whether to leave out a last list that is too short.

    Example:
        >>> from dataloader.paddle import batch
        >>> list(batch(lambda: range(3), 2)())
        [[0, 1], [2]]
    """
    check_readers(reader)
    size = int(batch_size)
    if size < 1:
        raise ValueError(f"batch_size must be at least 1, not {batch_size!r}")

    def read() -> Samples:
        with opened(reader) as (samples,):
            yield from in_batches(samples, size, drop_last)

    return read


def cache(reader: Reader) -> Decorated:
    """Read all samples now, and make a reader that repeats them from memory.

    Args:
        reader: A function that returns samples.
    """
    check_readers(reader)
    kept = list(reader())
    return lambda: (sample for sample in kept)


def chain(*readers: Reader) -> Decorated:
    """Make a reader of one reader's samples after another's.

    Args:
        *readers: Functions that return samples.
    """
    check_readers(*readers)

    def read() -> Samples:
        with opened(*readers) as streams:
            for samples in streams:
                yield from samples

    return read


def compose(*readers: Reader, check_alignment: bool = True) -> Decorated:
    """Make a reader of flat tuples, which hold one sample of each reader.

    Args:
        *readers: Functions that return samples.
        check_alignment: Whether readers of different lengths raise `ComposeNotAligned`. If not,
            the result ends with the shortest.
    """
    check_readers(*readers)

    def read() -> Samples:
        with opened(*readers) as streams:
            rows = zip_longest(*streams, fillvalue=_MISSING)
            for count, row in enumerate(rows if check_alignment else zip(*streams, strict=False)):
                fields: list[Any] = []
                for number, part in enumerate(row):
                    if part is _MISSING:
                        raise ComposeNotAligned(
                            f"reader {number} ended after {count} samples, and another has more"
                        )
                    fields += part if isinstance(part, tuple) else [part]
                yield tuple(fields)

    return read


def firstn(reader: Reader, n: int) -> Decorated:
    """Make a reader of the first samples of another.

    Args:
        reader: A function that returns samples.
        n: The number of samples. A negative one takes them all.
    """
    check_readers(reader)

    def read() -> Samples:
        with opened(reader) as (samples,):
            yield from islice(samples, None if n is None or n < 0 else int(n))

    return read


def map_readers(func: Callable[..., Any], *readers: Reader) -> Decorated:
    """Make a reader of a function's results, which ends with the shortest reader.

    Args:
        func: It is called with one sample from each reader.
        *readers: Functions that return samples.
    """
    check_readers(*readers)

    def read() -> Samples:
        with opened(*readers) as streams:
            for row in zip(*streams, strict=False):
                yield func(*row)

    return read


def shuffle(reader: Reader, buf_size: int) -> Decorated:
    """Make a reader that shuffles runs of samples with the `random` module.

    Args:
        reader: A function that returns samples.
        buf_size: The number of samples in a run.
    """
    check_readers(reader)

    def read() -> Samples:
        with opened(reader) as (samples,):
            for run in in_batches(samples, max(int(buf_size), 1), drop_last=False):
                random.shuffle(run)
                yield from run

    return read
