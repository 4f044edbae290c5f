"""With `seed`, seeding the generators that the user's code draws from for each sample."""

from collections.abc import Callable
from functools import partial
from typing import Any

from dataloader.core.context import SampleContext
from dataloader.core.generators import IsolatedRNG, get_states, global_generators, seed_all
from dataloader.core.held import Census, DrawWatch, Held, Loan, find_generators
from dataloader.core.spec import WorkerSpec
from dataloader.core.worker_info import WorkerInfo
from dataloader.core.wrappers import find_sample


def load_until_seeded(
    load: Callable[[Any], Any],
    begin: Callable[[Any], None],
    key: Any,
    must_load_again: Callable[[], bool],
) -> Any:
    """An error may have come from the unseeded numbers too, so it does not end the attempts."""
    while True:
        try:
            loaded = load(key)
        except Exception:
            if not must_load_again():
                raise
        else:
            if not must_load_again():
                return loaded
        begin(key)


class SampleSeeding:
    """One worker's seeding in one loop. Use it as a context manager around each batch.

    A dataset may make its split when a sample first needs it. So each generator that it holds is
    left as it is until a sample draws from it, and that sample is then loaded again.
    """

    def __init__(self, spec: WorkerSpec, info: WorkerInfo | None) -> None:
        generators = global_generators()
        self.seed_globals = partial(seed_all, generators)
        # Without workers, the training loop draws from these generators too.
        self._isolation = IsolatedRNG(get_states(generators)) if info is None else None
        self._dataset = spec.unwrapped()[0]
        self._for_batches = find_generators(spec.collate_fn)
        self._census = Census()
        self.loan = Loan()
        self._drawn_from: set[int] = set()
        self._trials: dict[int, DrawWatch] = {}  # Each generator that is left as it is has one.

    def __enter__(self) -> None:
        if self._isolation is not None:
            self._isolation.__enter__()

    def __exit__(self, *exc_info: object) -> None:
        self.loan.give_back()
        self._trials.clear()
        if self._isolation is not None:
            self._isolation.__exit__()

    def attach(self, context: SampleContext) -> None:
        context.seed_globals = self.seed_globals
        context.before_sample = self._before_sample

    def load(self, load: Callable[[Any], Any], begin: Callable[[Any], None], key: Any) -> Any:
        """Call `load`, and after `begin` again if it has drawn unseeded numbers."""
        return load_until_seeded(load, begin, key, self._has_drawn_unseeded)

    def before_collation(self, context: SampleContext) -> None:
        self.loan.seed(self._for_batches, context.seed)

    def _before_sample(self, key: Any, context: SampleContext) -> None:
        """A `key` of None stands for a whole batch."""
        dataset = self._dataset if key is None else find_sample(self._dataset, key)[0]
        ready: list[Held] = []
        for held in self._census.of(dataset):
            if held.only_augments or id(held.generator) in self._drawn_from:
                ready.append(held)
            elif id(held.generator) not in self._trials:
                self.loan.take(held.generator)
                self._trials[id(held.generator)] = DrawWatch([held])
        self.loan.seed(ready, context.seed)

    def _has_drawn_unseeded(self) -> bool:
        drawn = [held for trial in self._trials.values() for held in trial.moved()]
        drawn += self._census.made_by_first_sample()
        for held in drawn:
            self._drawn_from.add(id(held.generator))
            self._trials.pop(id(held.generator), None)
        return bool(drawn)
