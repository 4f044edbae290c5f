"""What the code that loads a sample can ask about its place: its worker and its random stream."""

import hashlib
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np

from dataloader.core.tasks import Cancelled, Task

if TYPE_CHECKING:
    from dataloader.workers.slots import BatchSlots

# Each of these steps takes a whole batch, and has a random stream of its own.
_BATCH_STEPS = ("collate_fn", "batch_transform")


@dataclass(frozen=True)
class WorkerInfo:
    id: int
    num_workers: int
    seed: int
    dataset: Any  # A process has its own copy, and threads share one.
    # These are the fields that the user's code may have read.
    looks: set[str] = field(default_factory=set, repr=False, compare=False)

    @property
    def knows_its_place(self) -> bool:
        """Whether the user's code has had what it needs to take only this worker's share."""
        return not self.looks.isdisjoint(("id", "num_workers", "dataset"))


class _Current(threading.local):
    worker: WorkerInfo | None = None  # This is set only while a worker runs the user's code.
    context: "SampleContext | None" = None


current = _Current()
# A worker process puts its info here, for the threads that its dataset may start.
process_worker: list[WorkerInfo] = []


class SampleContext:
    """Steps through a task's samples. It stops when cancelled, and seeds and times each step."""

    def __init__(self, task: Task, cancelled: Callable[[], bool], seeded: bool = False) -> None:
        self.seeded = seeded  # If so, every draw must depend on the sample's position alone.
        self.seed_globals: Callable[[int], None] | None = None
        # This is called with a sample's key before it is loaded, or with None before a batch is.
        self.before_sample: Callable[[Any, SampleContext], None] | None = None
        self.position = task.position
        self.offset = 0  # This many samples of the batch are done.
        self.key: Any = None
        self.loading = False  # While this is set, an error belongs to the sample `key`.
        self.watch = Stopwatch()
        self.slots: BatchSlots | None = None  # These give samples their places in the batch.
        self.wants_levels = False  # If so, a batch loader may give `Levels`.
        self.has_given_up = False  # If so, a read has used up all its patience with a server.
        self._task, self._cancelled = task, cancelled
        self._rng: np.random.Generator | None = None
        self._batch_step: tuple[int, ...] = ()

    def __enter__(self) -> "SampleContext":
        # Contexts nest, because a dataset may iterate over another loader.
        self._outer, current.context = current.context, self
        return self

    def __exit__(self, *exc_info: object) -> None:
        current.context = self._outer

    def walk(self, keys: Iterable[Any]) -> Iterator[Any]:
        for key in keys:
            self.begin_sample(key)
            yield key
            self.end_samples(1)
        self.check_cancelled()

    @contextmanager
    def blaming(self, key: Any) -> Iterator[None]:
        """Give any error to an earlier sample. Otherwise things stay as they were."""
        before, self.key, self.loading = (self.key, self.loading), key, True
        yield
        self.key, self.loading = before

    def begin_sample(self, key: Any) -> None:
        self.check_cancelled()
        self.key, self.loading = key, True
        self.reseed()
        if self.before_sample is not None:
            self.before_sample(key, self)

    def end_samples(self, count: int) -> None:
        self.loading, self.offset, self._rng = False, self.offset + count, None

    def begin_batch(self) -> None:
        """Get ready for `__getitems__`, which has one seed for all its samples."""
        self.reseed()
        if self.before_sample is not None:
            self.before_sample(None, self)

    def begin_batch_step(self, step: str) -> None:
        self.offset, self._batch_step = 0, (_BATCH_STEPS.index(step),)
        self.reseed()

    def reseed(self) -> None:
        self._rng = None
        if self.seed_globals is not None:
            self.seed_globals(self.seed())

    def seed(self) -> int:
        return mix_seed(*self.stream(), *self._batch_step)

    def seeds(self, count: int) -> tuple[int, ...]:
        """Return the `seed` of this sample and the next ones."""
        seed, age, first = self.stream()
        return tuple(mix_seed(seed, age, position) for position in range(first, first + count))

    def stream(self) -> tuple[int, int, int]:
        """Return all that this sample's `rng` is made of."""
        return self._task.seed, self._task.seed_age, self.position + self.offset

    def rng(self) -> np.random.Generator:
        if self._rng is None:
            seed, *place = self.stream()
            entropy = np.random.SeedSequence(seed, spawn_key=(*place, *self._batch_step))
            self._rng = np.random.default_rng(entropy)
        return self._rng

    def for_this_sample(self) -> "SampleContext":
        """Return a context for a batch that holds just the sample that is being loaded."""
        single = SampleContext(self._task, self._cancelled, self.seeded)
        single.position = self.position + self.offset
        single.watch, single.seed_globals = self.watch, self.seed_globals
        single.before_sample = self.before_sample
        return single

    def check_cancelled(self) -> None:
        if self._cancelled():
            raise Cancelled


@dataclass
class ImageCounts:
    """How many images the user's code has opened and transformed, and how many took our route."""

    opened: int = 0
    read: int = 0
    transformed: int = 0
    fused: int = 0
    obstacle: str = ""
    gains: int = 0  # Lazy images have taken on this many large decodes and resizes.
    turned_off: set[str] = field(default_factory=set)  # These operations failed their trials.

    def note(self, obstacle: str) -> None:
        self.obstacle = self.obstacle or obstacle

    def report(self) -> tuple[int, int, int, int, str, set[str]]:
        return self.opened, self.read, self.transformed, self.fused, self.obstacle, self.turned_off

    def add(
        self, opened: int, read: int, transformed: int, fused: int, obstacle: str, off: set[str]
    ) -> None:
        self.turned_off = self.turned_off | off  # Another thread may be reading the old set.
        self.opened, self.read = self.opened + opened, self.read + read
        self.transformed, self.fused = self.transformed + transformed, self.fused + fused
        self.note(obstacle)

    def __bool__(self) -> bool:
        return bool(self.opened or self.transformed or self.obstacle or self.turned_off)


class Stopwatch:
    """Gives every moment of a task to one stage, for `stats()`."""

    def __init__(self) -> None:
        self.cached_samples = 0
        self.images = ImageCounts()
        self.seconds: dict[str, float] = {}
        self.steps: dict[str, float] = {}  # These are parts of one stage.
        self._last = perf_counter()

    def lap(self, stage: str) -> None:
        """Give the time since the last lap to this stage."""
        before, self._last = self._last, perf_counter()
        self.seconds[stage] = self.seconds.get(stage, 0.0) + self._last - before

    def set_aside(self, seconds: float, stage: str) -> None:
        """Give a part of the lap that is running to a stage of its own."""
        self._last += seconds
        self.seconds[stage] = self.seconds.get(stage, 0.0) + seconds

    def move(self, seconds: float, source: str, target: str) -> None:
        """Give a part of the last lap, which C code has timed, to another stage."""
        if seconds:
            self.seconds[source] -= seconds
            self.seconds[target] = self.seconds.get(target, 0.0) + seconds


def get_worker_info() -> WorkerInfo | None:
    """Describe the worker that calls it, or return None outside a worker.

    The result has the worker's `id`, counted from 0, `num_workers`, the worker's `seed`, and its
    `dataset`. Unlike torch's function, this one answers in worker threads too.
    """
    if (own := current.worker or next(iter(process_worker), None)) is not None:
        own.looks.add("id")
        return own
    # The dataset may be running in a framework's own loader.
    for name in ("torch.utils.data", "paddle.io"):
        ask = getattr(sys.modules.get(name), "get_worker_info", None)
        info: WorkerInfo | None = ask and ask()
        if info is not None:
            return info
    return None


def is_thread(worker: WorkerInfo | None) -> bool:
    """Whether the worker is a thread, which shares the global generators with other threads."""
    return worker is not None and not (process_worker and worker is process_worker[0])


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


def mix_seed(*numbers: int) -> int:
    """Hash numbers into a 63-bit seed. Checkpoints and seeded runs rely on these exact values."""
    digest = hashlib.blake2b(repr(numbers).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def draw_numpy_seed() -> int:
    """Draw a seed from NumPy's global generator, so that `np.random.seed` repeats it."""
    return int(np.random.randint(2**63, dtype=np.int64))


def image_counts() -> ImageCounts:
    """Return the counts of the batch that is being loaded. Outside a loader, nobody reads them."""
    context = current.context
    return ImageCounts() if context is None else context.watch.images


@contextmanager
def timing(stage: str) -> Iterator[None]:
    """Count the block for this stage of the batch that is being loaded, if there is one."""
    began = perf_counter()
    yield
    if current.context is not None:
        current.context.watch.set_aside(perf_counter() - began, stage)


def check_cancelled() -> None:
    """Unwind if nobody waits for the task that this thread is doing."""
    if current.context is not None:
        current.context.check_cancelled()
