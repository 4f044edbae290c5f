"""Without `seed`, giving each generator that a worker has a copy of a stream of its own.

All copies begin alike, so every worker and epoch would draw the same numbers. But a dataset may
also use its generator to make a fixed split when a sample first needs that, and all workers must
agree on it. Nothing tells the two uses apart beforehand. So a generator is left as it is until a
sample draws from it. It is then seeded, and the sample is loaded again. If that draws too, it is
augmentation, which now has new numbers. If not, the generator goes on as the split has left it.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from dataloader.core import generators
from dataloader.core.context import SampleContext
from dataloader.core.held import Census, DrawWatch, Held, find_generators
from dataloader.core.seeds import mix_seed
from dataloader.core.spec import WorkerSpec
from dataloader.core.worker_info import WorkerInfo
from dataloader.core.wrappers import find_sample, sources_of
from dataloader.workers.seeding import load_until_seeded
from dataloader.workers.stand_ins import INITIAL_SEED


def _find_all(spec: WorkerSpec) -> list[Held]:
    census = Census()
    in_datasets = [held for each in sources_of(spec.dataset) for held in census.of(each)]
    found = in_datasets + find_generators(spec.collate_fn)
    return list({id(held.generator): held for held in found}.values())


class _Probation(NamedTuple):
    """A generator that has been seeded for a sample's second load."""

    held: Held
    state_after_first_load: Any
    seeded_fingerprint: int


class WorkerDraws:
    """It lasts as long as a worker that has its own copy of the dataset."""

    def __init__(self, spec: WorkerSpec, info: WorkerInfo) -> None:
        self._spec = spec
        self._info = info
        self._numbers = count()
        self._may_hold_any = spec.may_hold_generators
        # These need no seeding, or no more. Both go by the generator's id.
        self._users: dict[int, Held] = {}
        self._seeded: dict[int, Held] = {}
        self._has_seeded_collation = False
        self._renew()

    def is_users(self, held: Held) -> bool:
        """Whether the user's own code has seeded it for this worker, or no copy repeats it."""
        return self._spec.keeps_generators or id(held.generator) in self._users

    @contextmanager
    def watching_init(self) -> Iterator[None]:
        """Leave alone each generator that `worker_init_fn` seeds or makes."""
        is_needed = self._spec.worker_init_fn is not None and self._may_hold_any
        before = {id(h.generator): (h, h.fingerprint()) for h in self._find_if(is_needed)}
        yield
        for held in self._find_if(is_needed):
            _, began = before.get(id(held.generator), (None, None))
            if held.fingerprint() != began:
                self._users[id(held.generator)] = held
        self._renew()

    @contextmanager
    def watching_changes(self) -> Iterator[None]:
        """Every worker gets the same changes, which may bring a generator or reset one."""
        if not self._may_hold_any:  # Whatever it has now, `worker_init_fn` has made.
            known = self._users | self._seeded
            self._users |= {
                id(held.generator): held
                for held in self._find_if(self._spec.worker_init_fn is not None)
                if id(held.generator) not in known
            }
        trial = DrawWatch([*self._users.values(), *self._seeded.values()])
        yield
        for held in trial.moved():
            self._users.pop(id(held.generator), None)
            self._seeded.pop(id(held.generator), None)
        self._may_hold_any = True
        self._renew()

    def attach(self, context: SampleContext) -> None:
        context.before_sample = self._before_sample

    def load(self, load: Callable[[Any], Any], begin: Callable[[Any], None], key: Any) -> Any:
        """Call `load`, and after `begin` again if it has drawn what other workers draw too."""
        if self._spec.keeps_generators:
            return load(key)
        on_probation: list[_Probation] = []
        must_load_again = partial(self._must_load_again, on_probation)
        with INITIAL_SEED if self._census.awaits_first_sample else nullcontext():
            return load_until_seeded(load, begin, key, must_load_again)

    def before_collation(self, context: SampleContext) -> None:
        if self._may_hold_any and not self._has_seeded_collation:
            self._has_seeded_collation = True
            for held in filter(self._is_unsettled, find_generators(self._spec.collate_fn)):
                self._seed(held, held.fingerprint())

    def _renew(self) -> None:
        self._dataset = self._spec.unwrapped()[0]
        self._sources = len(sources_of(self._dataset))
        self._census = Census(is_known_empty=not self._may_hold_any)
        self._has_seeded_collation = False
        # These are left as they are so far. Each has the fingerprint of that state.
        self._on_trial: dict[int, tuple[Held, int]] = {}
        self._streams: dict[int, int] = {}  # Generators with one fingerprint get one stream.
        self._before: list[tuple[Any, Any]] = []  # These are generators and their states.
        self._datasets_seen: set[int] = set()
        self.is_idle = False  # If so, the samples need no more watching.

    def _find_if(self, is_needed: bool) -> list[Held]:
        return _find_all(self._spec) if is_needed else []

    def _is_unsettled(self, held: Held) -> bool:
        return not self.is_users(held) and id(held.generator) not in self._seeded

    def _before_sample(self, key: Any, context: SampleContext) -> None:
        """A `key` of None stands for a whole batch."""
        dataset = self._dataset if key is None else find_sample(self._dataset, key)[0]
        is_new = id(dataset) not in self._datasets_seen
        if is_new:
            self._datasets_seen.add(id(dataset))
            for held in filter(self._is_unsettled, self._census.of(dataset)):
                if held.only_augments:
                    self._seed(held, held.fingerprint())
                else:
                    self._on_trial.setdefault(id(held.generator), (held, held.fingerprint()))
        if (is_new or self._on_trial) and not self._before:
            others = [held.generator for held in (self._users | self._seeded).values()]
            others += generators.global_generators().values()
            self._before = [(each, generators.get_state(each)) for each in others]

    def _must_load_again(self, on_probation: list[_Probation]) -> bool:
        """Seed those that the load has drawn from. The others then give their numbers again."""
        before = self._before
        self._before = []
        for probation in on_probation:
            held = probation.held
            if held.fingerprint() == probation.seeded_fingerprint:
                # It has made a split, and may yet make another.
                generators.set_state(held.generator, probation.state_after_first_load)
                del self._seeded[id(held.generator)]
                self._on_trial[id(held.generator)] = held, held.fingerprint()
        on_probation.clear()
        drawn = [(held, was) for held, was in self._on_trial.values() if held.fingerprint() != was]
        made = list(filter(self._is_unsettled, self._census.made_by_first_sample()))
        if self._info.looks:  # The dataset has made these for this worker.
            self._users |= {id(held.generator): held for held in made}
        else:
            drawn += [(held, held.fingerprint()) for held in made]
        for held, was in drawn:
            state = generators.get_state(held.generator)
            self._seed(held, was)
            on_probation.append(
                _Probation(
                    held, state_after_first_load=state, seeded_fingerprint=held.fingerprint()
                )
            )
        has_seen_all = len(self._datasets_seen) >= self._sources
        self.is_idle = has_seen_all and not self._on_trial and not drawn
        for generator, state in before if drawn else ():
            generators.set_state(generator, state)
        return bool(drawn)

    def _seed(self, held: Held, fingerprint: int) -> None:
        if fingerprint not in self._streams:
            self._streams[fingerprint] = next(self._numbers)
        base = self._spec.seed_of_generators
        seed = self._info.seed if base is None else base + self._info.id
        generators.seed_one(held.generator, mix_seed(seed, self._streams[fingerprint]))
        self._seeded[id(held.generator)] = held
        self._on_trial.pop(id(held.generator), None)
