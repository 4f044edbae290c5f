"""One worker's samples of a sharded stream in one epoch, with its padding.

Ranks that train together must take equally many steps, yet nobody knows a source's length before
its end. Counting first would keep the GPUs idle, and never finish on an endless source. Asking the
others at each step would hang a rank that reads alone. So a share that has ended goes on in the
next rank's, from the same count, and then in the one after. Every rank thus stops at the count of
the longest share, and none waits for another. A sample that pads comes at about the step at which
its own rank has it, so it gains little weight.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from dataloader.core.errors import DataLoaderError
from dataloader.core.seeds import mix_seed
from dataloader.streams.board import Board, Mark
from dataloader.streams.dealing import Seat, deal
from dataloader.streams.source import END, SourceReader


@dataclass(frozen=True)
class Round:
    """What all ranks and workers have in common in one pass over the sources."""

    sources: Sequence[Any]
    order: Sequence[int]
    epoch: int
    seed: int
    pads: bool
    in_laps: bool  # A worker whose share ends early would then repeat samples early.
    holds_samples: bool  # A batch or a shuffle buffer keeps several at once.


class Place(NamedTuple):
    """Checkpoints hold these numbers, in this order."""

    given: int = 0  # This counts samples, with the padding.
    turn: int = 0  # The share is that of the rank that comes this many after the worker's own.
    piece: int = 0
    before: int = 0  # That share has this many samples before the piece.
    own_length: int = 0  # This is known from the first turn on.


class Share(Iterator[Any]):
    def __init__(self, round: Round, seat: Seat, board: Board) -> None:
        self._round = round
        self._seat = seat
        self._board = board
        self._turns = seat.ranks if round.pads else 1
        board.withdraw(seat.rank)
        self.go_to(Place())

    def place(self) -> Place:
        return Place(self._given, self._turn, *self._mark, self._own_length)

    def go_to(self, place: Place) -> None:
        self._given = place.given
        self._own_length = place.own_length
        self._turn = 0
        self._deal()
        if place.turn:
            self._reach(Mark(len(self._pieces), place.own_length))
            self._turn = place.turn
            self._deal()
        self._reach(Mark(place.piece, place.before))

    def __next__(self) -> Any:
        while self._reader is not None or self._open_next():
            assert self._reader is not None
            sample = self._reader.read(self._given - self._mark.before)
            if sample is not END:
                self._given += 1
                return sample
            piece = self._pieces[self._mark.piece]
            before = self._mark.before + piece.size(self._reader.length)
            if not self._turn and before != self._given:
                raise DataLoaderError(
                    f"cannot resume: sources[{piece.source}] now ends after "
                    f"{self._reader.length:,} samples, and had more when the state was saved"
                )
            self._reach(Mark(self._mark.piece + 1, before))
        raise StopIteration

    @property
    def _rank(self) -> int:
        return (self._seat.rank + self._turn) % self._seat.ranks

    def _deal(self) -> None:
        round = self._round
        seat = self._seat._replace(rank=self._rank)
        if round.in_laps:
            seat = seat.as_rank()
        self._pieces = deal(round.order, seat, evenly=round.pads or round.in_laps)

    def _reach(self, mark: Mark) -> None:
        self._mark = mark
        self._reader: SourceReader | None = None
        if not self._turn and mark.piece:
            self._board.publish(self._rank, mark)

    def _open_next(self) -> bool:
        while self._mark.piece == len(self._pieces):
            if self._turn + 1 == self._turns:
                return False
            if not self._turn:
                self._own_length = self._given
            self._turn += 1
            self._deal()
            self._reach(self._board.latest(self._rank, self._given))
        round = self._round
        piece = self._pieces[self._mark.piece]
        source = round.sources[piece.source]
        seed = mix_seed(round.seed, round.epoch, piece.source)
        self._reader = SourceReader(source, piece, round.epoch, seed, round.holds_samples)
        return True
