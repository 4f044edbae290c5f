"""What the engine asks of a worker, and what it gets back."""

import reprlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from dataloader.core.image_counts import ImageCounts
from dataloader.core.lessons import Findings


class FailedSave(NamedTuple):
    """Stands for a `state_dict` that has failed. It is an error only if a checkpoint needs it."""

    reason: str


# These are the pickled states of datasets or samplers, and None if none of them has a state.
Saved = bytes | FailedSave | None


class WorkerState(NamedTuple):
    """Where one worker's copy of the dataset is."""

    saved: Saved
    batches: int = 0  # Only an iterable dataset counts the batches that it has delivered.
    ended: bool = False
    # These let an iterable dataset without a state be read again, as `StreamNews` explains.
    trail: int | None = None
    origin: str = ""
    ending: str = ""


class StreamNews(NamedTuple):
    """What a worker has seen of its pass over an iterable dataset so far."""

    samples: int
    content: int | None  # This hashes the latest batch, if that is to be compared with others'.
    bag: int | None  # This hashes the samples in any order, unless the stream knows its worker.
    is_varied: bool  # If not, two workers may have equal bags by chance.
    moved: tuple[str, ...]  # These are the paths of the stream's generators that it has drawn from.
    trail: int | None  # This hashes some samples in their order, if the stream has no state.
    origin: str | None  # The first report has the generators' states at the start.
    ending: str | None  # The last one has those of the stream's generators at the end.


class Task(NamedTuple):
    """One batch to load."""

    keys: Any  # None asks for the next batch of the worker's iterable dataset.
    seed: int
    seed_age: int  # This many epochs have passed since the seed was drawn.
    position: int  # This many samples of the epoch come before the batch.
    lap: int = 0  # `cycle` counts its epochs here, and each one restarts an iterable dataset.
    fallback_keys: Sequence[Any] = ()  # These can stand in for a batch that fails altogether.
    resume: WorkerState | None = None  # A worker gets this with its first task after a checkpoint.
    is_compared: bool = False  # If so, other workers may be giving the same samples of a stream.
    next_keys: Sequence[tuple[int, ...]] = ()  # The worker's next batches have these.
    timing_credit: float = 0.0  # The worker may spend this many more seconds on timing steps.
    is_first_pass: bool = False  # Only a loader with a cache tells this.
    epoch: int = 0
    loader_seed: int | None = None

    def __str__(self) -> str:
        if self.keys is None:
            return "the next batch of the stream"
        brief = reprlib.Repr()
        brief.maxlist = 256
        return f"samples {brief.repr(self.keys)}"


class SampleFailure(NamedTuple):
    offset: int  # This is the sample's place among the task's keys.
    error: Any


class Usage(NamedTuple):
    """What a worker has had of the machine while it loaded one batch."""

    seconds: float
    running: float  # It had a core for this many of them.
    queued: float | None  # For this many it could have run, and had no core. Only Linux tells.
    copied_bytes: int = 0  # A forked worker has by now copied this much of its parent's memory.


class Report(NamedTuple):
    """How the loading of one batch went."""

    stage_seconds: dict[str, float]  # Each later stage adds its own.
    samples: int = 0
    cached_samples: int = 0
    listed_samples: int = 0  # Without batching, a key may list the samples of a whole batch.
    usage: Usage | None = None  # Only some batches are measured.
    step_seconds: Mapping[str, float] = {}  # These are parts of a stage, of some samples.
    timing_debt: float = 0.0  # Timing the steps took this many seconds more than was allowed.
    images: ImageCounts | None = None
    cores: frozenset[int] | None = None  # A worker's first report says where it may run.
    failures: Sequence[SampleFailure] = ()
    saved: Saved = None  # This is the dataset's own state after the batch.
    position: int = 0  # The random stream of the first sample belongs to this position.
    stream: StreamNews | None = None
    findings: Findings | None = None


class Result(NamedTuple):
    """The end of the task with this number. It has a batch, an error or the end of a stream."""

    number: int
    batch: Any = None
    error: BaseException | None = None
    ended: bool = False
    urgent: bool = False  # An urgent error does not wait for its turn.
    report: Report | None = None
    skipped: bool = False  # Every sample has failed and was left out, so there is no batch.
