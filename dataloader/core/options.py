"""Checks of the arguments that every loader takes."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

BACKENDS = ("auto", "thread")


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


@dataclass(frozen=True)
class Options:
    """How one iteration runs."""

    backend: str  # never "auto"
    num_workers: int
    prefetch_factor: int | None
    persistent: bool
    timeout: float

    @classmethod
    def of(cls, loader: Any) -> "Options":
        """Read a loader's attributes, which frameworks change after construction."""
        workers = check_count("num_workers", loader.num_workers, 0)
        check_choice("backend", loader.backend, BACKENDS)
        if not isinstance(loader.timeout, Real) or not float(loader.timeout) >= 0:
            raise ValueError(f"timeout must be 0 or more seconds, not {loader.timeout!r}")
        prefetch = None
        if workers:
            asked = loader.prefetch_factor
            prefetch = 2 if asked is None else check_count("prefetch_factor", asked, 1)
        return cls(
            backend="thread" if workers else "inline",
            num_workers=workers,
            prefetch_factor=prefetch,
            persistent=bool(workers and loader.persistent_workers),
            timeout=float(loader.timeout),
        )

    @property
    def ahead(self) -> int:
        """How many batches are loaded before they are asked for."""
        return self.num_workers * (self.prefetch_factor or 0)
