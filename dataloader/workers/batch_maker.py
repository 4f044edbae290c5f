"""Loading one task's samples, and collating them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dataloader.core.batch_loader import (
    Allocate,
    BatchLoader,
    Column,
    SampleLoader,
    SingleColumn,
    has_samples,
)
from dataloader.core.cancellation import check_cancelled
from dataloader.core.context import SampleContext
from dataloader.core.errors import BatchTooLargeError
from dataloader.core.spec import WorkerSpec
from dataloader.core.tally import current_tally, timing
from dataloader.core.tasks import SampleFailure, Task
from dataloader.workers.checks import check_room, holds_none, none_error, require_collatable
from dataloader.workers.draws import WorkerDraws
from dataloader.workers.recovery import load_with_recovery
from dataloader.workers.route import Load, Route
from dataloader.workers.seeding import SampleSeeding
from dataloader.workers.stacking import Stacking
from dataloader.workers.stream_reader import StreamReader
from dataloader.workers.timing import StepTimer

Seeding = SampleSeeding | WorkerDraws


class Loaded(NamedTuple):
    samples: int
    batch: Any
    failures: Sequence[SampleFailure] = ()


@dataclass(slots=True)
class BatchMaker:
    spec: WorkerSpec
    context: SampleContext
    allocate: Allocate
    timer: StepTimer
    sample_seeding: Seeding | None  # Without it, the samples' generators need no more care.
    collation_seeding: Seeding | None
    checks_room: bool  # If so, the first sample has to show that the batch fits into memory.
    stacking: Stacking | None  # Only a batch that goes to another process has a use for this.

    def from_stream(
        self, task: Task, reader: StreamReader, seeding: SampleSeeding | None
    ) -> Loaded:
        with timing("dataset"):
            samples = reader.take(task, self.context, seeding, self.timer.if_due(next))
        taken = reader.stream.taken
        places = range(taken - len(samples), taken)
        return Loaded(len(samples), self._collate(samples, places))

    def from_keys(self, task: Task, route: Route) -> Loaded:
        """If `on_error` allows it, a batch that fails is loaded again, one sample at a time."""
        keys = task.keys
        is_strict = self.spec.on_error == "raise"
        if self.sample_seeding is not None:
            self.sample_seeding.attach(self.context)
        try:
            if route.batch_loader is not None and self.spec.collate_fn is None:
                return Loaded(len(keys), self._load_columns(route.batch_loader, keys))
            samples = self._load_samples(route, keys, is_strict)
        except BatchTooLargeError:
            self.context.loading = False
            raise
        except Exception:
            if is_strict:
                raise
            samples = None
        if is_strict or self._can_be_collated(samples):
            return Loaded(len(keys), self._collate(samples, keys))
        return self._load_with_recovery(task, route)

    def _load_columns(self, batch_loader: BatchLoader, keys: Any) -> Any:
        load = partial(
            batch_loader.load,
            context=self.context,
            allocate=self.allocate,
            wants_levels=self.spec.sends_levels,
        )
        columns = self._seeded(load, self._begin_again)(keys)
        batch = list(map(self._finish_column, columns))
        return batch[0] if type(columns) is SingleColumn else batch

    def _finish_column(self, column: Column) -> Any:
        if type(column) is list:
            return self.spec.adapter.collate(tuple(column), self.allocate)
        return self.spec.adapter.from_array(column)

    def _load_samples(self, route: Route, keys: Any, is_strict: bool) -> Any:
        """Return None if each sample has to be tried on its own anyway."""
        context = self.context
        if isinstance(route.batch_loader, SampleLoader):
            load = partial(route.batch_loader.load_samples, context=context)
            return self._seeded(load, self._begin_again)(keys)
        with timing("dataset"):
            if route.load_samples is not None:
                context.begin_batch()
                load_all = self._seeded(route.load_samples, lambda _: context.begin_batch())
                samples = self.timer.if_due(load_all, len(keys))(keys)
                check_cancelled()
                return samples
            return self._load_each(route, keys) if is_strict else None

    def _load_each(self, route: Route, keys: Any) -> list[Any]:
        load = self.timer.if_due(self._seeded(route.load_sample, self.context.begin_sample))
        samples = []
        for key in self.context.walk(keys):
            samples.append(load(key))
            if self.checks_room and len(samples) == 1 and self.spec.collate_fn is None:
                check_room(samples[0], len(keys))
        return samples

    def _can_be_collated(self, samples: Any) -> bool:
        if samples is None:
            return False
        return self.spec.collate_fn is not None or not holds_none(samples, depth=2)

    def _load_with_recovery(self, task: Task, route: Route) -> Loaded:
        self._begin_again()
        begin = self.context.begin_sample
        if route.batch_loader is None:
            stage = "dataset"
            load = self.timer.if_due(self._seeded(route.load_sample, begin))
        else:  # The dataset itself would draw other random numbers.
            stage = "collate"
            load = self._seeded(partial(self._load_row, route.batch_loader), begin)
        load_checked = partial(self._load_checked, load, len(task.keys))
        replaces = self.spec.on_error == "replace"
        with timing(stage):
            samples, failures = load_with_recovery(task, load_checked, self.context, replaces)
        if not samples and failures:
            return Loaded(samples=0, batch=None, failures=failures)
        return Loaded(len(samples), self._collate(samples, keys=()), failures)

    def _load_checked(self, load: Load, batch_size: int, key: Any) -> Any:
        sample = load(key)
        # The user's own `collate_fn` may be there to drop such samples.
        if self.spec.collate_fn is None:
            require_collatable(sample, self.spec.adapter)
            if self.checks_room:
                check_room(sample, batch_size)
        return sample

    def _load_row(self, batch_loader: BatchLoader, key: Any) -> Any:
        with self.context.for_this_sample() as single:
            if has_samples(batch_loader):
                return batch_loader.load_samples([key], single)[0]
            columns = batch_loader.load([key], single, np.empty, wants_levels=False)
        row = tuple(column[0] for column in columns)
        return row[0] if type(columns) is SingleColumn else row

    def _seeded(self, load: Load, begin: Callable[[Any], None]) -> Load:
        """The result may call `begin` and `load` again, once it has seeded a generator."""
        return (
            load if self.sample_seeding is None else partial(self.sample_seeding.load, load, begin)
        )

    def _begin_again(self, keys: Any = None) -> None:
        self.context.offset = 0
        current_tally().cached_samples = 0

    def _collate(self, samples: Any, keys: Iterable[Any]) -> Any:
        spec = self.spec
        if spec.collate_fn is None:
            return self._collate_by_default(samples, keys)
        self.context.begin_batch_step("collate_fn")
        if self.collation_seeding is not None:
            self.collation_seeding.before_collation(self.context)
        given = samples if spec.batched else samples[0]
        if self.stacking is None:
            return spec.collate_fn(given)
        return self.stacking.call(spec.collate_fn, given, self.allocate)

    def _collate_by_default(self, samples: Any, keys: Iterable[Any]) -> Any:
        try:
            return self.spec.adapter.collate(samples, self.allocate)
        except Exception:
            for key, sample in zip(keys, samples, strict=False):
                if holds_none(sample):
                    raise none_error(sample, key) from None
            raise
