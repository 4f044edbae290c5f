"""The generators that an iterable dataset holds, in one worker and one pass.

A stream's own generator may decide its shards, so every worker has to keep the same one. The
training process moves it on between epochs (`resume/moves.py`). To treat any generator so is
harmless: at worst, two workers draw the same numbers for different samples.

A transform's generator differs by worker too. One that only a callable holds is taken for that, and
then has to show it: the second sample must draw from it inside a call of that callable, in fewer
calls than it would take to pass over the other workers' samples. A shuffle of the shards draws only
for the first sample, a stage of a pipeline draws outside its call, and a filter that comes before
the sharding is called too often. If the generator fails the test, the pass begins again.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from types import FrameType
from typing import Any

from dataloader.core import generators
from dataloader.core.held import DrawWatch, Held
from dataloader.core.references import attributes
from dataloader.core.walk import is_plain

Advance = Callable[[Any], Any]


class StreamStart:
    """A dataset and its generators as they are just before `__iter__`."""

    def __init__(self, dataset: Any, found: list[Held]) -> None:
        self._attributes = attributes(dataset)
        self._saved = dict(self._attributes)
        self._were_empty = {name for name, value in self._saved.items() if _is_empty(value)}
        self._states = {held.path: (held, generators.get_state(held.generator)) for held in found}

    def restore(self, found: list[Held]) -> None:
        for held in found:
            generators.set_state(held.generator, self._states[held.path][1])

    def undo(self) -> None:
        self.restore([held for held, _ in self._states.values()])
        self._attributes.clear()
        self._attributes.update(self._saved)

    def has_stored_something(self) -> bool:
        """Whether the dataset has since made something on first use, which may be a split."""
        names = (self._attributes.keys() - self._saved.keys()) | self._were_empty
        return any(_may_be_split(self._attributes.get(name)) for name in names)


class TransformTest:
    """Counts the calls in which the second sample of a pass draws from each candidate."""

    def __init__(self, candidates: list[Held]) -> None:
        self.samples = 0
        self._candidates = candidates
        self._in_iter = DrawWatch(candidates)
        self._drawn: set[str] = set()
        self._codes = {held.call for held in candidates}
        self._calls = Counter[str]()
        self._open_calls: dict[FrameType, DrawWatch] = {}

    def after_iter(self) -> None:
        self._drawn.update(held.path for held in self._in_iter.moved())

    def watching(self, advance: Advance) -> Advance:
        def advance_and_watch(samples: Any) -> Any:
            self.samples += 1
            trial = DrawWatch(self._candidates)  # With `seed`, each sample has seeded them anew.
            try:
                with self._counting_calls() if self.samples == 2 else nullcontext():
                    return advance(samples)
            finally:
                self._drawn.update(held.path for held in trial.moved())

        return advance_and_watch if self._candidates else advance

    @property
    def needs_another_sample(self) -> bool:
        return bool(self._candidates) and self.samples < 2

    def failed(self, num_workers: int) -> list[Held]:
        too_many = max(num_workers, 2)
        return [held for held in self._candidates if not 0 < self._calls[held.path] < too_many]

    def have_drawn(self, found: list[Held]) -> bool:
        return any(held.path in self._drawn for held in found)

    @contextmanager
    def _counting_calls(self) -> Iterator[None]:
        outer: Any = sys.getprofile()
        sys.setprofile(self._on_event)
        try:
            yield
        finally:
            sys.setprofile(outer if callable(outer) else None)
            self._open_calls.clear()
            if hasattr(outer, "enable"):  # This is how cProfile goes on.
                outer.enable()

    def _on_event(self, frame: FrameType, event: str, _: Any) -> None:
        code = frame.f_code
        if event == "call" and code in self._codes:
            # One class's code may run inside itself, as that of any torch module does.
            if not any(each.f_code is code for each in self._open_calls):
                self._open_calls[frame] = DrawWatch(h for h in self._candidates if h.call is code)
        elif event == "return" and frame in self._open_calls:
            self._calls.update(held.path for held in self._open_calls.pop(frame).moved())


class OwnDraws:
    """Notes which of the stream's own generators a pass draws from."""

    def __init__(self, own: list[Held]) -> None:
        self.moved: tuple[str, ...] = ()  # These are their paths.
        self._unmoved: dict[str, DrawWatch] = {}
        self.add(own)

    def add(self, own: list[Held]) -> None:
        self._unmoved |= {held.path: DrawWatch([held]) for held in own}

    def look(self) -> None:
        if self._unmoved:
            self.moved += tuple(held.path for held in self._take_moved())

    def keep_first_states(self, epoch: int) -> None:
        """What they have made on first use, they must make in every epoch. So they move on now."""
        for held in self._take_moved():
            for _ in range(epoch):
                generators.move_on(held.generator)

    def _take_moved(self) -> list[Held]:
        moved = [held for trial in self._unmoved.values() for held in trial.moved()]
        for held in moved:
            del self._unmoved[held.path]
        return moved


def _is_empty(value: Any) -> bool:
    return value is None or value is False or (type(value) in (list, dict, set) and not value)


def _may_be_split(value: Any) -> bool:
    """A flag may mark that a list was shuffled in place. A counter or an open file is no split."""
    has_entries = hasattr(type(value), "__len__") and not is_plain(value)
    return value is True or (has_entries and not _is_empty(value))
