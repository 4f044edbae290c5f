"""A unit of work, and a worker's place in it."""

import hashlib
import pickle
import reprlib
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from dataloader.core.report import Stopwatch


class Task(NamedTuple):
    """One batch to load."""

    keys: Any  # a sequence of any type; None asks for the next batch of the worker's stream
    seed: int
    epoch: int  # epochs since `seed` was drawn
    position: int  # samples before this batch in its epoch
    lap: int = 0  # epochs since the run began; a new lap restarts a stream
    spares: Sequence[Any] = ()  # keys that can stand in for a batch that fails altogether
    resume: Any = None  # with a worker's first task after a checkpoint, its `Resume`
    news: int | None = None  # the dataset's epoch, if a worker's copy may not have been told

    def __str__(self) -> str:
        if self.keys is None:
            return "the next batch of the stream"
        brief = reprlib.Repr()
        brief.maxlist = 256
        return f"samples {brief.repr(self.keys)}"


class Cancelled(BaseException):
    """Unwinds a task that nobody waits for any more."""


class _Active(threading.local):
    cursor: "Cursor | None" = None


_active = _Active()
_STEPS = ("collate_fn", "batch_transform")


class Cursor:
    """Steps through a task's samples: stops when cancelled, and gives each its random stream."""

    def __init__(self, task: Task, cancelled: Callable[[], bool], seeded: bool = False) -> None:
        self._task = task
        self._cancelled = cancelled
        self.seeded = seeded  # whether every draw must depend on the position alone
        self.reseed: Callable[[int], None] | None = None  # for the global generators
        self.position = task.position
        self.offset = 0  # samples done
        self.watch = Stopwatch()
        self._rng: np.random.Generator | None = None
        self.loading = False  # whether `key` is being loaded right now
        self.key: Any = None
        self._step: tuple[int, ...] = ()

    def __enter__(self) -> "Cursor":
        # A dataset may iterate over another loader.
        self._outer, _active.cursor = _active.cursor, self
        return self

    def __exit__(self, *exc_info: object) -> None:
        _active.cursor = self._outer

    def walk(self, keys: Iterable[Any]) -> Iterator[Any]:
        for key in keys:
            self.enter(key)
            yield key
            self.loading = False
            self.offset += 1
        self._rng = None
        self.check()

    def enter(self, key: Any) -> None:
        """Begin the sample at `offset`."""
        self.check()
        self.key, self.loading = key, True
        self.renew()

    def renew(self) -> None:
        self._rng = None
        if self.reseed is not None:
            self.reseed(self.seed())

    def seed(self) -> int:
        return mix(self._task.seed, self._task.epoch, self.position + self.offset, *self._step)

    def single(self) -> "Cursor":
        """For a walk over just the sample that is being loaded."""
        single = Cursor(self._task, self._cancelled, self.seeded)
        single.position = self.position + self.offset
        single.watch, single.reseed = self.watch, self.reseed
        return single

    def turn_to(self, step: str) -> None:
        """Begin a step that takes the whole batch, and has a random stream of its own."""
        self.offset, self._step = 0, (_STEPS.index(step),)
        self.renew()

    def check(self) -> None:
        if self._cancelled():
            raise Cancelled

    def rng(self) -> np.random.Generator:
        if self._rng is None:
            task = self._task
            where = (task.epoch, self.position + self.offset, *self._step)
            self._rng = np.random.default_rng(np.random.SeedSequence(task.seed, spawn_key=where))
        return self._rng


def mix(*numbers: int) -> int:
    """A 63-bit seed. Checkpoints and seeded runs rely on this staying as it is."""
    digest = hashlib.blake2b(repr(numbers).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def private_seed() -> int | None:
    """The present sample's seed, if the loader has one but leaves the global generators alone."""
    cursor = _active.cursor
    return cursor.seed() if cursor and cursor.seeded and cursor.reseed is None else None


def draw_seed() -> int:
    """A seed from NumPy's global generator, so that `np.random.seed` repeats it."""
    return int(np.random.randint(2**63, dtype=np.int64))


class QuietSeeds:
    """New seeds that `np.random.seed` repeats, for where a peer leaves that generator alone."""

    def __init__(self) -> None:
        self._count = 0

    def __call__(self, workers: bool = False) -> int:
        self._count += 1
        state = pickle.dumps((np.random.get_state(legacy=False)["state"], self._count), 4)
        return int.from_bytes(hashlib.blake2b(state, digest_size=8).digest(), "little") >> 1


def rng() -> np.random.Generator:
    """The NumPy generator of the sample that is being loaded, on any backend.

    `collate_fn` and `batch_transform` get one for each batch. Outside a loader, each call gives a
    new one, seeded from NumPy's global generator.
    """
    cursor = _active.cursor
    return np.random.default_rng(draw_seed()) if cursor is None else cursor.rng()


def count_cached() -> None:
    """Note that the sample that this thread is loading came from a cache."""
    if _active.cursor is not None:
        _active.cursor.watch.cached += 1


def check_cancelled() -> None:
    """Unwind if nobody waits for the task that this thread is doing."""
    if _active.cursor is not None:
        _active.cursor.check()
