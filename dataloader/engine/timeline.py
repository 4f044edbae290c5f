"""A loader's epochs: numbering them, starting them, and saving and resuming its place."""

import copy
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import chain, count, repeat

from dataloader.core import generators, stateful
from dataloader.core.epochs import Telling, tell_epoch, telling
from dataloader.core.errors import warn
from dataloader.core.generators import Realm, States, get_states, global_generators
from dataloader.core.options import Options
from dataloader.core.task import Task, mix
from dataloader.engine.checkpoint import Checkpoint, Misfit
from dataloader.engine.crew import LastSeed
from dataloader.engine.epoch import Epoch, Origin
from dataloader.engine.handover import hand_out, is_complete, latest_shared, locate
from dataloader.engine.progress import Progress
from dataloader.engine.recipe import Recipe
from dataloader.engine.window import Window


@dataclass
class _Legacy:
    """Without `seed`, a resumed loader goes on drawing as the saved one would have."""

    workers: bool
    last_seed: LastSeed | None  # if its workers were persistent
    realm: Realm
    outside: States  # the global generators, when the realm was last known to be right

    def revise(self) -> None:
        """Where the program draws or seeds too, only its own generator can be right."""
        now = get_states(global_generators(self.realm.states))
        kept = [name for name in now if generators.same(now[name], self.outside.get(name))]
        self.realm = Realm({name: self.realm.states[name] for name in kept})


class Timeline:
    def __init__(self) -> None:
        self.next = 0  # the number of the next epoch
        self.given = 0  # by the latest `set_epoch`
        self.pending: Checkpoint | None = None  # until an iterator's first `next`
        self.progress: Progress | None = None  # of the latest iterator
        self._chosen = False  # whether `set_epoch` has been called since an epoch began
        self._seen: list[Telling] = []  # for each sampler, at the last look
        self._dataset_epoch: int | None = None  # the last that it has been told from here
        self._news: int | None = None  # the same, until persistent workers have been sent it
        self._peeked = False  # in the loop before the latest; a row of such loops wants new batches
        self._driven = False  # whether a trainer has loaded `pending`
        self._legacy: _Legacy | None = None
        self._at_load: States = {}

    def __getstate__(self) -> dict[str, object]:
        """A copy of a loader knows its epoch, but none of its iterators."""
        return {**vars(self), "progress": None, "_legacy": None}

    def set_epoch(self, recipe: Recipe, number: int) -> None:
        tell_epoch(recipe.samplers, number)
        self._tell_dataset(recipe, number)
        self.next = self.given = number
        self._chosen = True
        self.look(recipe)

    def open(
        self, recipe: Recipe, options: Options, last: LastSeed | None, endless: bool
    ) -> tuple[Window, Progress]:
        number, state = self._number(recipe), self.pending
        self._peeked = self._was_peek(recipe)
        going_on = state is not None and state.running and number == state.epoch
        if recipe.tells_dataset and not self._chosen and not going_on:
            self._tell_dataset(recipe, number)
        if state is not None and going_on:
            epoch, state = self._resume(recipe, state)
        else:
            state = state and self._move_on(recipe, state, number)
            epoch = self._begin(recipe, options, last, number, 0)
        job, workers = recipe.job, max(options.num_workers, 1)
        progress = Progress(epoch.mark, job.batch_size if job.stream else None)
        resumes = {} if state is None else hand_out(recipe, state, options)
        if state is not None:
            turn = state.turn if job.stream or resumes else state.batches
            progress.inherit(
                state.early, resumes or latest_shared(state), turn % workers * state.running
            )
        plain = recipe.seed is None and self._legacy is None
        first = recipe.own_epoch(self.given) if plain else number
        more = self._laps(recipe, options, last, progress, first) if endless else None
        self.progress, self.next, self._chosen = progress, number + 1, False
        news = self._news if options.persistent and options.backend != "thread" else None
        tasks, resumed = progress.tasks(epoch, news), state is not None and state.running
        return Window(tasks, more, options, progress.turn, resumes, resumed), progress

    def look(self, recipe: Recipe) -> None:
        self._seen = [telling(sampler) for sampler in recipe.samplers]

    def confirm(self, recipe: Recipe, progress: Progress) -> bool:
        """At an iterator's first `next`: does it still have the right epoch?

        On resuming, Lightning calls `iter` first, and tells the sampler its epoch afterwards.
        """
        if progress is not self.progress:
            return self.progress is not None or self.pending is None  # or one was loaded since
        origin, heard = progress.mark.origin, self._heard(recipe)
        if heard is not None and heard != origin.number and not self._chosen:
            if recipe.seed is not None or self.pending is not None:
                return False
            origin.number, self.next = heard, heard + 1
        if not self._chosen:
            self._news = None
            self.look(recipe)
        self.pending = None
        return True

    def save(self, recipe: Recipe, options: Options, failed: int = 0) -> Checkpoint:
        if self.pending is not None:
            return copy.deepcopy(self.pending)
        state, progress = self._describe(recipe, options), self.progress
        if progress is not None:
            origin = progress.mark.origin
            state.task_seed, state.since = origin.seed, origin.since
            state.running = not progress.finished
            state.workers = [
                [id, stateful.unpack(saved), batches, ended]
                for id, (saved, batches, ended) in sorted(progress.workers.items())
            ]
            state.turn = progress.turn % max(options.num_workers, 1)
        if progress is not None and state.running:
            locate(state, recipe, progress)
            state.failed = failed
        else:
            # Lightning tells a stream its epoch only after the first batch, which is no news.
            state.epoch = self._number(recipe, repeats=False)
            state.told = recipe.told(None)
            if any(map(stateful.is_stateful, recipe.samplers)):
                state.samplers = stateful.unpack(stateful.save([*recipe.samplers, None]))
        if state.complete or not state.running:
            with self._legacy.realm if self._legacy else nullcontext():
                state.following = generators.encode(get_states(recipe.generators()))
        return state

    def load(self, recipe: Recipe, options: Options, state: Checkpoint, driven: bool) -> None:
        try:
            state.check(self._describe(recipe, options), recipe)
        except Misfit:
            if state.running or not driven:
                raise
            state = replace(state, samplers=None, workers=[])  # a trainer may reload its data
        if state.told is not None:
            tell_epoch(recipe.samplers, state.told)
        if state.dataset_epoch is not None:
            self._tell_dataset(recipe, state.dataset_epoch)
        self.pending, self.progress, self._legacy = copy.deepcopy(state), None, None
        self.next = self.given = state.epoch
        self._chosen, self._driven = False, driven
        self.look(recipe)
        self._at_load = get_states(global_generators()) if recipe.seed is None else {}

    def _tell_dataset(self, recipe: Recipe, number: int) -> None:
        if callable(getattr(recipe.job.dataset, "set_epoch", None)):
            tell_epoch([recipe.job.dataset], number)
            self._dataset_epoch = self._news = number

    def _describe(self, recipe: Recipe, options: Options) -> Checkpoint:
        legacy = self._legacy
        return Checkpoint(
            fit=recipe.fit(),
            seed=recipe.seed,
            rank=recipe.rank,
            world=recipe.placement and recipe.placement.world,
            num_workers=options.num_workers,
            shared=options.backend in ("inline", "thread"),
            persistent=options.persistent,
            habits=[legacy.workers, legacy.last_seed is not None]
            if legacy
            else [options.num_workers > 0, options.persistent],
            epoch=self.next,
            dataset_epoch=self._dataset_epoch,
        )

    def _heard(self, recipe: Recipe, repeats: bool = True) -> int | None:
        """Whoever tells a sampler an epoch tells the loader too."""
        heard = None
        for sampler, before in zip(
            recipe.samplers, chain(self._seen, repeat(Telling())), strict=False
        ):
            now = telling(sampler)
            if now.epoch is not None and (now != before if repeats else now.epoch != before.epoch):
                heard = now.epoch
        return heard

    def _number(self, recipe: Recipe, repeats: bool = True) -> int:
        if (heard := self._heard(recipe, repeats)) is not None:
            return heard
        if self._chosen:
            return self.next
        if self.pending is not None:
            return self.pending.epoch
        if self._was_peek(recipe) and not self._peeked and self.progress is not None:
            return recipe.told(None) or self.progress.mark.origin.number
        return self.next

    def _was_peek(self, recipe: Recipe) -> bool:
        last = self.progress
        if last is None or last.finished or last.delivered > 1 + recipe.ahead:
            return False
        return recipe.forgives_peeks and not is_complete(recipe, last)

    def _begin(
        self, recipe: Recipe, options: Options, last: LastSeed | None, number: int, lap: int
    ) -> Epoch:
        """Without a seed, the order of these steps decides what each takes from a generator."""
        if recipe.seed is not None:
            tell_epoch(recipe.samplers, number)
            origin = Origin(number, mix(recipe.seed, recipe.sample_rank), number, number)
            epoch = Epoch(recipe, origin, lap, recipe.realm(number))
            epoch.open()
            return epoch
        workers, realm = options.num_workers > 0, None
        if (legacy := self._legacy) is not None:
            legacy.revise()
            workers, last, realm = legacy.workers, legacy.last_seed, legacy.realm
        origin = Origin(number, 0, 0, number if lap or self._chosen else None)
        epoch = Epoch(recipe, origin, lap, realm)
        epoch.open()
        if last is not None and last.seed is not None:
            last.since += 1
            origin.seed, origin.since = last.seed, last.since
            return epoch
        with realm or nullcontext():
            origin.seed = recipe.draw_seed(workers)
        if last is not None:
            last.seed = origin.seed
        if recipe.false_start and workers:
            epoch.open()
        return epoch

    def _laps(
        self,
        recipe: Recipe,
        options: Options,
        last: LastSeed | None,
        progress: Progress,
        first: int,
    ) -> Iterator[Iterator[Task]]:
        for lap in count(1):
            # Not the dataset: workers are still loading the last epoch from it.
            tell_epoch(recipe.samplers, first + lap)
            yield progress.tasks(self._begin(recipe, options, last, first + lap, lap))

    def _inherit(self, recipe: Recipe, state: Checkpoint, states: States, outside: States) -> Realm:
        workers, persistent = state.habits
        last = LastSeed(state.task_seed, state.since) if persistent else None
        self._legacy = _Legacy(workers, last, Realm(states), outside)
        return self._legacy.realm

    def _resume(self, recipe: Recipe, state: Checkpoint) -> tuple[Epoch, Checkpoint]:
        world = recipe.placement and recipe.placement.world
        if state.world is not None and world != state.world:
            resized = [*state.resized, [state.world, state.samples]]
            state = replace(state, resized=resized, batches=0, samples=0)
        if (state.rank, state.world) != (recipe.rank, world):  # these were the other rank's
            counts = [[id, None, batches, False] for id, _, batches, _ in state.workers]
            state = replace(state, digest=None, early=[], workers=counts * recipe.job.stream)
        mark = state.mark()
        origin = mark.origin
        if state.told is not None:
            tell_epoch(recipe.samplers, state.told)
        if recipe.seed is not None:
            origin.seed, realm = mix(recipe.seed, recipe.sample_rank), recipe.realm(state.epoch)
        else:
            origin.seed = (
                origin.seed if state.rank == recipe.rank else mix(origin.seed, recipe.rank)
            )
            outside = get_states(global_generators(recipe.draws))
            realm = self._inherit(recipe, state, {**outside, **(origin.at_first or {})}, outside)
        epoch = Epoch(recipe, origin, 0, realm)
        epoch.reopen(mark, state.digest, state.complete)
        return epoch, state

    def _move_on(self, recipe: Recipe, state: Checkpoint, number: int) -> Checkpoint | None:
        """Leave a saved epoch behind. Returns the states of datasets that outlive an epoch."""
        if state.running and not (state.complete or self._driven or recipe.job.stream):
            warn(
                f"epoch {number} was asked for, so the rest of the saved epoch {state.epoch} is "
                "left out"
            )
        if state.samplers is not None:
            with Realm(get_states(global_generators())):
                Epoch(recipe, Origin(state.epoch, 0, 0), 0, None).restore(
                    state.samplers, ended=True
                )
        following = generators.decode(state.following)
        if state.rank == recipe.rank or recipe.placement is not None:
            generators.set_states(recipe.own_generators(), following)
            if recipe.seed is None:
                self._inherit(recipe, state, following, self._at_load)
        over = not state.running or (state.complete and not recipe.job.stream)
        if not over or not (state.shared or state.persistent) or state.rank != recipe.rank:
            return None
        # Of a stream, the dataset's state and not its iterator's.
        kept = [(id, [s[0], *[None] * recipe.job.stream]) for id, s, *_ in state.workers if s]
        return replace(
            state, running=False, early=[], workers=[[id, s, 0, False] for id, s in kept]
        )
