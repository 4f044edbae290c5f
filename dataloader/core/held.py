"""Finding the generators that a dataset, its transforms or `collate_fn` hold.

Each worker gets a copy of such a generator, and all copies would draw the same numbers. Programs
keep them under any name and at any depth, so they are found by their type, in a walk over all that
the object refers to. What a generator is for shows only later, when a sample is seen to move it.
"""

import inspect
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

from dataloader.core import generators
from dataloader.core.references import attributes, entries, is_closed, references_of
from dataloader.core.seeds import mix_seed
from dataloader.core.walk import Parts, Reference, is_plain, walk
from dataloader.core.wrappers import sources_of

_SEARCHED_AHEAD = 8  # With more datasets than this, each worker searches those that it needs.
_STEP_DEPTH = 3
_MOST_STEPS = 32
# The transforms of these libraries draw for augmentation alone, and never make a split.
_AUGMENTERS = ("albumentations.", "monai.transforms.")


class Held(NamedTuple):
    generator: Any
    path: str  # This tells another process which generator is meant, and decides no number.
    # This keeps its numbers apart from the others'. Generators with equal states share it, since
    # a program keeps a mask in step with its image by seeding two transforms alike.
    salt: int
    call: CodeType | None  # If only a callable refers to it, this is the code that a call runs.
    only_augments: bool

    def fingerprint(self) -> int:
        return generators.fingerprint(self.generator)


def find_generators(owner: Any) -> list[Held]:
    is_own = generators.own_generator_test()
    found: dict[int, Held] = {}
    salts: dict[int, int] = {}  # These go by the generators' fingerprints.
    for each in references_of(owner, is_leaf=is_own):
        # A generator on a GPU cannot be touched in a forked worker.
        if not is_own(each.value) or str(getattr(each.value, "device", "cpu")) != "cpu":
            continue
        call = _call_of_holder(each)
        only_augments = _is_augmenters(each)
        held = found.get(id(each.value))
        if held is None:
            salt = salts.setdefault(generators.fingerprint(each.value), len(found))
            held = Held(
                generator=each.value,
                path=each.path,
                salt=salt,
                call=call,
                only_augments=only_augments,
            )
        found[id(each.value)] = held._replace(
            call=call and held.call, only_augments=only_augments and held.only_augments
        )
    return list(found.values())


def find_ahead(dataset: Any, collate_fn: Any) -> list[Held] | None:
    """Search in the training process, or return None if there are too many datasets for that.

    In a new worker the search takes several times as long, and it seldom finds any.
    """
    sources = sources_of(dataset)
    if len(sources) > _SEARCHED_AHEAD:
        return None
    return [held for each in (*sources, collate_fn) for held in find_generators(each)]


def _call_of_holder(reference: Reference) -> CodeType | None:
    """Find the nearest callable that holds it. A method counts as the code of its object."""
    holder = reference.holder
    while holder is not None and (outer := holder.holder) is not None:
        is_code_of_outer = isinstance(holder.value, type) or isinstance(outer.value, type)
        if callable(holder.value) and not is_code_of_outer:
            return _code_of(holder.value)
        holder = outer
    return None


def _code_of(function: Any) -> CodeType | None:
    """A callable that yields is a stage of a stream, and has none."""
    while isinstance(function, partial | MethodType):
        function = function.func if isinstance(function, partial) else function.__func__
    if type(function) is not FunctionType:
        function = type(function).__call__
    is_plain_call = type(function) is FunctionType and not inspect.isgeneratorfunction(function)
    return function.__code__ if is_plain_call else None


def _is_augmenters(reference: Reference) -> bool:
    holder = reference.holder and reference.holder.value
    kind = holder if isinstance(holder, type) else type(holder)
    return str(kind.__module__).startswith(_AUGMENTERS)


class Census:
    """The generators of each dataset, which are looked for when a sample first needs it."""

    def __init__(self, is_known_empty: bool = False) -> None:
        self._is_known_empty = is_known_empty
        self._found: dict[int, list[Held]] = {}  # These are by the id of the dataset.
        self._found_in_alike: dict[tuple[int, ...], list[Held]] = {}
        # This dataset's first sample may make more generators, in it or in its transforms.
        self._newcomer: Any = None
        self._attributes_before: list[tuple[Any, dict[str, Any]]] = []

    def of(self, dataset: Any) -> list[Held]:
        found = self._found.get(id(dataset))
        if found is None:
            found = self._found[id(dataset)] = self._search(dataset)
            self._newcomer = dataset
            owners = _with_steps(dataset) if self._is_known_empty else ()
            self._attributes_before = [(each, dict(attributes(each))) for each in owners]
        return found

    @property
    def awaits_first_sample(self) -> bool:
        return self._newcomer is not None

    def made_by_first_sample(self) -> list[Held]:
        if self._newcomer is None:
            return []
        dataset = self._newcomer
        self._newcomer = None
        has_news = any(_has_new_objects(*pair) for pair in self._attributes_before)
        self._attributes_before = []
        if self._is_known_empty and not has_news:
            return []
        known = {id(held.generator) for held in self._found[id(dataset)]}
        found = self._found[id(dataset)] = find_generators(dataset)
        return [held for held in found if id(held.generator) not in known]

    def _search(self, dataset: Any) -> list[Held]:
        if self._is_known_empty:
            return []
        likeness = _likeness(dataset)
        if likeness not in self._found_in_alike:
            self._found_in_alike[likeness] = find_generators(dataset)
        return self._found_in_alike[likeness]


def _with_steps(owner: Any) -> list[Any]:
    """List an object and the callables in it, also those in its lists."""
    return [reference.value for reference in walk(owner, _callables_in)]


def _callables_in(holder: Reference) -> Parts:
    if holder.depth == _STEP_DEPTH:
        return
    for name, value in list(attributes(holder.value).items()):
        held = value[:_MOST_STEPS] if type(value) is list else [value]
        for step in filter(callable, held):
            yield name, step


def _has_new_objects(owner: Any, before: dict[str, Any]) -> bool:
    now = list(attributes(owner).items())
    return any(value is not before.get(name) and not is_plain(value) for name, value in now)


def _likeness(dataset: Any) -> tuple[int, ...]:
    """This is equal for the many parts of a concatenation that differ only in their data."""
    is_own = generators.own_generator_test()
    values = list(attributes(dataset).values())
    marks = (v if _holds_objects(v, is_own) else type(v) for v in values)
    return id(type(dataset)), *map(id, marks)


def _holds_objects(value: Any, is_own: Callable[[Any], bool]) -> bool:
    first = next(iter(entries(value)), ("", None))[1]
    return any(
        callable(each)
        or is_own(each)
        or not (is_closed(type(each)) or hasattr(type(each), "shape"))
        for each in (value, first)
    )


class DrawWatch:
    """Shows which of some generators have been drawn from since it was made."""

    def __init__(self, found: Iterable[Held]) -> None:
        self._began = [(held, held.fingerprint()) for held in found]

    def moved(self) -> list[Held]:
        return [held for held, began in self._began if held.fingerprint() != began]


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
