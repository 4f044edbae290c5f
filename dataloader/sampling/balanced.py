"""Batches with a fixed number of classes, and equally many samples of each."""

from collections.abc import Callable, Iterator
from itertools import islice, pairwise
from random import Random
from typing import Any, ClassVar

import numpy as np

from dataloader.core.options import check_positive
from dataloader.core.seeds import mix_seed
from dataloader.core.stored import Keys
from dataloader.sampling.keys import count_batches
from dataloader.sampling.labels import digest_of, number_labels, require_one_each
from dataloader.sampling.ranked import RankSampler, Worlds


class BalancedBatchSampler(RankSampler):
    """One rank's batches, each with some classes and equally many samples of each class.

    All classes come equally often. Within an epoch, a sample comes again only after all others of
    its class, and twice in a batch only if its class is too small.

    Args:
        labels: The class of each sample, as a number or a name.
        classes_per_batch: The number of different classes in a batch.
        samples_per_class: The number of samples that a batch has of each.
        num_batches: The batches of an epoch, of all ranks together. By default they hold about as
            many samples as there are labels.
        num_replicas, rank: As for `DistributedSampler`. Outside a job there is one rank.
        seed: With the epoch, this decides the batches. It must be the same on every rank.

    Example:
        >>> from dataloader import BalancedBatchSampler
        >>> labels = ["cat"] * 6 + ["lynx"] * 2
        >>> [sorted(labels[at] for at in batch) for batch in BalancedBatchSampler(labels, 2, 2)]
        [['cat', 'cat', 'lynx', 'lynx'], ['cat', 'cat', 'lynx', 'lynx']]
    """

    _stored_as: ClassVar[Keys] = {
        "_labels": "labels",
        "_classes_per_batch": "classes per batch",
        "_samples_per_class": "samples per class",
        "_num_batches": "num batches",
        "_digest": "digest",
    }

    def __init__(
        self,
        labels: Any,
        classes_per_batch: int,
        samples_per_class: int,
        *,
        num_batches: int | None = None,
        num_replicas: int | None = None,
        rank: int | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(num_replicas, rank, seed)
        self._labels = number_labels(labels, "labels")
        self._classes_per_batch = check_positive("classes_per_batch", classes_per_batch)
        self._samples_per_class = check_positive("samples_per_class", samples_per_class)
        self._num_batches = None
        if num_batches is not None:
            self._num_batches = check_positive("num_batches", num_batches)
        self._digest = digest_of(self._labels)
        classes = int(self._labels.max()) + 1
        if classes_per_batch > classes:
            raise ValueError(
                f"classes_per_batch is {classes_per_batch}, but labels has only {classes:,} classes"
            )

    @property
    def batch_size(self) -> int:
        """The number of samples in a batch."""
        return self._classes_per_batch * self._samples_per_class

    def __len__(self) -> int:
        return count_batches(self._total(), self.num_replicas, drop_last=False)

    def _total(self) -> int:
        return self._num_batches or count_batches(len(self._labels), self.batch_size, False)

    def _signature(self) -> str:
        return (
            f"labels {self._digest}, batch_size={self._classes_per_batch}x"
            f"{self._samples_per_class}, num_batches={self._num_batches}, seed={self.seed}"
        )

    def _require_fit(self, samples: int) -> None:
        require_one_each(self, "labels", len(self._labels), samples)

    def _share_after(self, worlds: Worlds) -> tuple[int, Iterator[list[int]]]:
        batches = self._batches(self._begin_pass())
        ranks = self.num_replicas
        done = sum(earlier * taken for earlier, taken in worlds)
        count = count_batches(max(self._total() - done, 0), ranks, drop_last=False)
        return count, islice(batches, done + self.rank, done + count * ranks, ranks)

    def _batches(self, epoch: int) -> Iterator[list[int]]:
        # Of a generator's methods, Python keeps only `random` the same in every release.
        draw = Random(mix_seed(self.seed, epoch)).random
        by_class = self._labels.argsort(kind="stable").tolist()
        ends = np.bincount(self._labels).cumsum().tolist()
        members = [_Deck(by_class[start:end], draw) for start, end in pairwise([0, *ends])]
        classes = _Deck(list(range(len(members))), draw)
        while True:
            chosen = classes.take(self._classes_per_batch)
            yield [at for each in chosen for at in members[each].take(self._samples_per_class)]


class _Deck:
    """Deals all its cards before any comes again, and no card twice at once if it has enough."""

    def __init__(self, cards: list[int], draw: Callable[[], float]) -> None:
        self._cards = cards
        self._draw = draw
        self._left: list[int] = []

    def take(self, count: int) -> list[int]:
        hand = self._left[-count:]
        del self._left[-count:]
        while len(hand) < count:
            fresh = sorted(self._cards, key=lambda _: self._draw())
            picks = sorted(fresh, key=set(hand).__contains__)[: count - len(hand)]
            picked = set(picks)
            self._left = [card for card in fresh if card not in picked]
            hand += picks
        return hand
