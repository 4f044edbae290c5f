"""A loader's epochs: numbering them, starting them, and saving and loading its place.

An epoch's number decides its order, and several parties claim to know it. The program may call the
loader's `set_epoch`, or only its sampler's, or neither. A trainer may call `iter` first and tell
the epoch later. A checkpoint names the epoch that it was saved in. And a program may look at one
batch, on one rank alone, which must not count as an epoch there. The tracker weighs these in
`_next_number`. What it remembers is one value, `EpochState`, with a method for each event.

Without `seed`, an epoch must also take the same numbers from the global generators as the
framework's own loader does, and in the same order. `starting.py` does that.
"""

import copy
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import chain, count, repeat
from typing import NamedTuple

from dataloader.core import generators, stateful
from dataloader.core.errors import warn
from dataloader.core.generators import IsolatedRNG, get_states, global_generators
from dataloader.core.options import LoaderOptions
from dataloader.core.ranks import process_world_size
from dataloader.core.seeds import mix_seed
from dataloader.core.tasks import Task, WorkerState
from dataloader.core.wrappers import epoch_listeners
from dataloader.resume import restoring
from dataloader.resume.carrying import Carrier
from dataloader.resume.checkpoint import Checkpoint, CheckpointError, DrawsAs, is_complete
from dataloader.resume.epoch import Epoch, EpochStart, Position
from dataloader.resume.fitting import check_fits, require_same_samples
from dataloader.resume.identity import digests_of
from dataloader.resume.moves import Moves
from dataloader.resume.order import SampleOrder
from dataloader.resume.progress import Progress
from dataloader.resume.starting import InheritedDraws, PersistentSeed, seeded_epoch, unseeded_epoch
from dataloader.resume.state import EpochState, Numbering, PendingResume
from dataloader.sampling.clocks import carries_on
from dataloader.sampling.samplers import SamplerEpoch, tell_epoch
from dataloader.sampling.untold import is_untold, mark_told, mark_untold


class Schedule(NamedTuple):
    """The work of one iterator."""

    tasks: Iterator[Task]
    later_epochs: Iterator[Iterator[Task]] | None  # Only `cycle` has these.
    progress: Progress
    worker_states: dict[int, WorkerState]  # Each worker gets its own with its first task.
    resumed: bool  # If so, the first epoch began earlier, and may have no batch left.
    dataset_epoch: int | None  # Workers that are running have yet to be told this.
    # If workers draw only from copies of a stream's generators, this takes the paths of those.
    note_draws: Callable[[Progress, tuple[str, ...], bool], None] | None


class _FirstOfCycle(NamedTuple):
    """The number of the first epoch of a `cycle`."""

    for_loader: int
    for_samplers: int


def _note_draws(
    moves: Moves, order: SampleOrder, progress: Progress, paths: tuple[str, ...], ended: bool
) -> None:
    """One rank alone may look at a batch, and must then still agree with the others."""
    if ended or progress.position.batches > 1 + order.read_ahead or process_world_size() == 1:
        moves.note_draws(order.spec.dataset, paths)


class EpochTracker:
    def __init__(self, state: EpochState | None = None, is_copy: bool = False) -> None:
        self.state = state or EpochState()
        self._progress: Progress | None = None  # It belongs to the latest iterator.
        self._inherited: InheritedDraws | None = None
        self._cycle: _FirstOfCycle | None = None  # This is set if the latest iterator cycles.
        self._moves = Moves()
        self._carrier = Carrier()
        self._is_copy = is_copy
        self.previous: EpochTracker | None = None  # This is the place before the last batch.

    def for_copy(self) -> "EpochTracker":
        """A copy of a loader knows its epoch, but none of its iterators."""
        return EpochTracker(EpochState.from_dict(self.lasting_state().to_dict()), is_copy=True)

    def frozen(self) -> "EpochTracker":
        """Return a copy that can `save` the present place later. This costs little."""
        frozen = EpochTracker(self.state)
        frozen._progress = self._progress and self._progress.frozen()
        frozen._inherited = self._inherited
        frozen._moves = copy.copy(self._moves)
        return frozen

    def place(self) -> tuple[int, int]:
        """Return the epoch of the latest loop, and the batches that it has delivered."""
        assert self._progress is not None
        return self._progress.position.start.number, self._progress.position.batches

    def remember(self) -> None:
        self.previous = self.frozen()

    def set_epoch(self, order: SampleOrder, number: int) -> None:
        tell_epoch(order.samplers, number)
        mark_told(order.samplers)
        self._tell_dataset(order, number)
        self.state = self.state.epoch_chosen(number).samplers_seen(order.samplers)

    def note_samplers(self, order: SampleOrder) -> None:
        self.state = self.state.samplers_seen(order.samplers)

    def start(
        self, order: SampleOrder, options: LoaderOptions, seed: PersistentSeed | None, endless: bool
    ) -> Schedule:
        self._before_loop(order, options)
        number = self._next_number(order)
        after_peek = self._was_peek(order)
        begin_epoch = partial(self._begin_epoch, order, options, seed)
        saved = self._checkpoint_within(number)
        resumed = saved is not None
        if saved is not None:
            saved = self._fitted(saved, order, options)
            epoch = self._resume_epoch(order, saved)
        else:
            if order.sets_dataset_epoch and not self.state.is_chosen:
                self._tell_dataset(order, number)
            if self.state.pending is not None:
                saved = self._leave_saved_epoch(order, self.state.pending, number)
            epoch = begin_epoch(number, 0)
        progress = Progress(epoch, options.num_workers)
        workers = restoring.restore_datasets(order.spec, options, saved, progress) if saved else {}
        if carries_on(order.spec.dataset) and not resumed:
            self._carrier.catch_up(self.state.pending, self._progress, order, number)
            workers = self._carrier.states(number, options.num_workers)
            progress.workers = dict(workers)
        elif not progress.workers and not resumed:
            progress.workers = self._unstarted_states(order, options, seed)
        if seed is not None:
            seed.has_served = True
        self._cycle = None
        later_epochs = self._begin_cycle(order, number, progress, begin_epoch) if endless else None
        self._progress = progress
        tells_sampler = any(map(is_untold, order.samplers))
        self.state = self.state.loop_started(number, after_peek, tells_sampler)
        self._moves.begin_loop()
        has_new_copies = not options.persistent and not options.shares_dataset
        return Schedule(
            tasks=progress.follow(epoch),
            later_epochs=later_epochs,
            progress=progress,
            worker_states=workers,
            resumed=resumed,
            dataset_epoch=self.state.unsent_dataset_epoch,
            note_draws=partial(_note_draws, self._moves, order) if has_new_copies else None,
        )

    def confirm(self, order: SampleOrder, progress: Progress) -> bool:
        """At an iterator's first `next`, say whether it still has the right epoch.

        A trainer may call `iter` first, and tell the sampler its epoch or load a state afterwards.
        """
        if progress is not self._progress:
            return self._progress is not None or self.state.pending is None
        start = progress.position.start
        told = self._newly_told_epoch(order)
        if told is not None and told != start.number and not self.state.is_chosen:
            if order.counts_epochs or self.state.pending is not None:
                return False
            start.number = told
            self.state = self.state.loop_renumbered(told)
        self.state = self.state.first_batch_asked(order.samplers)
        return True

    def save(self, order: SampleOrder, options: LoaderOptions, failed_samples: int) -> Checkpoint:
        if self.state.pending is not None:
            return copy.deepcopy(self.state.pending.checkpoint)
        saved = self._describe(order, options)
        progress = self._progress
        if progress is not None:
            saved.record_workers(progress)
        else:
            saved.record_states(restoring.unstarted_states(order.spec, options, None))
        if progress is not None and not progress.finished:
            saved.record_position(order, progress)
            saved.failed_samples = failed_samples
        else:
            # A trainer may repeat the finished epoch's number late, which chooses nothing.
            saved.epoch = self._next_number(order, count_repeats=False)
            saved.sampler_epoch = order.sampler_epoch()
            if any(map(stateful.is_stateful, order.samplers)):
                saved.sampler_states = stateful.unpack(stateful.save([*order.samplers, None]))
        if self._moves.counts:
            saved.record_stream("moves", [dict(self._moves.before_loop), dict(self._moves.counts)])
        if saved.complete or not saved.running:
            with self._inherited.rng if self._inherited else nullcontext():
                saved.next_generators = generators.encode(get_states(order.generators()))
        return saved

    def load(
        self, order: SampleOrder, options: LoaderOptions, saved: Checkpoint, by_trainer: bool
    ) -> None:
        own = self._describe(order, options)
        try:
            check_fits(saved, own, order.spec.dataset)
        except CheckpointError:
            if saved.running or not by_trainer:
                raise
            # A trainer may load other data between two epochs.
            saved = replace(saved, sampler_states=None, workers=[])
        saved = saved.in_batches_of(own, order)
        if saved.running or not by_trainer:
            require_same_samples(saved, own, only_fixed=True)
        before_loop, after_loop = saved.of_stream("moves", [{}, {}])
        self._moves.go_to(order.spec.dataset, before_loop if saved.running else after_loop)
        if saved.sampler_epoch is not None:
            tell_epoch(order.samplers, saved.sampler_epoch)
        if saved.dataset_epoch is not None:
            self._tell_dataset(order, saved.dataset_epoch)
        global_states = get_states(global_generators()) if order.seed is None else {}
        pending = PendingResume(copy.deepcopy(saved), by_trainer, global_states)
        self.state = self.state.checkpoint_loaded(pending).samplers_seen(order.samplers)
        self._progress = self._inherited = self._cycle = self.previous = None

    def _before_loop(self, order: SampleOrder, options: LoaderOptions) -> None:
        order.check_samplers(options.num_workers)
        if self._is_copy and not self.state.is_chosen:
            self._watch_samplers_again(order)
        self._is_copy = False
        self.previous = None
        self._leave_cycle(order)

    def _checkpoint_within(self, number: int) -> Checkpoint | None:
        """Return the loaded checkpoint, if it was saved in the middle of this epoch."""
        if self.state.pending is None:
            return None
        saved = self.state.pending.checkpoint
        return saved if saved.running and saved.epoch == number else None

    def _fitted(self, saved: Checkpoint, order: SampleOrder, options: LoaderOptions) -> Checkpoint:
        if not saved.complete:
            require_same_samples(saved, self._describe(order, options), only_fixed=False)
        return restoring.for_this_rank(saved, order)

    def _unstarted_states(
        self, order: SampleOrder, options: LoaderOptions, seed: PersistentSeed | None
    ) -> dict[int, WorkerState]:
        has_same_workers = options.shares_dataset or (seed is not None and seed.has_served)
        latest = self._progress if has_same_workers else None
        return restoring.unstarted_states(order.spec, options, latest)

    def _begin_cycle(
        self,
        order: SampleOrder,
        number: int,
        progress: Progress,
        begin_epoch: Callable[[int, int], Epoch],
    ) -> Iterator[Iterator[Task]]:
        """Return the tasks of each epoch after the first."""
        counts_itself = order.counts_epochs or self._inherited is not None
        first = number if counts_itself else order.epoch_attribute(self.state.given_epoch)
        self._cycle = _FirstOfCycle(for_loader=number, for_samplers=first)
        return (progress.follow(begin_epoch(first + lap, lap)) for lap in count(1))

    def _watch_samplers_again(self, order: SampleOrder) -> None:
        """In a pickle, a sampler no longer shows that the program has never told it an epoch."""
        if self.state.tells_sampler:
            if self._newly_told_epoch(order) is None:
                mark_untold(order.shuffling_shards())
        elif order.seed is None and self.state.pending is None and order.watch_for_set_epoch():
            self.state = self.state.loop_renumbered(-1)  # The sampler is still at its first epoch.

    def _tell_dataset(self, order: SampleOrder, number: int) -> None:
        listeners = epoch_listeners(order.spec.dataset)
        if listeners:
            tell_epoch(listeners, number)
            self.state = self.state.dataset_told(number)

    def lasting_state(self) -> EpochState:
        """Return the state with the epochs that a `cycle` has been through."""
        if self._cycle is None or self._progress is None or self.state.is_chosen:
            return self.state
        laps = self._progress.last_lap + 1
        return self.state.cycle_left(self._cycle.for_loader + laps, self._cycle.for_samplers + laps)

    def _leave_cycle(self, order: SampleOrder) -> None:
        """Go on after the last epoch that has delivered a batch, however far `cycle` had drawn."""
        if self._cycle is None or self.state.is_chosen or self.state.pending is not None:
            return
        if self._newly_told_epoch(order) is None and not self._was_peek(order):
            self.state = self.lasting_state()
            tell_epoch(order.samplers, self.state.given_epoch)
            self.note_samplers(order)

    def _describe(self, order: SampleOrder, options: LoaderOptions) -> Checkpoint:
        draws_as = DrawsAs(has_workers=options.num_workers > 0, persistent=options.persistent)
        if self._inherited is not None:
            draws_as = self._inherited.draws_as
        return Checkpoint(
            signature=order.signature(),
            seed=order.seed,
            rank=order.rank,
            world_size=order.world_size,
            num_workers=options.num_workers,
            shares_dataset=options.shares_dataset,
            persistent=options.persistent,
            draws_as=draws_as,
            epoch=self.state.next_epoch,
            dataset_epoch=self.state.dataset_epoch,
            dataset_digest=order.dataset_digest(),
            sample_digests=None if order.spec.iterable else digests_of(order.spec.dataset) or None,
        )

    def _newly_told_epoch(self, order: SampleOrder, count_repeats: bool = True) -> int | None:
        """A program that tells a sampler its epoch thereby tells the loader too."""
        told = None
        seen = chain(self.state.sampler_epochs, repeat(SamplerEpoch()))
        for now, before in zip(map(SamplerEpoch.of, order.samplers), seen, strict=False):
            changed = now != before if count_repeats else now.epoch != before.epoch
            if changed and now.epoch is not None:
                told = now.epoch
        return told

    def _next_number(self, order: SampleOrder, count_repeats: bool = True) -> int:
        state = self.state
        told = self._newly_told_epoch(order, count_repeats)
        if told is not None:
            return told
        if state.pending is not None and not self.state.is_chosen:
            return state.pending.checkpoint.epoch
        if self._progress and state.numbering is Numbering.COUNTED and self._was_peek(order):
            if self._cycle is not None:  # It may have drawn some epochs ahead.
                return self._cycle.for_loader
            return order.sampler_epoch() or self._progress.position.start.number
        return state.next_epoch

    def _was_peek(self, order: SampleOrder) -> bool:
        latest = self._progress
        if latest is None or latest.finished or latest.delivered > 1 + order.read_ahead:
            return False
        return order.forgives_peeks and not is_complete(order, latest)

    def _begin_epoch(
        self,
        order: SampleOrder,
        options: LoaderOptions,
        persistent: PersistentSeed | None,
        number: int,
        lap: int,
    ) -> Epoch:
        # In `cycle` the dataset is not told, because workers are still loading its last epoch.
        if order.counts_epochs or lap:
            tell_epoch(order.samplers, number)
        if lap:  # Otherwise this call would later pass for the program's own.
            self.note_samplers(order)
        if order.seed is not None:
            return seeded_epoch(order, number, lap)
        start = EpochStart(number, sampler_epoch=number if lap or self.state.is_chosen else None)
        inherited = self._inherited
        if inherited is None:
            return unseeded_epoch(order, start, lap, options.num_workers > 0, persistent)
        inherited.drop_touched_generators()
        return unseeded_epoch(
            order, start, lap, inherited.has_workers, inherited.persistent_seed, inherited.rng
        )

    def _resume_epoch(self, order: SampleOrder, saved: Checkpoint) -> Epoch:
        position = saved.position()
        start = position.start
        if saved.sampler_epoch is not None:
            tell_epoch(order.samplers, saved.sampler_epoch)
        if order.seed is not None:
            start.seed = order.task_seed()
            rng = order.seeded_rng(saved.epoch)
        else:
            if saved.rank != order.rank:
                start.seed = mix_seed(start.seed, order.rank)
            now = get_states(global_generators(order.global_generator_names))
            self._inherited = InheritedDraws.of(saved, now | (start.before_first_key or {}), now)
            rng = self._inherited.rng
        epoch = Epoch(order, position, 0, rng)
        restoring.seek(epoch, saved)
        return epoch

    def _leave_saved_epoch(
        self, order: SampleOrder, pending: PendingResume, number: int
    ) -> Checkpoint | None:
        """Ready the samplers for another epoch, and return what the datasets keep."""
        saved = pending.checkpoint
        if saved.running and not (saved.complete or pending.by_trainer or order.spec.iterable):
            warn(
                f"epoch {number} was asked for, so the rest of the saved epoch {saved.epoch} is "
                "left out"
            )
        if saved.sampler_states is not None:
            with IsolatedRNG(get_states(global_generators())):
                ended = Epoch(order, Position(EpochStart(saved.epoch)), 0, None)
                restoring.restore_samplers(ended, saved.sampler_states, ended=True)
        if saved.rank == order.rank or order.shard is not None:
            states = generators.decode(saved.next_generators)
            generators.set_states(order.own_generators(), states)
            if order.seed is None:
                self._inherited = InheritedDraws.of(saved, states, pending.global_states)
        return restoring.lasting_states(saved, order)
