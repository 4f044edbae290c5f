"""One worker's way through a mixture of streams.

With a `length`, the draws of all epochs are one row, and a stream's place at the end of an epoch is
where the next begins. The loader hands that state on. Where it has none, as after `set_epoch(5)`,
the earlier draws are made again and dropped. Without a `length`, each epoch stands alone.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from dataloader.core.cancellation import check_cancelled
from dataloader.core.errors import DataLoaderError, add_note
from dataloader.core.passes import Pass
from dataloader.core.seeds import mix_seed
from dataloader.streams.buffer import VERSION, require_version
from dataloader.streams.dealing import Seat
from dataloader.streams.sharded import ShardedStream
from dataloader.streams.source import END
from dataloader.streams.weights import Weights


class _Laps:
    """One worker's samples of a stream, which starts again whenever it ends."""

    def __init__(
        self, stream: ShardedStream, told: Pass, seat: Seat, salt: int, has_length: bool
    ) -> None:
        self._stream = stream
        self._told = told
        # A stream that is told of one rank has taken its rank's share itself.
        is_alone = stream._loader_clock._num_replicas == 1
        self._seat = seat._replace(rank=0, ranks=1) if is_alone else seat
        self._salt = salt
        self._has_length = has_length
        self._pads = stream._loader_pads and not has_length
        self.begin(0)

    def begin(self, lap: int, reads_all: bool = False) -> None:
        """The seats move on with each lap, so that no worker keeps a short source for ever."""
        self.lap = lap
        self.reads_all = reads_all
        seat = Seat() if reads_all else self._seat.moved_on(lap)
        first_epoch = 0 if self._has_length else self._told.epoch
        told = self._told._replace(epoch=first_epoch + lap)
        read = self._stream._loader_read
        self.samples = read(told, seat, self._salt, self._pads, in_laps=self._has_length)

    def first_of_next_lap(self) -> Any:
        self.begin(self.lap + 1)
        sample = next(self.samples, END)
        if sample is END:  # There may be fewer samples than workers.
            self.begin(self.lap, reads_all=True)
            sample = next(self.samples, END)
        return sample


class Mixing(Iterator[Any]):
    def __init__(
        self,
        streams: Mapping[int, ShardedStream],
        weights: Weights,
        length: int | None,
        seed: int,
        told: Pass,
        seat: Seat,
    ) -> None:
        self._weights = weights
        self._epoch = told.epoch
        self._count = None if length is None else _share_of(length, told.batch_size, seat)
        own_epoch = told.epoch if length is None else 0
        self._parts = {
            number: _Laps(stream, told, seat, mix_seed(seed, number, own_epoch), bool(length))
            for number, stream in streams.items()
        }
        # Workers begin at different draws, or their roundings would add up. Ranks must agree.
        self._first_draw = seat.worker * 1_000_003
        self._given = 0  # This counts the samples of this epoch, and `_drawn` those of all.
        self._drawn = 0
        self._to_drop = told.epoch * (self._count or 0)

    def __next__(self) -> Any:
        while self._to_drop:
            check_cancelled()
            self._draw()
            self._to_drop -= 1
        if self._given == self._count:
            raise StopIteration
        sample = self._draw()
        self._given += 1
        return sample

    def state_dict(self) -> dict[str, Any]:
        parts = [
            [number, part.lap, part.reads_all, part.samples.state_dict()]
            for number, part in self._parts.items()
        ]
        counts = {"given": self._given, "drawn": self._drawn, "to drop": self._to_drop}
        return {"version": VERSION, "epoch": self._epoch, **counts, "parts": parts}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """A state of an earlier epoch is carried on. One without parts is that epoch's start."""
        if "parts" not in state:
            self._to_drop = state["epoch"] * (self._count or 0)
            return
        require_version(state)
        self._given = state["given"] if state["epoch"] == self._epoch else 0
        self._drawn = state["drawn"]
        self._to_drop = state["to drop"]
        for number, lap, reads_all, inner in state["parts"]:
            self._parts[number].begin(lap, reads_all)
            self._parts[number].samples.load_state_dict(inner)

    def _draw(self) -> Any:
        number, _ = self._weights.draw(self._first_draw + self._drawn)
        part = self._parts[number]
        try:
            sample = next(part.samples, END)
            if sample is END:
                others = (each for each in self._parts.values() if each is not part)
                if self._count is None and all(each.lap for each in others):
                    raise StopIteration
                sample = part.first_of_next_lap()
        except Exception as error:
            add_note(error, f"Raised in datasets[{number}] of the mixture.")
            raise
        if sample is END:
            raise DataLoaderError(f"datasets[{number}] has no samples, so its weight must be 0")
        self._drawn += 1
        return sample


def _share_of(length: int, batch_size: int, seat: Seat) -> int:
    """The workers take whole batches in turn, so that `len(loader)` is right."""
    batches, rest = divmod(-(-length // seat.ranks), batch_size)
    own = len(range(seat.worker, batches, seat.workers))
    return own * batch_size + (rest if batches % seat.workers == seat.worker else 0)
