"""What the engine asks of a worker, and what it gets back."""

import reprlib
from collections.abc import Sequence
from typing import Any, NamedTuple


class Unsaved(NamedTuple):
    """Stands for a `state_dict` that has failed. It is an error only if a checkpoint needs it."""

    reason: str


# These are the pickled states of datasets or samplers, and None if none of them has a state.
Saved = bytes | Unsaved | None


class WorkerState(NamedTuple):
    """Where one worker's copy of the dataset is."""

    saved: Saved
    batches: int = 0  # Only an iterable dataset counts the batches that it has delivered.
    ended: bool = False


class Task(NamedTuple):
    """One batch to load."""

    keys: Any  # None asks for the next batch of the worker's iterable dataset.
    seed: int
    seed_age: int  # This many epochs have passed since the seed was drawn.
    position: int  # This many samples of the epoch come before the batch.
    lap: int = 0  # `cycle` counts its epochs here, and each one restarts an iterable dataset.
    fallback_keys: Sequence[Any] = ()  # These can stand in for a batch that fails altogether.
    resume: WorkerState | None = None  # A worker gets this with its first task after a checkpoint.
    dataset_epoch: int | None = None  # The worker passes this on to its dataset's `set_epoch`.
    next_keys: Sequence[tuple[int, ...]] = ()  # The worker's next batches have these.

    def __str__(self) -> str:
        if self.keys is None:
            return "the next batch of the stream"
        brief = reprlib.Repr()
        brief.maxlist = 256
        return f"samples {brief.repr(self.keys)}"


class SampleFailure(NamedTuple):
    offset: int  # This is the sample's place among the task's keys.
    error: Any


class Report(NamedTuple):
    """How the loading of one batch went."""

    samples: int
    cached_samples: int
    stage_seconds: dict[str, float]
    cpu_seconds: float
    failures: Sequence[SampleFailure] = ()
    saved: Saved = None  # This is the dataset's own state after the batch.
    position: int = 0  # The random stream of the first sample belongs to this position.
    cores: frozenset[int] | None = None  # A worker's first report says where it may run.
    # Each pair names a generator that samples draw from, and hashes the state that it began in.
    generators: Sequence[tuple[str, int]] = ()
    images: tuple[Any, ...] = ()  # These are the fields of an `ImageCounts`, if it has any news.
    step_seconds: Sequence[tuple[str, float]] = ()  # These are parts of a stage, of some samples.


class Result(NamedTuple):
    """The end of the task with this number. It has a batch, an error or the end of a stream."""

    number: int
    batch: Any = None
    error: BaseException | None = None
    ended: bool = False
    urgent: bool = False  # An urgent error does not wait for its turn.
    report: Report | None = None
    skipped: bool = False  # Every sample has failed and was left out, so there is no batch.


class Cancelled(BaseException):
    """Unwinds a task that nobody waits for any more."""
