"""What the training process tells new workers about their copies of the dataset's generators."""

import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from dataloader.core.held import Held, find_ahead
from dataloader.core.spec import WorkerSpec


class _OpenLoop(NamedTuple):
    is_open: "weakref.WeakMethod[Callable[[], bool]]"
    generators: dict[int, int]  # This maps each fingerprint to the generator's id.
    seed: int


# These generators have gone to a lone persistent worker, each with that worker's seed.
_given_out: deque[tuple[Any, int]] = deque(maxlen=256)
_recent_loops: deque[_OpenLoop] = deque(maxlen=16)


class GeneratorCopies:
    """The generators of one loop that has no `seed`."""

    def __init__(self, spec: WorkerSpec, seed: int, is_alone: bool) -> None:
        """A worker `is_alone` if it is the only one that the loader will have."""
        found = find_ahead(spec.dataset, spec.collate_fn)
        self._ids = {held.fingerprint(): id(held.generator) for held in found or ()}
        self._seed = seed
        twins = self._seed_of_twins()
        if twins is not None:
            self._seed = twins
        self.spec = replace(
            spec,
            may_hold_generators=found != [],
            keeps_generators=is_alone and found is not None and _are_new(found, seed),
            seed_of_generators=twins,
        )

    def note_loop(self, is_open: Callable[[], bool]) -> None:
        if self._ids:
            _recent_loops.append(_OpenLoop(weakref.WeakMethod(is_open), self._ids, self._seed))

    def _seed_of_twins(self) -> int | None:
        """Two loaders may run side by side, with the images in one and their masks in the other."""
        for loop in list(_recent_loops):
            equal_states = loop.generators.keys() & self._ids.keys()
            has_twin = any(loop.generators[state] != self._ids[state] for state in equal_states)
            if has_twin and (is_open := loop.is_open()) is not None and is_open():
                return loop.seed
        return None


def _are_new(found: list[Held], seed: int) -> bool:
    """Say whether a lone worker with this seed would repeat no earlier one by accident."""
    seeds = {id(generator): first for generator, first in _given_out}
    _given_out.extend((held.generator, seed) for held in found if id(held.generator) not in seeds)
    return all(seeds.get(id(held.generator), seed) == seed for held in found)
