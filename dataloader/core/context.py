"""The sample that a thread is loading: its place in the epoch, and its random stream.

A sample's stream follows from the epoch's seed and the sample's position alone. So it is the same
on every backend and with any number of workers, and no worker has a state that must be saved.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from dataloader.core.cancellation import check_cancelled
from dataloader.core.seeds import draw_numpy_seed, mix_seed

# Each of these steps takes a whole batch, and has a random stream of its own.
_BATCH_STEPS = ("collate_fn", "batch_transform")


class StreamId(NamedTuple):
    """All that a sample's random stream is made of."""

    seed: int
    seed_age: int = 0  # This many epochs have passed since the seed was drawn.
    position: int = 0


class _Current(threading.local):
    context: "SampleContext | None" = None


current = _Current()


class SampleContext:
    """Steps through a batch's samples. Within its block, `rng()` answers for the present one."""

    def __init__(
        self, seed: int, seed_age: int = 0, position: int = 0, seeded: bool = False
    ) -> None:
        self.seeded = seeded  # If so, every draw must depend on the sample's position alone.
        self.seed_globals: Callable[[int], None] | None = None
        # This is called with a sample's key before it is loaded, or with None before a batch is.
        self.before_sample: Callable[[Any, SampleContext], None] | None = None
        self.position = position  # This many samples of the epoch come before the batch.
        self.offset = 0  # This many samples of the batch are done.
        self.key: Any = None
        self.loading = False  # While this is set, an error belongs to the sample `key`.
        self._seed = seed
        self._seed_age = seed_age
        self._rng: np.random.Generator | None = None
        self._batch_step: tuple[int, ...] = ()

    def __enter__(self) -> "SampleContext":
        # Contexts nest, because a dataset may iterate over another loader.
        self._outer = current.context
        current.context = self
        return self

    def __exit__(self, *exc_info: object) -> None:
        current.context = self._outer

    def walk(self, keys: Iterable[Any]) -> Iterator[Any]:
        """Make each key the present sample in turn. A cancelled task stops between two."""
        for key in keys:
            self.begin_sample(key)
            yield key
            self.end_samples(1)
        check_cancelled()

    @contextmanager
    def blaming(self, key: Any) -> Iterator[None]:
        """Give any error to an earlier sample. Otherwise things stay as they were."""
        present_key = self.key
        was_loading = self.loading
        self.key = key
        self.loading = True
        yield
        self.key = present_key
        self.loading = was_loading

    def begin_sample(self, key: Any) -> None:
        check_cancelled()
        self.key = key
        self.loading = True
        self._reseed()
        if self.before_sample is not None:
            self.before_sample(key, self)

    def end_samples(self, count: int) -> None:
        self.loading = False
        self.offset += count
        self._rng = None

    def begin_batch(self) -> None:
        """Get ready for `__getitems__`, which has one seed for all its samples."""
        self._reseed()
        if self.before_sample is not None:
            self.before_sample(None, self)

    def begin_batch_step(self, step: str) -> None:
        self.offset = 0
        self._batch_step = (_BATCH_STEPS.index(step),)
        self._reseed()

    def seed(self) -> int:
        return mix_seed(self._seed, self._seed_age, self.position + self.offset, *self._batch_step)

    def seeds(self, count: int) -> tuple[int, ...]:
        """Return the `seed` of this sample and the next ones."""
        first = self.position + self.offset
        positions = range(first, first + count)
        return tuple(mix_seed(self._seed, self._seed_age, position) for position in positions)

    def stream_id(self) -> StreamId:
        return StreamId(self._seed, self._seed_age, self.position + self.offset)

    def rng(self) -> np.random.Generator:
        if self._rng is None:
            spawn_key = (self._seed_age, self.position + self.offset, *self._batch_step)
            entropy = np.random.SeedSequence(self._seed, spawn_key=spawn_key)
            self._rng = np.random.default_rng(entropy)
        return self._rng

    def for_this_sample(self) -> "SampleContext":
        """Return a context for a batch that holds just the sample that is being loaded."""
        position = self.position + self.offset
        single = SampleContext(self._seed, self._seed_age, position, self.seeded)
        single.seed_globals = self.seed_globals
        single.before_sample = self.before_sample
        return single

    def _reseed(self) -> None:
        self._rng = None
        if self.seed_globals is not None:
            self.seed_globals(self.seed())


@contextmanager
def outside_any_sample() -> Iterator[None]:
    """Run code that must take neither the sample's `rng()` nor its slot in the batch."""
    context = current.context
    current.context = None
    try:
        yield
    finally:
        current.context = context


def rng() -> np.random.Generator:
    """Return the NumPy generator of the sample that is being loaded, on any backend.

    `collate_fn` and `batch_transform` get one for each batch. Outside a loader, each call gives a
    new one, seeded from NumPy's global generator.

    Example:
        >>> from dataloader import DataLoader, rng
        >>> def noisy(samples):
        ...     return [sample + rng().normal() for sample in samples]
        >>> first, second = (DataLoader(range(4), 2, collate_fn=noisy, seed=0) for _ in range(2))
        >>> list(first) == list(second)
        True
    """
    context = current.context
    return np.random.default_rng(draw_numpy_seed()) if context is None else context.rng()
