"""One worker's way through an iterable dataset."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from dataloader.core import stateful
from dataloader.core.context import SampleContext
from dataloader.core.spec import WorkerSpec
from dataloader.core.tasks import Saved, StreamNews, WorkerState
from dataloader.resume.hugging_face import forget_loaded_state
from dataloader.sampling.clocks import carries_on


class StreamEnd(BaseException):
    """This worker's stream has no more batches in this lap."""

    def __init__(self, saved: Saved = None) -> None:
        self.saved = saved
        self.news: StreamNews | None = None


class Stream:
    def __init__(self, spec: WorkerSpec) -> None:
        self.lap = -1
        self.taken = 0  # This counts samples, not batches.
        self._spec = spec
        self._samples: Iterator[Any] | None = None
        self.state_holders: list[Any] = []
        self._restored = False  # This is set until the first batch from a loaded state.
        self._carried: Any = None  # A stream that carries on begins its lap with this state.
        # These are samples that were read early, and the state from before them.
        self._ahead: tuple[list[Any], Saved] | None = None

    def begin(self, lap: int, resume: WorkerState | None = None) -> None:
        dataset = self._spec.dataset
        if lap != self.lap and self.state_holders and carries_on(dataset):
            self._carried = self.state_holders[1].state_dict()
        self._samples = None
        self.lap = lap
        self.taken = 0
        self._ahead = None
        states = (resume and stateful.unpack(resume.saved)) or [None, self._carried]
        if carries_on(dataset):
            self._carried = states[1]
        dataset_state = states[0]
        is_restored = self._restore_early(dataset_state)
        if resume is not None and resume.saved is not None:
            self._restored = True
            self.taken = resume.batches * self._spec.batch_size
        samples = None if resume and resume.ended else iter(dataset)
        holders = [dataset, None if samples is dataset else samples]
        if samples is not None:
            stateful.restore(samples, states[1])
            # A dataset that is its own iterator may have made its state anew in `__iter__`.
            may_be_reset = samples is dataset and self.taken > 0
            if not is_restored or (may_be_reset and not stateful.has_state(dataset, dataset_state)):
                stateful.restore(dataset, dataset_state)
        self._samples = samples
        self.state_holders = holders if any(map(stateful.is_stateful, holders)) else []

    def _restore_early(self, state: Any) -> bool:
        """Return False if the dataset cannot take its state until `__iter__` has run."""
        try:
            stateful.restore(self._spec.dataset, state)
        except AttributeError:
            if not isinstance(self._spec.dataset, Iterator):
                raise
            return False
        return True

    def take(self, context: SampleContext, advance: Callable[[Any], Any] = next) -> list[Any]:
        samples = []
        size = self._spec.batch_size
        if self._ahead is not None:
            samples = self._ahead[0]
            self._ahead = None
            self.taken += len(samples)
        elif self._samples is not None:
            with suppress(StopIteration):
                for _ in context.walk(range(self.taken, self.taken + size)):
                    samples.append(advance(self._samples))
                    self.taken += 1
        if self._restored:
            self._restored = False
            forget_loaded_state(self._spec.dataset)
            if not self.taken and self._samples is not None:
                # The state was saved at the end of the last epoch, so this one starts afresh.
                self.begin(self.lap)
                return self.take(context, advance)
        if len(samples) < size:
            self._samples = None
            context.loading = False
            if not samples or self._spec.drop_last:
                raise StreamEnd(self.save())
        return samples

    def read_ahead(self, context: SampleContext, advance: Callable[[Any], Any]) -> None:
        """Read the batch after a whole one now, and keep it for the next `take`."""
        saved = self.save()
        with suppress(StreamEnd):
            samples = self.take(context, advance)
            self.taken -= len(samples)
            self._ahead = samples, saved

    def save(self) -> Saved:
        if self._ahead is not None:
            return self._ahead[1]
        return stateful.save(self.state_holders) if self.state_holders else None
