"""A loader's epochs: numbering them, starting them, and saving and loading its place."""

import copy
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, count, repeat
from typing import Any, NamedTuple

from dataloader.core.errors import warn
from dataloader.core.options import LoaderOptions
from dataloader.core.ranks import process_world_size
from dataloader.core.tasks import Task, WorkerState
from dataloader.sampling import generators, resume, stateful
from dataloader.sampling.checkpoint import Checkpoint, CheckpointError, is_complete
from dataloader.sampling.context import mix_seed
from dataloader.sampling.epoch import Epoch, EpochStart, Position, Progress
from dataloader.sampling.generators import IsolatedRNG, States, get_states, global_generators
from dataloader.sampling.identity import digests_of
from dataloader.sampling.moves import Moves
from dataloader.sampling.order import SampleOrder
from dataloader.sampling.samplers import SamplerEpoch, tell_epoch
from dataloader.sampling.state import EpochState, Numbering, PendingResume
from dataloader.sampling.untold import is_untold, mark_told, mark_untold
from dataloader.sampling.wrappers import epoch_listeners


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


@dataclass
class PersistentSeed:
    """Persistent workers draw a seed for their first epoch only, as in torch."""

    seed: int | None = None
    age: int = 0
    has_served: bool = False  # If so, the workers have been through an earlier loop.


@dataclass
class _InheritedDraws:
    """Without `seed`, a resumed loader goes on drawing as the saved one would have."""

    has_workers: bool
    persistent_seed: PersistentSeed | None
    rng: IsolatedRNG
    global_states: States

    def drop_touched_generators(self) -> None:
        """Where the program has drawn or seeded since, only its own generator can be right."""
        now = get_states(global_generators(self.rng.states))
        kept = [name for name in now if generators.same(now[name], self.global_states.get(name))]
        self.rng = IsolatedRNG({name: self.rng.states[name] for name in kept})


def _note_draws(
    moves: Moves, order: SampleOrder, progress: Progress, paths: tuple[str, ...], ended: bool
) -> None:
    """One rank alone may look at a batch, and must then still agree with the others."""
    if ended or progress.position.batches > 1 + order.read_ahead or process_world_size() == 1:
        moves.note_draws(order.spec.dataset, paths)


class EpochTracker:
    def __init__(self, state: EpochState | None = None) -> None:
        self.state = state or EpochState()
        self._progress: Progress | None = None  # It belongs to the latest iterator.
        self._inherited: _InheritedDraws | None = None
        # If the latest iterator cycles, this is its first epoch, for the loader and the samplers.
        self._cycle: tuple[int, int] | None = None
        self._moves = Moves()
        self._is_copy = False
        self.previous: EpochTracker | None = None  # This is the place before the last batch.

    def __getstate__(self) -> dict[str, Any]:
        return self._state_after_cycle().to_dict()

    def __setstate__(self, stored: dict[str, Any]) -> None:
        """A copy of a loader knows its epoch, but none of its iterators."""
        EpochTracker.__init__(self, EpochState.from_dict(stored))
        self._is_copy = True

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
        order.check_samplers()
        if self._is_copy and not self.state.is_chosen:
            self._watch_samplers_again(order)
        self._is_copy, self.previous = False, None
        self._leave_cycle(order)
        number, after_peek = self._next_number(order), self._was_peek(order)
        pending = self.state.pending
        saved = pending.checkpoint if pending else None
        resumed = saved is not None and saved.running and saved.epoch == number
        if order.sets_dataset_epoch and not self.state.is_chosen and not resumed:
            self._tell_dataset(order, number)
        begin_epoch = partial(self._begin_epoch, order, options, seed)
        if saved is not None and resumed:
            if not saved.complete:
                saved.require_same_samples(self._describe(order, options), only_fixed=False)
            saved = resume.for_this_rank(saved, order)
            epoch = self._resume_epoch(order, saved)
        else:
            saved = self._leave_saved_epoch(order, pending, number) if pending else None
            epoch = begin_epoch(number, 0)
        progress = Progress(epoch, options.num_workers)
        workers = resume.restore_datasets(order.spec, options, saved, progress) if saved else {}
        if not progress.workers and not resumed:
            has_same_workers = options.shares_dataset or (seed is not None and seed.has_served)
            latest = self._progress if has_same_workers else None
            progress.workers = resume.unstarted_states(order.spec, options, latest)
        if seed is not None:
            seed.has_served = True
        later = self._cycle = None
        if endless:
            counts_itself = order.counts_epochs or self._inherited is not None
            first = number if counts_itself else order.epoch_attribute(self.state.given_epoch)
            self._cycle = number, first
            later = (progress.follow(begin_epoch(first + lap, lap)) for lap in count(1))
        self._progress = progress
        self.state = self.state.loop_started(
            number, after_peek, any(map(is_untold, order.samplers))
        )
        self._moves.begin_loop()
        has_new_copies = not options.persistent and not options.shares_dataset
        note_draws = partial(_note_draws, self._moves, order) if has_new_copies else None
        tasks, dataset_epoch = progress.follow(epoch), self.state.unsent_dataset_epoch
        return Schedule(tasks, later, progress, workers, resumed, dataset_epoch, note_draws)

    def confirm(self, order: SampleOrder, progress: Progress) -> bool:
        """At an iterator's first `next`, say whether it still has the right epoch.

        A trainer may call `iter` first, and tell the sampler its epoch or load a state afterwards.
        """
        if progress is not self._progress:
            return self._progress is not None or self.state.pending is None
        start, told = progress.position.start, self._newly_told_epoch(order)
        if told is not None and told != start.number and not self.state.is_chosen:
            if order.counts_epochs or self.state.pending is not None:
                return False
            start.number, self.state = told, self.state.loop_renumbered(told)
        self.state = self.state.first_batch_asked(order.samplers)
        return True

    def save(self, order: SampleOrder, options: LoaderOptions, failed_samples: int) -> Checkpoint:
        if self.state.pending is not None:
            return copy.deepcopy(self.state.pending.checkpoint)
        saved, progress = self._describe(order, options), self._progress
        if progress is not None:
            saved.record_workers(progress)
        else:
            saved.record_states(resume.unstarted_states(order.spec, options, None))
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
            saved.check_fits(own, order.spec.dataset)
        except CheckpointError:
            if saved.running or not by_trainer:
                raise
            # A trainer may load other data between two epochs.
            saved = replace(saved, sampler_states=None, workers=[])
        saved = saved.in_batches_of(own, order)
        if saved.running or not by_trainer:
            saved.require_same_samples(own, only_fixed=True)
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

    def _watch_samplers_again(self, order: SampleOrder) -> None:
        """In a pickle, a sampler no longer shows that the program has never told it an epoch."""
        if self.state.tells_sampler:
            if self._newly_told_epoch(order) is None:
                mark_untold(order.shuffling_shards())
        elif order.seed is None and self.state.pending is None and order.watch_for_set_epoch():
            self.state = self.state.loop_renumbered(-1)  # The sampler is still at its first epoch.

    def _tell_dataset(self, order: SampleOrder, number: int) -> None:
        if listeners := epoch_listeners(order.spec.dataset):
            tell_epoch(listeners, number)
            self.state = self.state.dataset_told(number)

    def _state_after_cycle(self) -> EpochState:
        if self._cycle is None or self._progress is None or self.state.is_chosen:
            return self.state
        laps = self._progress.last_lap + 1
        return self.state.cycle_left(self._cycle[0] + laps, self._cycle[1] + laps)

    def _leave_cycle(self, order: SampleOrder) -> None:
        """Go on after the last epoch that has delivered a batch, however far `cycle` had drawn."""
        if self._cycle is None or self.state.is_chosen or self.state.pending is not None:
            return
        if self._newly_told_epoch(order) is None and not self._was_peek(order):
            self.state = self._state_after_cycle()
            tell_epoch(order.samplers, self.state.given_epoch)
            self.note_samplers(order)

    def _describe(self, order: SampleOrder, options: LoaderOptions) -> Checkpoint:
        draws_as = [options.num_workers > 0, options.persistent]
        if (inherited := self._inherited) is not None:
            draws_as = [inherited.has_workers, inherited.persistent_seed is not None]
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
        told, seen = None, chain(self.state.sampler_epochs, repeat(SamplerEpoch()))
        for now, before in zip(map(SamplerEpoch.of, order.samplers), seen, strict=False):
            changed = now != before if count_repeats else now.epoch != before.epoch
            if changed and now.epoch is not None:
                told = now.epoch
        return told

    def _next_number(self, order: SampleOrder, count_repeats: bool = True) -> int:
        state = self.state
        if (told := self._newly_told_epoch(order, count_repeats)) is not None:
            return told
        if state.pending is not None and not self.state.is_chosen:
            return state.pending.checkpoint.epoch
        if self._progress and state.numbering is Numbering.COUNTED and self._was_peek(order):
            if self._cycle is not None:  # It may have drawn some epochs ahead.
                return self._cycle[0]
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
            start = EpochStart(number, order.task_seed(), seed_age=number, sampler_epoch=number)
            epoch = Epoch(order, Position(start), lap, order.seeded_rng(number))
            epoch.open()
            return epoch
        has_workers, rng = options.num_workers > 0, None
        if (inherited := self._inherited) is not None:
            inherited.drop_touched_generators()
            has_workers, rng = inherited.has_workers, inherited.rng
            persistent = inherited.persistent_seed
        # These steps are in the framework's order, which decides what each takes from a generator.
        start = EpochStart(number, sampler_epoch=number if lap or self.state.is_chosen else None)
        epoch = Epoch(order, Position(start), lap, rng)
        epoch.open()
        if persistent is not None and persistent.seed is not None:
            persistent.age += 1
            start.seed, start.seed_age = persistent.seed, persistent.age
            return epoch
        with epoch.rng:
            start.seed = order.draw_seed(has_workers)
        if persistent is not None:
            persistent.seed = start.seed
        if order.iterates_twice and has_workers:
            epoch.open()
        return epoch

    def _resume_epoch(self, order: SampleOrder, saved: Checkpoint) -> Epoch:
        position = saved.position()
        start = position.start
        if saved.sampler_epoch is not None:
            tell_epoch(order.samplers, saved.sampler_epoch)
        if order.seed is not None:
            start.seed, rng = order.task_seed(), order.seeded_rng(saved.epoch)
        else:
            if saved.rank != order.rank:
                start.seed = mix_seed(start.seed, order.rank)
            now = get_states(global_generators(order.global_generator_names))
            rng = self._inherit_draws(saved, {**now, **(start.before_first_key or {})}, now)
        epoch = Epoch(order, position, 0, rng)
        resume.seek(epoch, saved)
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
                resume.restore_samplers(ended, saved.sampler_states, ended=True)
        if saved.rank == order.rank or order.shard is not None:
            states = generators.decode(saved.next_generators)
            generators.set_states(order.own_generators(), states)
            if order.seed is None:
                self._inherit_draws(saved, states, pending.global_states)
        return resume.lasting_states(saved, order)

    def _inherit_draws(self, saved: Checkpoint, states: States, outside: States) -> IsolatedRNG:
        has_workers, persistent = saved.draws_as
        seed = PersistentSeed(saved.task_seed, saved.seed_age) if persistent else None
        self._inherited = _InheritedDraws(has_workers, seed, IsolatedRNG(states), outside)
        return self._inherited.rng
