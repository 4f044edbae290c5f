"""Generators that a dataset, its transforms or `collate_fn` hold, of which each worker has a copy.

With `seed` they are seeded for each sample. Without it they are only watched.
"""

import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from dataloader.core.references import Reference, attributes, entries, is_closed, walk
from dataloader.core.spec import WorkerSpec
from dataloader.sampling import generators
from dataloader.sampling.context import mix_seed
from dataloader.sampling.wrappers import datasets_in, find_sample, is_stock_wrapper

_TRANSFORM = re.compile(r"(?i)transform|aug|tfm|compose|albumentations")
# albumentations draws for each of these too, although nothing comes of it.
_FIXED_STEPS = re.compile(r"Resize|Normalize|ToTensor.*|ToFloat|CenterCrop|.*MaxSize|NoOp")
_WATCHED_BATCHES = 4
_WATCHED_DATASETS = 8


class Held(NamedTuple):
    name: str
    generator: Any
    # Any other may also decide a split, or the shards of an iterable dataset.
    in_transform: bool
    salt: int  # This keeps one generator's numbers apart from the others'.
    matters: bool


def find_generators(owner: Any, name: str | None = None) -> list[Held]:
    is_own, found = generators.own_generator_test(), {}
    root = Reference(name or type(owner).__name__, owner)
    for each in walk(root, lambda reference: not is_own(reference.value)):
        if is_own(each.value) and id(each.value) not in found:
            path = each.path.replace(".__class__", "")
            salt = zlib.crc32(path.encode(errors="replace"))
            found[id(each.value)] = Held(
                path, each.value, _is_in_transform(each), salt, _matters(each)
            )
    # A generator on a GPU cannot be touched in a forked worker.
    return [h for h in found.values() if str(getattr(h.generator, "device", "cpu")) == "cpu"]


def _is_in_transform(reference: Reference) -> bool:
    while (holder := reference.holder) is not None:
        if callable(holder.value) and holder.holder is not None:
            kinds = type(holder.value).__mro__
            names = [holder.name, *(f"{kind.__module__}.{kind.__name__}" for kind in kinds)]
            if any(map(_TRANSFORM.search, names)):
                return True
        reference = holder
    return False


def _matters(reference: Reference) -> bool:
    holder = reference.holder and reference.holder.value
    if not str(type(holder).__module__).startswith("albumentations."):
        return True
    steps = attributes(holder).get("transforms", [holder])
    is_certain = all(attributes(each).get("p") == 1 for each in (holder, *steps))
    return not (is_certain and all(_FIXED_STEPS.fullmatch(type(s).__name__) for s in steps))


def _find_for_samples(spec: WorkerSpec, dataset: Any) -> list[Held]:
    # The workers of an iterable dataset need its own generators equal, to agree on their shards.
    found = find_generators(dataset)
    return [held for held in found if held.matters and (held.in_transform or not spec.iterable)]


def _find_for_batches(spec: WorkerSpec) -> list[Held]:
    return [] if spec.collate_fn is None else find_generators(spec.collate_fn, "collate_fn")


class Loan:
    """Generators that are seeded for a while, and then get their own states back."""

    def __init__(self) -> None:
        self._states: dict[int, tuple[Any, Any]] = {}

    def take(self, generator: Any) -> None:
        if id(generator) not in self._states:
            self._states[id(generator)] = generator, generators.get_state(generator)

    def seed(self, found: list[Held], seed: Callable[[], int]) -> None:
        base = seed() if found else 0
        for held in found:
            self.take(held.generator)
            generators.seed_one(held.generator, mix_seed(base, held.salt))

    def give_back(self) -> None:
        """Two threads may call this, and each state is still set only once."""
        with suppress(KeyError):
            while self._states:
                generators.set_state(*self._states.popitem()[1])


class HeldSeeder:
    """Seeds them for each sample. Call `give_back` after each batch.

    A dataset may make its split when a sample first needs it. So with `tries_first`, each of its
    own generators is left as it is until a sample draws from it, and that sample is loaded again.
    """

    def __init__(self, spec: WorkerSpec, tries_first: bool) -> None:
        self._spec, self._dataset, self._tries_first = spec, spec.unwrapped()[0], tries_first
        self._for_batches, self._loan = _find_for_batches(spec), Loan()
        self._found: dict[int, list[Held]] = {}  # These are by the id of the dataset.
        self._found_in_alike: dict[tuple[int, ...], list[Held]] = {}
        self._new_dataset: Any = None  # Its first sample may make more generators.
        self._has_drawn: set[int] = set()
        self._on_trial: list[Held] = []
        self._untouched: dict[int, int] = {}  # These are fingerprints, by the generator's id.

    def seed_sample(self, key: Any, seed: Callable[[], int]) -> None:
        """A `key` of None stands for a whole batch."""
        dataset = self._dataset if key is None else find_sample(self._dataset, key)[0]
        if (found := self._found.get(id(dataset))) is None:
            if (found := self._found_in_alike.get(_likeness(dataset))) is None:
                found, self._new_dataset = _find_for_samples(self._spec, dataset), dataset
            self._found[id(dataset)] = found
        ready: list[Held] = []
        self._on_trial = []
        for held in found:
            is_ready = held.in_transform or id(held.generator) in self._has_drawn
            (self._on_trial if self._tries_first and not is_ready else ready).append(held)
        for held in self._on_trial:
            if id(held.generator) not in self._untouched:
                self._loan.take(held.generator)
                self._untouched[id(held.generator)] = generators.fingerprint(held.generator)
        self._loan.seed(ready, seed)

    def seed_collation(self, seed: Callable[[], int]) -> None:
        self._loan.seed(self._for_batches, seed)

    def must_load_again(self) -> bool:
        """After a sample, say whether it may have drawn numbers that were not seeded."""
        drawn = {
            id(held.generator)
            for held in self._on_trial
            if generators.fingerprint(held.generator) != self._untouched[id(held.generator)]
        }
        if (dataset := self._new_dataset) is not None:
            known = {id(held.generator) for held in self._found[id(dataset)]}
            found = self._found[id(dataset)] = _find_for_samples(self._spec, dataset)
            drawn |= {id(held.generator) for held in found} - known
            if not drawn and all(held.in_transform for held in found):
                self._found_in_alike[_likeness(dataset)] = found
        self._new_dataset, self._on_trial = None, []
        self._has_drawn |= drawn
        return bool(drawn)

    def give_back(self) -> None:
        self._loan.give_back()
        self._untouched.clear()


def _likeness(dataset: Any) -> tuple[int, ...]:
    """This is equal for the many parts of a concatenation that differ only in their data."""
    values = list(attributes(dataset).values())
    marks = (v if callable(v) or _holds_objects(v) else type(v) for v in values)
    return id(type(dataset)), *map(id, marks)


def _holds_objects(value: Any) -> bool:
    first = next(iter(entries(value)), ("", None))[1]
    return callable(first) or not (is_closed(type(value)) or hasattr(type(value), "shape"))


class HeldWatch:
    """Finds out which of them a worker's first batches draw from, and how those began."""

    def __init__(self, spec: WorkerSpec) -> None:
        inner = (each for each in datasets_in(spec.dataset) if not is_stock_wrapper(each))
        found = _find_for_batches(spec)
        for dataset in islice(inner, _WATCHED_DATASETS):
            found += _find_for_samples(spec, dataset)
        self._held = list({id(held.generator): held for held in found[::-1]}.values())[::-1]
        self._began = [generators.fingerprint(held.generator) for held in self._held]
        self._baseline = self._began
        self._samples = self._batches = 0

    @property
    def is_done(self) -> bool:
        return not self._held or self._batches >= _WATCHED_BATCHES

    def count_sample(self) -> None:
        self._samples += 1
        if self._samples == 2:  # What only the first sample draws is a split, and has to repeat.
            self._baseline = [
                began if held.in_transform else generators.fingerprint(held.generator)
                for held, began in zip(self._held, self._began, strict=True)
            ]

    def report(self) -> list[tuple[str, int]]:
        self._batches += 1
        drawn = [
            (held.name, began)
            for held, began, baseline in zip(self._held, self._began, self._baseline, strict=True)
            if (held.in_transform or self._samples > 1)
            and generators.fingerprint(held.generator) != baseline
        ]
        if drawn:  # A second report would look like another worker's.
            self._held = []
        return drawn
