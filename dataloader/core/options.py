"""Checks of the arguments that every loader takes."""

import multiprocessing
from dataclasses import dataclass, field
from multiprocessing.context import BaseContext
from numbers import Integral, Real
from typing import Any

BACKENDS = ("auto", "thread", "process", "ray")
STAGED = 2  # batches that `batch_transform` and `device` may be ahead of the loop


def check_count(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}")
    return int(value)


def check_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def check_order(
    batch_size: int | None, shuffle: Any, sampler: Any, batch_sampler: Any, drop_last: bool
) -> None:
    """Refuse arguments that would each decide which samples make a batch."""
    if sampler is not None and shuffle:
        raise ValueError("pass either sampler or shuffle=True: a sampler decides the order itself")
    if batch_sampler is not None:
        if batch_size != 1 or shuffle or sampler is not None or drop_last:
            raise ValueError(
                "a batch_sampler makes the batches itself, so leave out "
                "batch_size, shuffle, sampler and drop_last"
            )
    elif batch_size is not None:
        check_count("batch_size", batch_size, 1)
    elif drop_last:
        raise ValueError("drop_last needs batches, and batch_size=None turns them off")


def check_stream(shuffle: Any, sampler: Any, batch_sampler: Any) -> None:
    if shuffle or sampler is not None or batch_sampler is not None:
        raise ValueError(
            "an iterable dataset decides its own order, so leave out "
            "shuffle, sampler and batch_sampler"
        )


def check_context(context: Any, num_workers: int) -> BaseContext | None:
    if context is None:
        return None
    if not num_workers:
        raise ValueError("multiprocessing_context needs workers: set num_workers to 1 or more")
    if isinstance(context, str):
        methods = tuple(multiprocessing.get_all_start_methods())
        check_choice("multiprocessing_context", context, methods)
        return multiprocessing.get_context(context)
    if not isinstance(context, BaseContext):
        raise TypeError(f"multiprocessing_context must be a context or its name, not {context!r}")
    return context


@dataclass(frozen=True)
class Options:
    """How one iteration runs. Equal options can share their workers."""

    backend: str  # "inline", "thread", "process" or "ray"
    num_workers: int
    prefetch_factor: int | None
    context: BaseContext | None = None
    persistent: bool = False
    timeout: float = field(default=0, compare=False)
    in_order: bool = field(default=True, compare=False)
    staged: bool = False  # whether batches pass another thread on their way to the loop

    @classmethod
    def of(cls, loader: Any, auto: str, staged: bool) -> "Options":
        """Read a loader's attributes, which frameworks change after construction."""
        asked = loader.num_workers
        workers = check_count("num_workers", int(asked) if type(asked) is bool else asked, 0)
        check_choice("backend", loader.backend, BACKENDS)
        if not isinstance(loader.timeout, Real) or not float(loader.timeout) >= 0:
            raise ValueError(f"timeout must be 0 or more seconds, not {loader.timeout!r}")
        if not workers:
            return cls("inline", 0, None, timeout=float(loader.timeout), staged=staged)
        prefetch = loader.prefetch_factor
        return cls(
            backend=auto if loader.backend == "auto" else loader.backend,
            num_workers=workers,
            prefetch_factor=2 if prefetch is None else check_count("prefetch_factor", prefetch, 1),
            context=check_context(loader.multiprocessing_context, workers),
            persistent=bool(loader.persistent_workers),
            timeout=float(loader.timeout),
            in_order=bool(loader.in_order),
            staged=staged,
        )

    @property
    def depth(self) -> int:
        """How many batches each worker, or else the caller, loads before they are asked for."""
        if not self.staged:
            return self.prefetch_factor or 0
        # Each worker still needs a batch to load while the stage holds its own.
        least = 1 - (-STAGED // self.num_workers) if self.num_workers else STAGED
        return max(self.prefetch_factor or 0, least)

    @property
    def ahead(self) -> int:
        return max(self.num_workers, 1) * self.depth
