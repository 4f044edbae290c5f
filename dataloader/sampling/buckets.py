"""Batches of samples whose lengths are alike, so that little of a padded batch is padding.

The samples are sorted, longest first, and cut into batches. Each epoch, every sample first slips a
random way down that row. No sample can slip past a known place, so the cuts are made once, for the
longest sample that may come to lie in each batch. Every epoch thus has equally many batches.
"""

import zlib
from collections.abc import Iterator, ValuesView
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from dataloader.core.options import check_positive
from dataloader.core.stored import Keys
from dataloader.sampling.cuts import CutBatchSampler, Cuts
from dataloader.sampling.labels import require_one_each
from dataloader.sampling.ranked import draw, permutation

# A sample may slip past all that are this much shorter. Where those are few, it may slip past a
# quarter of a batch, or four samples of a small one, so that even the longest change their batches.
_SLACK = 0.02
_TIES, _SLIPS = range(2)  # Each has a random stream of its own.


class BucketBatchSampler(CutBatchSampler):
    """One rank's batches of samples with similar lengths. Each epoch has other batches.

    Args:
        lengths: The length of each sample, in tokens or in any other unit.
        batch_size: The most samples in a batch.
        max_tokens: The largest padded size of a batch: its samples times its greatest length.
            Give this, `batch_size` or both.
        shuffle: If false, every epoch has the same batches, the longest samples first.
        drop_last: Make the ranks' counts equal by leaving batches out, not by halving some.
            Without `max_tokens`, also leave out the samples that would make a short batch.
        num_replicas, rank: As for `DistributedSampler`. Outside a job there is one rank.
        seed: With the epoch, this decides the batches. It must be the same on every rank.

    Example:
        >>> from dataloader import BucketBatchSampler
        >>> buckets = BucketBatchSampler([3, 40, 4, 38], batch_size=2, shuffle=False)
        >>> [sorted(batch) for batch in buckets]
        [[1, 3], [0, 2]]
    """

    _stored_as: ClassVar[Keys] = {
        "_lengths": "lengths",
        "_batch_size": "batch size",
        "_max_tokens": "max tokens",
        "_digest": "digest",
    }

    def __init__(
        self,
        lengths: Any,
        batch_size: int | None = None,
        max_tokens: float | None = None,
        *,
        shuffle: bool = True,
        drop_last: bool = False,
        num_replicas: int | None = None,
        rank: int | None = None,
        seed: int = 0,
    ) -> None:
        if batch_size is None and max_tokens is None:
            raise ValueError("BucketBatchSampler needs batch_size, max_tokens or both")
        super().__init__(num_replicas, rank, seed)
        self._lengths = _read_lengths(lengths)
        self._batch_size = None if batch_size is None else check_positive("batch_size", batch_size)
        self._max_tokens = None if max_tokens is None else _check_limit(max_tokens, self._lengths)
        self._shuffle = bool(shuffle)
        self._drop_last = bool(drop_last)
        self._digest = zlib.crc32(self._lengths.astype("<f8").tobytes())
        self._cuts = self._cut()

    @property
    def batch_size(self) -> int | None:
        """The most samples in a batch, if that is limited."""
        return self._batch_size

    @property
    def max_tokens(self) -> float | None:
        """The largest padded size of a batch, if that is limited."""
        return self._max_tokens

    def _signature(self) -> str:
        return (
            f"lengths {self._digest:08x}, batch_size={self._batch_size}, "
            f"max_tokens={self._max_tokens}, shuffle={self._shuffle}, "
            f"drop_last={self._drop_last}, seed={self.seed}"
        )

    def _require_fit(self, samples: int) -> None:
        require_one_each(self, "lengths", len(self._lengths), samples)

    def _cut(self) -> Cuts:
        count = len(self._lengths)
        if self._max_tokens is None:
            assert self._batch_size is not None
            # The short batch gets the longest samples, which lie the farthest apart.
            last = count - count % self._batch_size * self._drop_last
            ends = np.arange(last, 0, -self._batch_size)[::-1]
            return np.stack([np.maximum(ends - self._batch_size, 0), ends], axis=1)
        falling = np.sort(self._lengths)[::-1]
        longest = self._reach(falling).searchsorted(np.arange(count), "right")
        sizes = self._sizes(falling)[longest]
        bounds = [0]
        while bounds[-1] < count:
            bounds.append(min(bounds[-1] + int(sizes[bounds[-1]]), count))
        return np.array([bounds[:-1], bounds[1:]], np.int64).T

    def _sizes(self, lengths: NDArray[np.float64]) -> NDArray[np.int64]:
        """Give the most samples that a batch can hold, for each as its greatest length."""
        most = np.full(len(lengths), min(self._batch_size or len(lengths), len(lengths)))
        if self._max_tokens is None:
            return most
        filled = lengths > 0
        most[filled] = np.minimum(most[filled], self._max_tokens // lengths[filled])
        return most

    def _reach(self, falling: NDArray[np.float64]) -> NDArray[np.int64]:
        """Give, for each place in the sorted row, the first place that it cannot slip to."""
        places = np.arange(len(falling))
        if not self._shuffle:
            return places + 1
        alike = (-falling).searchsorted(-falling * (1 - _SLACK), "right")
        sizes = self._sizes(falling)
        steps = np.maximum(sizes // 4, np.minimum(sizes, 4))
        reach: NDArray[np.int64] = np.maximum(alike, places + steps + 1)
        return reach

    def _row(self, epoch: int) -> NDArray[np.intp]:
        count = len(self._lengths)
        seed = (self.seed, epoch)
        row = permutation(count, *seed, _TIES) if self._shuffle else np.arange(count)
        row = row[: self._cuts[-1, 1] if len(self._cuts) else 0]  # `drop_last` may leave some out.
        row = row[(-self._lengths[row]).argsort(kind="stable")]
        if not self._shuffle:
            return row
        places = np.arange(len(row))
        shares = (draw(len(row), *seed, _SLIPS) >> np.uint64(40)) / 2**24
        slipped = places + shares * (self._reach(self._lengths[row]) - places)
        mixed: NDArray[np.intp] = row[slipped.argsort(kind="stable")]
        return mixed


def _read_lengths(lengths: Any) -> NDArray[np.float64]:
    wanted = "lengths must be a flat list of numbers, one for each sample"
    try:
        found = np.asarray(list(lengths) if isinstance(lengths, Iterator | ValuesView) else lengths)
    except ValueError:  # These are rows of different lengths.
        raise ValueError(f"{wanted}, such as [len(sample) for sample in samples]") from None
    if found.ndim != 1 or found.dtype.kind not in "iuf":
        what = f"shape {found.shape} and dtype {found.dtype}" if found.ndim else "no order of items"
        raise ValueError(f"{wanted}, but this {type(lengths).__name__} has {what}")
    bad = np.flatnonzero(~(np.isfinite(found) & (found >= 0)))
    if len(bad):
        raise ValueError(f"sample {bad[0]} has the length {found[bad[0]]}: it must be 0 or more")
    return found.astype(np.float64)


def _check_limit(max_tokens: Any, lengths: NDArray[np.float64]) -> float:
    is_number = isinstance(max_tokens, Real) and not isinstance(max_tokens, bool)
    if not (is_number and 0 < float(max_tokens) < np.inf):
        raise ValueError(f"max_tokens must be a number above 0, not {max_tokens!r}")
    long = np.flatnonzero(lengths > max_tokens)
    if len(long):
        raise ValueError(
            f"sample {long[0]} has the length {lengths[long[0]]:.12g}, which no batch of "
            f"max_tokens={max_tokens} can hold. Shorten or remove the {len(long):,} such samples, "
            f"or raise max_tokens to {lengths.max():.12g}"
        )
    return int(max_tokens) if max_tokens == int(max_tokens) else float(max_tokens)
