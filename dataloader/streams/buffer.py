"""A shuffle buffer whose state is a few numbers.

In the usual buffer a sample may stay for any time, so a checkpoint would have to hold the samples,
or all their places. This one shuffles blocks. While one block goes out, the next comes in at the
same pace, so it holds no more samples and never pauses to refill.
"""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from dataloader.core.errors import DataLoaderError
from dataloader.sampling.ranked import permutation
from dataloader.streams.share import Place, Share

VERSION = 1  # This is the version of the states of sharded streams and their mixtures.


class ShuffledShare(Iterator[Any]):
    """The iterator of a `ShardedStream`."""

    def __init__(self, share: Share, size: int, seed: int) -> None:
        self._share = share
        self._size = size
        self._seed = seed
        self._begin_at(Place(), done=0)

    def __next__(self) -> Any:
        if self._size <= 1:
            return next(self._share)
        if not self._going:
            self._turn_over()
        self._take_in(1)
        self._done += 1
        return self._going.pop()

    def state_dict(self) -> dict[str, Any]:
        if self._size <= 1:
            start, done = self._share.place(), 0
        elif self._going or not self._coming:
            start, done = self._start, self._done
        else:
            start, done = self._next_start, 0
        return {"version": VERSION, "place": list(start), "done": done}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        require_version(state)
        start = Place(*state["place"])
        self._share.go_to(start)
        self._begin_at(start, state["done"])

    def _begin_at(self, start: Place, done: int) -> None:
        self._going: list[Any] = []
        self._coming: list[Any] = []
        self._start = self._next_start = start
        self._done = self._to_drop = done  # These count samples of the block that is going out.

    def _turn_over(self) -> None:
        self._take_in(self._size - len(self._coming))
        order = permutation(len(self._coming), self._seed, self._next_start.given)
        block = [self._coming[at] for at in order[self._to_drop :][::-1]]
        self._coming = []
        if not block:
            raise StopIteration
        self._going = block
        self._start = self._next_start
        self._done = self._to_drop
        self._to_drop = 0

    def _take_in(self, count: int) -> None:
        for sample in islice(self._share, count):
            if not self._coming:  # Only now is it known in which source the block begins.
                after = self._share.place()
                self._next_start = after._replace(given=after.given - 1)
            self._coming.append(sample)


def require_version(state: Mapping[str, Any]) -> None:
    if state["version"] > VERSION:
        raise DataLoaderError(
            f"the stream's state has version {state['version']}, and this release reads up to "
            f"{VERSION}: upgrade dataloader"
        )
