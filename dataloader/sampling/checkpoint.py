"""A loader's state as plain values. Every version of this format must stay loadable."""

import copy
import operator
import re
import reprlib
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from numbers import Integral
from types import UnionType
from typing import Any, get_args, get_origin

from dataloader.core.errors import DataLoaderError
from dataloader.core.tasks import WorkerState
from dataloader.sampling import generators, identity, stateful
from dataloader.sampling.epoch import EpochStart, Position, Progress
from dataloader.sampling.order import SampleOrder
from dataloader.sampling.twins import Twins

VERSION = 1

# An attribute is stored under the key that it has here, or else under its own name.
# Keys must never change, so an attribute that is renamed needs an entry.
_STORED_AS = {
    "signature": "fit",
    "world_size": "world",
    "shares_dataset": "shared",
    "draws_as": "habits",
    "out_of_order": "early",
    "keys_digest": "digest",
    "failed_samples": "failed",
    "seed_age": "since",
    "sampler_epoch": "told",
    "start_generators": "origin",
    "earlier_worlds": "resized",
    "next_generators": "following",
    "sampler_states": "samplers",
    "next_worker": "turn",
    "fallback_keys": "spares",
}
# The first releases did not write these keys.
_OPTIONAL: dict[str, Any] = {"dataset_epoch": None, "spares": []}
# These are left out if they are None.
_RARE = ("dataset_digest", "sample_digests", "stream")
_OPTIONAL |= dict.fromkeys(_RARE)
_SIGNATURE_WORDS = {
    "stream": "dataset's being iterable",
    "size": "dataset's length",
    "world": "sampler's number of ranks",
    "sampler_seed": "sampler's seed",
    "shuffled": "shuffling",
    "blocks": "BlockShuffleSampler",
}
_BATCH_KEYS = ("batch_size", "sampler")
_ONLY_BETWEEN = ". It can change only with a state that was saved between two epochs"
# These words of a sampler's signature depend on the size of its batches.
_BATCHING = re.compile(r"batch_size=\w+, max_tokens=\w+|^\w+ items")


class CheckpointError(DataLoaderError, ValueError):
    """A state is damaged, or belongs to another loader."""


@dataclass
class Checkpoint:
    # These describe the loader.
    signature: dict[str, Any]
    seed: int | None
    rank: int
    world_size: int | None
    num_workers: int
    shares_dataset: bool
    persistent: bool
    draws_as: list[bool]  # Seeds are drawn as if there were workers, and as if they persisted.
    # These say where it is. Between epochs, `epoch` is the next one.
    epoch: int
    dataset_epoch: int | None = None
    dataset_digest: int | None = None
    sample_digests: dict[str, int] | None = None
    running: bool = False
    complete: bool = False  # The epoch's last batch has been delivered, but its end has not.
    batches: int = 0
    samples: int = 0
    out_of_order: list[int] = field(default_factory=list)
    keys_digest: int | None = None
    failed_samples: int = 0
    # These hold the `EpochStart`, and the generators for the next epoch if this one is over.
    task_seed: int | None = None
    seed_age: int = 0
    sampler_epoch: int | None = None
    start_generators: list[str] = field(default_factory=lambda: ["", ""])
    earlier_worlds: list[list[int]] = field(default_factory=list)
    fallback_keys: list[Any] = field(default_factory=list)
    next_generators: str = ""
    # These come from the user's own `state_dict` methods. A worker is [id, states, batches, ended].
    sampler_states: list[Any] | None = None
    workers: list[list[Any]] = field(default_factory=list)
    next_worker: int = 0
    # For an iterable dataset, "replays" has [id, trail, origin, ending] of each `WorkerState`,
    # "twins" has `Twins.to_list`, and "moves" the counts of `Moves` before the loop and after it.
    stream: dict[str, Any] | None = None

    def to_dict(self) -> dict[str, Any]:
        stored = {"version": VERSION, **{key: getattr(self, name) for key, name in _KEYS.items()}}
        return {
            key: value for key, value in stored.items() if value is not None or key not in _RARE
        }

    __getstate__ = to_dict

    def __setstate__(self, stored: Mapping[str, Any]) -> None:
        stored = {**_OPTIONAL, **stored}
        vars(self).update({name: stored[key] for key, name in _KEYS.items()})

    @classmethod
    def from_dict(cls, stored: Any) -> "Checkpoint":
        if not isinstance(stored, Mapping) or type(version := stored.get("version")) is not int:
            if isinstance(stored, Mapping) and {"fit", "habits"} <= stored.keys():
                raise CheckpointError("the state is damaged: it has no version")
            raise CheckpointError("this is not the state_dict() of one of this library's loaders")
        if version < 1:
            raise CheckpointError(f"the state is damaged: it has version {version}")
        if version > VERSION:
            raise CheckpointError(
                f"the state has version {version}, and this release reads up to {VERSION}"
            )
        stored = {**_OPTIONAL, **stored}
        if missing := [key for key in _KEYS if key not in stored]:
            raise CheckpointError(f"the state is damaged: it lacks {', '.join(missing)}")
        state = cls(**{name: stored[key] for key, name in _KEYS.items()})
        try:
            state._check_values()
        except Exception as error:
            raise CheckpointError(f"the state is damaged: {error}") from error
        return state

    def _check_values(self) -> None:
        """Decode and try everything now, so that damage does not show only inside the loop."""
        for key, name in _KEYS.items():
            if not _is_of_type(value := getattr(self, name), _TYPES[name]):
                raise ValueError(f"its {key!r} is {reprlib.repr(value)}")
        counts = [self.epoch, self.batches, self.samples, self.failed_samples, self.seed_age]
        counts += [self.rank, self.num_workers, self.next_worker, self.task_seed or 0]
        for id, states, batches, ended in self.workers:
            if not (_is_of_type(states, list[Any] | None) and isinstance(ended, bool)):
                raise ValueError(f"the state of worker {id!r} is {reprlib.repr(states)}")
            counts += [operator.index(id), operator.index(batches)]
        for world_size, samples in self.earlier_worlds:
            counts += [world_size - 1, samples]
        if min(*counts, *self.out_of_order) < 0:
            raise ValueError("it has a negative count")
        if len(self.draws_as) != 2 or not {"stream", "size", "batch_size"} <= self.signature.keys():
            raise ValueError("a part of the loader's description is missing")
        if self.sampler_states is not None and len(self.sampler_states) < 2:
            raise ValueError("a sampler's state is missing")
        size, is_stock = self.signature["batch_size"], self.signature["shuffled"] is not None
        if is_stock and size and not self.batches <= self.samples <= self.batches * size:
            raise ValueError(f"{self.batches} batches cannot hold {self.samples} samples")
        self.position(), generators.decode(self.next_generators)
        for worker in self.worker_states().values():
            generators.decode(worker.origin), generators.decode(worker.ending)
        Twins.begin(0, 1).resume(self.of_stream("twins", [[], []]))
        for counts_of_moves in self.of_stream("moves", []):
            list(map(operator.index, counts_of_moves.values()))

    def position(self) -> Position:
        before_iter, before_first_key = map(generators.decode, self.start_generators)
        has_drawn = before_first_key or self.batches or self.earlier_worlds
        start = EpochStart(
            self.epoch,
            self.task_seed or 0,
            self.seed_age,
            self.sampler_epoch,
            before_iter,
            before_first_key if has_drawn else None,
            [list(world) for world in self.earlier_worlds],
            list(self.fallback_keys),
        )
        return Position(start, self.batches, self.samples, None, stateful.pack(self.sampler_states))

    def worker_states(self) -> dict[int, WorkerState]:
        replays = {id: replay for id, *replay in self.of_stream("replays", [])}
        return {
            id: WorkerState(stateful.pack(states), batches, ended, *replays.get(id, ()))
            for id, states, batches, ended in self.workers
        }

    def of_stream(self, key: str, default: Any) -> Any:
        return (self.stream or {}).get(key, default)

    def record_stream(self, key: str, value: Any) -> None:
        self.stream = {**(self.stream or {}), key: value}

    def record_workers(self, progress: Progress) -> None:
        start = progress.position.start
        self.task_seed, self.seed_age = start.seed, start.seed_age
        self.next_worker = progress.next_worker % max(self.num_workers, 1)
        self.record_states(progress.workers)

    def record_states(self, workers: Mapping[int, WorkerState]) -> None:
        self.workers = [
            [id, stateful.unpack(state.saved), state.batches, state.ended]
            for id, state in sorted(workers.items())
        ]
        if self.signature["stream"]:
            replays = [[id, each.trail, each.origin, each.ending] for id, each in workers.items()]
            self.record_stream("replays", sorted(replays))

    def record_position(self, order: SampleOrder, progress: Progress) -> None:
        start, self.batches, self.samples, last_keys, sampler_states = progress.position
        self.running, self.complete = True, is_complete(order, progress)
        self.epoch, self.sampler_epoch = start.number, start.sampler_epoch
        self.earlier_worlds = copy.deepcopy(start.earlier_worlds)
        if self.signature["stream"]:
            self.record_stream("twins", progress.twins.to_list())
        self.out_of_order, self.keys_digest = progress.out_of_order, digest(last_keys)
        if start.before_first_key is None:  # No key has been drawn, so that moment is now.
            start = replace(start, before_first_key=generators.get_states(order.generators()))
            self.sampler_epoch = order.sampler_epoch(start.sampler_epoch)
        self.start_generators = list(start.encoded_generators)
        self.sampler_states = stateful.unpack(sampler_states)
        if self.sampler_states is not None:  # Such a sampler will not give its first keys again.
            self.fallback_keys = list(map(plain_key, start.fallback_keys))

    @property
    def is_between_epochs(self) -> bool:
        """After the last batch, a stream or a sampler with a state has yet to find its end."""
        is_done = self.complete and not self.signature["stream"] and self.sampler_states is None
        return not self.running or is_done

    def ended(self) -> "Checkpoint":
        """Return the state of a loader that leaves the rest of this epoch out."""
        if not self.running:
            return self
        workers = [] if self.signature["stream"] else self.workers
        return replace(self, running=False, epoch=self.epoch + 1, workers=workers)

    def in_batches_of(self, own: "Checkpoint", order: SampleOrder) -> "Checkpoint":
        """Count a finished epoch in the batches of the loader that `own` describes."""
        is_alike = all(self.signature.get(k) == own.signature.get(k) for k in _BATCH_KEYS)
        # With another number of ranks, resuming counts samples and not batches.
        if is_alike or not self.is_between_epochs or self.world_size != own.world_size:
            return self
        state = replace(self, signature=own.signature)
        if not self.running:
            return state
        batches, size = order.length(), own.signature["batch_size"]
        samples = min(max(self.samples, batches), batches * size) if size else self.samples
        return replace(state, batches=batches, samples=samples, keys_digest=None, earlier_worlds=[])

    def check_fits(self, own: "Checkpoint", dataset: Any) -> None:
        """Refuse a state from which the loader that `own` describes cannot go on."""
        ours = {**own.signature, "world": own.world_size, "seed": own.seed}
        theirs = {**self.signature, "world": self.world_size, "seed": self.seed}
        theirs.setdefault("sampler_seed", ours["sampler_seed"])  # This key is optional.
        for key in ("blocks", "sampler"):  # Only a loader with such a sampler has these.
            ours.setdefault(key, None)
        resized = ours["world"] != theirs["world"] and None not in (ours["world"], theirs["world"])
        may_differ = {"world", "batch_size"} if resized else set()
        if own.rank != self.rank and None not in (own.seed, self.seed):
            may_differ.add("seed")
        if self.is_between_epochs:
            may_differ.add("batch_size")
            if len({_BATCHING.sub("", str(each.get("sampler"))) for each in (ours, theirs)}) == 1:
                may_differ.add("sampler")
        misfit = "the state does not fit this loader"
        for key, value in ours.items():
            if value != theirs.get(key) and key not in may_differ:
                raise CheckpointError(
                    f"{misfit}: its {_SIGNATURE_WORDS.get(key, key)} was {theirs.get(key)!r}, "
                    f"and is now {value!r}{_ONLY_BETWEEN * (key == 'batch_size')}"
                )
        if resized and self.sampler_states is not None:
            raise CheckpointError(
                f"{misfit}: the sampler has a state of its own, so the number of ranks must be "
                f"{self.world_size} again. Or load none, and call set_epoch"
            )
        per_worker = own.signature["stream"] or (self.num_workers > 1 and not self.shares_dataset)
        other_count = max(self.num_workers, 1) != max(own.num_workers, 1)
        if self.workers and self.running and self.batches and per_worker and other_count:
            raise CheckpointError(
                f"{misfit}: {type(dataset).__name__} has a place of its own in each worker, so "
                f"num_workers must be {self.num_workers} again"
            )

    def require_same_samples(self, own: "Checkpoint", only_fixed: bool) -> None:
        """With `only_fixed`, pass over the lists that a program may choose anew for each epoch."""
        if self.rank != own.rank:  # Each rank may have a list of its own.
            return
        digests = {self.dataset_digest, own.dataset_digest}
        theirs, ours = self.sample_digests or {}, own.sample_digests or {}
        if (len(digests) > 1 and None not in digests) or identity.differ(theirs, ours, only_fixed):
            raise CheckpointError(
                "the state does not fit this loader: it was saved with another image list or "
                "split of the same length, or with these in another order. Build the dataset as "
                "before. To go on with other samples, load no state and call set_epoch"
            )


_KEYS = {_STORED_AS.get(each.name, each.name): each.name for each in fields(Checkpoint)}
_TYPES = {each.name: each.type for each in fields(Checkpoint)}


def _is_of_type(value: Any, kind: Any) -> bool:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is UnionType:
        return any(_is_of_type(value, each) for each in arguments)
    if origin is list:  # Some checkpoint formats turn lists into tuples.
        return isinstance(value, list | tuple) and all(_is_of_type(v, arguments[0]) for v in value)
    if origin is dict:
        return isinstance(value, Mapping)
    return kind is Any or isinstance(value, Integral if kind is int else kind)


def is_complete(order: SampleOrder, progress: Progress) -> bool:
    start = progress.position.start
    if start.total_batches is None:
        with suppress(Exception):  # A sampler need not have a length.
            start.total_batches = order.length()
    return progress.position.batches == start.total_batches and not progress.out_of_order


def plain_key(key: Any) -> Any:
    """Turn a tensor or NumPy scalar into a Python number."""
    return key.item() if getattr(key, "ndim", None) == 0 else key


def digest(keys: Any) -> int | None:
    """Hash keys that are numbers or strings. The `repr` of any other may hold its address."""
    with suppress(Exception):
        plain = [key.item() if hasattr(key, "item") else key for key in keys]
        if all(type(key) in (int, str) for key in plain):
            return zlib.crc32(repr(plain).encode())
    return None
