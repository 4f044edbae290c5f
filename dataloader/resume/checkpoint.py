"""A loader's state as plain values. Every version of this format must stay loadable.

The sampler runs ahead of the loop, so its present state is never the one to save. A checkpoint has
how the epoch began instead, and how many batches the loop has been given since. Trainers store it
as JSON, or load it with `weights_only`, so it holds only numbers, text, lists and dicts.
"""

import copy
import operator
import reprlib
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from numbers import Integral
from types import UnionType
from typing import Any, NamedTuple, get_args, get_origin

from dataloader.core import generators, stateful
from dataloader.core.errors import DataLoaderError
from dataloader.core.tasks import WorkerState
from dataloader.resume.epoch import EpochStart, Position
from dataloader.resume.order import SampleOrder
from dataloader.resume.progress import Progress
from dataloader.resume.twins import Twins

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
_BATCH_KEYS = ("batch_size", "sampler")


class CheckpointError(DataLoaderError, ValueError):
    """A state is damaged, or belongs to another loader."""


class DrawsAs(NamedTuple):
    """Without `seed`, a framework draws other seeds with workers, and again if they persist."""

    has_workers: bool
    persistent: bool


class StoredWorker(NamedTuple):
    """The stored form of a `WorkerState`."""

    id: int
    states: list[Any] | None  # These come from the dataset, and from a stream's iterator.
    batches: int = 0
    ended: bool = False


class Replay(NamedTuple):
    """The rest of a `WorkerState`, for a stream that has to be read again."""

    id: int
    trail: int | None = None
    origin: str = ""
    ending: str = ""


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
    draws_as: DrawsAs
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
    # These come from the user's own `state_dict` methods.
    sampler_states: list[Any] | None = None
    workers: list[StoredWorker] = field(default_factory=list)
    next_worker: int = 0
    # For an iterable dataset, "replays" has each worker's `Replay`, "twins" has `Twins.to_list`,
    # and "moves" the counts of `Moves` before the loop and after it.
    stream: dict[str, Any] | None = None

    def to_dict(self) -> dict[str, Any]:
        values = vars(self) | {
            "draws_as": list(self.draws_as),
            "workers": list(map(list, self.workers)),
        }
        stored: dict[str, Any] = {"version": VERSION}
        for key, name in _KEYS.items():
            if values[name] is not None or key not in _RARE:
                stored[key] = values[name]
        return stored

    @classmethod
    def from_trusted_dict(cls, stored: Mapping[str, Any]) -> "Checkpoint":
        stored = {**_OPTIONAL, **stored}
        values = {name: stored[key] for key, name in _KEYS.items()}
        values["draws_as"] = DrawsAs._make(values["draws_as"])
        values["workers"] = list(map(StoredWorker._make, values["workers"]))
        return cls(**values)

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
        missing = [key for key in _KEYS if key not in stored]
        if missing:
            raise CheckpointError(f"the state is damaged: it lacks {', '.join(missing)}")
        try:
            _check_types(stored)
            state = cls.from_trusted_dict(stored)
            state._check_values()
        except Exception as error:
            raise CheckpointError(f"the state is damaged: {error}") from error
        return state

    def _check_values(self) -> None:
        """Decode and try everything now, so that damage does not show only inside the loop."""
        if min(self._counts()) < 0:
            raise ValueError("it has a negative count")
        if self.sampler_states is not None and len(self.sampler_states) < 2:
            raise ValueError("a sampler's state is missing")
        size = self.signature["batch_size"]
        is_stock = self.signature["shuffled"] is not None
        if is_stock and size and not self.batches <= self.samples <= self.batches * size:
            raise ValueError(f"{self.batches} batches cannot hold {self.samples} samples")
        self.position()
        generators.decode(self.next_generators)
        for worker in self.worker_states().values():
            generators.decode(worker.origin)
            generators.decode(worker.ending)
        Twins.begin(0, 1).resume(self.of_stream("twins", [[], []]))
        for counts_of_moves in self.of_stream("moves", []):
            list(map(operator.index, counts_of_moves.values()))

    def _counts(self) -> list[int]:
        counts = [self.epoch, self.batches, self.samples, self.failed_samples, self.seed_age]
        counts += [self.rank, self.num_workers, self.next_worker, self.task_seed or 0]
        counts += self.out_of_order
        for worker in self.workers:
            if not (
                _is_of_type(worker.states, list[Any] | None) and isinstance(worker.ended, bool)
            ):
                raise ValueError(
                    f"the state of worker {worker.id!r} is {reprlib.repr(worker.states)}"
                )
            counts += [operator.index(worker.id), operator.index(worker.batches)]
        for world_size, samples in self.earlier_worlds:
            counts += [world_size - 1, samples]
        return counts

    def position(self) -> Position:
        before_iter, before_first_key = map(generators.decode, self.start_generators)
        has_drawn = before_first_key or self.batches or self.earlier_worlds
        start = EpochStart(
            number=self.epoch,
            seed=self.task_seed or 0,
            seed_age=self.seed_age,
            sampler_epoch=self.sampler_epoch,
            before_iter=before_iter,
            before_first_key=before_first_key if has_drawn else None,
            earlier_worlds=[list(world) for world in self.earlier_worlds],
            fallback_keys=list(self.fallback_keys),
        )
        return Position(
            start=start,
            batches=self.batches,
            samples=self.samples,
            sampler_states=stateful.pack(self.sampler_states),
        )

    def worker_states(self) -> dict[int, WorkerState]:
        states = {
            each.id: WorkerState(
                saved=stateful.pack(each.states), batches=each.batches, ended=each.ended
            )
            for each in self.workers
        }
        for replay in self.replays():
            if replay.id in states:
                states[replay.id] = states[replay.id]._replace(
                    trail=replay.trail, origin=replay.origin, ending=replay.ending
                )
        return states

    def replays(self) -> list[Replay]:
        return [Replay(*each) for each in self.of_stream("replays", [])]

    def of_stream(self, key: str, default: Any) -> Any:
        return (self.stream or {}).get(key, default)

    def record_stream(self, key: str, value: Any) -> None:
        self.stream = {**(self.stream or {}), key: value}

    def record_workers(self, progress: Progress) -> None:
        start = progress.position.start
        self.task_seed = start.seed
        self.seed_age = start.seed_age
        self.next_worker = progress.next_worker % max(self.num_workers, 1)
        self.record_states(progress.workers)

    def record_states(self, workers: Mapping[int, WorkerState]) -> None:
        self.workers = []
        replays = []
        for id, state in sorted(workers.items()):
            states = stateful.unpack(state.saved)
            self.workers.append(
                StoredWorker(id=id, states=states, batches=state.batches, ended=state.ended)
            )
            replays.append(
                Replay(id=id, trail=state.trail, origin=state.origin, ending=state.ending)
            )
        if self.signature["stream"]:
            self.record_stream("replays", list(map(list, replays)))

    def record_position(self, order: SampleOrder, progress: Progress) -> None:
        position = progress.position
        start = position.start
        self.batches = position.batches
        self.samples = position.samples
        self.running = True
        self.complete = is_complete(order, progress)
        self.epoch = start.number
        self.sampler_epoch = start.sampler_epoch
        self.earlier_worlds = copy.deepcopy(start.earlier_worlds)
        if self.signature["stream"]:
            self.record_stream("twins", progress.twins.to_list())
        self.out_of_order = progress.out_of_order
        self.keys_digest = digest(position.last_keys)
        if start.before_first_key is None:  # No key has been drawn, so that moment is now.
            start = replace(start, before_first_key=generators.get_states(order.generators()))
            self.sampler_epoch = order.sampler_epoch(start.sampler_epoch)
        self.start_generators = list(start.encoded_generators)
        self.sampler_states = stateful.unpack(position.sampler_states)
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
        starts_over = self.signature["stream"] and not self.signature.get("carries on")
        workers = [] if starts_over else self.workers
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
        batches = order.length()
        size = own.signature["batch_size"]
        samples = min(max(self.samples, batches), batches * size) if size else self.samples
        return replace(state, batches=batches, samples=samples, keys_digest=None, earlier_worlds=[])


_KEYS = {_STORED_AS.get(each.name, each.name): each.name for each in fields(Checkpoint)}
_TYPES = {each.name: each.type for each in fields(Checkpoint)}
_TYPES |= {"draws_as": list[bool], "workers": list[list[Any]]}


def _check_types(stored: Mapping[str, Any]) -> None:
    for key, name in _KEYS.items():
        if not _is_of_type(stored[key], _TYPES[name]):
            raise ValueError(f"its {key!r} is {reprlib.repr(stored[key])}")
    has_signature = {"stream", "size", "batch_size"} <= stored[_STORED_AS["signature"]].keys()
    if not has_signature or len(stored[_STORED_AS["draws_as"]]) != len(DrawsAs._fields):
        raise ValueError("a part of the loader's description is missing")


def _is_of_type(value: Any, kind: Any) -> bool:
    origin = get_origin(kind)
    arguments = get_args(kind)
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
