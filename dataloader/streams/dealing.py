"""Dealing the sources of a stream to ranks and workers, without knowing their lengths."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple


class Piece(NamedTuple):
    """Some samples of a source: of every `period` in a row, those from `first` up to `end`."""

    source: int
    period: int = 1
    first: int = 0
    end: int = 1

    def place(self, number: int) -> int:
        """Return where in the source the piece's sample of this number is."""
        rounds, rest = divmod(number, self.end - self.first)
        return rounds * self.period + self.first + rest

    def size(self, source_length: int) -> int:
        rounds, rest = divmod(source_length, self.period)
        width = self.end - self.first
        return rounds * width + min(max(rest - self.first, 0), width)

    def part(self, number: int, parts: int) -> "Piece":
        shift = number * self.period
        return Piece(self.source, self.period * parts, self.first + shift, self.end + shift)


class Seat(NamedTuple):
    """The place of one worker of one rank."""

    rank: int = 0
    ranks: int = 1
    worker: int = 0
    workers: int = 1

    def moved_on(self, steps: int) -> "Seat":
        """Return a later seat. All seats come round in turn, and a worker's peers stay together."""
        rounds, worker = divmod(self.worker + steps, self.workers)
        return self._replace(rank=(self.rank + rounds) % self.ranks, worker=worker)

    def as_rank(self) -> "Seat":
        """Return the seat that it would have if each worker were a rank."""
        return Seat(self.rank * self.workers + self.worker, self.ranks * self.workers)


def deal(order: Sequence[int], seat: Seat, evenly: bool) -> list[Piece]:
    """List one seat's pieces. `evenly` splits the sources that are too few for a last round.

    The ranks come first, so a rank's samples do not depend on its number of workers.
    """
    is_split = evenly or len(order) < seat.ranks
    whole = len(order) - len(order) % seat.ranks * is_split
    hands = [[Piece(source)] for source in order[seat.rank : whole : seat.ranks]]
    if whole < len(order):
        hands.append(_fraction(order[whole:], seat.rank, seat.ranks))
    if len(hands) >= seat.workers:
        return list(chain.from_iterable(hands[seat.worker :: seat.workers]))
    number, hand = divmod(seat.worker, len(hands))
    sharers = len(range(hand, seat.workers, len(hands)))
    return [piece.part(number, sharers) for piece in hands[hand]]


def _fraction(sources: Sequence[int], rank: int, ranks: int) -> list[Piece]:
    """Cut each source into a slice for each rank. A rank's run of them touches two at most."""
    at, first = divmod(rank * len(sources), ranks)
    end = first + len(sources)
    pieces = [Piece(sources[at], ranks, first, min(end, ranks))]
    if end > ranks:
        pieces.append(Piece(sources[at + 1], ranks, 0, end - ranks))
    return pieces
