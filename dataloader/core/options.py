"""A loader's options as one frozen value, and the checks of its arguments.

Where torch refuses the same argument, the message holds its key phrase: programs match on those.
"""

import multiprocessing
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from multiprocessing.context import BaseContext
from numbers import Integral, Real
from typing import Any

from dataloader.core.imports import is_library_module
from dataloader.core.ranks import cores_of_rank
from dataloader.core.stored import stored_value

BACKENDS = ("auto", "thread", "process", "ray")
_ON_ERROR = ("raise", "skip", "replace")
STAGED_BATCHES = 2  # `batch_transform` and `device` may be this far ahead of the loop.
_MOST_ENDLESS_PREFETCH = 10_000

# The frameworks' own loaders do not have these options.
_EXTRAS: dict[str, Any] = {
    "backend": "auto",
    "batch_transform": None,
    "device": None,
    "on_error": "raise",
    "max_errors": 100,
    "seed": None,
    "fuse": True,
    "cache": None,
    "cache_size": None,
}
RUN_CACHE = "DATALOADER_RUN_CACHE"  # `dataloader run --cache` sets this for loaders without one.
PASSED = "_loader_options"  # A loader holds the options that were passed under this name.


class AutoWorkers(int):
    """The count for `num_workers="auto"`.

    Frameworks need a number there. This one is chosen again when they rebuild the loader from its
    attributes, by when they have started their ranks.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        return stored_value("automatic number of workers", int(self))


def resolve_workers(asked: Any) -> Any:
    if isinstance(asked, str) and asked != "auto":
        return _check_workers(asked)
    return AutoWorkers(cores_of_rank()) if isinstance(asked, AutoWorkers | str) else asked


@dataclass(frozen=True)
class LoaderOptions:
    """Two values are equal if their loops can use the same persistent workers.

    A pool copies the numbers that it needs, because `batch_transform` may refer to the loader.
    """

    backend: str = "inline"  # It is "inline" exactly if there are no workers.
    num_workers: int = 0
    prefetch_factor: int | None = None
    context: BaseContext | None = None
    persistent: bool = False
    staged: bool = False  # If so, batches pass another thread on their way to the loop.
    fuse: bool = True
    cache: str | os.PathLike[str] | None = None
    cache_size: int | None = None
    timeout: float = field(default=0, compare=False)
    in_order: bool = field(default=True, compare=False)
    batch_transform: Callable[[Any], Any] | None = field(default=None, compare=False)
    device: Any = field(default=None, compare=False)
    on_error: str = field(default="raise", compare=False)
    max_errors: int | None = field(default=100, compare=False)
    seed: int | None = field(default=None, compare=False)

    @classmethod
    def of(cls, loader: Any) -> "LoaderOptions":
        """Read and check a loader's attributes, which trainers change after construction."""
        extras = read_extras(loader)
        backend = extras.pop("backend")
        workers = _check_workers(loader.num_workers)
        if not isinstance(loader.timeout, Real) or not float(loader.timeout) >= 0:
            raise ValueError(
                f"timeout option should be non-negative: 0 or more seconds, not {loader.timeout!r}"
            )
        extras["fuse"] &= _is_switched_on("DATALOADER_FUSE")
        extras["cache"] = _place_of_cache(extras["cache"])
        extras["cache_size"] = check_cache(extras["cache"], extras["cache_size"])
        if not workers:
            return cls(timeout=float(loader.timeout), **extras)
        prefetch = 2 if loader.prefetch_factor is None else loader.prefetch_factor
        lead = "prefetch_factor option should be non-negative"
        return cls(
            backend=backend,
            num_workers=workers,
            prefetch_factor=check_count("prefetch_factor", prefetch, 1, lead),
            context=check_context(loader.multiprocessing_context, workers),
            persistent=bool(loader.persistent_workers),
            timeout=float(loader.timeout),
            in_order=bool(loader.in_order),
            **extras,
        )

    @property
    def shares_dataset(self) -> bool:
        """Whether the workers use the loader's own dataset, and not a copy each."""
        return self.backend in ("inline", "thread")

    @property
    def tasks_per_worker(self) -> int:
        """How many batches each worker, or else the caller, loads before they are asked for."""
        if not self.staged:
            return self.prefetch_factor or 0
        # Each worker still needs a batch to load while the stage holds its own.
        least = 1 - (-STAGED_BATCHES // self.num_workers) if self.num_workers else STAGED_BATCHES
        return max(self.prefetch_factor or 0, least)

    @property
    def tasks_ahead(self) -> int:
        return max(self.num_workers, 1) * self.tasks_per_worker

    def check_endless_prefetch(self) -> None:
        """Where no epoch's end bounds it, the whole depth is queued before the first batch."""
        if self.tasks_per_worker > _MOST_ENDLESS_PREFETCH:
            raise ValueError(
                f"prefetch_factor={self.prefetch_factor} would keep {self.tasks_ahead:,} batches "
                "in memory. With cycle() or an iterable dataset it can be at most "
                f"{_MOST_ENDLESS_PREFETCH:,}"
            )


def _place_of_cache(asked: Any) -> Any:
    if asked is None:
        return os.environ.get(RUN_CACHE) or None
    if isinstance(asked, str):
        refuse_unlikely_folder(asked)
    return None if asked is False else asked


def refuse_unlikely_folder(place: str) -> None:
    """A mistyped word would make a folder, which may take half of the disk."""
    if "://" in place:
        raise ValueError("cache must be 'memory' or a local folder, and not a URL")
    if place != "memory" and place.lower() in ("memory", "mem", "ram", "disk", "true", "false"):
        raise ValueError(
            f"cache must be 'memory' or a folder, not {place!r}. If that is a folder, write "
            f"'./{place}'"
        )


def _is_switched_on(variable: str) -> bool:
    value = os.environ.get(variable, "").strip().lower() or "1"
    check_choice(variable, value, ("0", "1", "false", "true", "off", "on", "no", "yes"))
    return value in ("1", "true", "on", "yes")


def set_extras(loader: Any, **extras: Any) -> None:
    """Record the extra options that were passed. Lightning rebuilds a loader from attributes."""
    passed = not_default(extras)
    vars(loader)[PASSED] = passed
    for name, value in passed.items():
        vars(loader).setdefault(name, value)


def chosen_extras(loader: Any) -> dict[str, Any]:
    """Return the extra options that are not at their defaults.

    A subclass may use any of their names for itself. So its options are what was passed to our
    constructor, and are never read from its attributes.
    """
    state = vars(loader)
    if not is_library_module(type(loader).__module__):
        return dict(state.get(PASSED, {}))
    chosen = {name: state[name] for name in _EXTRAS if name in state}
    if not (chosen.get("cache") is False or isinstance(chosen.get("cache"), str | os.PathLike)):
        # Programs keep values of their own on a loader under these two names.
        passed = state.get(PASSED, {})
        for name in ("cache", "cache_size"):
            if chosen.get(name) is not passed.get(name):
                chosen.pop(name, None)
    return not_default(chosen)


def not_default(extras: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in extras.items()
        if type(value) is not type(_EXTRAS[name]) or value != _EXTRAS[name]
    }


def read_extras(loader: Any) -> dict[str, Any]:
    extras = _EXTRAS | chosen_extras(loader)
    check_choice("backend", extras["backend"], BACKENDS)
    transform = extras["batch_transform"]
    if transform is not None and not callable(transform):
        raise TypeError(f"batch_transform must be callable, not {transform!r}")
    check_choice("on_error", extras["on_error"], _ON_ERROR)
    check_choice("fuse", extras["fuse"], (True, False))
    extras["fuse"] = bool(extras["fuse"])
    for name in ("max_errors", "seed"):
        if extras[name] is not None:
            extras[name] = check_count(name, extras[name], 0)
    return extras


def _is_count(value: Any, least: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


def check_count(name: str, value: Any, least: int, lead: str = "") -> int:
    if not _is_count(value, least):
        problem = f"{name} must be an integer of at least {least}, not {value!r}"
        raise ValueError(f"{lead}: {problem}" if lead else problem)
    return int(value)


def check_cache(cache: Any, size: Any) -> int | None:
    """Check the two arguments of a cache, and return its budget."""
    if cache is None and size is not None:
        raise ValueError("cache_size needs a cache: pass cache='memory' or cache=FOLDER")
    if cache is not None and (not isinstance(cache, str | os.PathLike) or cache == ""):
        raise TypeError(f"cache must be 'memory' or a folder, not {cache!r}")
    whole = int(size) if isinstance(size, float) and size.is_integer() else size
    return None if size is None else check_count("cache_size (in bytes)", whole, 4096)


def check_positive(name: str, value: Any) -> int:
    """Check a count that torch checks too, such as `batch_size`."""
    if not _is_count(value, 1):
        raise ValueError(f"{name} should be a positive integer value, but got {name}={value!r}")
    return int(value)


def _check_workers(asked: Any) -> int:
    if not isinstance(asked, Integral) or int(asked) < 0:
        raise ValueError(
            "num_workers option should be non-negative: an integer of at least 0, or 'auto', "
            f"not {asked!r}"
        )
    return int(asked)


def check_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def check_order(
    batch_size: int | None, shuffle: Any, sampler: Any, batch_sampler: Any, drop_last: bool
) -> None:
    """Refuse arguments that would each decide which samples make a batch."""
    if sampler is not None and shuffle:
        raise ValueError(
            "sampler option is mutually exclusive with shuffle: a sampler decides the order itself"
        )
    if batch_sampler is not None:
        if batch_size != 1 or shuffle or sampler is not None or drop_last:
            raise ValueError(
                "batch_sampler option is mutually exclusive with batch_size, shuffle, sampler, "
                "and drop_last: it makes the batches itself, so leave those out"
            )
    elif batch_size is not None:
        check_positive("batch_size", batch_size)
    elif drop_last:
        raise ValueError(
            "batch_size=None option disables auto-batching and is mutually exclusive with "
            "drop_last: give a batch_size, or leave out drop_last"
        )


def check_stream(shuffle: Any, sampler: Any, batch_sampler: Any) -> None:
    given = {"shuffle": shuffle or None, "sampler": sampler, "batch_sampler": batch_sampler}
    for name, value in given.items():
        if value is not None:
            raise ValueError(
                f"DataLoader with IterableDataset: expected unspecified {name} option, since an "
                "iterable dataset decides its own order"
            )


def check_context(context: Any, num_workers: int) -> BaseContext | None:
    if context is None:
        return None
    if not num_workers:
        raise ValueError(
            "multiprocessing_context can only be used with multi-process loading "
            "(num_workers > 0), but got num_workers=0: it needs workers"
        )
    if isinstance(context, str):
        if context not in (methods := multiprocessing.get_all_start_methods()):
            raise ValueError(
                "multiprocessing_context option should specify a valid start method in "
                f"{methods}, not {context!r}"
            )
        return multiprocessing.get_context(context)
    if not isinstance(context, BaseContext):
        raise TypeError(
            "multiprocessing_context option should be a valid context object or its name, "
            f"not {context!r}"
        )
    return context
