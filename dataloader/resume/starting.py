"""Beginning an epoch, afresh or from a checkpoint, with the right random numbers.

Without `seed`, the draws are those of the framework's own loader. A resumed loader goes on with
private copies of the saved generators, so that the training loop's stay as they are.
"""

from dataclasses import dataclass

from dataloader.core import generators
from dataloader.core.generators import IsolatedRNG, States, get_states, global_generators
from dataloader.resume.checkpoint import Checkpoint, DrawsAs
from dataloader.resume.epoch import Epoch, EpochStart, Position
from dataloader.resume.order import SampleOrder


@dataclass
class PersistentSeed:
    """Persistent workers draw a seed for their first epoch only, as in torch."""

    seed: int | None = None
    age: int = 0
    has_served: bool = False  # If so, the workers have been through an earlier loop.


@dataclass
class InheritedDraws:
    """Without `seed`, a resumed loader goes on drawing as the saved one would have."""

    has_workers: bool
    persistent_seed: PersistentSeed | None
    rng: IsolatedRNG
    global_states: States

    @classmethod
    def of(cls, saved: Checkpoint, states: States, outside: States) -> "InheritedDraws":
        seed = (
            PersistentSeed(saved.task_seed, saved.seed_age) if saved.draws_as.persistent else None
        )
        return cls(
            has_workers=saved.draws_as.has_workers,
            persistent_seed=seed,
            rng=IsolatedRNG(states),
            global_states=outside,
        )

    @property
    def draws_as(self) -> DrawsAs:
        return DrawsAs(has_workers=self.has_workers, persistent=self.persistent_seed is not None)

    def drop_touched_generators(self) -> None:
        """Where the program has drawn or seeded since, only its own generator can be right."""
        now = get_states(global_generators(self.rng.states))
        kept = [name for name in now if generators.same(now[name], self.global_states.get(name))]
        self.rng = IsolatedRNG({name: self.rng.states[name] for name in kept})


def seeded_epoch(order: SampleOrder, number: int, lap: int) -> Epoch:
    start = EpochStart(number=number, seed=order.task_seed(), seed_age=number, sampler_epoch=number)
    epoch = Epoch(order, Position(start), lap, order.seeded_rng(number))
    epoch.open()
    return epoch


def unseeded_epoch(
    order: SampleOrder,
    start: EpochStart,
    lap: int,
    has_workers: bool,
    persistent: PersistentSeed | None,
    rng: IsolatedRNG | None = None,
) -> Epoch:
    """These steps are in the framework's order, which decides what each takes from a generator."""
    epoch = Epoch(order, Position(start), lap, rng)
    epoch.open()
    if persistent is not None and persistent.seed is not None:
        persistent.age += 1
        start.seed = persistent.seed
        start.seed_age = persistent.age
        return epoch
    with epoch.rng:
        start.seed = order.draw_seed(has_workers)
    if persistent is not None:
        persistent.seed = start.seed
    if order.iterates_twice and has_workers:
        epoch.open()
    return epoch
