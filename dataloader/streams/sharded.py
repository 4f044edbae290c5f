"""An iterable dataset that deals its sources to ranks and workers."""

import os
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from collections.abc import Set as AbstractSet
from typing import Any, ClassVar

from dataloader.core.options import check_count
from dataloader.core.passes import Pass
from dataloader.core.seeds import mix_seed
from dataloader.core.stored import Keys
from dataloader.sampling.clocks import RankClock
from dataloader.sampling.ranked import permutation
from dataloader.streams.base import SeatedStream
from dataloader.streams.board import Board
from dataloader.streams.buffer import ShuffledShare
from dataloader.streams.dealing import Seat
from dataloader.streams.naming import digest_of
from dataloader.streams.share import Round, Share
from dataloader.streams.source import is_function, is_map_style, is_stream, is_table

# This counts the streams that look alike, which all ranks make in one order.
_made = Counter[int]()


class ShardedStream(SeatedStream):
    """A stream of the samples of many sources, of which each rank and worker reads its own.

    Every sample comes once in an epoch, apart from padding. Ranks with equally many workers get
    equally many batches, whatever the lengths of the sources.

    Args:
        sources: A list of iterables, or of functions that open one, such as `partial(open, path)`.
            It must be the same, in the same order, on every rank.
        shuffle: The number of samples in each worker's shuffle buffer. Above 0, the sources also
            have a new order in each epoch.
        num_replicas, rank: As for `DistributedSampler`. Outside a job there is one rank.
        pad: If false, each sample comes exactly once, and the ranks' counts may differ. Use that
            for evaluation.
        seed: With the epoch, this decides the order. It must be the same on every rank.

    Example:
        >>> from dataloader import ShardedStream
        >>> sources = [range(3), range(10, 11)]
        >>> [list(ShardedStream(sources, num_replicas=2, rank=rank)) for rank in (0, 1)]
        [[0, 1, 2], [10, 1, 2]]
    """

    _stored_as: ClassVar[Keys] = {
        "_loader_sources": "sources",
        "_loader_shuffle": "shuffle",
        "_loader_pads": "pad",
        "_loader_name": "name",
    }

    def __init__(
        self,
        sources: Iterable[Any],
        *,
        shuffle: int = 0,
        num_replicas: int | None = None,
        rank: int | None = None,
        pad: bool = True,
        seed: int = 0,
    ) -> None:
        self._loader_sources = _check_sources(sources)
        if shuffle is True:
            raise ValueError("shuffle is the size of a buffer, such as shuffle=1000, and not True")
        self._loader_shuffle = check_count("shuffle", 0 if shuffle is False else shuffle, 0)
        if not isinstance(pad, bool):
            raise ValueError(f"pad must be True or False, not {pad!r}")
        self._loader_pads = pad
        names = digest_of(self._loader_sources)
        named = "" if names is None else f" whose names hash to {names:08x}"
        description = (
            f"ShardedStream of {len(self._loader_sources)} sources{named}, "
            f"shuffle={self._loader_shuffle}, pad={pad}, seed={seed}"
        )
        self._loader_clock = RankClock(description, num_replicas, rank, seed)
        digest = zlib.crc32(f"{description} {num_replicas}".encode())
        _made[digest] += 1
        self._loader_name = f"{digest:08x}.{_made[digest]}"

    @property
    def sources(self) -> Sequence[Any]:
        """The iterables, or the functions that open them."""
        return self._loader_sources

    def __iter__(self) -> Iterator[Any]:
        told, seat = self._loader_begin_pass()
        return self._loader_read(told, seat, salt=0, pads=self._loader_pads)

    def _loader_read(
        self, told: Pass, seat: Seat, salt: int, pads: bool, in_laps: bool = False
    ) -> ShuffledShare:
        """A mixture gives each of its parts a `salt`, and may go through them `in_laps`."""
        own_seed = mix_seed(self._loader_clock.seed, salt)
        with_loaders = own_seed if told.seed is None else mix_seed(own_seed, told.seed)
        # Ranks may give their loaders different seeds, and must still agree on the deal.
        seed = with_loaders if seat.ranks == 1 else own_seed
        count = len(self._loader_sources)
        order: Sequence[int] = range(count)
        if self._loader_shuffle:
            order = permutation(count, mix_seed(seed, told.epoch)).tolist()
        round = Round(
            sources=self._loader_sources,
            order=order,
            epoch=told.epoch,
            seed=seed,
            pads=pads,
            in_laps=in_laps,
            holds_samples=max(told.batch_size, self._loader_shuffle) > 1,
        )
        # In a part of the job, the ranks may well have other data.
        job = told.job
        is_whole_job = job is not None and job.world_size == seat.ranks > 1
        address = job.store if job and is_whole_job and pads else None
        subject = f"{self._loader_name}/{salt}/{told.epoch}/{seat.worker} of {seat.workers}"
        share = Share(round, seat, Board(address, subject))
        return ShuffledShare(share, self._loader_shuffle, mix_seed(with_loaders, told.epoch, *seat))


def _check_sources(sources: Any) -> tuple[Any, ...]:
    is_unordered = isinstance(sources, AbstractSet | Mapping)
    is_one = isinstance(sources, str | bytes) or (
        is_stream(sources) and not isinstance(sources, Iterator) and hasattr(sources, "__getitem__")
    )
    if is_unordered or is_one or not isinstance(sources, Iterable):
        raise TypeError(
            "sources must be a list of iterables, or of functions that open one, not a "
            f"{type(sources).__name__}"
        )
    found = []
    for number, source in enumerate(sources):
        problem = problem_of_source(source)
        if problem:
            raise TypeError(f"sources[{number}] {problem}")
        found.append(source)
    if not found:
        raise ValueError("sources is empty: a ShardedStream needs at least one")
    return tuple(found)


def problem_of_source(source: Any) -> str | None:
    kind = type(source).__name__
    if isinstance(source, str | bytes | os.PathLike):
        return (
            f"is {source!r:.80}, which says nothing of how to read it. Pass a function that opens "
            "it, such as functools.partial(open, path)"
        )
    if isinstance(source, Iterator):
        return (
            f"is a {kind}, which can be read only once. Pass a function that makes it, such as "
            "functools.partial(read, path)"
        )
    if is_table(source):
        return (
            f"is a {kind}, which would give its keys. Pass a list of its rows. If it is one "
            "sample, put the dataset in a list"
        )
    if isinstance(source, AbstractSet):
        return f"is a {kind}, whose order differs between processes. Pass a sorted list"
    if not (is_function(source) or is_map_style(source) or isinstance(source, Iterable)):
        return f"is a {kind}, which is neither iterable nor a function that opens an iterable"
    return None
