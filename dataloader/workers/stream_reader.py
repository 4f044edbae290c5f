"""One worker's batches of samples from an iterable dataset, and what it reports of them.

A stream has no keys, so only its samples show what a worker has done. Their hashes tell the loader
whether two workers give the same ones, and whether a stream that is read again on resuming is still
the same. `stream_draws.py` has the rules for its generators.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from dataloader.core import digests, generators
from dataloader.core.context import SampleContext
from dataloader.core.errors import DataLoaderError
from dataloader.core.generators import States
from dataloader.core.held import Held, find_generators
from dataloader.core.passes import during
from dataloader.core.ranks import process_world_size
from dataloader.core.seeds import mix_seed
from dataloader.core.spec import WorkerSpec
from dataloader.core.tasks import StreamNews, Task, WorkerState
from dataloader.core.worker_info import WorkerInfo, is_thread
from dataloader.workers.draws import WorkerDraws
from dataloader.workers.seeding import SampleSeeding
from dataloader.workers.stream import Stream, StreamEnd
from dataloader.workers.stream_draws import OwnDraws, StreamStart, TransformTest

# The trail has each of the first samples, and after them about one in every `_TRAIL_STEP`.
_FIRST_SAMPLES = 32
_TRAIL_STEP = 64


class StreamReader:
    def __init__(
        self, spec: WorkerSpec, info: WorkerInfo | None, draws: WorkerDraws | None
    ) -> None:
        self.stream = Stream(spec)
        self._spec = spec
        self._info = info
        self._worker_draws = draws
        self._found: list[Held] | None = None
        self._of_transforms: list[Held] = []
        self._own_draws = OwnDraws([])
        # These last from the start of a pass to its first batch.
        self._opening: tuple[StreamStart, TransformTest] | None = None
        self._origin: States | None = None  # It is sent once, with the first report of a pass.
        self._forget_samples()

    def begin_early(self) -> None:
        """Without workers or `seed`, torch calls `__iter__` within `iter(loader)`."""
        with during(self._spec.pass_of(self._spec.epoch, None)):
            self._begin(0, None, seed=0)  # No generator is seeded there.

    def take(
        self,
        task: Task,
        context: SampleContext,
        seeding: SampleSeeding | None,
        advance: Callable[[Any], Any],
    ) -> list[Any]:
        """Return the next batch's samples, or raise `StreamEnd`."""
        self._find_generators()
        if seeding is not None:
            context.before_sample = lambda _, at: seeding.loan.seed(self._of_transforms, at.seed)
        try:
            if task.lap != self.stream.lap:
                self._begin_in_turn(task, context, seeding)
            while (samples := self._try_to_take(context, seeding, advance)) is None:
                self._begin_in_turn(task, context, seeding)
        except StreamEnd as end:
            end.news = self.news(ended=True)
            raise
        self._note(samples, task.is_compared)
        return samples

    def news(self, ended: bool = False) -> StreamNews:
        self._own_draws.look()
        origin = self._origin
        self._origin = None
        is_replayed = not self.stream.state_holders
        ending = generators.get_states(self._held()) if ended and is_replayed else None
        sketched = min(self.stream.taken, _FIRST_SAMPLES)
        return StreamNews(
            samples=self.stream.taken,
            content=self._content,
            bag=None if self._knows_its_place() else self._bag,
            is_varied=len(self._first_sketches) > max(sketched / 2, 4),
            moved=self._own_draws.moved,
            trail=self._trail if is_replayed else None,
            origin=generators.encode(origin) if origin and is_replayed else None,
            ending=generators.encode(ending) if ending else None,
        )

    def replay(self, saved: WorkerState, fetch: Callable[[], object]) -> None:
        """Make and drop whole batches, since `collate_fn` may draw from the generators too."""
        name = type(self._spec.dataset).__name__
        self._find_generators()
        origin = generators.decode(saved.origin)
        # Without workers, the global generators are the training loop's too.
        is_lent = self._info is None and saved.batches > 0
        loops = generators.get_states(generators.global_generators(origin if is_lent else ()))
        generators.set_states(self._lasting_generators(), origin)
        try:
            for done in range(saved.batches):
                try:
                    fetch()
                except StreamEnd:
                    raise DataLoaderError(
                        f"cannot resume after {saved.batches} batches of {name}: it now ends "
                        f"after {done}"
                    ) from None
        finally:
            generators.set_states(generators.global_generators(), loops)
        self._origin = origin or None
        if saved.trail not in (None, self._trail):
            raise DataLoaderError(
                f"cannot resume {name}: read again, its first {saved.batches} batches are not "
                "what they were. Give it a state_dict and a load_state_dict, or draw its random "
                "numbers from the global generators and pass seed= to the loader. To give up the "
                "rest of this epoch, call set_epoch with the next one"
            )

    def _try_to_take(
        self, context: SampleContext, seeding: SampleSeeding | None, advance: Callable[[Any], Any]
    ) -> list[Any] | None:
        """Return None if the pass has to begin again."""
        stream = self.stream
        context.position = self._first_position + stream.taken
        # A stream without a state may keep its workers in step through a global generator.
        if seeding is not None and stream.state_holders and stream.taken:
            seeding.seed_globals(context.seed())
        if self._opening is None:
            return stream.take(context, advance)
        (start, test) = self._opening
        self._opening = None
        samples = []  # It stays empty only at the stream's end.
        with suppress(StreamEnd):
            samples = stream.take(context, test.watching(advance))
        if self._of_transforms and self._may_be_shared_out():
            if samples and test.needs_another_sample:
                stream.read_ahead(context, test.watching(advance))
            if not self._keep_only_transforms(start, test, seeding):
                return None
        if start.has_stored_something():
            self._own_draws.keep_first_states(0 if self._carries_on() else self._spec.epoch)
        if not samples:
            raise StreamEnd(stream.save())
        return samples

    def _keep_only_transforms(
        self, start: StreamStart, test: TransformTest, seeding: SampleSeeding | None
    ) -> bool:
        """Return False if a seeded generator may have decided the shards, and all is undone."""
        failed = test.failed(self._info.num_workers if self._info else 1)
        paths = {held.path for held in failed}
        self._of_transforms = [held for held in self._of_transforms if held.path not in paths]
        if seeding is not None:
            seeding.loan.give_back()
        if test.have_drawn(failed):
            start.undo()
            return False
        start.restore(failed)
        self._own_draws.add(failed)
        return True

    def _begin_in_turn(
        self, task: Task, context: SampleContext, seeding: SampleSeeding | None
    ) -> None:
        context.position = self._first_position
        context.offset = 0
        if seeding is not None:
            seeding.seed_globals(context.seed())
            for held in self._of_transforms:
                seeding.loan.take(held.generator)
        done = task.resume.batches if task.resume else 0
        self._begin(task.lap, task.resume, mix_seed(context.seed(), done))

    def _begin(self, lap: int, resume: WorkerState | None, seed: int) -> None:
        found = self._find_generators()
        self._forget_samples()
        self._origin = generators.get_states(self._lasting_generators())
        start = StreamStart(self._spec.dataset, found)
        transforms = {held.path for held in self._of_transforms}
        self._own_draws = OwnDraws(
            [held for held in found if self._may_seed(held) and held.path not in transforms]
        )
        for held in self._of_transforms:
            generators.seed_one(held.generator, mix_seed(seed, held.salt))
        test = TransformTest([held for held in self._of_transforms if not held.only_augments])
        self._opening = start, test
        self.stream.begin(lap, resume)
        test.after_iter()

    def _find_generators(self) -> list[Held]:
        """This waits for the first task, because `worker_init_fn` may change the dataset."""
        if self._found is None:
            self._found = find_generators(self._spec.dataset)
            self._of_transforms = [h for h in self._found if h.call and self._may_seed(h)]
        return self._found

    @property
    def _first_position(self) -> int:
        """Each worker has a range of positions, and so of random streams, to itself."""
        return (self._info.id if self._info else 0) << 40

    def _may_seed(self, held: Held) -> bool:
        if self._worker_draws is not None:
            return not self._worker_draws.is_users(held)
        return self._spec.seeded and not is_thread(self._info)

    def _held(self) -> dict[str, Any]:
        """Those that threads share are left out, as no worker could set them for itself."""
        found = [] if is_thread(self._info) else self._find_generators()
        return {
            (generators.COMMON if self._may_seed(held) else "") + held.path: held.generator
            for held in found
        }

    def _lasting_generators(self) -> dict[str, Any]:
        """Return the generators whose states at the start of a pass no seed gives again."""
        if self._spec.seeded or is_thread(self._info):
            return self._held()
        return self._held() | generators.global_generators()

    def _carries_on(self) -> bool:
        """Whether this copy of the dataset goes from one epoch to the next."""
        return self._info is None or self._spec.is_persistent or self.stream.lap > 0

    def _knows_its_place(self) -> bool:
        return self._info is None or self._info.num_workers == 1 or self._info.knows_its_place

    def _may_be_shared_out(self) -> bool:
        info = self._info
        has_share = info is not None and info.num_workers > 1 and info.knows_its_place
        return has_share or process_world_size() > 1

    def _forget_samples(self) -> None:
        self._trail = self._bag = 0
        self._content: int | None = None
        self._first_sketches: set[int] = set()

    def _note(self, samples: list[Any], is_compared: bool) -> None:
        """Hash the samples now, since `collate_fn` may change them."""
        before = self.stream.taken - len(samples)
        early = max(_FIRST_SAMPLES - before, 0)
        self._content = None
        if not self._knows_its_place():
            self._content = digests.digest(samples) if is_compared else None
            sketches = list(map(digests.sketch, samples))
            self._bag += sum(sketches)
            self._first_sketches.update(sketches[:early])
        on_trail = samples[:early] + samples[-before % _TRAIL_STEP :: _TRAIL_STEP]
        if on_trail and not self.stream.state_holders:
            self._trail = mix_seed(self._trail, *map(digests.sketch, on_trail))
