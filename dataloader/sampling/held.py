"""Finding the generators that a dataset, its transforms or `collate_fn` hold."""

import inspect
from collections.abc import Callable, Iterable
from contextlib import suppress
from types import FunctionType
from typing import Any, NamedTuple

from dataloader.core.references import Reference, attributes, entries, is_closed, is_plain, walk
from dataloader.sampling import generators
from dataloader.sampling.context import mix_seed
from dataloader.sampling.wrappers import sources_of

_SEARCHED_AHEAD = 8  # With more datasets than this, each worker searches those that it needs.


class Held(NamedTuple):
    generator: Any
    path: str  # This tells another process which generator is meant, and decides no number.
    salt: int  # This keeps one generator's numbers apart from the others'.
    is_in_callable: bool  # If so, only something that the owner calls refers to it.

    def fingerprint(self) -> int:
        return generators.fingerprint(self.generator)


def find_generators(owner: Any) -> list[Held]:
    is_own = generators.own_generator_test()
    found: dict[int, Held] = {}
    for each in walk(Reference("", owner), lambda reference: not is_own(reference.value)):
        # A generator on a GPU cannot be touched in a forked worker.
        if not is_own(each.value) or str(getattr(each.value, "device", "cpu")) != "cpu":
            continue
        held = found.setdefault(id(each.value), Held(each.value, each.path, len(found), True))
        if not _is_in_callable(each):
            found[id(each.value)] = held._replace(is_in_callable=False)
    return list(found.values())


def may_hold_generators(dataset: Any, collate_fn: Any) -> bool:
    """In a new worker the search takes several times as long, and it seldom finds any."""
    sources = sources_of(dataset)
    return len(sources) > _SEARCHED_AHEAD or any(map(find_generators, (*sources, collate_fn)))


def _is_in_callable(reference: Reference) -> bool:
    """A callable that yields is a stage of a stream, and a method is the code of its object."""
    holder = reference.holder
    while holder is not None and (outer := holder.holder) is not None:
        value = holder.value
        is_code_of_outer = isinstance(value, type) or isinstance(outer.value, type)
        if callable(value) and not is_code_of_outer:
            call = value if type(value) is FunctionType else type(value).__call__
            return not inspect.isgeneratorfunction(call)
        holder = outer
    return False


class Census:
    """The generators of each dataset, which are looked for when a sample first needs it."""

    def __init__(self, is_known_empty: bool = False) -> None:
        self._is_known_empty = is_known_empty
        self._found: dict[int, list[Held]] = {}  # These are by the id of the dataset.
        self._found_in_alike: dict[tuple[int, ...], list[Held]] = {}
        # This is a dataset and its attributes, while its first sample may make more generators.
        self._newcomer: tuple[Any, dict[str, Any]] | None = None

    def of(self, dataset: Any) -> list[Held]:
        if (found := self._found.get(id(dataset))) is None:
            found = self._found[id(dataset)] = self._search(dataset)
            self._newcomer = dataset, dict(attributes(dataset))
        return found

    def made_by_first_sample(self) -> list[Held]:
        if self._newcomer is None:
            return []
        dataset, before = self._newcomer
        self._newcomer = None
        now = attributes(dataset).items()
        has_news = any(v is not before.get(k) and not is_plain(v) for k, v in list(now))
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


class Trial:
    """Shows which of some generators have been drawn from since it was made."""

    def __init__(self, found: Iterable[Held]) -> None:
        self._began = [(held, held.fingerprint()) for held in found]

    def __bool__(self) -> bool:
        return bool(self._began)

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
