"""A loader's state as plain values. Every version here must stay loadable."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from dataloader.core import generators, stateful
from dataloader.core.errors import DataLoaderError
from dataloader.core.stateful import Resume
from dataloader.engine.epoch import Mark, Origin
from dataloader.engine.recipe import Recipe

VERSION = 1


class Misfit(DataLoaderError, ValueError):
    """A state is not one of this loader's."""


@dataclass
class Checkpoint:
    # What the loader is.
    fit: dict[str, Any]
    seed: int | None
    rank: int
    world: int | None  # if a sampler shares the epoch out
    num_workers: int
    shared: bool  # whether the workers have one dataset between them
    persistent: bool
    habits: list[bool]  # whether to draw as with workers, and as with persistent ones
    # Where it is. Between epochs, `epoch` is the next one.
    epoch: int
    running: bool = False
    complete: bool = False  # the epoch's last batch has been delivered, but not its end
    batches: int = 0
    samples: int = 0
    early: list[int] = field(default_factory=list)
    digest: int | None = None  # of the last batch's keys
    failed: int = 0
    # The epoch's `Origin`.
    task_seed: int | None = None
    since: int = 0
    told: int | None = None
    origin: list[str] = field(default_factory=lambda: ["", ""])
    resized: list[list[int]] = field(default_factory=list)
    following: str = ""  # the generators for the next epoch, if this one is over
    # The states of the user's own.
    samplers: list[Any] | None = None
    workers: list[list[Any]] = field(default_factory=list)  # id, states, batches, ended
    turn: int = 0
    # These may be absent.
    dataset_epoch: int | None = None  # the last that the loader has told the dataset
    spares: list[Any] = field(default_factory=list)  # if the sampler cannot give them again

    def to_dict(self) -> dict[str, Any]:
        return {"version": VERSION, **vars(self)}

    @classmethod
    def from_dict(cls, state: Any) -> "Checkpoint":
        if not isinstance(state, Mapping) or type(version := state.get("version")) is not int:
            raise Misfit("this is not the state_dict() of one of this library's loaders")
        if not 1 <= version <= VERSION:
            raise Misfit(f"the state has version {version}, and this release reads up to {VERSION}")
        state = {"dataset_epoch": None, "spares": [], **state}
        if missing := [f.name for f in fields(cls) if f.name not in state]:
            raise Misfit(f"the state is damaged: it lacks {', '.join(missing)}")
        found = cls(**{f.name: state[f.name] for f in fields(cls)})
        try:
            if min(found.epoch, found.batches, found.samples) < 0:
                raise ValueError("it has a negative count")
            found.mark(), found.resumes(), generators.decode(found.following), dict(found.fit)
        except Exception as error:
            raise Misfit(f"the state is damaged: {error}") from error
        return found

    def mark(self) -> Mark:
        at_iter, at_first = map(generators.decode, self.origin)
        drawn = at_first if at_first or self.batches or self.resized else None
        begun = self.epoch, self.task_seed or 0, self.since, self.told, at_iter, drawn
        origin = Origin(*begun, [list(world) for world in self.resized], list(self.spares))
        return Mark(origin, self.batches, self.samples, saved=stateful.pack(self.samplers))

    def resumes(self) -> dict[int, Resume]:
        return {id: Resume(stateful.pack(states), *rest) for id, states, *rest in self.workers}

    def check(self, own: "Checkpoint", recipe: Recipe) -> None:
        """Refuse a state from which the loader that `own` describes cannot go on."""
        resized = own.world != self.world and None not in (own.world, self.world)
        theirs = {**self.fit, "world": self.world, "seed": self.seed}
        theirs.setdefault("sampler_seed", own.fit["sampler_seed"])  # a state need not record it
        for name, value in {**own.fit, "world": own.world, "seed": own.seed}.items():
            may_differ = resized if name in ("world", "batch_size") else False
            may_differ |= (
                name == "seed" and own.rank != self.rank and None not in (value, self.seed)
            )
            if value != theirs.get(name) and not may_differ:
                raise Misfit(
                    f"the state does not fit this loader: its {_WORDS.get(name, name)} was "
                    f"{theirs.get(name)!r}, and is now {value!r}"
                )
        if resized and self.samplers is not None:
            raise Misfit(
                "the state does not fit this loader: the sampler has a state of its own, so the "
                f"number of ranks must be {self.world} again. Or load none, and call set_epoch"
            )
        counts = max(self.num_workers, 1), max(own.num_workers, 1)
        apart = recipe.job.stream or not (self.shared or counts[0] == 1)
        if self.workers and self.running and apart and counts[0] != counts[1]:
            raise Misfit(
                f"the state does not fit this loader: {type(recipe.job.dataset).__name__} has a "
                f"place of its own in each worker, so num_workers must be {self.num_workers} again"
            )


_WORDS = {
    "stream": "dataset's being iterable",
    "size": "dataset's length",
    "world": "sampler's number of ranks",
    "sampler_seed": "sampler's seed",
    "shuffled": "shuffling",
}
