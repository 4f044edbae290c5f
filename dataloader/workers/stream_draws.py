"""The generators that an iterable dataset holds, in one worker and one loop.

A stream's own generator may decide its shards, so every worker has to keep the same one. The
training process moves it on between epochs (`sampling/moves.py`). One that only a callable holds is
a transform's, and differs by worker. That is checked: a transform draws for every sample, whereas
something that draws for the first and not for the second has ordered or split the data.
"""

from collections.abc import Callable
from typing import Any

from dataloader.core.references import attributes, is_plain
from dataloader.sampling import generators
from dataloader.sampling.held import Held, Loan, Trial, find_generators


class StreamDraws:
    def __init__(self, dataset: Any, may_seed: Callable[[Held], bool]) -> None:
        self._dataset = dataset
        self.found = find_generators(dataset)
        seedable = list(filter(may_seed, self.found))
        self.of_transforms = [held for held in seedable if held.is_in_callable]
        self._own = [held for held in seedable if not held.is_in_callable]
        self._unmoved: dict[str, Trial] = {}
        self.moved: tuple[str, ...] = ()  # These are the paths of its own that it has drawn from.
        self._attributes: dict[str, Any] = {}
        self._were_empty: set[str] = set()
        self._states = Loan()
        self._trial = Trial(())
        self._drawn_by_iter: set[str] = set()
        self._drawn_by_sample: list[set[str]] = []

    def before_iter(self, seed: Callable[[], int]) -> None:
        self._attributes = dict(attributes(self._dataset))
        self._were_empty = {name for name, value in self._attributes.items() if _is_empty(value)}
        self._unmoved = {held.path: Trial([held]) for held in self._own}
        self._states = Loan()
        for held in self.found:
            self._states.take(held.generator)
        self._states.seed(self.of_transforms, seed)
        self._trial = Trial(self.of_transforms)
        self._drawn_by_sample = []

    def watching(self, advance: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """Return an `advance` that notes what each of the first two samples draws from."""
        if not self.of_transforms or len(self._drawn_by_sample) >= 2:
            return advance

        def advance_and_watch(samples: Any) -> Any:
            trial = Trial(self.of_transforms)
            try:
                return advance(samples)
            finally:
                self._drawn_by_sample.append({held.path for held in trial.moved()})

        return advance_and_watch

    def after_iter(self) -> None:
        """What `__iter__` itself draws from is no transform's."""
        self._drawn_by_iter = {held.path for held in self._trial.moved()}

    @property
    def needs_second_sample(self) -> bool:
        return len(self._drawn_by_sample) == 1 and bool(self._drawn_by_sample[0])

    def take_back_orderers(self) -> bool:
        """If a seeded generator has ordered the data, undo all since `before_iter` and say so."""
        first, second, *_ = *self._drawn_by_sample, set[str](), set[str]()
        orderers = self._drawn_by_iter | (first - second)
        if not orderers:
            return False
        self._own += [held for held in self.of_transforms if held.path in orderers]
        self.of_transforms = [held for held in self.of_transforms if held.path not in orderers]
        self._states.give_back()
        attributes(self._dataset).clear()
        attributes(self._dataset).update(self._attributes)
        return True

    def after_first_batch(self, epoch: int) -> None:
        """What a generator has made on first use, it has to make again in every epoch."""
        now = attributes(self._dataset)
        news = (now.keys() - self._attributes.keys()) | self._were_empty
        if any(_is_data(now.get(name)) for name in news):
            for held in self._take_moved():
                for _ in range(epoch):
                    generators.move_on(held.generator)
        self._attributes = {}

    def after_batch(self) -> None:
        if self._unmoved:
            self.moved += tuple(held.path for held in self._take_moved())

    def _take_moved(self) -> list[Held]:
        moved = [held for trial in self._unmoved.values() for held in trial.moved()]
        for held in moved:
            del self._unmoved[held.path]
        return moved


def _is_empty(value: Any) -> bool:
    return value is None or value is False or (type(value) in (list, dict, set) and not value)


def _is_data(value: Any) -> bool:
    """Whether it may hold a split or mark that one was made. A counter or an open file cannot."""
    has_entries = hasattr(type(value), "__len__") and not is_plain(value)
    return value is True or (has_entries and not _is_empty(value))
